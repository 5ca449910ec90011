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

func TestWhatIsTypedOrPastedIsToldHowToBeWritten(t *testing.T) {
	for text, want := range map[string]string{
		"listen = “localhost:1”":              "must be straight",
		"listen\u00a0= ''":                    "no-break space",
		"listen =\u00a0''":                    "no-break space",
		"[api]\r[engine]":                     "line ends",
		"\xff\xfe[\x00a\x00":                  "UTF-16",
		"# caf\xe9\n":                         "UTF-8",
		"engine.drafts = True":                "true or false",
		"engine.context = 32,768":             "no commas",
		"engine.context = '4096'":             "without quotes",
		"model_folders = '~/m'":               "is a list",
		"model_folders = ['$HOME/m']":         "not expanded",
		"api.keys = ['secret ']":              "ends with a space",
		"[engine]\nDrafts = true":             "write engine.Drafts as engine.drafts",
		"[Models.Big]\npinned = true":         "write Models.Big as models.Big",
		"[rsa.aliases.A]\nmodel = 'b'\nN = 4": "write rsa.aliases.A.N as rsa.aliases.A.n",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
	t.Setenv("HOME", "/home/a")
	if got := Expand("/etc", "~"); got != "/home/a" {
		t.Errorf("~ is %s", got)
	}
}
