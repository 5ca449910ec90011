package durable_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"twofold/models/durable"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func expectNames(t *testing.T, folder string, want ...string) {
	t.Helper()
	if got, _ := fs.Glob(os.DirFS(folder), "*"); !slices.Equal(got, want) {
		t.Errorf("the folder holds %q, want %q", got, want)
	}
}

func expectText(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); string(got) != want {
		t.Errorf("the file holds %q (%v), want %q", got, err, want)
	}
}

func TestUpdatesTakeTurns(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	var writers sync.WaitGroup
	for range 16 {
		writers.Go(func() {
			if err := durable.Update(path, 0o600, func(old []byte) ([]byte, error) { return append(old, 'x'), nil }); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	expectText(t, path, strings.Repeat("x", 16))
	expectNames(t, filepath.Dir(path), "file")
}

func TestAnUpdateKeepsLinksAndModesAndTakesOverADraft(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.Symlink("file", "link"), durable.WriteFile("link", []byte("old"), 0o600), os.Chmod("file", 0o664))
	must(t, os.WriteFile(".file"+durable.DraftSuffix, []byte("of a killed writer"), 0o600), durable.WriteFile("link", []byte("new"), 0o600))
	refusal := errors.New("refused")
	if err := durable.Update("link", 0o600, func([]byte) ([]byte, error) { return nil, refusal }); err != refusal {
		t.Errorf("got %v", err)
	}
	expectText(t, "file", "new")
	expectNames(t, ".", "file", "link")
	if info, _ := os.Stat("file"); info.Mode() != 0o664 {
		t.Errorf("the mode is %v", info.Mode())
	}
}

func TestOnlyAnOrdinaryFileIsReplaced(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, syscall.Mkfifo("pipe", 0o600))
	if err := durable.WriteFile("pipe", nil, 0o600); err == nil || !strings.Contains(err.Error(), "no ordinary file") {
		t.Errorf("got %v", err)
	}
}

func TestAFolderHasOneWriterAndSweepsOnlyAbandonedDrafts(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.MkdirAll(".killed"+durable.DraftSuffix+"/inner", 0o777), os.Mkdir(".mine", 0o777))
	nothing := func(string) error { return nil }
	must(t, durable.WriteFolder("first", func(draft string) error {
		if err := durable.WriteFolder("first/", nothing); err == nil || !strings.Contains(err.Error(), "another command is writing first") {
			t.Errorf("got %v", err)
		}
		return errors.Join(durable.WriteFolder("second", nothing), os.WriteFile(filepath.Join(draft, "file"), []byte("whole"), 0o666))
	}))
	if err := durable.WriteFolder("failed", func(string) error { return syscall.EIO }); err != syscall.EIO {
		t.Errorf("got %v", err)
	}
	expectText(t, "first/file", "whole")
	expectNames(t, ".", ".mine", "first", "second")
}

func TestOnlyAFileSystemsRefusalsGetARemedy(t *testing.T) {
	for err, want := range map[error]string{
		durable.CheckRoom(t.TempDir(), 1<<62):                     "free; free some space on that disk, or move",
		&os.LinkError{Op: "rename", Err: syscall.EROFS}:           "read-only file system; mount that disk for writing, or move",
		&fs.PathError{Op: "open", Path: "x", Err: syscall.ENOENT}: "no such file or directory",
		&os.SyscallError{Syscall: "connect", Err: syscall.EACCES}: "permission denied",
	} {
		if got := durable.Explain(err, "move"); got == nil || !strings.HasSuffix(got.Error(), want) {
			t.Errorf("got %v, want %q at its end", got, want)
		}
	}
}
