package durable

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// WriteFolder makes a new folder of the files that fill puts in the folder it is given.
// It first removes the drafts that killed writers have left beside it.
func WriteFolder(path string, fill func(draft string) error) error {
	path = filepath.Clean(path)
	draft, err := beginFolder(path)
	if err != nil {
		return err
	}
	defer draft.Close()
	if err := fill(draft.Name()); err != nil {
		return err
	}
	files, err := os.ReadDir(draft.Name())
	for _, file := range files {
		err = cmp.Or(err, Sync(filepath.Join(draft.Name(), file.Name())))
	}
	if err != nil {
		return err
	}
	return Commit(draft.File, path)
}

func beginFolder(path string) (Draft, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return Draft{}, err
	}
	parent, err := os.Open(filepath.Dir(path))
	if err != nil {
		return Draft{}, err
	}
	defer parent.Close()
	// Under the parent's lock, no draft is between being made and being locked.
	if err := Lock(parent); err != nil {
		return Draft{}, err
	}
	neighbours, _ := parent.ReadDir(-1)
	for _, entry := range neighbours {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), ".") && strings.HasSuffix(entry.Name(), DraftSuffix) {
			RemoveAbandoned(filepath.Join(parent.Name(), entry.Name()))
		}
	}
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return Draft{}, cmp.Or(err, fmt.Errorf("%s exists already; name a new folder", path))
	}
	name := filepath.Join(parent.Name(), "."+filepath.Base(path)+DraftSuffix)
	if err := os.Mkdir(name, 0o777); errors.Is(err, fs.ErrExist) {
		return Draft{}, fmt.Errorf("another command is writing %s; wait for it, or name another folder", path)
	} else if err != nil {
		return Draft{}, err
	}
	folder, err := os.Open(name)
	if err != nil {
		return Draft{}, err
	}
	if err := Lock(folder); err != nil {
		return Draft{}, errors.Join(err, Draft{folder}.Close())
	}
	return Draft{folder}, nil
}
