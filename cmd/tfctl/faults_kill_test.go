package main

import (
	"bufio"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

var kills = flag.Int("kills", 8, "at how many of its steps, at most, each kind of write is killed")

const changingCalls = "mkdirat,flock,fchmod,ftruncate,write,pwrite64,utimensat,fsync,renameat,renameat2,symlinkat,unlinkat"

// step is a system call that changes something in the home, or a run of the same.
type step struct {
	call  string
	paths []string
}

var (
	tracedCall = regexp.MustCompile(`^\d+ +(\w+)\(`)
	tracedPath = regexp.MustCompile(`\d<([^>]+)>|"([^"]+)"`)
)

// trace runs the write with each call held back a little, and kills it with
// its workers after the given number of steps, if it takes that many.
func (t *trial) trace(killAfter int) (steps []step, finished bool) {
	pipe := filepath.Join(t.TempDir(), "trace")
	t.must(syscall.Mkfifo(pipe, 0o600))
	_, finished = t.meet(func() func() {
		// With -DD the command keeps its process id, and strace stays out of its group.
		t.wrapper = []string{"strace", "-DD", "-f", "--seccomp-bpf", "-qq", "-y", "-s0", "-o", pipe, "-e", "signal=none", "-e", "trace=" + changingCalls, "-e", "inject=" + changingCalls + ":delay_enter=1ms"}
		ended := make(chan struct{})
		t.started = func(command *exec.Cmd) {
			go func() {
				defer close(ended)
				trace, _ := os.Open(pipe)
				defer trace.Close()
				for lines := bufio.NewScanner(trace); lines.Scan(); {
					if s := t.parseStep(lines.Text()); s.paths != nil && (steps == nil || !reflect.DeepEqual(s, steps[len(steps)-1])) {
						if steps = append(steps, s); len(steps) == killAfter {
							syscall.Kill(-command.Process.Pid, syscall.SIGKILL)
						}
					}
				}
			}()
		}
		return func() { <-ended }
	})
	return steps, finished
}

func (t *trial) parseStep(line string) (s step) {
	call := tracedCall.FindStringSubmatch(line)
	if call == nil {
		return s
	}
	s.call = call[1]
	for _, match := range tracedPath.FindAllStringSubmatch(line, -1) {
		path := match[1] + match[2]
		if match[2] != "" && !filepath.IsAbs(path) {
			path = t.path(path)
		}
		if name, err := filepath.Rel(t.home, path); err == nil && filepath.IsLocal(name) && !notStored.MatchString(name) {
			s.paths = append(s.paths, name)
		}
	}
	return s
}

// expectSyncs holds the order that a power cut needs: content, sync, rename, sync of the folder.
func (t *trial) expectSyncs(steps []step) {
	unsynced := map[string]bool{}
	for _, s := range steps {
		first, last := s.paths[0], s.paths[len(s.paths)-1]
		switch {
		case strings.HasPrefix(first, "cache/prefixes/"): // checksums stand in for syncs
		case s.call == "write" || s.call == "pwrite64":
			unsynced[first] = true
		case s.call == "fsync":
			delete(unsynced, first)
		case strings.HasPrefix(s.call, "rename") && !strings.HasSuffix(last, ".partial"):
			for name := range unsynced {
				if name == first || filepath.Dir(name) == first {
					t.Errorf("%s is renamed before %s is synced", first, name)
				}
			}
			unsynced[filepath.Dir(last)] = true
		}
	}
	for name := range unsynced {
		t.Errorf("%s is never synced", name)
	}
}

func TestFaultOfAKillAtAnyStep(t *testing.T) {
	needsBuilt(t)
	cutShort := 0
	eachWrite(t, writes, func(t *trial) {
		steps, _ := t.trace(0)
		if len(steps) < 4 {
			t.Fatalf("strace saw only %v", steps)
		}
		t.expectSyncs(steps)
		moments, before := min(*kills, len(steps)), cutShort
		for i := range moments {
			if _, finished := t.trace(1 + i*len(steps)/moments); !finished {
				cutShort++
			}
		}
		t.Logf("killed at %d of %d steps, and %d times before the end", moments, len(steps), cutShort-before)
	})
	if cutShort == 0 {
		t.Error("every kill came too late")
	}
}
