package wire

import (
	"bufio"
	"fmt"
	"net"
	"time"

	"github.com/gofiber/fiber/v2"
)

// The content types of streams.
const (
	EventStream = "text/event-stream"
	JSONLines   = "application/x-ndjson"
)

// Stream is a response that is written as it is made.
type Stream struct {
	w     *bufio.Writer
	err   error
	spoke time.Time // when bytes last went out
}

// longestStall is how long a client may read nothing while its connection is full.
// Its reply holds a model, which meanwhile can be neither unloaded nor replaced in its own room.
var longestStall = time.Minute

// impatient passes writes on at once, and closes a connection that stalls.
type impatient struct {
	w    *bufio.Writer
	conn net.Conn
}

func (i impatient) Write(data []byte) (int, error) {
	defer time.AfterFunc(longestStall, func() { i.conn.Close() }).Stop()
	n, _ := i.w.Write(data)
	return n, i.w.Flush() // which repeats a write's error
}

// StartStream sends the headers at once. The function runs after the handler
// has returned, so it must not touch c.
func StartStream(c *fiber.Ctx, contentType string, write func(*Stream)) error {
	c.Set(fiber.HeaderContentType, contentType)
	c.Set(fiber.HeaderCacheControl, "no-cache")
	c.Set("X-Accel-Buffering", "no")
	c.Response().ImmediateHeaderFlush = true
	conn := c.Context().Conn()
	c.Context().SetBodyStreamWriter(func(w *bufio.Writer) {
		defer recoverAs(func(error) {})
		s := &Stream{w: bufio.NewWriter(impatient{w, conn}), spoke: time.Now()}
		defer s.Flush()
		write(s)
	})
	return nil
}

// Event writes a named server-sent event.
func (s *Stream) Event(name string, v any) { s.write("event: "+name+"\ndata: ", v, "\n\n") }

// Data writes a server-sent event without a name.
func (s *Stream) Data(v any) { s.write("data: ", v, "\n\n") }

// Line writes a line of JSON.
func (s *Stream) Line(v any) { s.write("", v, "\n") }

// Raw writes text as it is.
func (s *Stream) Raw(text string) { s.w.WriteString(text) }

// Flush sends what has been written, and reports any failure so far.
func (s *Stream) Flush() error {
	if s.w.Buffered() > 0 {
		s.spoke = time.Now()
	}
	if s.w.Flush() != nil {
		return ErrGone
	}
	return s.err
}

func (s *Stream) write(before string, v any, after string) {
	data, err := Marshal(v)
	if err != nil {
		s.err = fmt.Errorf("encoding an event: %w", err)
		return
	}
	s.w.WriteString(before)
	s.w.Write(data)
	s.w.WriteString(after)
}
