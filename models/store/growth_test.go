package store

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"twofold/models/hub"
	"twofold/models/inputtest"
	"twofold/models/testmodel"
)

// modelsAt lists a folder of models, and finds one.
func modelsAt(name, pathFormat string) inputtest.Input {
	return inputtest.Input{Name: name, Usual: 10, Make: func(tb testing.TB, size int) func() {
		root := tb.TempDir()
		s := &Store{Hub: new(hub.Client), AliasFile: filepath.Join(root, "aliases.json"), Folders: []string{root}}
		for i := range size {
			file := filepath.Join(root, fmt.Sprintf(pathFormat, i))
			os.MkdirAll(filepath.Dir(file), 0o777) // the link fails if this does
			if err := os.Symlink(testmodel.Path("families/llama3/model.gguf"), file); err != nil {
				tb.Fatal(err)
			}
		}
		s.List() // each model is opened only once
		return func() {
			all, err := s.List()
			if err != nil || len(all) != size {
				tb.Fatalf("%d models are listed: %v", len(all), err)
			}
			if e, err := s.Find(all[size-1].Name); err != nil || !e.Ready() {
				tb.Fatal(e, err)
			}
		}
	}}
}

var inputs = []inputtest.Input{modelsAt("in one folder", "m%d-Q8_0.gguf"), modelsAt("in a folder each", "m%d/Q8_0.gguf")}

func TestGrowth(t *testing.T)      { inputtest.TestGrowth(t, inputs) }
func BenchmarkGrowth(b *testing.B) { inputtest.BenchmarkGrowth(b, inputs) }
