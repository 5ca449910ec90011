package daemon

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/gofiber/fiber/v2"

	"twofold/daemon/anthropic"
	"twofold/daemon/chat"
	"twofold/daemon/client"
	"twofold/daemon/config"
	"twofold/daemon/ollama"
	"twofold/daemon/openai"
	"twofold/daemon/rsa"
	"twofold/daemon/wire"
	"twofold/models/testmodel"
)

// slowHost ends each load only when it is told how.
type slowHost struct {
	*stage
	loads chan error
}

func (h slowHost) Acquire(ctx context.Context, name string) (*chat.Model, func(), error) {
	select {
	case err := <-h.loads:
		if err != nil {
			return nil, nil, err
		}
		return h.stage.Acquire(ctx, name)
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
}

// crampedHost lists a model that is loading, and may get less than its own context.
// The load ends once it has been listed.
type crampedHost struct {
	slowHost
	listed func()
}

func (h crampedHost) Models() []chat.Listing {
	defer h.listed()
	all := h.slowHost.Models()
	all[0].Context, all[0].MostContext = 100, 1<<20
	return all
}

// impatient serves the APIs over a host, and gives its loads no time.
func (s *stage) impatient(host chat.Host) {
	app := fiber.New(fiber.Config{Immutable: true, ErrorHandler: sendError})
	server := &wire.Server{Life: s.t.Context(), Host: host, Defaults: s.settings.SamplingFor, Finished: func(wire.Record) {}}
	openai.Mount(app, server)
	anthropic.Mount(app, server)
	ollama.Mount(app, server, s)
	s.serve(app)
}

func (s *stage) cramped() crampedHost {
	loads := make(chan error)
	return crampedHost{slowHost{s, loads}, sync.OnceFunc(func() { close(loads) })}
}

func TestAnOverflowThatOnlyALoadRevealsKeepsItsStatus(t *testing.T) {
	s := newStage(t, testmodel.Folder())
	s.impatient(s.cramped())
	s.send("POST", chatPath, dialects[0].body(strings.Repeat("1", 9000), true)).is(400, "prompt is too long")
}

func TestAnAliasThatCannotFitKeepsItsStatusThroughALoad(t *testing.T) {
	s := newStage(t, testmodel.Folder())
	s.settings.RSA.Aliases = map[string]config.RSAAlias{"careful": {Model: "tiny", RSASettings: config.RSASettings{Budget: new(9000)}}}
	s.impatient(rsa.NewHost(s.cramped(), func() config.Config { return s.settings }))
	s.send("POST", chatPath, `{"model":"careful","stream":true,"messages":[{"role":"user","content":"hi"}]}`).is(400, "rsa needs")
}

func TestAStreamStartsWhileItsModelLoads(t *testing.T) {
	s := newStage(t, testmodel.Folder()).says("Hm.</think>So.")
	host := slowHost{s, make(chan error)}
	s.impatient(host)
	afterHeaders := func(d dialect, load error) heard {
		response := must(s.open(t.Context(), "POST", d.path, d.body("hi", true, d.think)))
		host.loads <- load
		return s.read(response).is(200)
	}
	for _, d := range dialects {
		afterHeaders(d, nil).has(d.streamed[1], "So.")
	}
	afterHeaders(dialects[0], errors.New("cut short")).has("error.code", "model_load_failed")
	s.send("POST", chatPath, dialects[0].body(strings.Repeat("1", 9000), true)).is(400, "prompt is too long")
}

func TestKeepAliveSetsHowLongAModelStays(t *testing.T) {
	r := newRig(t).serve("[service]\nidle_unload = '1ms'\n"+tiny("a"), startProcess)
	s := r.stage()
	expiry := func(keepAlive string) string {
		s.post("/api/generate", `{"model":"a","prompt":"hi","stream":false,"options":{"num_predict":1},"keep_alive":`+keepAlive+`}`)
		return s.send("GET", "/api/ps", "").text("models.*.expires_at")
	}
	if hour, day, never := expiry(`"1h"`), expiry("86400"), expiry("-1"); hour == "" || day <= hour || never <= day {
		t.Errorf("it expires at %q, %q and %q", hour, day, never)
	}
	expiry("0")
	r.untilModel("a", func(m client.Model) bool { return m.State == client.Unloaded })
}
