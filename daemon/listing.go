package daemon

import (
	"cmp"
	"fmt"

	"twofold/daemon/chat"
	"twofold/daemon/worker"
	"twofold/lanes"
	"twofold/models"
)

// Models implements chat.Host.
func (h *host) Models() []chat.Listing {
	all := h.catalog.list()
	for i := range all {
		if listing := &all[i]; !h.complete(listing) && !h.settings.get().Service.Paused {
			listing.Context = cmp.Or(h.estimateContext(*listing), listing.Context)
		}
	}
	return all
}

// complete adds what the host knows of a model, and reports whether a worker has had a say in its context.
func (h *host) complete(listing *chat.Listing) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch s := h.slots[listing.Name]; {
	case s == nil:
		return false
	case s.current != nil:
		w := s.current.worker
		listing.Loaded, listing.Context = true, w.info.Context
		if w.info.Device.Lane != "cpu" {
			listing.DeviceBytes = w.info.Limits.WeightBytes + w.stats.PoolBytes
		}
		if span := h.idleSpan(s); span > 0 {
			listing.Expires = s.lastUsed.Add(span)
		}
	case s.load != nil && s.load.sureContext > 0:
		listing.Context = min(listing.Context, s.load.sureContext)
	case s.lastContext == 0:
		return false
	default:
		listing.Context = min(listing.Context, s.lastContext)
	}
	return true
}

// knownNeeds spare each listing the headers of every model.
type knownNeeds struct {
	of    identity
	needs worker.Needs
}

// estimateContext is what a load would give a model now, or 0 if that would fail.
func (h *host) estimateContext(listing chat.Listing) int {
	id := h.identityAt(listing.Name, listing.Path)
	spec := h.spec(listing.Name, id)
	h.mu.Lock()
	known := h.needs[listing.Name]
	h.mu.Unlock()
	if known.of != id {
		checkpoint, err := models.Open(id.path)
		if err != nil {
			return 0
		}
		defer checkpoint.Close()
		known = knownNeeds{id, worker.NeedsOf(spec, checkpoint.Model)}
		h.mu.Lock()
		h.needs[listing.Name] = known
		h.mu.Unlock()
	}
	forecast, _ := worker.Estimate(spec, known.needs, h.describeGPU)
	return forecast.Context
}

// describeGPU probes at most once, since apps poll the list and to open a GPU takes time and memory.
func (h *host) describeGPU() (lanes.Device, error) {
	if device, seen := h.ledger.Device(worker.GPULane); seen {
		return device, nil
	}
	return h.probeGPU()
}

// resolve is the catalog's, with a default for the empty name and no search for a loaded one.
func (h *host) resolve(name string) (string, error) {
	name = h.settings.get().ModelBehind(name)
	var latest *slot
	h.mu.Lock()
	for _, s := range h.slots {
		if s.current != nil && (s.name == name || name == "" && (latest == nil || s.lastUsed.After(latest.lastUsed))) {
			latest = s
		}
	}
	h.mu.Unlock()
	switch {
	case latest != nil:
		return latest.name, nil
	case name != "":
		return h.catalog.resolve(name)
	}
	if all := h.catalog.list(); len(all) > 0 {
		return all[0].Name, nil
	}
	return "", fmt.Errorf("%w: there is none yet; \"tfctl models pull smollm2:135m\" gets a small one", chat.ErrUnknownModel)
}
