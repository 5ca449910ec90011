package daemon

import (
	"cmp"
	"context"
	"path/filepath"
	"time"

	"github.com/gofiber/fiber/v2"

	"twofold/daemon/chat"
	"twofold/daemon/client"
	"twofold/daemon/dashboard"
	"twofold/daemon/wire"
	"twofold/models/hub"
)

const (
	// eventGap is the least time between two events of the status.
	eventGap = 100 * time.Millisecond
	// heartbeat finds watchers that have left, caches that have shrunk, and models that another program has pulled.
	heartbeat = 15 * time.Second
)

// control serves the routes by which tfctl, the tray and the dashboard steer the daemon.
type control struct {
	host    *host
	version string
}

func mountControl(app *fiber.App, host *host, version string) {
	c := control{host, version}
	dashboard.Mount(app)
	routes := app.Group(client.Control, refuseOtherPages)
	routes.Get("/status", c.status)
	routes.Get("/events", c.events)
	routes.Get("/activity", func(ctx *fiber.Ctx) error { return ctx.JSON(host.activity()) })
	routes.Post("/settings", c.toggle)
	routes.Post("/models/load", c.load)
	routes.Post("/models/unload", c.unload)
	routes.Post("/models/pull", c.pull)
}

// snapshot describes the daemon, with a channel that is closed when that may have changed.
func (k control) snapshot(listings func() []chat.Listing) (client.Status, <-chan struct{}) {
	k.host.mu.Lock()
	changed := k.host.changed
	k.host.mu.Unlock()
	status := k.host.status(listings())
	status.Version = k.version
	return status, changed
}

func (k control) status(c *fiber.Ctx) error {
	k.host.Stats(k.host.life)
	status, _ := k.snapshot(k.host.catalog.list)
	return c.JSON(status)
}

func (k control) events(c *fiber.Ctx) error {
	h := k.host
	return wire.StartStream(c, wire.EventStream, func(s *wire.Stream) {
		for {
			status, changed := k.snapshot(h.catalog.recentList)
			if s.Data(status); s.Flush() != nil || !sleep(h.life, eventGap) {
				return
			}
			select {
			case <-changed:
			case <-time.After(heartbeat):
				h.Stats(h.life)
			case <-h.life.Done():
				return
			}
		}
	})
}

func (k control) toggle(c *fiber.Ctx) error {
	var toggles client.Toggles
	err := wire.DecodeStrictly(c, &toggles)
	if err == nil && toggles.Drafts != nil {
		err = k.host.set(*toggles.Drafts, "engine", "drafts")
	}
	if err == nil && toggles.Paused != nil {
		err = k.host.setPaused(*toggles.Paused)
	}
	if err != nil {
		return err
	}
	return k.status(c)
}

// ownName resolves the name in an order, which from this machine may be a path.
func (k control) ownName(c *fiber.Ctx, ordered string) (string, error) {
	if !filepath.IsAbs(ordered) || !c.Context().RemoteIP().IsLoopback() {
		return k.host.resolve(ordered)
	}
	name, err := k.host.catalog.admit(ordered)
	if err != nil {
		return "", fiber.NewError(fiber.StatusUnprocessableEntity, err.Error())
	}
	return name, nil
}

func (k control) load(c *fiber.Ctx) error {
	var order client.Order
	if err := wire.DecodeStrictly(c, &order); err != nil {
		return err
	}
	// An alias for aggregation loads the model behind it, and keeps its own name.
	settings := k.host.settings.get()
	asked := cmp.Or(order.Model, settings.DefaultModel)
	alias, aggregates := settings.RSA.Aliases[asked]
	if alias.Upstream != "" {
		return c.JSON(client.Model{Name: asked, State: client.Loaded, Lane: "upstream", Device: "another server", Context: alias.Context})
	}
	name, err := k.ownName(c, cmp.Or(alias.Model, asked))
	if err != nil {
		return err
	}
	model, err := k.host.loadNow(name, order.Pin)
	if err != nil {
		return err
	}
	if aggregates {
		model.Name = asked
	}
	return c.JSON(model)
}

func (k control) unload(c *fiber.Ctx) error {
	var order client.Order
	if err := wire.DecodeStrictly(c, &order); err != nil {
		return err
	}
	name, err := k.ownName(c, order.Model)
	if err == nil {
		err = k.host.pin(name, false)
	}
	if err == nil {
		err = k.host.unloadNow(k.host.life, name)
	}
	if err != nil {
		return err
	}
	return k.status(c)
}

func (k control) pull(c *fiber.Ctx) error {
	var order client.Order
	if err := wire.DecodeStrictly(c, &order); err != nil {
		return err
	}
	return wire.StartStream(c, wire.EventStream, func(s *wire.Stream) {
		ctx, cancel := context.WithCancel(k.host.life)
		defer cancel()
		entry, err := k.host.Pull(ctx, order.Model, func(p hub.Progress) {
			if s.Data(client.PullEvent{File: p.File, Digest: p.Digest, Completed: p.Completed, Total: p.Total}); s.Flush() != nil {
				cancel()
			}
		})
		if err != nil {
			s.Data(client.PullEvent{Error: &client.Error{Message: err.Error()}})
		} else {
			s.Data(client.PullEvent{Pulled: entry.Name})
		}
	})
}
