package main

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"twofold/daemon/client"
	"twofold/models/testmodel"
)

// write is one of the ways in which Twofold stores something. Each meets each kind of fault.
type write struct {
	name    string
	prepare func(*machine)
	// act returns all that the user is told.
	act func(*machine) string
	// mend, if set, is what follows a fault in place of a second act, and makes its own checks.
	mend func(m *machine, told string)
}

func running(args ...string) func(*machine) string {
	return func(m *machine) string {
		m.Chdir(m.home)
		told, _ := m.start(args...).finish()
		return told
	}
}

var (
	pulling = write{name: "pull", act: running("models", "pull", "org/tiny"), prepare: func(*machine) {}}

	aliasing = write{name: "alias", act: running("models", "alias", "new", testmodel.GGUF()), prepare: func(m *machine) {
		m.succeeds("models", "alias", "old", testmodel.Folder())
	}}

	quantising = write{name: "quantize", act: running("models", "quantize", testmodel.Folder(), "small"), prepare: func(*machine) {}}

	pausing = write{name: "settings", prepare: func(*machine) {}, act: func(m *machine) string {
		address, stop := m.serve()
		if address == "" {
			return stop()
		}
		err := (&client.Client{URL: "http://" + address}).Toggle(m.Context(), client.Toggles{Paused: new(true)})
		return fmt.Sprintln(err) + withoutLogWarning(stop())
	}}

	caching = write{name: "cache", act: askLong("red", 0), prepare: turnCacheOn, mend: func(m *machine, _ string) {
		m.expectWords(askLong("red", 0)(m), "the reply is "+freshReply)
		askLong("blue", m.snapshots())(m) // whose saving sweeps
		m.expectNoLeftovers()
	}}

	writes = []write{
		pulling, aliasing, quantising, pausing, caching,
		{name: "update", act: running("models", "pull", "org/folder"), prepare: publishTwice},
		{name: "rm", act: running("models", "rm", "org/tiny"), prepare: pullAndAlias, mend: func(m *machine, _ string) {
			pullAndAlias(m)
			m.succeeds("models", "rm", "org/tiny")
			if left, _ := filepath.Glob(m.path("models--*")); left != nil {
				m.Errorf("%s is left, with %v", left, m.tree())
			}
		}},
		{name: "service", act: running("service", "install"), prepare: installOlderService},
		{name: "eval", act: evaluate, prepare: writeQuestions, mend: func(m *machine, told string) {
			again := evaluate(m)
			// A run that was killed after its last answer may have removed its journal.
			if answered := strings.Count(told, "expected"); strings.Count(again, "interrupted run") < answered && answered < 3 {
				m.Errorf("answers were lost between\n%s\nand\n%s", told, again)
			}
			m.expectWords(again, "3 questions")
			m.expectNoLeftovers()
		}},
	}
)

// withoutLogWarning keeps the log's remedy from passing for that of the write under test.
func withoutLogWarning(told string) (rest string) {
	for line := range strings.Lines(told) {
		if !strings.Contains(line, "without a log") {
			rest += line
		}
	}
	return rest
}

// publishTwice leaves the hub a commit ahead of the pulled model.
func publishTwice(m *machine) {
	files := map[string][]byte{"tokenizer.json": m.read(filepath.Join(testmodel.Folder(), "tokenizer.json"))}
	for _, name := range []string{"config.json", "model.safetensors.index.json", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"} {
		files[name] = m.read(testmodel.Path("random/hybrid-untied/" + name))
	}
	m.hub.Publish("org/folder", "main", files)
	m.succeeds("models", "pull", "org/folder")
	for _, name := range []string{"config.json", "model-00002-of-00002.safetensors"} {
		files[name] = append(files[name], ' ')
	}
	m.hub.Publish("org/folder", "main", files)
}

func pullAndAlias(m *machine) {
	m.succeeds("models", "pull", "org/tiny")
	m.succeeds("models", "alias", "small", "org/tiny")
}

func installOlderService(m *machine) {
	standIn, err := filepath.Abs(filepath.Join(testmodel.Path("."), "../../../installer/testdata"))
	m.Setenv("PATH", standIn+":"+os.Getenv("PATH"))
	m.Setenv("REFUSE", "start") // so that no daemon is waited for
	unit := m.path(".config/systemd/user/twofold.service")
	m.must(err, os.MkdirAll(filepath.Dir(unit), 0o700), os.WriteFile(unit, []byte("[Unit]\n"), 0o600))
}

func turnCacheOn(m *machine) {
	settings := strings.Replace(string(m.read(m.path("config.toml"))), "disk = false", "disk = true", 1)
	m.must(os.WriteFile(m.path("config.toml"), []byte(settings), 0o600))
}

func (m *machine) snapshots() int {
	states, _ := filepath.Glob(m.path("cache/prefixes/v1/*/states/*[0-9a-f]"))
	return len(states)
}

// freshReply is the first that askLong got, from an empty cache.
var freshReply string

// askLong sends a prompt that is worth keeping, and waits until
// there are more snapshots than there were, or the daemon says why not.
func askLong(word string, were int) func(*machine) string {
	return func(m *machine) string {
		address, stop := m.serve("--model", "tiny="+testmodel.GGUF())
		if address == "" {
			return stop()
		}
		asking := exec.Command(m.program, "run", "--max-tokens", "4", word+strings.Repeat(" 7", 520))
		asking.Env = append(os.Environ(), "TWOFOLD_HOST="+address)
		reply, err := asking.Output()
		if freshReply == "" && err == nil {
			freshReply = fmt.Sprintf("%q", reply)
		}
		var status client.Status
		daemon := client.Client{URL: "http://" + address}
		for ; err == nil && len(status.Problems) == 0 && m.snapshots() <= were; time.Sleep(10 * time.Millisecond) {
			status, err = daemon.Status(m.Context())
		}
		return fmt.Sprintf("the reply is %q\n%s\n%s", reply, status.Problems, withoutLogWarning(stop()))
	}
}

func writeQuestions(m *machine) {
	line := `{"question": "What is 4+%d?", "answer": 0}` + "\n"
	m.must(os.WriteFile(m.path("sums.jsonl"), fmt.Appendf(nil, line+line+line, 1, 2, 3), 0o600))
}

func evaluate(m *machine) string { return evaluateFile(m, "sums.jsonl") }

func evaluateFile(m *machine, name string) string {
	return withoutLogWarning(running("eval", name, "--model", testmodel.GGUF(), "-n", "1", "-t", "1", "--budget", "4")(m))
}

// trial is a write that can be met with one fault after another, from the same start.
type trial struct {
	*machine
	write
	saved         string
	before, after tree
}

func newTrial(m *machine, w write) *trial {
	w.prepare(m)
	t := &trial{machine: m, write: w, saved: m.TempDir(), before: m.tree()}
	t.shell(`cp -a "$1/." "$2"`, t.home, t.saved)
	told := w.act(m)
	if t.after = m.tree(); maps.Equal(t.before, t.after) && w.mend == nil {
		m.Fatalf("nothing was written:\n%s", told)
	}
	return t
}

func (m *machine) shell(script string, args ...string) {
	m.Helper()
	if out, err := exec.Command("sh", append([]string{"-ec", script, "-"}, args...)...).CombinedOutput(); err != nil {
		m.Fatalf("%s: %v: %s", script, err, out)
	}
}

// meet runs the write from the start under a fault, which begin sets up and returns the end of.
// Nothing may be lost or half written then, and nothing left over once it has been run again.
func (t *trial) meet(begin func() (end func())) (told string, finished bool) {
	t.Helper()
	t.shell(`find "$1" -mindepth 1 -delete; cp -a "$2/." "$1"`, t.home, t.saved)
	end := begin()
	told = t.act(t.machine)
	end()
	t.wrapper, t.started = nil, func(*exec.Cmd) {}
	t.expectOldOrNew(t.before, t.after)
	if list := t.succeeds("models", "list", "--all", "--json"); strings.Contains(list, `"problem"`) {
		t.Errorf("a broken model is listed: %s", list)
	}
	finished = maps.Equal(t.tree(), t.after) && !strings.Contains(told, "tfctl: ")
	if t.mend != nil {
		t.mend(t.machine, told)
	} else if !maps.Equal(t.tree(), t.after) {
		if again := t.act(t.machine); !maps.Equal(t.tree(), t.after) {
			t.Errorf("a second run left\n%v\nand not\n%v\n%s", t.tree(), t.after, again)
		}
	}
	if t.Failed() {
		t.Fatalf("under the fault it said:\n%s", told)
	}
	return told, finished
}

func eachWrite(t *testing.T, writes []write, test func(*trial)) {
	for _, w := range writes {
		t.Run(w.name, func(t *testing.T) { test(newTrial(newMachine(t), w)) })
	}
}
