package chat

import (
	"encoding/json"
	"fmt"

	"twofold/daemon/config"
)

// Request asks for one reply: to a conversation, or to a Raw prompt.
type Request struct {
	Model    string // as the client named it
	Messages []Message
	Continue bool // a last message of the assistant's is the start of the reply
	NoReply  bool // leave out the opening of the reply, for counting tokens
	Raw      *Raw

	Tools      []Tool
	ToolChoice ToolChoice
	ToolName   string // with ToolRequired, the tool to call
	SingleCall bool

	Think  *bool  // nil leaves it to Effort, or to the template
	Effort string // "none", or a level from "minimal" to "max"
	Schema json.RawMessage

	MaxTokens     int // if not positive, the reply may fill the context
	Stop          []string
	Logprobs      bool
	Top           int
	Echo          bool // score the prompt's tokens too
	PromptOnly    bool // the reply is empty
	PenaltyWindow int
	Choices       int // how many replies the client asked for at once, this one included

	Options
}

// Continues reports whether the last message is the start of the reply.
func (r *Request) Continues() bool {
	last := len(r.Messages) - 1
	return r.Continue && last > 0 && r.Messages[last].Role == Assistant && len(r.Messages[last].Calls) == 0
}

// Raw is a prompt that no template touches, and whose reply is not parsed.
type Raw struct {
	Text   string // added tokens in it stand for themselves
	Tokens []int32
	Suffix string // what follows a gap to fill
	Fill   bool   // there is a gap, even if nothing follows it
}

// Options are the fields that have one name in every wire format.
type Options struct {
	config.Sampling
	Seed           *int64                     `json:"seed"`
	LogitBias      map[int32]float32          `json:"logit_bias"`
	ThinkingBudget *int                       `json:"thinking_budget"`
	TemplateKwargs map[string]json.RawMessage `json:"chat_template_kwargs"`
	Draft          *bool                      `json:"draft"`
	Cache          *bool                      `json:"cache"`
	Priority       any                        `json:"priority"` // other servers take a number
	ReturnTokenIDs bool                       `json:"return_token_ids"`
	IgnoreEOS      bool                       `json:"ignore_eos"`
	RSA            json.RawMessage            `json:"rsa"`
}

// The roles of messages.
const (
	System     = "system"
	User       = "user"
	Assistant  = "assistant"
	ToolResult = "tool"
)

// Message is one turn of a conversation.
type Message struct {
	Role      string
	Content   string
	Reasoning string
	Calls     []Call
	CallID    string // of the call that a ToolResult answers, if known
}

// Call is a use of a tool.
type Call struct {
	ID, Name  string
	Arguments string // a JSON object if all went well; in a history it may also be one inside a JSON string
}

// Tool is a function that the model may call.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
}

// ToolChoice says whether the reply calls a tool.
type ToolChoice int

// The choices.
const (
	ToolAuto ToolChoice = iota
	ToolNone
	ToolRequired
)

// InvalidError refuses a request that no retry can mend.
type InvalidError struct {
	Field   string // may be empty
	Message string
}

func (e *InvalidError) Error() string { return e.Message }

// Invalid returns an *InvalidError.
func Invalid(field, format string, args ...any) error {
	return &InvalidError{field, fmt.Sprintf(format, args...)}
}

// NotText refuses an image, a sound or a file.
func NotText(field, kind string) error {
	return Invalid(field, "%s holds %s input, but this model is served text-only", field, kind)
}

// Given reports whether a raw field was there, and not null.
func Given(field json.RawMessage) bool { return len(field) > 0 && string(field) != "null" }
