// Package wire holds what the wire formats share: reading bodies, classifying
// errors, noticing that a client has gone, and running replies into a response.
package wire

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"strings"
	"syscall"
	"time"

	"github.com/gofiber/fiber/v2"

	"twofold/daemon/chat"
	"twofold/daemon/config"
)

// Server is what a wire format needs of the daemon.
type Server struct {
	Life     context.Context // running replies end with it
	Host     chat.Host
	Defaults func(model string) config.Sampling // the configuration's, which go before the checkpoint's
	Finished func(Record)                       // called for each reply that was started
	LoadWait time.Duration                      // how long a stream's headers wait for its model
}

// Record describes a reply that has ended.
type Record struct {
	Model, Route, Client string
	Request              *chat.Request
	Result               chat.Result // zero if Err is set
	FirstToken, Took     time.Duration
	Err                  error
}

// Use is one HTTP request's hold on a model.
type Use struct {
	// Context ends when the client goes away, or the daemon does.
	context.Context
	Model *chat.Model
	Began time.Time
	// Loaded gives how long the model took to get, once a reply has been made.
	Loaded func() time.Duration
	// Close must be called once.
	Close func()
}

// ErrGone cancels the work of a client that has closed its connection.
var ErrGone = errors.New("the client went away")

// Watch returns a context that ends with the daemon or the client's connection.
func (s *Server) Watch(c *fiber.Ctx) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(s.Life)
	go cancelOnHangUp(ctx, c.Context().Conn(), cancel)
	return ctx, func() { cancel(context.Canceled) }
}

// Acquire loads the named model if need be.
func (s *Server) Acquire(c *fiber.Ctx, name string) (*Use, error) {
	return s.watching(c, name, s.acquire)
}

// watching gives a use the life of the client's connection.
func (s *Server) watching(c *fiber.Ctx, name string, acquire func(context.Context, string) (*Use, error)) (*Use, error) {
	ctx, cancel := s.Watch(c)
	use, err := acquire(ctx, name)
	if err != nil {
		cancel()
		return nil, err
	}
	watched := *use
	watched.Close = func() { cancel(); use.Close() }
	return &watched, nil
}

func (s *Server) acquire(ctx context.Context, name string) (*Use, error) {
	began := time.Now()
	model, release, err := s.Host.Acquire(ctx, name)
	if bare, tagged := strings.CutSuffix(name, Latest); tagged && errors.Is(err, chat.ErrUnknownModel) {
		model, release, err = s.Host.Acquire(ctx, bare)
	}
	if err != nil {
		return nil, LoadFailure(err)
	}
	took := time.Since(began)
	return &Use{ctx, model, began, func() time.Duration { return took }, release}, nil
}

// AcquireLocal is Acquire for the routes that need a model's tokenizer or its rows.
func (s *Server) AcquireLocal(c *fiber.Ctx, name string) (*Use, error) {
	use, err := s.Acquire(c, name)
	if err == nil && use.Model.Text == nil {
		use.Close()
		return nil, chat.Invalid("model", "%s is served by another server, and can only chat", name)
	}
	return use, err
}

// Latest is the tag that Ollama's clients add to a name without one.
const Latest = ":latest"

// Find looks a model up by its name or an alias, without loading it.
func (s *Server) Find(name string) (chat.Listing, error) {
	for _, m := range s.Host.Models() {
		for _, known := range append([]string{m.Name}, m.Aliases...) {
			if strings.EqualFold(strings.TrimSuffix(known, Latest), strings.TrimSuffix(name, Latest)) {
				return m, nil
			}
		}
	}
	return chat.Listing{}, &Problem{Status: fiber.StatusNotFound, Code: "model_not_found", Field: "model", Message: `unknown model "` + name + `"`}
}

// NewID returns an id that no other reply has.
func NewID(prefix string) string { return prefix + rand.Text() }

const hangUpPoll = 20 * time.Millisecond

// cancelOnHangUp peeks at the socket: fasthttp does not report a closed
// connection, and a write would tell only late, and not during a prefill.
func cancelOnHangUp(ctx context.Context, conn net.Conn, cancel context.CancelCauseFunc) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return
	}
	raw, err := socket.SyscallConn()
	ticker := time.NewTicker(hangUpPoll)
	defer ticker.Stop()
	for open := true; open && err == nil; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		err = raw.Control(func(fd uintptr) {
			n, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
			open = n > 0 || err == syscall.EAGAIN || err == syscall.EINTR
		})
	}
	cancel(ErrGone)
}
