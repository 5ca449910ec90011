// Package durable writes files and folders that appear whole or not at all,
// whenever their writer is killed, the disk fills or the power fails.
//
// Each is written as a draft under another name, synced, and renamed. A writer
// holds a lock on its draft, so writers take turns, and a draft that nobody
// holds is known to be abandoned.
package durable

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// DraftSuffix ends the name of a file's draft.
const DraftSuffix = ".twofold-draft"

// WriteFile is Update with content that does not depend on the old.
func WriteFile(path string, content []byte, mode fs.FileMode) error {
	return Update(path, mode, func([]byte) ([]byte, error) { return content, nil })
}

// Update replaces a file with what edit makes of its content, which is nil if it
// has none yet. Other updates wait meanwhile. A link stays a link, and a file keeps
// its owner and its mode; a new one gets the given mode. The folder must exist.
func Update(path string, mode fs.FileMode, edit func(old []byte) ([]byte, error)) error {
	path = followLinks(path)
	info, err := os.Stat(path)
	if err == nil {
		err = checkReplaceable(path, info)
	}
	if UnlessAbsent(err) != nil {
		return err
	}
	draft, err := Begin(filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+DraftSuffix), mode)
	if err != nil {
		return err
	}
	defer draft.Close()
	if info != nil {
		// These fail for another user's file, and on file systems without owners.
		owner := info.Sys().(*syscall.Stat_t)
		_, _ = draft.Chown(int(owner.Uid), int(owner.Gid)), draft.Chmod(info.Mode().Perm())
	}
	old, err := os.ReadFile(path)
	if UnlessAbsent(err) != nil {
		return err
	}
	content, err := edit(old)
	if err != nil {
		return err
	}
	if _, err := draft.Write(content); err != nil {
		return err
	}
	return Commit(draft.File, path)
}

// followLinks also follows one whose target does not exist yet.
func followLinks(path string) string {
	const mostLinks = 40
	for range mostLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if folder, _ := filepath.EvalSymlinks(filepath.Dir(path)); !filepath.IsAbs(target) {
			target = filepath.Join(folder, target)
		}
		path = target
	}
	return path
}

// checkReplaceable refuses what a rename would replace without asking: a device, or a read-only file.
func checkReplaceable(path string, info fs.FileInfo) error {
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is no ordinary file, so nothing can be saved in it", path)
	}
	if err := unix.Access(path, unix.W_OK); err != nil {
		return &fs.PathError{Op: "write", Path: path, Err: err}
	}
	return nil
}

// Commit gives a file or a folder its final name, once its content is on the disk.
func Commit(draft *os.File, path string) error {
	if err := sync(draft); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), path); err != nil {
		return err
	}
	return Sync(filepath.Dir(path))
}

// Sync puts a file's content, or the names in a folder, on the disk.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return sync(file)
}

// sync forgives the network and user-space file systems that have no such thing.
func sync(file *os.File) error {
	if err := file.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// UnlessAbsent forgives a file for not being there.
func UnlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
