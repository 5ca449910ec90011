package grammar

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Token 256 stops; those below it are bytes.
const stopToken = 256

// awkwardTokens cross every kind of boundary that a real vocabulary's do.
func awkwardTokens() [][]byte {
	tokens := make([][]byte, stopToken+1)
	for b := range stopToken {
		tokens[b] = []byte{byte(b)}
	}
	for _, token := range []string{
		`{"`, `":`, `":"`, `": "`, `",`, `","`, `"}`, `"]`, `"}]}`, `."`, `abc",`, `""`, `[]`, `{}`, `[[`, `]]`, `},{"`, `\"`, `\\`, `\\"`, `a\`,
		`\n`, `\u`, `\u00`, `\ud83d`, `e9`, "\n\n", "\n  ", ",\n", "\",\n", "    ", "a\nb", strings.Repeat(" ", 40), strings.Repeat("x", 200),
		"é", "日本", "😀", "\xe6\x97", "\xa5\xe6", "\xf0\x9f", "\x98\x80", "\x80\"", "\xed\xa0\x80", "\xc0\xaf", "\xf4\x90",
		"true", "null,", "false}", "name", " the", "the", "the", "hello world", "00", "12", "999", "-1", ".5", "e+", "0,", "1]",
	} {
		tokens = append(tokens, []byte(token))
	}
	return tokens
}

func mustCompile(t testing.TB, schema string) *Grammar {
	t.Helper()
	g, err := compile([]byte(schema))
	if err != nil {
		t.Fatalf("%s: %v", schema, err)
	}
	return g
}

func allowedIDs(mask []uint32) (ids []int32) {
	for i, word := range mask {
		for ; word != 0; word &= word - 1 {
			ids = append(ids, int32(32*i+bits.TrailingZeros32(word)))
		}
	}
	return ids
}

// generate draws a reply under the masks, and checks them against Next as it goes.
func generate(t *testing.T, random *rand.Rand, v *Vocabulary, g *Grammar) []byte {
	s, mask := v.Start(g, []int32{stopToken}), make([]uint32, (len(v.tokens)+31)/32)
	var reply []byte
	for range 20_000 {
		mustMask(t, s, mask)
		ids := allowedIDs(mask)
		if len(ids) == 0 || s.Done() != (len(ids) == 1 && ids[0] == stopToken) {
			t.Fatalf("%s: after %q, Done is %v and the mask allows %v", g.source, reply, s.Done(), ids)
		}
		if random.IntN(16) == 0 {
			for id := range int32(len(v.tokens)) {
				if _, ok := s.Next(id); ok != (mask[id/32]>>(id%32)&1 == 1) {
					t.Fatalf("%s: after %q, Next(%q) is %v and the mask disagrees", g.source, reply, v.tokens[id], ok)
				}
			}
		}
		// Lean towards closing, more so in a long reply, and away from idling.
		id := ids[random.IntN(len(ids))]
		for try := 0; try < 3 && len(bytes.TrimSpace(v.tokens[id])) == 0; try++ {
			id = ids[random.IntN(len(ids))]
		}
		for _, closer := range []int32{'"', 'n', ']', '}', stopToken} {
			closes := closer == '"' || !slices.Contains(ids, 'x')
			if closes && slices.Contains(ids, closer) && random.IntN(600) < 60+min(len(reply), 480) {
				id = closer
			}
		}
		if id == stopToken {
			return reply
		}
		var ok bool
		if s, ok = s.Next(id); !ok {
			t.Fatalf("%s: after %q, Next refuses %q, which the mask allows", g.source, reply, v.tokens[id])
		}
		reply = append(reply, v.tokens[id]...)
	}
	t.Fatalf("%s: the reply does not end: %.300q", g.source, reply)
	return nil
}

// decimalPattern is pydantic 2.12's, whose lookahead Go's regexp cannot read.
const decimalPattern = `^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$`

func validator(t *testing.T, schema string) *jsonschema.Schema {
	t.Helper()
	compiled, err := newValidator(schema)
	if err != nil {
		t.Fatalf("%s: %v", schema, err)
	}
	return compiled
}

func newValidator(schema string) (*jsonschema.Schema, error) {
	c := jsonschema.NewCompiler()
	c.UseLoader(jsonschema.SchemeURLLoader{})
	c.AssertFormat()
	c.UseRegexpEngine(func(pattern string) (jsonschema.Regexp, error) {
		if pattern == decimalPattern {
			pattern = `^[+-]?(\d+\.?\d*|\.\d+)$`
		}
		return regexp.Compile(pattern)
	})
	doc, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	if err == nil {
		err = c.AddResource("mem://schema", doc)
	}
	if err != nil {
		return nil, err
	}
	return c.Compile("mem://schema")
}

func checkReplies(t *testing.T, random *rand.Rand, v *Vocabulary, g *Grammar, count int) {
	t.Helper()
	oracle := validator(t, g.source)
	for range count {
		reply := generate(t, random, v, g)
		value, err := jsonschema.UnmarshalJSON(bytes.NewReader(reply))
		if err == nil {
			err = oracle.Validate(value)
		}
		if err != nil || !utf8.Valid(reply) {
			t.Fatalf("%s: the reply %q is not valid: %v", g.source, reply, err)
		}
	}
}

func sdkSchemas(t testing.TB) []string {
	text, err := os.ReadFile("testdata/sdk.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}

func TestRepliesFitRealSchemas(t *testing.T) {
	v := NewVocabulary(awkwardTokens())
	schemas := append(sdkSchemas(t), AnyObject, `true`, fmt.Sprintf(`{"type":"string","pattern":%q}`, decimalPattern))
	for format := range formats {
		schemas = append(schemas, fmt.Sprintf(`{"type":"string","format":%q}`, format))
	}
	for _, schema := range schemas {
		checkReplies(t, rand.New(rand.NewPCG(1, 1)), v, mustCompile(t, schema), 25)
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// randomSchema piles keywords together, whether or not anything can fit them all.
func randomSchema(random *rand.Rand, depth int) any {
	if random.IntN(12) == 0 {
		return random.IntN(3) > 0
	}
	s := map[string]any{}
	maybe := func(keyword string, value func() any) {
		if random.IntN(3) == 0 {
			s[keyword] = value()
		}
	}
	count := func() any { return random.IntN(4) }
	number := func() any { return pick(random, -100, -2.5, -1, -0.05, 0, 0.125, 1, 7, 9.99, 10, 250, 1e6) }
	child := func() any { return randomSchema(random, depth-1) }
	children := func() any { return []any{child(), child()} }
	constant := func() any { return pick[any](random, nil, true, 1, 10, 2.5, "a", "ab", "é\"\n", "12") }
	kinds := []string{"string", "number", "integer", "boolean", "null", "array", "object", "object"}
	if depth == 0 {
		kinds = kinds[:5]
	}
	kind := pick(random, kinds...)
	s["type"] = pick[any](random, kind, kind, kind, []string{kind, pick(random, "boolean", "null")})
	switch kind {
	case "boolean", "null":
		delete(s, "type")
		maybe("enum", func() any { return []any{constant(), 3, "xyz"} })
		maybe("const", constant)
	case "string":
		maybe("minLength", count)
		maybe("maxLength", func() any { return pick(random, 0, 1, 3, 12, 300) })
		maybe("pattern", func() any {
			return pick(random, `^(a|bbb)$`, `^(ab)*$`, `\d\d`, `é$`, `^\p{Han}+`, `^[^a-z]{2,4}$`, `(?i)^k"\\$`, `^.\n?$`, `^[😀-😏]$`, `^$|x`, `^[a-z"日]{1,5}$`, `^\D*$`)
		})
	case "number", "integer":
		for _, keyword := range []string{"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"} {
			maybe(keyword, number)
		}
		maybe("multipleOf", func() any { return pick(random, 0.01, 0.25, 1.5, 3, 10) })
	case "array":
		maybe("items", child)
		maybe("prefixItems", children)
		maybe("minItems", count)
		maybe("maxItems", count)
	case "object":
		maybe("properties", func() any { return map[string]any{"a": child(), "ab": child(), "é\"": child()} })
		maybe("properties", func() any {
			return map[string]any{"a": map[string]any{"const": constant()}, "z": map[string]any{"$ref": "#"}}
		})
		maybe("required", func() any { return []string{pick(random, "a", "ab"), pick(random, "z", "é\"")} })
		maybe("additionalProperties", child)
		maybe("minProperties", func() any { return 1 })
		maybe("maxProperties", count)
	}
	if depth > 0 {
		maybe(pick(random, "anyOf", "anyOf", "oneOf", "allOf"), children)
	}
	return s
}

func TestRepliesFitRandomSchemas(t *testing.T) {
	const schemas = 1500
	v, compiled := NewVocabulary(awkwardTokens()), 0
	for seed := range uint64(schemas) {
		random := rand.New(rand.NewPCG(seed, 2))
		schema, err := json.Marshal(randomSchema(random, 2))
		if err != nil {
			t.Fatal(err)
		}
		if g, err := Compile(schema); err == nil {
			compiled++
			checkReplies(t, random, v, g, 4)
		}
	}
	if compiled < schemas*2/3 {
		t.Errorf("only %d of %d schemas compiled", compiled, schemas)
	}
}

// The masks must also leave nothing out, which replies drawn under them cannot show.
func TestNumbersAgreeWithTheValidator(t *testing.T) {
	v := NewVocabulary(awkwardTokens())
	for _, keywords := range []string{
		`"minimum":-2.5,"maximum":10`, `"exclusiveMinimum":0,"exclusiveMaximum":1`, `"minimum":0.05,"maximum":0.5`,
		`"maximum":-1.25`, `"exclusiveMinimum":-1,"maximum":0`, `"multipleOf":0.25,"minimum":3`, `"multipleOf":3`, `"minimum":9.95`,
	} {
		for _, kind := range []string{"number", "integer"} {
			schema := fmt.Sprintf(`{"anyOf":[{"type":"null"},{"type":%q,%s}]}`, kind, keywords)
			g, oracle := mustCompile(t, schema), validator(t, schema)
			for n := -1200; n <= 1200; n += 5 {
				number := fmt.Sprint(float64(n) / 100)
				if got, want := accepts(v, g, number), oracle.Validate(json.Number(number)) == nil; got != want {
					t.Errorf("%s: accepts %s: %v", schema, number, got)
				}
			}
		}
	}
}
