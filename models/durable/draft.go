package durable

import (
	"cmp"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Draft is a file or a folder that its writer has not renamed yet.
type Draft struct{ *os.File }

// Begin returns an empty draft of the given name, once no other writer has one there.
func Begin(name string, mode fs.FileMode) (Draft, error) {
	for {
		file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW, mode)
		if err != nil {
			return Draft{}, err
		}
		draft := Draft{file}
		if err = Lock(file); err == nil && draft.inPlace() {
			if err = file.Truncate(0); err == nil {
				return draft, nil
			}
		}
		// Unless something failed, the writer before us has renamed or removed this one.
		if err := cmp.Or(err, file.Close()); err != nil {
			return Draft{}, err
		}
	}
}

func (d Draft) inPlace() bool {
	open, _ := d.Stat()
	named, err := os.Lstat(d.Name())
	return err == nil && os.SameFile(open, named)
}

// Close removes the draft, unless it was renamed.
func (d Draft) Close() error {
	var err error
	if d.inPlace() {
		err = os.RemoveAll(d.Name())
	}
	return errors.Join(err, d.File.Close())
}

// RemoveAbandoned removes a draft unless its writer lives. One that resists is left for the next try.
func RemoveAbandoned(name string) {
	file, err := os.Open(name)
	if err != nil {
		return
	}
	if TryLock(file) == nil {
		Draft{file}.Close()
	} else {
		file.Close()
	}
}

// ErrLocked matches the error for what another writer holds.
var ErrLocked error = unix.EWOULDBLOCK

// Lock waits for a lock on a file or a folder, which lasts until it is closed or its process ends.
func Lock(file *os.File) error { return flock(file, unix.LOCK_EX) }

// TryLock is Lock, with ErrLocked in place of the wait.
func TryLock(file *os.File) error { return flock(file, unix.LOCK_EX|unix.LOCK_NB) }

func flock(file *os.File, how int) error {
	for {
		switch err := unix.Flock(int(file.Fd()), how); {
		case err == nil, errors.Is(err, errors.ErrUnsupported): // a lone writer can do without
			return nil
		case err != unix.EINTR:
			return &fs.PathError{Op: "lock", Path: file.Name(), Err: err}
		}
	}
}
