package daemon

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"twofold/daemon/config"
	"twofold/daemon/ledger"
)

// settings holds the configuration in force: the last good file, under the command line's flags.
type settings struct {
	file     string
	override func(*config.Config)
	inForce  atomic.Pointer[config.Config]
	listen   string // as it was at the start

	mu         sync.Mutex
	read, seen stamp // by the last reload, and by the last review
	existed    bool
	problem    error
}

func newSettings(file string, override func(*config.Config)) (*settings, error) {
	file, err := filepath.Abs(file)
	if err != nil {
		return nil, err
	}
	s := &settings{file: file, override: override}
	if err := s.readFile(); err != nil {
		return nil, err
	}
	s.listen = s.get().Listen
	return s, nil
}

func (s *settings) get() config.Config { return *s.inForce.Load() }

func (s *settings) pins(model string) bool { return s.get().Models[model].Pinned }

func (s *settings) readFile() error {
	s.read = stampOf(s.file)
	_, err := os.Stat(s.file)
	if err != nil && s.existed {
		// To go back to the defaults would drop the keys.
		return err
	}
	s.existed = err == nil
	c, err := config.Load(s.file)
	if err != nil {
		return err
	}
	if s.override != nil {
		s.override(&c)
	}
	if err := c.Check(); err != nil {
		return err
	}
	s.inForce.Store(&c)
	return nil
}

// reload puts the file in force, or else keeps the last good settings.
func (s *settings) reload() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.readFile()
	switch listen := s.get().Listen; {
	case err != nil:
		s.problem = fmt.Errorf("keeping the last good settings: %w", err)
	case listen != s.listen:
		s.problem = fmt.Errorf("listen is now %q, which needs a restart: \"tfctl service restart\"", listen)
	default:
		s.problem = nil
		log.Printf("read %s again", s.file)
		return nil
	}
	log.Print(s.problem)
	return err
}

// save writes one setting. It makes no file in place of one that has gone, which would drop all the others.
func (s *settings) save(value any, key ...string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := os.Stat(s.file); err != nil && s.existed {
		return fmt.Errorf("put the settings back, or restart without them: %w", err)
	}
	return config.Set(s.file, value, key...)
}

// review reports whether the file is new and as the last review saw it, and whether it is still.
func (s *settings) review() (changed, still bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, before := stampOf(s.file), s.seen
	s.seen = now
	return now != s.read && now == before, now == s.read || now == before
}

func (s *settings) trouble() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.problem
}

// applySettings brings the host in line with the settings in force.
func (h *host) applySettings() {
	h.catalog.forgetList()
	h.mu.Lock()
	defer h.publish()
	memory := h.settings.get().Memory
	h.ledger.SetPolicy(ledger.Policy{Reserve: int64(memory.Reserve), Limit: int64(memory.Limit)})
	h.askForReview()
	if cause := h.refusal(); errors.Is(cause, errPaused) {
		h.endAll(cause)
	} else if cause == nil {
		for name, model := range h.settings.get().Models {
			if model.Pinned && h.slot(name).current == nil {
				h.beginLoad(h.slot(name), wanted)
			}
		}
	}
	for _, s := range h.slots {
		s.lastContext = 0
		h.unloadWhenIdle(s)
	}
}
