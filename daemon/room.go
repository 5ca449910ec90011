package daemon

import (
	"cmp"
	"context"
	"errors"
	"log"
	"slices"

	"twofold/daemon/ledger"
	"twofold/lanes"
)

func needsRoom(err error) bool {
	return errors.Is(err, lanes.ErrNoMemory) && !errors.Is(err, ledger.ErrTooLarge)
}

// makeRoom frees one version's memory for the slot, and reports whether there was any to free.
func (h *host) makeRoom(ctx context.Context, s *slot, lane string) bool {
	h.mu.Lock()
	defer h.publish()
	var victim *version
	// A model that was just loaded first serves those who asked for it.
	err := h.await(ctx, func() bool {
		if victim = h.leastMissed(s, lane); victim == nil {
			return h.starting == 0
		}
		return victim != victim.slot.current || victim.slot.waiters == 0
	})
	if err != nil || victim == nil {
		return false
	}
	if victim == victim.slot.current {
		log.Printf("unloading %q to make room for %q", victim.slot.name, s.name)
		victim.slot.retire()
	}
	return h.await(ctx, func() bool { return !h.versions[victim] }) == nil
}

func (h *host) pinned(v *version) bool {
	return v == v.slot.current && h.settings.pins(v.slot.name)
}

// leastMissed picks the version to give up for a slot: one that is leaving anyway, then the
// slot's own, then idle ones before busy ones, the longest unused first. For the lane "auto",
// which tries the GPU first, those on the CPU come last.
func (h *host) leastMissed(s *slot, lane string) *version {
	var candidates []*version
	for v := range h.versions {
		kept := v.slot != s && h.pinned(v)
		if !kept && (lane == "auto" || ledger.SameMemory(lane, v.worker.info.Device.Lane)) {
			candidates = append(candidates, v)
		}
	}
	if candidates == nil {
		return nil
	}
	rank := func(v *version) (rank int) {
		for _, missed := range []bool{v.worker.info.Device.Lane == "cpu", v == v.slot.current, v.slot != s, v.users > 0} {
			if rank *= 2; missed {
				rank++
			}
		}
		return rank
	}
	return slices.MinFunc(candidates, func(a, b *version) int {
		return cmp.Or(rank(a)-rank(b), a.slot.lastUsed.Compare(b.slot.lastUsed))
	})
}

// mostTriesInVain lets memory come back that was on its way, as when two models ran out together.
const mostTriesInVain = 3

// awaitRoom is for a stream that did not fit even alone in its worker, although
// its context was promised. It unloads an idle model, or else waits for another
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
