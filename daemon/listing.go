package daemon

import (
	"cmp"
	"fmt"

	"twofold/daemon/chat"
)

// Models implements chat.Host.
func (h *host) Models() []chat.Listing {
	all := h.catalog.list()
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range all {
		s := h.slots[all[i].Name]
		switch listing := &all[i]; {
		case s == nil:
		case s.current == nil && s.load != nil:
			listing.SureContext = s.load.sureContext
		case s.current == nil:
			listing.Context = min(listing.Context, cmp.Or(s.lastContext, listing.Context))
		default:
			w := s.current.worker
			listing.Loaded, listing.Context = true, w.info.Context
			if w.info.Device.Lane != "cpu" {
				listing.DeviceBytes = w.info.Limits.WeightBytes + w.stats.PoolBytes
			}
			if span := h.idleSpan(s); span > 0 {
				listing.Expires = s.lastUsed.Add(span)
			}
		}
	}
	return all
}

// resolve is the catalog's, with a default for the empty name and no search for a loaded one.
func (h *host) resolve(name string) (string, error) {
	name = cmp.Or(name, h.settings.get().DefaultModel)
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
