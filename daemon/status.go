package daemon

import (
	"maps"
	"os"
	"slices"

	"twofold/daemon/chat"
	"twofold/daemon/client"
)

func (h *host) status(listings []chat.Listing) client.Status {
	c, settingsProblem := h.settings.get(), h.settings.trouble()
	status := client.Status{
		Pid: os.Getpid(), Started: h.started, Config: h.settings.file, Paused: c.Service.Paused, Drafts: c.Engine.Drafts,
		Problems: []string{}, Models: []client.Model{}, Pulls: []client.Pull{},
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, err := range []error{settingsProblem, h.watchProblem} {
		if err != nil {
			status.Problems = append(status.Problems, err.Error())
		}
	}
	busy := h.users() > 0
	for _, listing := range h.withUnlisted(listings) {
		m := h.describe(listing)
		status.Problems = append(status.Problems, h.problems(m)...)
		busy = busy || m.State == client.Loading
		status.TokensPerSecond += m.TokensPerSecond
		status.MemoryBytes += m.WeightBytes + m.CacheBytes
		status.Models = append(status.Models, m)
	}
	for _, pull := range h.pulls {
		status.Pulls = append(status.Pulls, *pull)
	}
	switch {
	case status.Paused:
		status.State = client.Paused
	case len(status.Problems) > 0:
		status.State = client.Trouble
	case busy:
		status.State = client.Busy
	default:
		status.State = client.Idle
	}
	return status
}

// withUnlisted adds the models whose files are damaged or gone, which may well be serving.
func (h *host) withUnlisted(listings []chat.Listing) []chat.Listing {
	listings = slices.Clone(listings)
	for _, name := range slices.Sorted(maps.Keys(h.slots)) {
		if v := h.slots[name].current; v != nil && !slices.ContainsFunc(listings, func(l chat.Listing) bool { return l.Name == name }) {
			listings = append(listings, chat.Listing{Name: name, Path: v.identity.path})
		}
	}
	return listings
}

// problems are those of a model that need the user.
func (h *host) problems(m client.Model) (all []string) {
	if m.Problem != "" && (m.State != client.Unloaded || m.Pinned) {
		all = append(all, m.Name+": "+m.Problem)
	}
	if s := h.slots[m.Name]; s != nil && s.current != nil && s.current.worker.stats.DiskError != "" {
		all = append(all, m.Name+" cannot keep prompts on disk: "+s.current.worker.stats.DiskError)
	}
	if m.Fallback != "" {
		all = append(all, m.Name+" runs on the CPU: "+m.Fallback+`; if that is as you want it, set engine.lane = "cpu"`)
	}
	return all
}

func (h *host) describe(listing chat.Listing) client.Model {
	m := client.Model{Name: listing.Name, Path: listing.Path, FileBytes: listing.Bytes, State: client.Unloaded}
	m.Pinned = h.settings.pins(m.Name)
	s := h.slots[m.Name]
	if s == nil {
		return m
	}
	m.Loads, m.Restarts = s.loads, s.restarts
	if s.problem != nil {
		m.Problem = s.problem.Error()
	}
	loading := s.load != nil && s.load.purpose == wanted
	if s.current == nil {
		if loading {
			m.State = client.Loading
		}
		return m
	}
	w := s.current.worker
	switch {
	case w.Err() != nil:
		m.State, m.Problem = client.Recovering, w.Err().Error()
	case loading:
		m.State = client.Reloading
	default:
		m.State = client.Loaded
	}
	m.Lane, m.Device, m.Fallback, m.Pid, m.Context = w.info.Device.Lane, w.info.Device.Name, w.info.Fallback, w.Pid(), w.info.Context
	m.WeightBytes, m.CacheBytes, m.TokensPerSecond = w.info.Limits.WeightBytes, w.stats.PoolBytes, w.speed
	m.Running, m.Waiting, m.PromptTokens, m.CachedTokens = w.stats.Running, w.stats.Waiting, w.stats.PromptTokens, w.stats.CachedTokens
	return m
}
