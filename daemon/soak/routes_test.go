package soak

import "encoding/json"

type object = map[string]any

// A route says how to ask, and where a reply's parts are, whole or in the events of a stream.
type route struct {
	path    string
	streams bool
	say     func(talk) object // nil if it takes no conversation
	parts   parts
}

// parts lists paths by the name of the part that they add to. Arrays on a path are gone through.
type parts map[string]string

// A talk is a conversation that every API can express.
type talk struct {
	kind, system string
	turns        []string // the user's and the assistant's by turns
	tool         *tool
	called       object // the arguments of a call that follows the turns, with its result
	schema       object
	limit        int
	extras       object
}

type tool struct{ name, description, parameters string }

var (
	forecast  = tool{"get_weather", "Forecast for a city", `{"type":"object","properties":{"city":{"type":"string"},"days":{"type":"integer"}},"required":["city","days"]}`}
	writeFile = tool{"write_file", "Save a file", `{"type":"object","properties":{"path":{"type":"string"},"content":{"type":"string"}},"required":["path","content"]}`}
	verdict   = object{"type": "object", "required": []string{"sum", "sure"}, "additionalProperties": false, "properties": object{
		"sum": object{"type": "integer", "minimum": 0, "maximum": 99}, "sure": object{"type": "boolean"},
	}}
	withUsage = object{"include_usage": true}
)

const (
	callID     = "call_1"
	toolResult = "sunny"
)

var (
	choiceParts = parts{
		"text": "message.content delta.content text", "thought": "message.reasoning_content delta.reasoning_content",
		"tools":     "message.tool_calls.function.name delta.tool_calls.function.name",
		"arguments": "message.tool_calls.function.arguments delta.tool_calls.function.arguments",
		"logprobs":  "logprobs.content logprobs.token_logprobs", "top": "logprobs.top_logprobs", "end": "finish_reason",
		"tokens": "twofold.token_sha", "usage": "usage.prompt_tokens usage.completion_tokens",
	}
	ollamaParts = parts{
		"text": "message.content response", "thought": "message.thinking thinking", "tools": "message.tool_calls.function",
		"logprobs": "logprobs", "end": "done_reason", "tokens": "twofold.token_sha", "usage": "prompt_eval_count eval_count",
	}

	chat        = &route{"/v1/chat/completions", true, sayChat, choiceParts}
	completions = &route{"/v1/completions", true, nil, choiceParts}
	responses   = &route{"/v1/responses", true, sayResponses, parts{
		"text": "output.content.text output.arguments delta", "tools": "output.name response.output.name",
		"end": "incomplete_details response.incomplete_details", "tokens": "twofold.token_sha response.twofold.token_sha",
		"usage": "usage.total_tokens response.usage.total_tokens",
	}}
	messages = &route{"/v1/messages", true, sayMessages, parts{
		"text": "content.text delta.text", "thought": "content.thinking delta.thinking", "tools": "content.name content_block.name",
		"arguments": "content.input delta.partial_json", "end": "stop_reason delta.stop_reason", "tokens": "twofold.token_sha", "usage": "usage.output_tokens",
	}}
	ollamaChat     = &route{"/api/chat", true, sayOllama, ollamaParts}
	ollamaGenerate = &route{"/api/generate", true, nil, ollamaParts}
	infill         = &route{"/infill", true, nil, parts{"text": "content", "end": "stop_type", "tokens": "twofold.token_sha"}}

	embeddings       = &route{path: "/v1/embeddings", parts: parts{"vectors": "data.embedding"}}
	ollamaEmbed      = &route{path: "/api/embed", parts: parts{"vectors": "embeddings"}}
	ollamaEmbeddings = &route{path: "/api/embeddings", parts: parts{"vectors": "embedding"}}
	decisions        = &route{path: "/v1/decisions", parts: parts{"answers": "answers"}}
	tokenize         = &route{path: "/tokenize", parts: parts{"tokens": "tokens"}}
	detokenize       = &route{path: "/detokenize", parts: parts{"text": "prompt"}}
	countTokens      = &route{path: "/v1/messages/count_tokens", parts: parts{"usage": "input_tokens"}}

	talkRoutes = []*route{chat, messages, responses, ollamaChat}
)

func (t talk) messages(withSystem bool) (all []object) {
	if withSystem && t.system != "" {
		all = append(all, object{"role": "system", "content": t.system})
	}
	for i, text := range t.turns {
		all = append(all, object{"role": []string{"user", "assistant"}[i%2], "content": text})
	}
	return all
}

func (t *tool) as(parameters string) object {
	return object{"name": t.name, "description": t.description, parameters: json.RawMessage(t.parameters)}
}

func encoded(value any) []byte {
	text, _ := json.Marshal(value)
	return text
}

// withFunctions is the part that OpenAI's chat and Ollama's have in common.
func (t talk) withFunctions(arguments any) object {
	body, turns := object{}, t.messages(true)
	if t.tool != nil {
		body["tools"] = []object{{"type": "function", "function": t.tool.as("parameters")}}
	}
	if t.called != nil {
		call := object{"id": callID, "type": "function", "function": object{"name": t.tool.name, "arguments": arguments}}
		turns = append(turns, object{"role": "assistant", "tool_calls": []object{call}}, object{"role": "tool", "tool_call_id": callID, "content": toolResult})
	}
	body["messages"] = turns
	return body
}

func sayChat(t talk) object {
	body := t.withFunctions(string(encoded(t.called)))
	if body["max_tokens"], body["stream_options"] = t.limit, withUsage; t.schema != nil {
		body["response_format"] = object{"type": "json_schema", "json_schema": object{"name": "verdict", "schema": t.schema}}
	}
	return body
}

func sayOllama(t talk) object {
	body := t.withFunctions(t.called)
	body["options"], body["format"] = object{"num_predict": t.limit}, t.schema
	return body
}

func sayResponses(t talk) object {
	body, input := object{"max_output_tokens": t.limit}, t.messages(true)
	if t.tool != nil {
		function := t.tool.as("parameters")
		function["type"], body["tools"] = "function", []object{function}
	}
	if t.called != nil {
		input = append(input, object{"type": "function_call", "call_id": callID, "name": t.tool.name, "arguments": string(encoded(t.called))},
			object{"type": "function_call_output", "call_id": callID, "output": toolResult})
	}
	if body["input"] = input; t.schema != nil {
		body["text"] = object{"format": object{"type": "json_schema", "name": "verdict", "schema": t.schema}}
	}
	return body
}

func sayMessages(t talk) object {
	body, turns := object{"max_tokens": t.limit, "system": t.system}, t.messages(false)
	if t.tool != nil {
		body["tools"] = []object{t.tool.as("input_schema")}
	}
	if t.called != nil {
		turns = append(turns, object{"role": "assistant", "content": []object{{"type": "tool_use", "id": callID, "name": t.tool.name, "input": t.called}}},
			object{"role": "user", "content": []object{{"type": "tool_result", "tool_use_id": callID, "content": toolResult}}})
	}
	if body["messages"] = turns; t.schema != nil {
		body["output_config"] = object{"format": object{"type": "json_schema", "schema": t.schema}}
	}
	return body
}
