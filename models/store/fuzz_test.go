package store

import (
	"errors"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"twofold/models/inputtest"
)

// A name that is accepted reads back as itself, and none of its parts can leave a folder.
func FuzzModelName(f *testing.F) {
	for _, name := range []string{
		"org/name", "org/name:Q4_K_M@refs/pr/1", "Qwen3.5:9b", "org/name:latest", "hf.co/org/name:q8_0", "a/../b", "",
		"https://huggingface.co/org/name/blob/refs%2Fpr%2F1/sub/m-Q8_0-00001-of-00002.gguf?download=true",
	} {
		inputtest.Seed(f, name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		const endpoint = "http://127.0.0.1:1"
		r, err := parseReference(name, endpoint)
		if err != nil {
			if !errors.Is(err, ErrBadName) {
				t.Errorf("%q: %v", name, err)
			}
			return
		}
		if again, err := parseReference(r.String(), endpoint); again != r || err != nil {
			t.Errorf("%q is %+v, whose name gives %+v, %v", name, r, again, err)
		}
		if whole := r.repo + "/" + r.revision; !filepath.IsLocal(whole) || path.Clean(whole) != whole || strings.Count(r.repo+r.quant, "/") != 1 {
			t.Errorf("%q is %+v", name, r)
		}
	})
}

// Each model among a repository's files can be chosen by its own name.
func FuzzVariants(f *testing.F) {
	inputtest.Seed(f, "config.json\nmodel.safetensors\nm-Q4_K_M.gguf\nm-UD-Q4_K_M.gguf\nmmproj-F16.gguf")
	inputtest.Seed(f, "a-Q8_0.gguf\nb.q8_0.gguf\nBF16/a-BF16-00002-of-00002.gguf\nBF16/a-BF16-00001-of-00002.gguf")
	f.Fuzz(func(t *testing.T, listing string) {
		all := variantsOf(strings.Split(listing, "\n"))
		for _, v := range all {
			if i := choose(all, v.quant); i < 0 || !strings.EqualFold(all[i].quant, v.quant) {
				t.Errorf("%q chooses %d of %q", v.quant, i, all)
			}
		}
	})
}
