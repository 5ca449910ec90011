package eval

import (
	"testing"

	"twofold/models/inputtest"
)

func fileOf(name string, write func(size int) string) inputtest.Input {
	return inputtest.Input{Name: name, Usual: 200, Make: func(tb testing.TB, size int) func() {
		file := []byte(write(size))
		return func() {
			if _, err := ParseQuestions(file); err != nil {
				tb.Fatal(err)
			}
		}
	}}
}

var inputs = []inputtest.Input{
	fileOf("lines", func(n int) string { return inputtest.Join(n, `{"question":"%[1]d+0?","answer":"%[1]d"}`, "\n") }),
	fileOf("solution", func(n int) string {
		return `{"question":"a","answer":"` + inputtest.Join(n, `so \\boxed{%d}`, ", ") + `"}`
	}),
}

func TestGrowth(t *testing.T)      { inputtest.TestGrowth(t, inputs) }
func BenchmarkGrowth(b *testing.B) { inputtest.BenchmarkGrowth(b, inputs) }
