// Package anthropic translates Anthropic's Messages API.
package anthropic

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/gofiber/fiber/v2"

	"twofold/daemon/chat"
	"twofold/daemon/wire"
)

// Route is the path of the API, and the start of its others.
const Route = "/v1/messages"

// Mount adds the routes.
func Mount(router fiber.Router, server *wire.Server) {
	router.Post(Route, func(c *fiber.Ctx) error {
		r, stream, err := decode(c)
		if err != nil {
			return err
		}
		return server.Respond(c, stream, &format{id: wire.NewID("msg_")}, r)
	})
	router.Post(Route+"/count_tokens", func(c *fiber.Ctx) error {
		r, _, err := decode(c)
		if err != nil {
			return err
		}
		use, err := server.AcquireLocal(c, r.Model)
		if err != nil {
			return err
		}
		defer use.Close()
		tokens, err := use.Model.Tokens(r)
		if err != nil {
			return err
		}
		return c.JSON(fiber.Map{"input_tokens": len(tokens)})
	})
}

type outputFormat struct {
	Type   string          `json:"type"`
	Schema json.RawMessage `json:"schema"`
}

type body struct {
	Model    string `json:"model"`
	System   blocks `json:"system"`
	Messages []struct {
		Role    string `json:"role"`
		Content blocks `json:"content"`
	} `json:"messages"`
	Tools []struct {
		Type        string          `json:"type"`
		Name        string          `json:"name"`
		Description string          `json:"description"`
		InputSchema json.RawMessage `json:"input_schema"`
	} `json:"tools"`
	ToolChoice struct {
		Type       string `json:"type"`
		Name       string `json:"name"`
		NoParallel bool   `json:"disable_parallel_tool_use"`
	} `json:"tool_choice"`
	Thinking     wire.Thinking `json:"thinking"`
	OutputConfig struct {
		Effort string        `json:"effort"`
		Format *outputFormat `json:"format"`
	} `json:"output_config"`
	OutputFormat  *outputFormat `json:"output_format"`
	MaxTokens     int           `json:"max_tokens"`
	StopSequences []string      `json:"stop_sequences"`
	Stream        bool          `json:"stream"`
	chat.Options
}

var toolChoices = map[string]chat.ToolChoice{"": chat.ToolAuto, "auto": chat.ToolAuto, "none": chat.ToolNone, "any": chat.ToolRequired, "tool": chat.ToolRequired}

func decode(c *fiber.Ctx) (r *chat.Request, stream bool, err error) {
	var b body
	if err := wire.Decode(c, &b); err != nil {
		return nil, false, err
	}
	r = &chat.Request{
		Model: b.Model, Continue: true, MaxTokens: b.MaxTokens, Stop: b.StopSequences, Options: b.Options,
		ToolName: b.ToolChoice.Name, SingleCall: b.ToolChoice.NoParallel, Effort: b.OutputConfig.Effort,
	}
	b.Thinking.Fill(r)
	r.Think = cmp.Or(r.Think, new(false)) // these clients expect no thought unless they ask
	var known bool
	if r.ToolChoice, known = toolChoices[b.ToolChoice.Type]; !known {
		return nil, false, chat.Invalid("tool_choice", "tool_choice.type is %q; it must be auto, any, tool or none", b.ToolChoice.Type)
	}
	if f := cmp.Or(b.OutputConfig.Format, b.OutputFormat); f != nil {
		if r.Schema = f.Schema; f.Type != "json_schema" || !chat.Given(f.Schema) {
			return nil, false, chat.Invalid("output_config", "output_config.format must have the type json_schema, and a schema")
		}
	}
	for _, tool := range b.Tools {
		// The others run on Anthropic's servers, or have a schema that only its models know.
		if tool.Type == "" || tool.Type == "custom" {
			r.Tools = append(r.Tools, chat.Tool{Name: tool.Name, Description: tool.Description, Parameters: tool.InputSchema})
		}
	}
	if len(b.Messages) == 0 {
		return nil, false, chat.Invalid("messages", "messages is missing or empty")
	}
	system, err := withoutBillingLine(b.System).text(0)
	if err != nil {
		return nil, false, err
	}
	if system != "" {
		r.Messages = []chat.Message{{Role: chat.System, Content: system}}
	}
	for _, m := range b.Messages {
		turns, err := m.Content.messages(m.Role)
		if err != nil {
			return nil, false, err
		}
		r.Messages = append(r.Messages, turns...)
	}
	return r, b.Stream, nil
}

// withoutBillingLine drops a line that differs between Claude Code's conversations, and would keep them from sharing a prefix.
func withoutBillingLine(system blocks) blocks {
	if len(system) == 0 || !strings.HasPrefix(system[0].Text, "x-anthropic-billing-header:") {
		return system
	}
	if _, system[0].Text, _ = strings.Cut(system[0].Text, "\n"); system[0].Text == "" {
		return system[1:]
	}
	return system
}

type block struct {
	Type      string          `json:"type"`
	Text      string          `json:"text"`
	Thinking  string          `json:"thinking"`
	ID        string          `json:"id"`
	Name      string          `json:"name"`
	Input     json.RawMessage `json:"input"`
	ToolUseID string          `json:"tool_use_id"`
	ToolName  string          `json:"tool_name"`
	// These two have other shapes in blocks that are left out.
	Content json.RawMessage `json:"content"`
	Source  json.RawMessage `json:"source"`
}

// blocks is written as a string or as an array.
type blocks []block

func (b *blocks) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[]block)(b))
	}
	*b = blocks{{Type: "text"}}
	return json.Unmarshal(data, &(*b)[0].Text)
}

// maxNesting is well past a document in a tool's result. Each level reads all that it holds again.
const maxNesting = 4

func nestedText(content json.RawMessage, depth int) (string, error) {
	if depth > maxNesting {
		return "", chat.Invalid("messages", "content blocks are nested more than %d deep", maxNesting)
	}
	var inner blocks
	if chat.Given(content) {
		if err := json.Unmarshal(content, &inner); err != nil {
			return "", wire.Explain(err, content)
		}
	}
	return inner.text(depth)
}

// text joins what the blocks say in words.
func (b blocks) text(depth int) (string, error) {
	var texts []string
	for _, block := range b {
		var err error
		switch block.Type {
		case "text":
		case "tool_reference":
			block.Text = "The tool " + block.ToolName + " is available."
		case "search_result":
			block.Text, err = nestedText(block.Content, depth+1)
		case "document":
			block.Text, err = documentText(block.Source, depth+1)
		default:
			if err = wire.RefuseMedia(block.Type); err == nil {
				continue
			}
		}
		if err != nil {
			return "", err
		}
		texts = append(texts, block.Text)
	}
	return strings.Join(texts, "\n"), nil
}

func documentText(raw json.RawMessage, depth int) (string, error) {
	var source struct {
		Type, Data string
		Content    json.RawMessage
	}
	switch err := json.Unmarshal(raw, &source); {
	case err == nil && source.Type == "text":
		return source.Data, nil
	case err == nil && source.Type == "content":
		return nestedText(source.Content, depth)
	}
	return "", chat.NotText("content", "document")
}

// messages gives a message's tool results, each a turn of its own, and then the rest of it.
func (b blocks) messages(role string) (turns []chat.Message, err error) {
	turn := chat.Message{Role: role}
	var thought chat.Prose
	for _, block := range b {
		switch block.Type {
		case "thinking":
			turn.Reasoning = thought.Add(block.Thinking)
		case "tool_use":
			turn.Calls = append(turn.Calls, chat.Call{ID: block.ID, Name: block.Name, Arguments: string(block.Input)})
		case "tool_result":
			text, err := nestedText(block.Content, 1)
			if err != nil {
				return nil, err
			}
			turns = append(turns, chat.Message{Role: chat.ToolResult, Content: text, CallID: block.ToolUseID})
		}
	}
	if turn.Content, err = b.text(0); turn.Content != "" || len(turns) == 0 {
		turns = append(turns, turn)
	}
	return turns, err
}
