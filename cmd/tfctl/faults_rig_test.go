package main

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"twofold/models/durable"
	"twofold/models/hub/hubtest"
	"twofold/models/testmodel"
)

var builtProgram = flag.String("tfctl", "", "a built tfctl for the tests of faults, which turns the long ones on")

// machine is a user's home folder, a hub with the test model, and tfctl.
type machine struct {
	*testing.T
	home, program string
	hub           *hubtest.Hub
	weights       []byte
	wrapper       []string        // goes before the command that meets the fault
	started       func(*exec.Cmd) // is told of that command
}

func newMachine(t *testing.T) *machine {
	m := &machine{T: t, home: emptyHome(t, ""), program: *builtProgram, hub: hubtest.New(t), started: func(*exec.Cmd) {}}
	if m.program == "" {
		m.program = filepath.Join(t.TempDir(), asProgram)
		m.must(os.Symlink(tfctlProcess(t).Path, m.program))
	}
	m.weights = m.read(testmodel.GGUF())
	m.hub.Publish("org/tiny", "main", map[string][]byte{"tiny-Q4_K_M.gguf": m.weights})
	t.Setenv("HF_ENDPOINT", m.hub.URL)
	t.Setenv("XDG_CONFIG_HOME", "")
	return m
}

// needsBuilt skips a long test unless it was asked for, and then insists on its tools.
func needsBuilt(t *testing.T) {
	if *builtProgram == "" {
		t.Skip("this is long, and needs strace and the right to mount; .ci/checks/faults.sh runs it")
	}
}

func (m *machine) must(errs ...error) {
	m.Helper()
	if err := errors.Join(errs...); err != nil {
		m.Fatal(err)
	}
}

func (m *machine) read(path string) []byte {
	m.Helper()
	content, err := os.ReadFile(path)
	m.must(err)
	return content
}

func (m *machine) path(name string) string { return filepath.Join(m.home, name) }

func (m *machine) expectWords(text string, words ...string) {
	m.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			m.Errorf("no mention of %q in:\n%s", word, text)
		}
	}
}

// process is a running tfctl, which leads a process group with its workers.
type process struct {
	*exec.Cmd
	out *bufio.Reader
}

func (m *machine) start(args ...string) process {
	line := append(append(append([]string{}, m.wrapper...), m.program), args...)
	command := exec.CommandContext(m.Context(), line[0], line[1:]...)
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	out, err := command.StdoutPipe()
	command.Stderr = command.Stdout
	m.must(err, command.Start())
	m.started(command)
	return process{command, bufio.NewReader(out)}
}

// until returns the output up to a line that holds the text, or else all of it.
func (p process) until(text string) (said string) {
	for {
		line, err := p.out.ReadString('\n')
		if said += line; err != nil || strings.Contains(line, text) {
			return said
		}
	}
}

func (p process) finish() (string, error) {
	said, _ := io.ReadAll(p.out)
	return string(said), p.Wait()
}

func (m *machine) succeeds(args ...string) string {
	m.Helper()
	said, err := m.start(args...).finish()
	if err != nil {
		m.Fatalf("%q failed with %v:\n%s", args, err, said)
	}
	return said
}

func (m *machine) fails(args ...string) string {
	m.Helper()
	said, err := m.start(args...).finish()
	if err == nil {
		m.Fatalf("%q did not fail:\n%s", args, said)
	}
	return said
}

// serve starts a daemon. Its address is empty if it ended before it listened.
func (m *machine) serve(args ...string) (address string, stop func() string) {
	p := m.start(append([]string{"serve"}, args...)...)
	said := p.until("listens on")
	if match := regexp.MustCompile(`listens on http://(\S+)`).FindStringSubmatch(said); match != nil {
		address = match[1]
	}
	return address, func() string {
		p.Process.Signal(syscall.SIGTERM)
		rest, _ := p.finish()
		return said + rest
	}
}

// tree gives a hash of each file, or the target of each link, by its path in the home.
type tree map[string]string

var (
	// notStored are locks, logs, and the state of the stand-in for systemctl.
	notStored = regexp.MustCompile(`^(\.locks|logs|active|enabled)(/|$)`)
	// underWay is what an unfinished write may leave for the next to take up or remove.
	underWay = regexp.MustCompile(regexp.QuoteMeta(durable.DraftSuffix) + `|\.partial$|^cache/eval/`)
)

func (m *machine) tree() tree {
	files := tree{}
	m.must(fs.WalkDir(os.DirFS(m.home), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || notStored.MatchString(name):
		case entry.Type() == fs.ModeSymlink:
			files[name], err = os.Readlink(m.path(name))
		case !entry.IsDir():
			files[name] = fmt.Sprintf("%.8x", sha256.Sum256(m.read(m.path(name))))
		case underWay.MatchString(name):
			files[name] = "a folder"
		}
		return err
	}))
	return files
}

func (m *machine) expectNoLeftovers() {
	m.Helper()
	for name := range m.tree() {
		if underWay.MatchString(name) {
			m.Errorf("%s is left", name)
		}
	}
}

// expectOldOrNew fails if a file is lost, or is neither as it was nor as it should become.
func (m *machine) expectOldOrNew(before, after tree) {
	m.Helper()
	now, names := m.tree(), maps.Clone(before)
	maps.Copy(names, now)
	for name := range names {
		if after[name] == "" && strings.HasPrefix(name, "cache/prefixes/") {
			continue // a busy machine may have lacked the time for the last snapshot
		}
		if now[name] != before[name] && now[name] != after[name] && !underWay.MatchString(name) {
			m.Errorf("%s is %q, but was %q and should become %q", name, now[name], before[name], after[name])
		}
	}
}
