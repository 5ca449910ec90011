package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
)

// Progress says how much of a file is on disk.
type Progress struct {
	File      string `json:"file"`
	Digest    string `json:"digest"`
	Completed int64  `json:"completed"`
	Total     int64  `json:"total"`
}

const (
	reportEvery = 100 * time.Millisecond
	readBytes   = 128 << 10
)

// Download fetches the files of one model into a cache. Its methods are called one at a time.
type Download struct {
	Client *Client
	Cache  Cache
	// Model is recorded with each blob, which marks the blob as ours to remove.
	Model          string
	BytesPerSecond int64 // 0 for no limit
	Progress       func(Progress)
}

// Fetch makes the file's blob whole and returns its path. Cache.Link puts it in a snapshot.
func (d *Download) Fetch(ctx context.Context, f File) (path string, err error) {
	err = d.withPartial(ctx, f, func(t *transfer) error {
		err := t.fillAndCheck(ctx, f.Size, func() error { return verify(ctx, t.File, f) })
		if errors.Is(err, errWrongHash) {
			return errors.Join(err, d.Cache.discard(f.Repo, f.Blob))
		} else if err != nil {
			return err
		}
		return t.seal(d.Cache.blob(f))
	})
	if err == nil {
		d.report(f, f.Size)
	}
	return d.Cache.blob(f), err
}

// Peek fetches the start of a file, which counts towards a later Fetch. It gives check the
// path of a file that is at least as long as f and begins with those bytes, for as long as it runs.
func (d *Download) Peek(ctx context.Context, f File, length int64, check func(path string) error) error {
	whole := true
	err := d.withPartial(ctx, f, func(t *transfer) error {
		whole = false
		return t.fillAndCheck(ctx, length, func() error { return check(t.Name()) })
	})
	if err != nil || !whole {
		return err
	}
	if err := check(d.Cache.blob(f)); err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	return nil
}

// withPartial calls use under the blob's lock, unless the blob is whole.
func (d *Download) withPartial(ctx context.Context, f File, use func(*transfer) error) error {
	if d.Cache.has(f) {
		return nil
	}
	lock, err := d.Cache.lock(f.Repo, f.Blob)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := d.await(ctx, f, lock); err != nil || d.Cache.has(f) {
		return err
	}
	p, err := d.Cache.begin(f, d.Model)
	if err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	defer p.Close()
	t := &transfer{Download: d, partial: p, file: f, limiter: rate.NewLimiter(rate.Inf, readBytes)}
	if d.BytesPerSecond > 0 {
		t.limiter = rate.NewLimiter(rate.Limit(d.BytesPerSecond), int(min(d.BytesPerSecond/8+1, readBytes)))
	}
	if err := use(t); err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	return nil
}

// await takes a blob's lock, and meanwhile reports the progress of the pull that has it.
func (d *Download) await(ctx context.Context, f File, lock *flock.Flock) error {
	for completed := int64(0); ; {
		if locked, err := lock.TryLock(); locked || err != nil {
			return err
		}
		completed = max(completed, min(f.Size-d.Cache.Missing(f), f.Size-1))
		d.report(f, completed)
		select {
		case <-time.After(reportEvery):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (d *Download) report(f File, completed int64) {
	if d.Progress != nil {
		d.Progress(Progress{f.Name, f.Blob, completed, f.Size})
	}
}

// transfer fills one partial file over several connections.
type transfer struct {
	*Download
	*partial
	file    File
	limiter *rate.Limiter

	mu        sync.Mutex
	completed int64
	reported  time.Time
}

var errRangeIgnored = errors.New("the server ignores ranges")

// fillAndCheck starts again if the check fails on bytes that were kept, which a power cut may have spoilt.
func (t *transfer) fillAndCheck(ctx context.Context, limit int64, check func() error) error {
	for resumed := t.missing() < t.size; ; resumed = false {
		if err := t.fill(ctx, limit); err != nil {
			return err
		}
		if err := check(); err == nil || !resumed || ctx.Err() != nil {
			return err
		}
		if err := t.restart(evenRange(t.size)); err != nil {
			return err
		}
	}
}

// fill fetches what is missing below limit.
func (t *transfer) fill(ctx context.Context, limit int64) error {
	err := t.fillRanges(ctx, limit)
	if !errors.Is(err, errRangeIgnored) {
		return err
	}
	return t.Client.retry(ctx, func() error {
		if err := t.restart(t.size); err != nil {
			return err
		}
		t.completed = 0
		return t.read(ctx, 0, min(limit, t.size))
	})
}

func (t *transfer) fillRanges(ctx context.Context, limit int64) error {
	t.completed = t.size - t.missing()
	t.advance(0)
	ranges, ctx := errgroup.WithContext(ctx)
	for index := range t.spans {
		ranges.Go(func() (err error) {
			s := &t.spans[index]
			// Only attempts that bring nothing count against the limit on retries.
			for end := min(s.End, limit); s.Next < end && err == nil; {
				err = t.Client.retry(ctx, func() error {
					before := s.Next
					err := t.read(ctx, index, end)
					if _, passing := errors.AsType[transient](err); passing && s.Next > before {
						return nil
					}
					return err
				})
			}
			return err
		})
	}
	return ranges.Wait()
}

// read extends a range up to end with one request.
func (t *transfer) read(ctx context.Context, index int, end int64) error {
	s := &t.spans[index]
	response, err := t.Client.send(ctx, http.MethodGet, t.file.address(), fmt.Sprintf("bytes=%d-%d", s.Next, end-1))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if s.Next > 0 || response.StatusCode == http.StatusPartialContent {
		if !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", s.Next)) {
			return errRangeIgnored
		}
	}
	for buffer := make([]byte, t.limiter.Burst()); s.Next < end; {
		n, readErr := response.Body.Read(buffer[:min(int64(len(buffer)), end-s.Next)])
		if readErr == io.EOF {
			readErr = transient{error: errors.New("the server sent too few bytes")}
		}
		if err := cmp.Or(t.extend(index, buffer[:n]), t.limiter.WaitN(ctx, n)); err != nil {
			return err
		}
		if t.advance(n); readErr != nil && s.Next < end {
			return readErr
		}
	}
	return nil
}

// advance counts bytes. The last is reported only once the hash is checked.
func (t *transfer) advance(count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.completed += int64(count); t.completed < t.size && time.Since(t.reported) >= reportEvery {
		t.reported = time.Now()
		t.report(t.file, t.completed)
	}
}
