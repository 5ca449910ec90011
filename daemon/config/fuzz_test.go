package config

import (
	"reflect"
	"strings"
	"testing"

	"twofold/models/inputtest"
)

// A file that is accepted reads the same from another editor, and an edit changes its one setting only.
func FuzzConfigFile(f *testing.F) {
	inputtest.Seed(f, "# mine\nlisten = 'localhost:1'\n[engine] # fast\ndrafts = true\ndecode_share = 0.5\n[memory]\nlimit = \"1.5 GiB\"\n[service]\nidle_unload = '1h5m'")
	inputtest.Seed(f, "engine.parallel = 2\n[models.\"a/b\"]\naliases = [\n 'p',\n]\nsampling = {top_k = 3}\n[rsa.aliases.x]\nmodel = 'p'\nn = 4\n")
	f.Fuzz(func(t *testing.T, text string) {
		want, err := parse(text)
		if err != nil {
			return
		}
		if !strings.ContainsAny(text, "\r\ufeff\ufffd") && !strings.Contains(text, `"""`) && !strings.Contains(text, "'''") {
			if got, err := parse("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%q reads otherwise from Windows: %v", text, err)
			}
		}
		want.Engine.Drafts = !want.Engine.Drafts
		if edited, err := edit(text, []string{"engine", "drafts"}, want.Engine.Drafts); err == nil {
			if got, err := parse(edited); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%q became %q", text, edited)
			}
		}
	})
}
