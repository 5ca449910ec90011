package daemon

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"twofold/daemon/chat"
	"twofold/daemon/wire"
	"twofold/models/inputtest"
	"twofold/models/testmodel"
)

const greeting = `"messages":[{"role":"user","content":"hi"}]`

// growingRequests repeat an item inside a body, which has a %s for them.
func growingRequests(s *stage) (inputs []inputtest.Input) {
	s.model.Context, s.model.Vocabulary = 1<<20, 1<<18
	for _, c := range []struct {
		name, path, body, item, separator string
		usual                             int
	}{
		{"messages", chatPath, `"messages":[%s]`, `{"role":"assistant","content":"a"},{"role":"user","content":"%d"}`, ",", 100},
		{"system messages", chatPath, `"messages":[%s,{"role":"user"}]`, `{"role":"system","content":"rule %d"}`, ",", 200},
		{"parts", chatPath, `"messages":[{"role":"user","content":[%s]}]`, `{"type":"text","text":"%d"}`, ",", 200},
		{"one word", chatPath, `"messages":[{"role":"user","content":"%s"}]`, "%x", "", 2000},
		{"tools", chatPath, greeting + `,"tools":[%s]`, `{"function":{"name":"f%d","parameters":` + weatherSchema + `}}`, ",", 50},
		{"a tool's properties", chatPath, greeting + `,"tools":[{"function":{"name":"f","parameters":{"properties":{%s}}}}]`, `"p%d":{}`, ",", 200},
		{"past calls", chatPath, `"messages":[{"role":"user"},{"role":"assistant","tool_calls":[%s]}]`, `{"id":"%d","function":{"name":"f","arguments":{"a":1}}}`, ",", 50},
		{"logit_bias", chatPath, greeting + `,"logit_bias":{%s}`, `"%d":1`, ",", 300},
		{"choices", "/v1/completions", `"prompt":[%s]`, `"%d"`, ",", wire.MaxChoices / 10},
		{"token ids", "/v1/completions", `"prompt":[%s]`, "%d", ",", 2000},
		{"blocks", "/v1/messages", `"messages":[{"role":"user","content":[%s]}]`, `{"type":"tool_result","content":"%d"},{"type":"text","text":"a"}`, ",", 100},
		{"items", "/v1/responses", `"store":false,"input":[{"role":"user"},%s]`, `{"type":"reasoning","summary":"%d"},{"role":"assistant","content":"a"}`, ",", 100},
		{"Ollama's messages", "/api/chat", `"messages":[%s]`, `{"role":"user","content":"%d"}`, ",", 100},
		{"embedding inputs", "/v1/embeddings", `"input":[%s]`, `"text %d"`, ",", chat.MaxInputs / 10},
		{"questions", "/v1/decisions", `"input":"a","questions":[%s]`, `{"id":"%d","type":"score","question":"b","levels":["c","d"]}`, ",", 10},
	} {
		inputs = append(inputs, inputtest.Input{Name: c.name, Usual: c.usual, Make: func(_ testing.TB, size int) func() {
			body := "{" + fmt.Sprintf(c.body, inputtest.Join(size, c.item, c.separator)) + "}"
			return func() { s.says("Hi.").post(c.path, body) }
		}})
	}
	for _, d := range dialects {
		for _, stream := range []bool{false, true} {
			inputs = append(inputs, inputtest.Input{Name: fmt.Sprint("reply ", strings.ReplaceAll(d.path, "/", " "), " stream=", stream), Usual: 20, Make: func(_ testing.TB, size int) func() {
				text := strings.Repeat("The fox runs. ", size)
				return func() {
					s.says(text, "</think>", text, strings.Replace(weatherCall, "🦊", text, 1)).post(d.path, d.body("hi", stream, d.tools, d.think))
				}
			}})
		}
	}
	return inputs
}

func TestGrowth(t *testing.T) {
	inputtest.TestGrowth(t, growingRequests(newStage(t, testmodel.Folder())))
}

func BenchmarkGrowth(b *testing.B) {
	inputtest.BenchmarkGrowth(b, growingRequests(newStage(b, testmodel.Folder())))
}

func TestARequestPastALimitIsRefusedBeforeTheModelRuns(t *testing.T) {
	s := newStage(t, testmodel.Folder())
	list := func(count int, item string) string { return "[" + strings.Repeat(item+",", count) + item + "]" }
	nested := func(depth int, open, close string) string {
		return strings.Repeat(open, depth) + "null" + strings.Repeat(close, depth)
	}
	long, question := strings.Repeat("a", 5000), `{"id":"a"}`
	for _, c := range [][3]string{
		{chatPath, `"messages":` + list(1<<20, "{}"), "JSON values"},
		{chatPath, `"x":` + nested(256, "[", "]"), "levels deep"},
		{chatPath, greeting + `,"tools":` + list(chat.MaxTools, "{}"), "more than 2048 tools"},
		{chatPath, greeting + `,"stop":` + list(64, `"a"`), "the most is 64"},
		{chatPath, greeting + `,"stop":"` + long + `"`, "longer than 4096 bytes"},
		{chatPath, greeting + `,"n":129`, "1 to 128 replies"},
		{"/v1/completions", `"prompt":` + list(wire.MaxChoices, `"a"`), "129 prompts; the most is 128"},
		{"/v1/responses", `"input":"a","tools":[{"type":"namespace","name":"` + long + `","tools":` + list(9, `{"type":"function","name":"f"}`) + "}]", "longer than 1024 bytes"},
		{"/v1/messages", `"messages":[{"role":"user","content":` + nested(5, `[{"type":"search_result","content":`, "}]") + "}]", "more than 4 deep"},
		{"/v1/embeddings", `"input":` + list(chat.MaxInputs, `"a"`), "the most is 2048"},
		{"/v1/decisions", `"input":"a","questions":` + list(256, question), "from 1 to 256"},
		{"/v1/decisions", `"input":"` + strings.Repeat(long, 60) + `","questions":` + list(255, question), "64 MiB in all"},
	} {
		s.send("POST", c[0], "{"+c[1]+"}").is(http.StatusBadRequest, c[2])
	}
	if len(s.requests) > 0 {
		t.Errorf("the model got %d requests", len(s.requests))
	}
}
