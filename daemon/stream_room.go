package daemon

import (
	"context"
	"log"

	"twofold/daemon/ledger"
)

// mostTriesInVain lets memory come back that was on its way, as when two models ran out together.
const mostTriesInVain = 3

// awaitRoom is for a stream that did not fit even alone in its worker, although
// its context once did. It unloads an idle model, or else waits for another
// model's reply to end, and reports whether the stream should try again.
func (s *stream) awaitRoom(ctx context.Context) bool {
	h := s.host
	h.mu.Lock()
	idle, busy := h.rivals(s.version)
	switch {
	case idle != nil:
		if idle == idle.slot.current {
			log.Printf("unloading %q to make room for a reply of %q", idle.slot.name, s.version.slot.name)
			idle.slot.retire()
		}
	case busy == 0:
		h.mu.Unlock()
		s.inVain++
		return s.inVain <= mostTriesInVain && sleep(ctx, h.timing.sample)
	}
	defer h.publish()
	s.inVain = 0
	// If ctx ends, the next try says so.
	_ = h.await(ctx, func() bool {
		before := busy
		_, busy = h.rivals(s.version)
		return s.version.life.Err() != nil || idle != nil && !h.versions[idle] || idle == nil && busy < before
	})
	return true
}

// rivals looks at the others that use a version's memory. It gives the longest unused that
// may be unloaded, and how many streams and loads are under way.
func (h *host) rivals(of *version) (idle *version, busy int) {
	for v := range h.versions {
		if v == of || !ledger.SameMemory(v.worker.info.Device.Lane, of.worker.info.Device.Lane) {
			continue
		}
		busy += v.worker.streams
		if v.users == 0 && v.slot.waiters == 0 && !h.pinned(v) && (idle == nil || v.slot.lastUsed.Before(idle.slot.lastUsed)) {
			idle = v
		}
	}
	return idle, busy + h.starting
}
