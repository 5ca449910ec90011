// Package sandbox runs a model's Python with no network, none of the user's
// files, and limits on time and memory. It never runs code any other way.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v3/process"
)

const (
	memoryBytes  = 1 << 30 // for each process
	scratchBytes = 64 << 20
	maxTasks     = 8 // processes and threads
	atOnce       = 2 // programs, so that checking never takes the machine
)

// Sandbox is safe for concurrent use.
type Sandbox struct {
	Timeout time.Duration // for one program
	command []string
	turns   chan struct{}
}

// Open finds the platform's sandbox and a Python, and shows that they work.
func Open(ctx context.Context) (*Sandbox, error) {
	tool, confine, pythons := "bwrap", bubblewrap, []string{"/usr/bin/python3", "/usr/local/bin/python3"}
	if runtime.GOOS == "darwin" {
		// Its /usr/bin/python3 only launches another, which the profile forbids.
		tool, confine, pythons = "sandbox-exec", seatbelt, []string{
			"/opt/homebrew/bin/python3", "/Library/Developer/CommandLineTools/usr/bin/python3"}
	}
	path, err := exec.LookPath(tool)
	if err != nil {
		return nil, fmt.Errorf("there is no sandbox, since %s is not installed (on Linux its package is bubblewrap)", tool)
	}
	for _, python := range pythons {
		if python, err = filepath.EvalSymlinks(python); err != nil {
			continue
		}
		s := &Sandbox{Timeout: 5 * time.Second, turns: make(chan struct{}, atOnce)}
		s.command = append(append([]string{path}, confine()...), python, "-I", "-c", bootstrap)
		if output, err := s.start(ctx, "pass").CombinedOutput(); err != nil {
			return nil, fmt.Errorf("the sandbox does not work here: %s: %w: %s", tool, err, strings.TrimSpace(string(output)))
		}
		return s, nil
	}
	return nil, errors.New("the sandbox needs a Python at " + strings.Join(pythons, " or "))
}

// bootstrap lowers the hard limits, which the program cannot raise again, and
// then runs standard input. The one on processor time ends a program that has outlived
// the daemon. macOS has no working limit on address space.
var bootstrap = fmt.Sprintf(`
import resource, sys
limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_NPROC: %d, resource.RLIMIT_CPU: int(sys.argv.pop())}
if sys.platform == "linux":
    limits[resource.RLIMIT_AS] = %d
for limit, most in limits.items():
    resource.setrlimit(limit, (most, most))
exec(compile(sys.stdin.buffer.read(), "reply", "exec"), {"__name__": "__main__"})
`, maxTasks, memoryBytes)

// bubblewrap shows the program only the system's own read-only folders, and a small /tmp.
func bubblewrap() []string {
	args := strings.Fields(`--unshare-all --die-with-parent --cap-drop ALL --dev /dev --remount-ro /dev`)
	for _, folder := range []string{"/usr", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"} {
		args = append(args, "--ro-bind-try", folder, folder)
	}
	return append(args, "--size", fmt.Sprint(scratchBytes), "--tmpfs", "/tmp", "--chdir", "/tmp", "--remount-ro", "/", "--")
}

// seatbelt allows reading the system and Python, and neither writing nor forking.
func seatbelt() []string {
	return []string{"-p", `(version 1)
(deny default)
(allow process-exec sysctl-read file-read-metadata)
(allow file-read* file-map-executable
  (literal "/") (literal "/dev/null") (literal "/dev/urandom")
  (subpath "/usr/lib") (subpath "/usr/share") (subpath "/System/Library") (subpath "/System/Volumes/Preboot/Cryptexes")
  (subpath "/Library/Developer/CommandLineTools")
  (subpath "/opt/homebrew/Cellar") (subpath "/opt/homebrew/opt") (subpath "/opt/homebrew/lib"))
(allow file-write-data (literal "/dev/null"))`}
}

func (s *Sandbox) start(ctx context.Context, program string) *exec.Cmd {
	seconds := fmt.Sprint(int(s.Timeout.Seconds())*maxTasks + 1)
	cmd := exec.CommandContext(ctx, s.command[0], append(slices.Clone(s.command[1:]), seconds)...)
	// A session of its own takes the terminal away. The whole group is killed, since
	// bubblewrap's child outlives it if it dies while the sandbox is being set up.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.Stdin, cmd.Dir, cmd.WaitDelay = strings.NewReader(program), "/", time.Second
	cmd.Env = []string{"HOME=/tmp", "LANG=C.UTF-8", "OPENBLAS_NUM_THREADS=1"}
	return cmd
}

// Run returns nil if the program ends with status 0 within the limits. Its output is discarded.
func (s *Sandbox) Run(ctx context.Context, program string) error {
	select {
	case s.turns <- struct{}{}:
		defer func() { <-s.turns }()
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	cmd := s.start(ctx, program)
	if err := cmd.Start(); err != nil {
		return err
	}
	if runtime.GOOS == "darwin" {
		go watchMemory(ctx, cmd.Process.Pid, cancel)
	}
	return cmd.Wait()
}

func watchMemory(ctx context.Context, pid int, kill func()) {
	for p := (&process.Process{Pid: int32(pid)}); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		if memory, err := p.MemoryInfoWithContext(ctx); err == nil && memory.RSS > memoryBytes {
			kill()
		}
	}
}
