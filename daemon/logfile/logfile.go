// Package logfile keeps the daemon's log within bounds, and reads it back.
package logfile

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"time"

	"twofold/models/durable"
)

// mostBytes is the size at which a log moves to its name with ".1", over the one before.
const mostBytes = 8 << 20

// Writer appends to a log, which other processes may append to, move or remove.
// It drops what it cannot write, since a full disk is no reason to stop serving.
type Writer struct {
	path    string
	mu      sync.Mutex
	file    *os.File
	failing bool
}

// New returns a writer that makes the file, for its user's eyes alone, at the first write.
func New(path string) *Writer { return &Writer{path: path} }

// Write says on standard error when it begins to drop text.
func (w *Writer) Write(text []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	err := w.findFile()
	if err == nil {
		_, err = w.file.Write(text)
	}
	if err != nil && !w.failing {
		fmt.Fprintln(os.Stderr, "Going on without a log:", durable.Explain(err, durable.InAnotherHome))
	}
	w.failing = err != nil
	return len(text), nil
}

// findFile moves a full log away, and opens whichever file has the path then.
func (w *Writer) findFile() error {
	if info := w.inPlace(); info != nil && info.Size() <= mostBytes {
		return nil
	}
	// Of two writers that find it full, the second must not move the new log over the old.
	if w.file != nil && durable.Lock(w.file) == nil && w.inPlace() != nil {
		os.Rename(w.path, w.path+".1")
	}
	// The runtime shares the open file, and so its lock.
	debug.SetCrashOutput(nil, debug.CrashOptions{})
	w.file.Close()
	w.file = nil
	if err := os.MkdirAll(filepath.Dir(w.path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(w.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	w.file = file
	return debug.SetCrashOutput(file, debug.CrashOptions{})
}

// inPlace describes the open file if it has the path still.
func (w *Writer) inPlace() os.FileInfo {
	open, _ := w.file.Stat()
	if named, err := os.Stat(w.path); err != nil || !os.SameFile(open, named) {
		return nil
	}
	return open
}

// Close releases the file.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.file.Close()
}

// Tail copies a log's last lines. If follow is set it goes on with new ones,
// across moves of the file, until ctx ends.
func Tail(ctx context.Context, out io.Writer, path string, lines int, follow bool) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { file.Close() }()
	text, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	start := len(text)
	for ; lines > 0 && start > 0; lines-- {
		start = bytes.LastIndexByte(text[:start-1], '\n') + 1
	}
	for _, err = out.Write(text[start:]); follow && err == nil; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(200 * time.Millisecond):
		}
		// The successor is looked for first, so that the copy gets all of the old file.
		next := successor(file, path)
		_, err = io.Copy(out, file)
		if next != nil {
			file.Close()
			file = next
		}
	}
	return err
}

// successor opens the file at the path, if it is not the one that is open already.
func successor(file *os.File, path string) *os.File {
	open, _ := file.Stat()
	if now, err := os.Stat(path); err != nil || os.SameFile(open, now) {
		return nil
	}
	next, _ := os.Open(path)
	return next
}
