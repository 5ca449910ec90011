package openai

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/gofiber/fiber/v2"

	"twofold/daemon/chat"
	"twofold/daemon/wire"
)

// conversation holds the fields that decide a chat's prompt.
type conversation struct {
	Messages []struct {
		Role             string    `json:"role"`
		Content          wire.Text `json:"content"`
		ReasoningContent string    `json:"reasoning_content"`
		Reasoning        string    `json:"reasoning"`
		ToolCallID       string    `json:"tool_call_id"`
		ToolCalls        []struct {
			ID       string `json:"id"`
			Function struct {
				Name      string          `json:"name"`
				Arguments json.RawMessage `json:"arguments"`
			} `json:"function"`
		} `json:"tool_calls"`
	} `json:"messages"`
	ContinueFinalMessage bool `json:"continue_final_message"`

	Tools []struct {
		Type     string    `json:"type"`
		Function chat.Tool `json:"function"`
	} `json:"tools"`
	Functions         []json.RawMessage `json:"functions"`
	ToolChoice        toolChoice        `json:"tool_choice"`
	ParallelToolCalls *bool             `json:"parallel_tool_calls"`

	ReasoningEffort string `json:"reasoning_effort"`
	Reasoning       struct {
		Effort  string `json:"effort"`
		Enabled *bool  `json:"enabled"`
	} `json:"reasoning"`
	EnableThinking *bool         `json:"enable_thinking"`
	Think          wire.Thinking `json:"think"`
	Thinking       wire.Thinking `json:"thinking"`
}

func (b *conversation) fill(r *chat.Request) error {
	if len(b.Functions) > 0 {
		return chat.Invalid("functions", "functions is not supported; use tools")
	}
	for _, m := range b.Messages {
		turn := chat.Message{Role: m.Role, Content: string(m.Content), Reasoning: cmp.Or(m.ReasoningContent, m.Reasoning), CallID: m.ToolCallID}
		for _, call := range m.ToolCalls {
			turn.Calls = append(turn.Calls, chat.Call{ID: call.ID, Name: call.Function.Name, Arguments: string(call.Function.Arguments)})
		}
		r.Messages = append(r.Messages, turn)
	}
	for _, tool := range b.Tools {
		switch tool.Type {
		case "function", "":
			r.Tools = append(r.Tools, tool.Function)
		case "custom":
			return chat.Invalid("tools", "custom tools are served only on /v1/responses")
		}
	}
	r.Continue, r.SingleCall = b.ContinueFinalMessage, b.ParallelToolCalls != nil && !*b.ParallelToolCalls
	r.Think, r.Effort = cmp.Or(b.EnableThinking, b.Reasoning.Enabled), cmp.Or(b.ReasoningEffort, b.Reasoning.Effort)
	b.Think.Fill(r)
	b.Thinking.Fill(r)
	return b.ToolChoice.fill(r)
}

// toolChoice is a mode, or an object that names a tool or some of them.
type toolChoice struct {
	Type string `json:"type"`
	namedTool
	allowedTools
	Allowed *allowedTools `json:"allowed_tools"`
}

type namedTool struct {
	Name     string `json:"name"`
	Function struct {
		Name string `json:"name"`
	} `json:"function"`
}

type allowedTools struct {
	Mode  string      `json:"mode"`
	Tools []namedTool `json:"tools"`
}

func (t *toolChoice) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &t.Type)
	}
	type plain toolChoice
	return json.Unmarshal(data, (*plain)(t))
}

func (t namedTool) name() string { return cmp.Or(t.Name, t.Function.Name) }

func (t *toolChoice) fill(r *chat.Request) error {
	switch t.Type {
	case "", "auto":
	case "none":
		r.ToolChoice = chat.ToolNone
	case "required", "any", "function", "custom":
		r.ToolChoice, r.ToolName = chat.ToolRequired, t.name()
	case "allowed_tools":
		allowed, names := cmp.Or(t.Allowed, &t.allowedTools), map[string]bool{}
		for _, tool := range allowed.Tools {
			names[tool.name()] = true
		}
		r.Tools = slices.DeleteFunc(r.Tools, func(tool chat.Tool) bool { return !names[tool.Name] })
		return (&toolChoice{Type: allowed.Mode}).fill(r)
	default:
		return chat.Invalid("tool_choice", "tool_choice is %q; it must be none, auto, required or a function", t.Type)
	}
	return nil
}

func (a *api) chatCompletions(c *fiber.Ctx) error {
	var body struct {
		common
		conversation
		MaxCompletionTokens int      `json:"max_completion_tokens"`
		Logprobs            bool     `json:"logprobs"`
		TopLogprobs         int      `json:"top_logprobs"`
		Modalities          []string `json:"modalities"`
	}
	if err := wire.Decode(c, &body); err != nil {
		return err
	}
	if slices.ContainsFunc(body.Modalities, func(m string) bool { return m != "text" }) {
		return chat.Invalid("modalities", "modalities can hold only text, since this model is served text-only")
	}
	r, err := body.request()
	if err := cmp.Or(err, body.fill(&r)); err != nil {
		return err
	}
	r.MaxTokens, r.Logprobs, r.Top = cmp.Or(body.MaxCompletionTokens, r.MaxTokens), body.Logprobs, body.TopLogprobs
	requests, err := body.choices(r)
	if err != nil {
		return err
	}
	format := &chatFormat{body.chunks("chatcmpl-", "chat.completion", "chat.completion.chunk", len(requests)), make([]int, len(requests))}
	return a.Respond(c, body.Stream, format, requests...)
}

type message struct {
	Role      string     `json:"role"`
	Content   *string    `json:"content"`
	Reasoning string     `json:"reasoning_content,omitempty"`
	ToolCalls []toolCall `json:"tool_calls,omitempty"`
}

type delta struct {
	Role      string     `json:"role,omitempty"`
	Content   *string    `json:"content,omitempty"`
	Reasoning string     `json:"reasoning_content,omitempty"`
	ToolCalls []toolCall `json:"tool_calls,omitempty"`
}

type toolCall struct {
	Index    *int         `json:"index,omitempty"`
	ID       string       `json:"id,omitempty"`
	Type     string       `json:"type,omitempty"`
	Function functionCall `json:"function"`
}

type functionCall struct {
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments"`
}

func newToolCall(index *int, c chat.Call) toolCall {
	return toolCall{index, c.ID, "function", functionCall{c.Name, c.Arguments}}
}

type chatFormat struct {
	chunks
	calls []int // so far, in each choice
}

func (f *chatFormat) Whole(a *wire.Answer) any {
	choices := make([]choice, len(a.Replies))
	for i, reply := range a.Replies {
		turn := reply.Message()
		m := &message{Role: turn.Role, Reasoning: turn.Reasoning}
		if turn.Content != "" || len(turn.Calls) == 0 {
			m.Content = &turn.Content
		}
		for _, call := range turn.Calls {
			m.ToolCalls = append(m.ToolCalls, newToolCall(nil, call))
		}
		choices[i] = choice{Index: i, Message: m}
		if r := a.Requests[i]; r.Logprobs || r.Top > 0 {
			choices[i].Logprobs = fiber.Map{"content": a.Scores(reply.Scores)}
		}
	}
	return f.body(a, choices)
}

func (f *chatFormat) Open(s *wire.Stream, a *wire.Answer) {
	for i := range a.Replies {
		f.send(s, a, choice{Index: i, Delta: &delta{Role: chat.Assistant, Content: new("")}})
	}
}

func (f *chatFormat) Event(s *wire.Stream, a *wire.Answer, i int, e chat.Event) {
	c := choice{Index: i, Delta: &delta{}}
	switch e.Kind {
	case chat.Reasoning:
		c.Delta.Reasoning = e.Text
	case chat.Content:
		c.Delta.Content = &e.Text
	case chat.CallStart:
		c.Delta.ToolCalls = []toolCall{newToolCall(new(f.calls[i]), e.Call)}
		f.calls[i]++
	case chat.Arguments:
		c.Delta.ToolCalls = []toolCall{{Index: new(f.calls[i] - 1), Function: functionCall{Arguments: e.Text}}}
	case chat.Scored:
		c.Logprobs = fiber.Map{"content": a.Scores(e.Tokens)}
	case chat.Finished:
		f.sendFinish(s, a, c)
		return
	default:
		return
	}
	f.send(s, a, c)
}
