package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"twofold/daemon/rsa/eval"
	"twofold/models/testmodel"
)

func TestEval(t *testing.T) {
	home := emptyHome(t, fmt.Sprintf("[models.tiny]\npath = %q\n[rsa.aliases.careful]\nmodel = 'tiny'\nn = 3\nt = 1", testmodel.GGUF()))
	file := filepath.Join(home, "sums.jsonl")
	run := func(questions string, flags ...string) (string, string, error) {
		if err := os.WriteFile(file, []byte(questions), 0o600); err != nil {
			t.Fatal(err)
		}
		return tfctl(t, "", append([]string{"eval", file}, flags...)...)
	}
	const oneRight = `{"question":"What is 4+9?","answer":13}` + "\n" + `{"question":"What is 7+12?","answer":"100"}` + "\n"

	out, aside, err := run(oneRight, "--model", "careful", "--json")
	var s eval.Summary
	if err != nil || json.Unmarshal([]byte(out), &s) != nil || s.Settings.N != 3 || s.RSA.Accuracy != 0.5 || !strings.Contains(aside, "2/2") {
		t.Errorf("%v\n%s\n%s", err, out, aside)
	}
	if out, aside, err = run(oneRight, "--model", "tiny", "-n", "2", "-t", "1"); err != nil || !strings.Contains(out, "majority vote  50.0%") {
		t.Errorf("%v\n%s\n%s", err, out, aside)
	}
	if _, aside, _ = run(oneRight, "--model", "tyni"); !strings.HasPrefix(aside, `tfctl: unknown model "tyni"`) {
		t.Errorf("an unknown model gave %s", aside)
	}
	if _, aside, err = run(oneRight + "{}"); err == nil || !strings.Contains(aside, "sums.jsonl: line 3") {
		t.Errorf("a bad line gave %v: %s", err, aside)
	}
}
