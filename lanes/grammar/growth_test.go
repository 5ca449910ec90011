package grammar

import (
	"fmt"
	"strings"
	"testing"

	"twofold/models/inputtest"
)

// schemaOf compiles a schema and follows a reply under its masks, with nothing kept from before.
func schemaOf(name string, usual int, build func(size int) (schema, reply string)) inputtest.Input {
	return inputtest.Input{Name: name, Usual: usual, Make: func(tb testing.TB, size int) func() {
		schema, reply := build(size)
		v := NewVocabulary(awkwardTokens())
		return func() { follow(tb, v, schema, reply) }
	}}
}

func follow(tb testing.TB, v *Vocabulary, schema, reply string) {
	v.cache.reset()
	s, ok, mask := v.Start(mustCompile(tb, schema), []int32{stopToken}), true, make([]uint32, len(v.plain[0]))
	for i, b := range []byte(reply) {
		if err := s.Mask(mask, new(Allowance)); err != nil {
			tb.Fatal(err)
		}
		if s, ok = s.Next(int32(b)); !ok {
			tb.Fatalf("byte %d of %.100q is refused", i, reply)
		}
	}
}

var inputs = []inputtest.Input{
	schemaOf("properties", 50, func(n int) (string, string) {
		return `{"properties":{` + inputtest.Join(n, `"p%d":{"type":"integer"}`, ",") + "}}", "{" + inputtest.Join(n, `"p%d":1`, ",") + "}"
	}),
	schemaOf("depth", 6, func(n int) (string, string) {
		return strings.Repeat(`{"properties":{"a":`, n) + "{}" + strings.Repeat("}}", n), strings.Repeat(`{"a":`, n) + "1" + strings.Repeat("}", n)
	}),
	schemaOf("enum", 300, func(n int) (string, string) {
		return `{"enum":[` + inputtest.Join(n, `"choice %d"`, ",") + "]}", `"choice 7"`
	}),
	schemaOf("definitions", 50, func(n int) (string, string) {
		return `{"$defs":{` + inputtest.Join(n, `"d%[1]d":{"maxLength":%[1]d}`, ",") + `},"prefixItems":[` + inputtest.Join(n, `{"$ref":"#/$defs/d%d"}`, ",") + "]}", "[1]"
	}),
	schemaOf("union", 20, func(n int) (string, string) {
		return `{"oneOf":[` + inputtest.Join(n, `{"type":"object","properties":{"kind":{"const":%d}}}`, ",") + "]}", `{"kind":7}`
	}),
	schemaOf("count in a pattern", 40, func(n int) (string, string) {
		return fmt.Sprintf(`{"pattern":"^.{3,%d}\\.$"}`, n), `"` + strings.Repeat("a", n) + `."`
	}),
	schemaOf("long reply", 200, func(n int) (string, string) { return "true", "[" + inputtest.Join(n, `{"a":"%d"}`, ",") + "]" }),
	schemaOf("deep reply", 30, func(n int) (string, string) { return "true", strings.Repeat("[", n) + strings.Repeat("]", n) }),
}

func TestGrowth(t *testing.T)      { inputtest.TestGrowth(t, inputs) }
func BenchmarkGrowth(b *testing.B) { inputtest.BenchmarkGrowth(b, inputs) }

func TestStatesOfOneShapeShareAWalk(t *testing.T) {
	v, walks := NewVocabulary(awkwardTokens()), 0
	follow(t, v, `{"pattern":"^.{30,400}\\.$"}`, `"`+strings.Repeat("a", 300)+`."`)
	for s := range v.cache.masks {
		if s.tokens == &v.all {
			walks++
		}
	}
	if walks > shortPlain {
		t.Errorf("300 characters took %d walks over the vocabulary", walks)
	}
}
