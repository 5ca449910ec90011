package logfile

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTailFollowsALogAcrossItsMove(t *testing.T) {
	path := filepath.Join(t.TempDir(), "logs", "twofold.log")
	log := New(path)
	defer log.Close()
	io.WriteString(log, "one\ntwo\n")
	followed, out := io.Pipe()
	defer followed.Close()
	go func() { out.CloseWithError(Tail(t.Context(), out, path, 1, true)) }()
	lines := bufio.NewReader(followed)
	expect := func(want string) {
		t.Helper()
		if got, err := lines.ReadString('\n'); got != want {
			t.Fatalf("got %.20q (%v), want %.20q", got, err, want)
		}
	}
	expect("two\n")
	long := strings.Repeat("x", mostBytes) + "\n"
	io.WriteString(log, long)
	io.WriteString(log, "three\n")
	expect(long)
	expect("three\n")
	if text, err := os.ReadFile(path); string(text) != "three\n" {
		t.Errorf("the new file holds %.20q (%v)", text, err)
	}
}

func TestTwoWritersMoveALogOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), "twofold.log")
	first, second := New(path), New(path)
	defer first.Close()
	defer second.Close()
	long := strings.Repeat("x", mostBytes) + "\n"
	io.WriteString(second, "old\n")
	io.WriteString(first, long)
	io.WriteString(first, "one\n")
	io.WriteString(second, "two\n")
	for name, want := range map[string]string{path: "one\ntwo\n", path + ".1": "old\n" + long} {
		if text, err := os.ReadFile(name); string(text) != want {
			t.Errorf("%s holds %d bytes, from %.20q (%v)", name, len(text), text, err)
		}
	}
}
