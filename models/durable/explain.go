package durable

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/shirou/gopsutil/v3/disk"
)

// InAnotherHome is Explain's alternative for what lives in Twofold's own folders.
const InAnotherHome = "set TWOFOLD_HOME to another folder"

var remedies = map[error]string{
	syscall.ENOSPC: "free some space on that disk",
	syscall.EDQUOT: "free some space on that disk",
	syscall.EFBIG:  `lift the limit on a file's size, which is the file system's or "ulimit -f"`,
	syscall.EROFS:  "mount that disk for writing",
	syscall.EACCES: "give this user the right to write there",
	syscall.EPERM:  "give this user the right to write there",
	syscall.EBUSY:  "mount the file's folder and not the file alone",
}

// Explain adds a remedy to a file system's refusal to write, and an alternative
// such as "name another folder". Other errors pass as they are.
func Explain(err error, alternative string) error {
	var cause error
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		cause = e.Err
	} else if e, ok := errors.AsType[*os.LinkError](err); ok {
		cause = e.Err
	} else if e, ok := errors.AsType[noRoom](err); ok {
		cause = e.Unwrap()
	}
	if errno, ok := cause.(syscall.Errno); ok && remedies[errno] != "" {
		return fmt.Errorf("%w; %s, or %s", err, remedies[errno], alternative)
	}
	return err
}

type noRoom struct {
	folder       string
	needed, free uint64
}

func (e noRoom) Error() string {
	return fmt.Sprintf("it needs %s more, but the disk of %s has only %s free", humanize.Bytes(e.needed), e.folder, humanize.Bytes(e.free))
}

func (noRoom) Unwrap() error { return syscall.ENOSPC }

// CheckRoom fails before a write that would fill a folder's disk.
func CheckRoom(folder string, bytes int64) error {
	// Some network file systems report no size at all.
	if usage, err := disk.Usage(folder); err == nil && usage.Total > 0 && uint64(bytes) > usage.Free {
		return noRoom{folder, uint64(bytes), usage.Free}
	}
	return nil
}
