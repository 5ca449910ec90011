package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
)

func TestProgramsAreConfined(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the cases are written for bubblewrap")
	}
	t.Setenv("PRIVATE", "1")
	s, err := Open(t.Context())
	if err != nil {
		t.Skip(err)
	}
	s.Timeout = time.Minute
	private := filepath.Join(t.TempDir(), "private")
	if err := os.WriteFile(private, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	raises := func(exception, statement string) string {
		return fmt.Sprintf("import os, socket\ntry:\n  %s\nexcept %s:\n  pass\nelse:\n  raise SystemExit(1)", statement, exception)
	}
	for program, succeeds := range map[string]bool{
		"import math\nif __name__ == '__main__': print('é', math.pi, file=open('notes', 'w'))": true,
		"assert 1 + 1 == 3": false,
		"def broken(:":      false,
		"import resource\nassert 0 < resource.getrlimit(resource.RLIMIT_CPU)[1] < 1000":                                    true,
		raises("FileNotFoundError", fmt.Sprintf("open(%q)", private)):                                                      true,
		raises("OSError", fmt.Sprintf("socket.create_connection(('127.0.0.1', %d))", listener.Addr().(*net.TCPAddr).Port)): true,
		raises("KeyError", "os.environ['PRIVATE']"):                                                                        true,
		raises("MemoryError", "bytearray(2 << 30)"):                                                                        true,
		raises("OSError", "open('big', 'wb').write(bytes(100 << 20))"):                                                     true,
	} {
		if err := s.Run(t.Context(), program); (err == nil) != succeeds {
			t.Errorf("%s\ngave %v", program, err)
		}
	}
	s.Timeout = 100 * time.Millisecond
	if s.Run(t.Context(), "while True: pass") == nil {
		t.Error("an endless program succeeded")
	}
}

// Every process of a sandbox holds its output open, so a pipe ends only when all have.
func TestAProgramStoppedWhileItStartsLeavesNoProcess(t *testing.T) {
	s, err := Open(t.Context())
	if err != nil {
		t.Skip(err)
	}
	for delay := time.Duration(0); delay < 10*time.Millisecond; delay += 250 * time.Microsecond {
		ctx, stop := context.WithCancel(t.Context())
		cmd := s.start(ctx, "import time\ntime.sleep(90)")
		output, input, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		cmd.Stdout = input
		if err := errors.Join(cmd.Start(), input.Close(), output.SetReadDeadline(time.Now().Add(time.Minute))); err != nil {
			t.Fatal(err)
		}
		time.AfterFunc(delay, stop)
		if cmd.Wait() == nil {
			t.Error("a stopped program succeeded")
		}
		if _, err := io.ReadAll(output); err != nil {
			t.Fatalf("stopped after %v, a process lives on: %v", delay, err)
		}
		output.Close()
	}
}

func TestWithoutTheToolThereIsNoSandbox(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if _, err := Open(t.Context()); err == nil || !strings.Contains(err.Error(), "not installed") {
		t.Errorf("got %v", err)
	}
}
