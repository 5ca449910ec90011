package soak

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
)

// A testCase is a request, and the reply that it got alone.
type testCase struct {
	kind  string
	route *route
	body  object
	solo  reply
}

func (c *testCase) String() string {
	return fmt.Sprintf("%s on %s of %s", c.kind, c.route.path, c.body["model"])
}

// longPrompt is the kind whose prefix is long enough for the disk.
const longPrompt = "long prompt"

// casesOf makes so many variants of each kind of work. Eight put each talk to each API and each model.
func casesOf(variants int) (all []*testCase) {
	for variant := range variants {
		w := writer{rand.New(rand.NewPCG(uint64(variant), 0))}
		add := func(kind string, r *route, body object) {
			body["model"] = []string{steady, shaken}[(len(all)%2+variant/4)%2]
			if r.streams {
				body["seed"] = w.IntN(1 << 30)
			}
			all = append(all, &testCase{kind: kind, route: r, body: body})
		}
		for i, t := range w.talks() {
			r := talkRoutes[(i+variant)%len(talkRoutes)]
			body := r.say(t)
			maps.Copy(body, t.extras)
			add(t.kind, r, body)
		}
		w.others(add)
	}
	return all
}

// writer makes up the texts that the test model was trained on.
type writer struct{ *rand.Rand }

func (w writer) oneOf(words string) string {
	all := strings.Fields(words)
	return all[w.IntN(len(all))]
}

func (w writer) name() string { return w.oneOf("Ada Bo Cleo Dev Finn Hana Zoë") }

func (w writer) story(sentences int) string {
	thing := func() string {
		return w.oneOf("red old quiet tall lost") + " " + w.oneOf("fox owl boat lamp river 🦊 山")
	}
	var all []string
	for name := w.name(); len(all) < sentences; {
		all = append(all, fmt.Sprintf("%s, %s %s the %s near the %s.", w.oneOf("Later Soon"), name, w.oneOf("found carried painted hid"), thing(), thing()))
	}
	return strings.Join(all, " ")
}

// sharedStory is the same in every variant.
func sharedStory(sentences int) string { return writer{rand.New(rand.NewPCG(0, 1))}.story(sentences) }

func (w writer) sum() string  { return fmt.Sprintf("What is %d+%d?", 1+w.IntN(20), 1+w.IntN(20)) }
func (w writer) tell() string { return "Tell me a story about " + w.name() + "." }

func (w writer) talks() []talk {
	city, sampled := w.oneOf("Oslo Lima Kyoto Zürich"), object{"temperature": 0.9, "top_p": 0.95}
	weather := fmt.Sprintf("Weather in %s for %d days?", city, 1+w.IntN(9))
	code := []string{fmt.Sprintf("My code is %d.", 1000+w.IntN(9000)), "Noted.", "What is my code?"}
	long := sharedStory(72)
	return []talk{
		{kind: longPrompt, system: long, turns: []string{w.sum()}, limit: 16},
		{kind: longPrompt, system: long, turns: code, limit: 16},
		{kind: "short prompt", turns: []string{"Hi"}, limit: 16},
		{kind: "turns", system: sharedStory(12), turns: code, limit: 16},
		{kind: "turns", system: sharedStory(12), turns: append(slices.Clone(code), "I forgot.", w.sum()), limit: 16},
		{kind: "sampled", turns: []string{w.tell()}, limit: 64, extras: sampled},
		{kind: "copy", turns: []string{"Repeat: " + w.story(8)}, limit: 160},
		{kind: "copy", turns: []string{"Replace red with green: " + w.story(5)}, limit: 100},
		{kind: "thinking", turns: []string{w.sum()}, limit: 48, extras: object{"chat_template_kwargs": object{"enable_thinking": true}, "temperature": 1}},
		{kind: "tool call", turns: []string{weather}, tool: &forecast, limit: 200},
		{kind: "tool call", turns: []string{"Save to owl.txt: " + w.story(2)}, tool: &writeFile, limit: 200},
		{kind: "tool result", turns: []string{weather}, tool: &forecast, called: object{"city": city, "days": 3}, limit: 200},
		{kind: "schema", turns: []string{w.sum()}, schema: verdict, limit: 48, extras: sampled},
		{kind: "penalties", turns: []string{w.tell()}, limit: 40, extras: object{"presence_penalty": 0.5, "repetition_penalty": 1.2}},
		{kind: "background", turns: []string{w.tell()}, limit: 40, extras: object{"priority": "background", "temperature": 1}},
		{kind: "RSA", turns: []string{w.sum()}, limit: 20, extras: object{"rsa": object{"n": 3, "k": 2, "t": 2}, "temperature": 1}},
	}
}

// others adds the work that only some routes take.
func (w writer) others(add func(kind string, r *route, body object)) {
	say := func(r *route, text string, limit int, extras object) object {
		body := r.say(talk{turns: []string{text}, limit: limit})
		maps.Copy(body, extras)
		return body
	}
	raw := "<|im_start|>user\nRepeat: " + w.story(2) + "<|im_end|>\n<|im_start|>assistant\n"
	add("n > 1", chat, say(chat, w.tell(), 24, object{"n": 3, "temperature": 1}))
	add("n > 1", completions, object{"prompt": []string{raw, w.story(1)}, "n": 2, "max_tokens": 12, "temperature": 1, "stream_options": withUsage})
	add("logprobs", chat, say(chat, "Repeat: "+w.story(6), 120, object{"logprobs": true, "top_logprobs": 20}))
	add("logprobs", ollamaChat, say(ollamaChat, w.tell(), 24, object{"logprobs": true, "top_logprobs": 3}))
	add("echo", completions, object{"prompt": raw, "echo": true, "logprobs": 2, "max_tokens": 8, "stream_options": withUsage})
	add("stop string", chat, say(chat, "Repeat: "+w.story(3), 64, object{"stop": "near the"}))
	add("raw prompt", ollamaGenerate, object{"prompt": raw, "raw": true, "options": object{"num_predict": 32}})
	add("infill", infill, object{"input_prefix": w.story(2), "input_suffix": w.story(1), "n_predict": 12})
	add("embedding", embeddings, object{"input": []string{w.story(1), w.story(4)}})
	add("embedding", ollamaEmbed, object{"input": w.story(2)})
	add("embedding", ollamaEmbeddings, object{"prompt": w.story(1)})
	add("decision", decisions, object{"input": w.story(3), "questions": []object{
		{"id": "thing", "type": "choice", "question": "What was found?", "options": []object{{"name": "fox"}, {"name": "owl"}}},
		{"id": "mood", "type": "score", "question": "How upset?", "levels": []string{"calm", "furious"}},
	}})
	add("tokens", tokenize, object{"messages": []object{{"role": "user", "content": w.story(3)}}})
	add("tokens", detokenize, object{"tokens": w.Perm(200)})
	add("tokens", countTokens, messages.say(talk{turns: []string{w.story(3)}, tool: &forecast}))
}

// A card is a case, streamed or whole.
type card struct {
	*testCase
	streamed bool
}

func (c card) String() string { return c.testCase.String() + c.manner() }

func (c card) manner() string {
	if c.streamed {
		return " (stream)"
	}
	return ""
}

// deck deals every card once before any comes again.
type deck struct {
	cases []*testCase
	cards []card
	dealt atomic.Int64
}

func newDeck(cases []*testCase) *deck {
	d := &deck{cases: cases}
	for _, c := range cases {
		if d.cards = append(d.cards, card{c, false}); c.route.streams {
			d.cards = append(d.cards, card{c, true})
		}
	}
	rand.Shuffle(len(d.cards), func(i, j int) { d.cards[i], d.cards[j] = d.cards[j], d.cards[i] })
	return d
}

func (d *deck) next() card { return d.cards[d.dealt.Add(1)%int64(len(d.cards))] }

// any picks a card that suits, without dealing it.
func (d *deck) any(suits func(card) bool) card {
	for {
		if c := d.cards[rand.IntN(len(d.cards))]; suits(c) {
			return c
		}
	}
}
