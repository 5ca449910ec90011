package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"twofold/daemon/chat"
	"twofold/daemon/client"
	"twofold/models/hub"
	"twofold/models/store"
)

// catalog gives each model one name. A name in config.toml comes first, then a
// path that a local caller opened, then whatever the store finds.
type catalog struct {
	settings *settings

	mu      sync.Mutex
	folders []string
	opened  *store.Store // for those folders
	paths   map[string]bool
	recent  func() []chat.Listing // nil when it is known to be out of date
	listed  time.Time
}

func newCatalog(settings *settings) *catalog {
	return &catalog{settings: settings, paths: map[string]bool{}}
}

func (c *catalog) store() *store.Store {
	c.mu.Lock()
	defer c.mu.Unlock()
	if folders := c.settings.get().ModelFolders; c.opened == nil || !slices.Equal(folders, c.folders) {
		c.opened, c.folders = store.New(filepath.Dir(c.settings.file), folders), folders
	}
	return c.opened
}

// admit lets a checkpoint be served under its path, unless it has a name already.
func (c *catalog) admit(path string) (name string, err error) {
	entry, err := c.store().Resolve(path)
	if err != nil {
		return "", err
	}
	for _, listed := range c.list() {
		if listed.Path == entry.Path {
			return listed.Name, nil
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paths[path], c.recent = true, nil
	return path, nil
}

// named maps the names that are not the store's to their paths, which may be empty.
func (c *catalog) named() map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := map[string]string{}
	for path := range c.paths {
		all[path] = path
	}
	for name, model := range c.settings.get().Models {
		all[name] = model.Path
	}
	return all
}

// resolve turns any of a model's names into its own.
func (c *catalog) resolve(name string) (string, error) {
	named := c.named()
	if _, ok := named[name]; ok {
		return name, nil
	}
	for own, model := range c.settings.get().Models {
		if slices.Contains(model.Aliases, name) {
			return own, nil
		}
	}
	entry, err := c.find(name)
	if err != nil {
		return "", err
	}
	for _, own := range slices.Sorted(maps.Keys(named)) {
		if path, _ := c.locate(own); path == entry.Path {
			return own, nil
		}
	}
	return entry.Name, nil
}

func (c *catalog) find(name string) (store.Entry, error) {
	entry, err := c.store().Find(name)
	if errors.Is(err, store.ErrNotFound) {
		err = fmt.Errorf("%w %q; \"tfctl models list\" shows those that are here, and \"tfctl models pull\" gets more", chat.ErrUnknownModel, name)
	}
	return entry, err
}

// locate says where the files of a model's own name are now.
func (c *catalog) locate(name string) (path string, err error) {
	if path := c.named()[name]; path != "" {
		// A path that is missing is no unknown model: loading it says what is wrong.
		entry, _ := c.store().Resolve(path)
		return cmp.Or(entry.Path, path), nil
	}
	entry, err := c.find(name)
	return entry.Path, err
}

// list describes every model that has a name of its own or can be served.
func (c *catalog) list() (all []chat.Listing) {
	named, settings := c.named(), c.settings.get()
	listed := map[string]bool{}
	add := func(name string, e store.Entry) {
		listed[e.Path] = true
		all = append(all, chat.Listing{
			Name: name, Aliases: slices.Concat(settings.Models[name].Aliases, e.Aliases), Path: e.Path, Family: e.Family,
			Context: min(cmp.Or(settings.EngineFor(name).Context, e.Context), e.Context), Bytes: e.Bytes, Modified: e.Modified,
		})
	}
	// What is wrong with a file or a folder is told when a model is loaded from it.
	for _, name := range slices.Sorted(maps.Keys(named)) {
		find := c.store().Find
		if named[name] != "" {
			find = c.store().Resolve
		}
		entry, err := find(cmp.Or(named[name], name))
		if named[name] == "" && errors.Is(err, store.ErrNotFound) && !settings.Models[name].Pinned {
			continue // only its settings are left, as after an unpinning and a removal
		}
		entry.Path = cmp.Or(entry.Path, named[name])
		add(name, entry)
	}
	entries, _ := c.store().List()
	for _, entry := range entries {
		if entry.Ready() && !listed[entry.Path] {
			add(entry.Name, entry)
		}
	}
	return all
}

// recentList spares a busy daemon a walk over the disk for each event that it sends.
func (c *catalog) recentList() []chat.Listing {
	c.mu.Lock()
	if c.recent == nil || time.Since(c.listed) >= heartbeat {
		c.recent, c.listed = sync.OnceValue(c.list), time.Now()
	}
	list := c.recent
	c.mu.Unlock()
	return list()
}

func (c *catalog) forgetList() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent = nil
}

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
	return "", fmt.Errorf("%w: there is none yet; \"tfctl models pull ORG/NAME\" gets one", chat.ErrUnknownModel)
}

// pull downloads a model, and shows its progress in the status meanwhile.
func (h *host) pull(ctx context.Context, name string, progress func(hub.Progress)) (store.Entry, error) {
	shown, files := &client.Pull{Model: name}, map[string]hub.Progress{}
	h.update(func() { h.pulls = append(h.pulls, shown) })
	defer h.update(func() { h.pulls = slices.DeleteFunc(h.pulls, func(p *client.Pull) bool { return p == shown }) })
	defer h.askForReview() // a pinned model may have been waiting for it
	defer h.catalog.forgetList()
	return h.catalog.store().Pull(ctx, name, store.PullOptions{Progress: func(now hub.Progress) {
		before := files[now.File]
		files[now.File] = now
		h.update(func() {
			shown.Completed += now.Completed - before.Completed
			shown.Total += now.Total - before.Total
		})
		progress(now)
	}})
}

// Pull, Remove, Unload and Stats serve the Ollama routes and the metrics.
func (h *host) Pull(ctx context.Context, name string, progress func(hub.Progress)) error {
	_, err := h.pull(ctx, name, progress)
	return err
}

// Remove deletes a pulled model, which the next review unloads.
func (h *host) Remove(name string) error {
	if _, err := h.catalog.find(name); err != nil {
		return err
	}
	defer h.update(h.askForReview)
	defer h.catalog.forgetList()
	return h.catalog.store().Remove(name)
}

// Unload is an app's wish, which does not outweigh the user's pin.
func (h *host) Unload(name string) error {
	name, err := h.resolve(name)
	if err == nil && !h.settings.get().Models[name].Pinned {
		h.update(func() { h.slot(name).retire() })
	}
	return err
}

// KeepAlive is an app's wish too, and takes effect when the app gives the model back.
func (h *host) KeepAlive(name string, span time.Duration) {
	h.update(func() {
		if s := h.slots[name]; s != nil {
			s.keepAlive = cmp.Or(span, time.Nanosecond)
		}
	})
}
