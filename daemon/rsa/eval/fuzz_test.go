package eval

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"twofold/models/inputtest"
)

// A file is refused with its line, or reads the same however an editor saves it.
func FuzzQuestions(f *testing.F) {
	inputtest.Seed(f, `{"question":"é?","answer":1.2e3}`+"\n\n"+`{"problem":"b","answer":"So.\n#### 1,200"}`)
	inputtest.Seed(f, `{"prompt":"c","answer":"$\\boxed{\\frac{1}{2}}$"}`+"\n"+`{"question":"a"`)
	f.Fuzz(func(t *testing.T, file string) {
		want, err := ParseQuestions([]byte(file))
		if err != nil {
			if text := err.Error(); !strings.HasPrefix(text, "line ") && !strings.HasPrefix(text, "it ") {
				t.Errorf("%q: %v", file, err)
			}
			return
		}
		if slices.ContainsFunc(want, func(q Question) bool { return q.Text == "" || q.Answer == "" }) {
			t.Errorf("%q gives %+v", file, want)
		}
		if !utf8.ValidString(file) || strings.HasPrefix(file, "\ufeff") {
			return
		}
		wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(file)
		for _, saved := range []string{"\ufeff" + file, strings.ReplaceAll(file, "\n", " \r\n") + "\r\n", wide} {
			if got, err := ParseQuestions([]byte(saved)); !slices.Equal(got, want) {
				t.Errorf("%q gives %+v, %v", saved, got, err)
			}
		}
	})
}
