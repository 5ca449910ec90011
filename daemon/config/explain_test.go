package config

import (
	"strings"
	"testing"
)

func TestAMistakeIsToldWithWhatWasMeant(t *testing.T) {
	for text, want := range map[string]string{
		"lisen = ''":                 "did you mean listen?",
		"[engine]\nparalel = 4":      "did you mean engine.parallel?",
		"context = 4096":             "did you mean engine.context?",
		"[egnine]\nlane = 'cpu'":     "did you mean engine?",
		"[models.m]\npined = true":   "did you mean models.m.pinned?",
		"[rsa.aliases.a]\nbuget = 1": "did you mean rsa.aliases.a.budget?",
		"[engine]\nwarp_drive = 1":   "a newer Twofold",
		"[engine]\nlane = cpu":       "text needs quotes",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}
