package bench

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"twofold/models/inputtest"
)

// Tasks that are accepted are the same when Windows saves them.
func FuzzTasks(f *testing.F) {
	inputtest.Seed(f, "[[task]] # é\nname = 'a'\nprompt = \"\"\"\ndef f():\n  return\"\"\"\ntokens = 1_000\ntemperature = 1\n")
	f.Fuzz(func(t *testing.T, text string) {
		want, err := parseTasks(text)
		if err != nil || !utf8.ValidString(text) || strings.ContainsAny(text, "\r\ufeff") {
			return
		}
		if got, err := parseTasks("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")); !slices.Equal(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	})
}
