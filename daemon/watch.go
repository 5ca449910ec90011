package daemon

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"

	"twofold/daemon/chat"
	"twofold/models"
)

// stamp changes whenever one of some files is written, replaced, relinked or removed.
type stamp string

func stampOf(paths ...string) stamp {
	var all strings.Builder
	for _, path := range paths {
		var file unix.Stat_t
		err := unix.Stat(path, &file)
		// Tools can set the time of modification back, but not the time of change.
		fmt.Fprintln(&all, path, err, file.Ino, file.Size, file.Mtim, file.Ctim)
	}
	return stamp(all.String())
}

// checkpointFiles lists those that exist. Loading reports any that is missing.
func checkpointFiles(path string) []string {
	files, _ := models.Files(path)
	return files
}

// follow reloads the settings and the models when their files change. An event
// only says when to look; stamps say what changed. Nothing runs while all is still.
func (h *host) follow() {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		h.update(func() { h.watchProblem = fmt.Errorf("changes to files are not followed: %w", err) })
		return
	}
	defer watcher.Close()
	var due <-chan time.Time
	for {
		select {
		case <-h.life.Done():
			return
		case <-watcher.Events:
		case <-watcher.Errors: // events were lost
		case <-h.reviewDue:
		case <-due:
			if due = nil; h.review(watcher) {
				continue
			}
		}
		if due == nil {
			due = time.After(h.timing.settle)
		}
	}
}

// review acts on each change that the last review saw too, and reports whether it saw no new one.
func (h *host) review(watcher *fsnotify.Watcher) (still bool) {
	watched := map[string]bool{}
	// A watch comes before its stamp, so that no change falls between them.
	watch := func(paths ...string) {
		for _, path := range paths {
			for _, folder := range foldersBehind(path, 0) {
				if !watched[folder] {
					// Some folders on the way, as "/", may be closed to us; those hold no models.
					watched[folder] = watcher.Add(folder) == nil
				}
			}
		}
	}
	watch(h.settings.file)
	changed, still := h.settings.review()
	if changed {
		// The error is kept, and shown in the status.
		_ = h.settings.reload()
		h.applySettings()
	}
	for _, s := range h.followedSlots() {
		if path, err := h.catalog.locate(s.name); err == nil {
			watch(append(checkpointFiles(path), path, filepath.Join(path, models.ConfigFile))...)
			if repository, _, inHub := strings.Cut(path, "/snapshots/"); inHub {
				watch(filepath.Join(repository, "refs", "main"))
			}
		}
		id, err := h.identify(s.name)
		h.update(func() { still = h.reviewSlot(s, id, err) && still })
	}
	for _, folder := range watcher.WatchList() {
		if !watched[folder] {
			watcher.Remove(folder)
		}
	}
	return still
}

func (h *host) followedSlots() (all []*slot) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.slots {
		if h.follows(s) {
			all = append(all, s)
		}
	}
	return all
}

func (h *host) follows(s *slot) bool {
	return h.refusal() == nil && (s.current != nil || h.settings.pins(s.name))
}

func (h *host) reviewSlot(s *slot, id identity, err error) (still bool) {
	switch {
	case s.load != nil || !h.follows(s): // the end of a load asks for another review
	case s.current != nil && id == s.current.identity:
		s.tried, s.problem = id, nil
	case id == s.tried:
	case id != s.seen:
		s.seen = id
		return false
	case errors.Is(err, chat.ErrUnknownModel):
		log.Printf("unloading %q, which is no longer there", s.name)
		s.tried = id
		s.retire()
	default:
		log.Printf("loading %q again, since its files or settings changed", s.name)
		h.beginLoad(s, wanted)
	}
	return true
}

// foldersBehind lists the folders in which a change could alter what a path
// holds: its own, and that of every link on the way to it.
func foldersBehind(path string, links int) (all []string) {
	const mostLinks = 16
	for step := path; step != filepath.Dir(step) && links < mostLinks; step = filepath.Dir(step) {
		folder, err := filepath.EvalSymlinks(filepath.Dir(step))
		if err != nil {
			continue // missing for now; its parent will see it come
		}
		target, err := os.Readlink(step)
		if err == nil || len(all) == 0 {
			all = append(all, folder)
		}
		if err == nil {
			if !filepath.IsAbs(target) {
				target = filepath.Join(folder, target)
			}
			all = append(all, foldersBehind(target, links+1)...)
		}
	}
	return all
}
