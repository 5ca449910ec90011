package main

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"twofold/models/hub/hubtest"
)

func TestFaultOfARefusedWrite(t *testing.T) {
	eachWrite(t, []write{pulling, aliasing, pausing}, func(t *trial) {
		told, _ := t.meet(func() func() {
			t.wrapper = []string{"sh", "-c", `ulimit -f 0; exec "$@"`, "-"}
			return func() {}
		})
		t.expectWords(told, "file too large", "ulimit -f", t.home)
	})
}

func TestFaultOfAHomeWithoutTheRightToWrite(t *testing.T) {
	needsBuilt(t)
	eachWrite(t, writes, func(t *trial) {
		told, _ := t.meet(func() func() {
			// Without this capability, root is held to a file's mode like anyone else.
			t.wrapper = []string{"setpriv", "--inh-caps=-dac_override", "--bounding-set=-dac_override"}
			t.shell(`chmod -R u-w "$1"`, t.home)
			return func() { t.shell(`chmod -R u+w "$1"`, t.home) }
		})
		t.expectWords(told, "permission denied", "the right to write there, or ")
	})
}

// ownDisk moves the home to a file system of its own, which takes memory only for what it holds.
func (m *machine) ownDisk() {
	m.shell(`cp -a "$1/." "$2"; mount -t tmpfs -o size=2g tmpfs "$1"; cp -a "$2/." "$1"`, m.home, m.TempDir())
	m.Cleanup(func() { m.shell(`umount --lazy "$1"`, m.home) })
}

func (m *machine) remount(options string) {
	if out, err := exec.Command("mount", "-o", "remount,"+options, m.home).CombinedOutput(); err != nil {
		m.Errorf("%v: %s", err, out)
	}
}

// leaveFree shrinks ownDisk, until the function that it returns is called.
func (m *machine) leaveFree(bytes uint64) (end func()) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(m.home, &disk); err != nil {
		m.Error(err)
	}
	m.remount(fmt.Sprint("size=", (disk.Blocks-disk.Bfree)*uint64(disk.Bsize)+bytes))
	return func() { m.remount("size=2g") }
}

func TestFaultOfAReadOnlyDisk(t *testing.T) {
	needsBuilt(t)
	eachWrite(t, writes, func(t *trial) {
		t.ownDisk()
		told, _ := t.meet(func() func() {
			t.remount("ro")
			return func() { t.remount("rw") }
		})
		t.expectWords(told, "read-only file system", "mount that disk for writing, or ")
	})
}

func TestFaultOfAFullDisk(t *testing.T) {
	needsBuilt(t)
	eachWrite(t, writes, func(t *trial) {
		t.ownDisk()
		for _, free := range []uint64{0, 8 << 10} {
			told, finished := t.meet(func() func() { return t.leaveFree(free) })
			switch {
			case t.name == "rm" && !finished:
				t.Errorf("a model cannot be removed to make room:\n%s", told)
			case t.name != "rm" && free == 0, !finished && !strings.Contains(told, "refused"):
				t.expectWords(told, "free some space on that disk, or ")
			}
		}
	})
}

func TestFaultOfADiskThatFillsAfterItsRoomWasChecked(t *testing.T) {
	needsBuilt(t)
	eachWrite(t, []write{pulling}, func(t *trial) {
		t.ownDisk()
		told, _ := t.meet(func() func() {
			var fill sync.Once
			t.hub.SetFaults(hubtest.Faults{Before: func(_ http.ResponseWriter, r *http.Request) bool {
				if r.Header.Get("Range") != "" {
					fill.Do(func() { t.leaveFree(1 << 20) })
				}
				return false
			}})
			return func() { t.remount("size=2g") }
		})
		t.expectWords(told, "no space left on device", "free some space", "HF_HUB_CACHE")
	})
	eachWrite(t, []write{quantising}, func(t *trial) {
		t.ownDisk()
		// The tensors fit, and the files beside them do not.
		shards, _ := filepath.Glob(t.path("small/*.safetensors"))
		var bytes uint64
		for _, shard := range shards {
			bytes += uint64(len(t.read(shard)))
		}
		told, _ := t.meet(func() func() { return t.leaveFree(bytes) })
		t.expectWords(told, "no space left on device", "free some space", "a folder elsewhere")
	})
}
