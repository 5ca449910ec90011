package grammar

import (
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"
)

// largeTokens imitates a byte-level vocabulary of so many tokens: words in
// several scripts, runs of punctuation and whitespace, and broken characters.
func largeTokens(count int) [][]byte {
	random, tokens, seen := rand.New(rand.NewPCG(3, 3)), awkwardTokens(), map[string]bool{}
	run := func(alphabet []rune, least, most int) string {
		runes := make([]rune, least+random.IntN(most-least+1))
		for i := range runes {
			runes[i] = pick(random, alphabet...)
		}
		return string(runes)
	}
	var han []rune
	for r := range rune(5000) {
		han = append(han, 0x4E00+4*r)
	}
	for len(tokens) < count {
		var token string
		switch share := random.IntN(100); {
		case share < 55:
			token = pick(random, "", " ", " ", "_", ".") + pick(random, "", "", "S", "T") + run([]rune("abcdefghijklmnopqrstuvwxyz"), 2, 9)
		case share < 72:
			token = pick(random, "", " ") + run([]rune("абвгдежзиклмнопрстуéüñ"), 2, 7)
		case share < 94:
			token = run(han, 1, 4)
		case share < 98:
			token = pick(random, "", " ") + run([]rune(`""\{}[](),:;.'-=/*<>`), 1, 5) + pick(random, "", "", "\n", "\n\n")
		case share < 99:
			token = pick(random, "", "\n") + strings.Repeat(pick(random, " ", "\t", "-"), 1+random.IntN(80))
		default:
			token = run(han, 1, 1)[:2]
		}
		if !seen[token] {
			tokens, seen[token] = append(tokens, []byte(token)), true
		}
	}
	return tokens
}

// longestFirst cuts text into tokens greedily.
func longestFirst(tokens [][]byte, text string) (ids []int32) {
	index := map[string]int32{}
	for id, token := range tokens {
		index[string(token)] = int32(id)
	}
	for text != "" {
		for n := min(len(text), 16); ; n-- {
			if id, ok := index[text[:n]]; ok {
				ids, text = append(ids, id), text[n:]
				break
			}
		}
	}
	return ids
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkMask follows whole replies, and reports the mean CPU time of a mask and
// a step. Cold is a schema's first request, and warm a later one.
func BenchmarkMask(b *testing.B) {
	tokens, sdk := largeTokens(248_000), sdkSchemas(b)
	v, mask := NewVocabulary(tokens), make([]uint32, len(tokens)/32)
	step := `{"explanation": "Take seven from both sides, so that only the unknown is left on one of them.", "output": "8x = -30"}`
	solution := `{"steps": [` + strings.Repeat(step+",\n  ", 3) + step + `], "final_answer": "x = -15/4", "confidence": 0.95}`
	for _, c := range []struct{ name, schema, reply string }{
		{"any object", AnyObject, solution},
		{"nested", sdk[1], solution},
		{"lengths", sdk[3], `{"name": "Ada King of Lovelace", "age": 36, "zip": "01067", "nickname": "Enchantress of Number", "tags": ["mathematics", "engines"], "unit": "°C"}`},
		{"formats", sdk[9], `{"id": "123e4567-e89b-12d3-a456-426614174000", "placed": "2024-02-29T12:30:00Z", "due": "2024-03-15", "opens": "09:00:00Z", ` +
			`"takes": "P3D", "link": "https://example.com/orders/17", "origin": "192.0.2.1", "price": "19.99", "weight": 2.75}`},
		{"counting pattern", `{"type":"string","pattern":"^.{30,400}\\.$"}`, `"` + strings.Repeat("Take seven from both sides, so that only the unknown is left. ", 4) + `Done."`},
		{"wide pattern", `{"type":"string","pattern":"^[\\w ,.]{1,200}$"}`, `"Take seven from both sides, so that only the unknown is left on one of them."`},
	} {
		g, reply := mustCompile(b, c.schema), longestFirst(tokens, c.reply)
		for _, cache := range []string{"cold", "warm"} {
			b.Run(c.name+"/"+cache, func(b *testing.B) {
				before := cpuTime(b)
				for b.Loop() {
					if cache == "cold" {
						v.cache.reset()
					}
					s, ok := v.Start(g, []int32{stopToken}), true
					var allowance Allowance
					for _, id := range reply {
						if err := s.Mask(mask, &allowance); err != nil {
							b.Fatal(err)
						}
						if s, ok = s.Next(id); !ok {
							b.Fatalf("%q is refused", tokens[id])
						}
					}
				}
				b.ReportMetric(float64((cpuTime(b)-before).Microseconds())/float64(b.N*len(reply)), "cpu-µs/mask")
			})
		}
	}
}
