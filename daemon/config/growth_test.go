package config

import (
	"testing"

	"twofold/models/inputtest"
)

func fileOf(name string, work func(text string) error) inputtest.Input {
	return inputtest.Input{Name: name, Usual: 10, Make: func(tb testing.TB, size int) func() {
		text := inputtest.Join(size, "[models.m%[1]d]\npinned = false\naliases = ['a%[1]d']\n", "\n")
		return func() {
			if err := work(text); err != nil {
				tb.Fatal(err)
			}
		}
	}}
}

func editing(key ...string) func(string) error {
	return func(text string) error { _, err := edit(text, key, true); return err }
}

var inputs = []inputtest.Input{
	fileOf("read", func(text string) error { _, err := parse(text); return err }),
	fileOf("change", editing("models", "m9", "pinned")),
	fileOf("add", editing("models", "new", "pinned")),
}

func TestGrowth(t *testing.T)      { inputtest.TestGrowth(t, inputs) }
func BenchmarkGrowth(b *testing.B) { inputtest.BenchmarkGrowth(b, inputs) }
