package wire

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/gofiber/fiber/v2"
)

func TestAClientThatNeverReadsIsDropped(t *testing.T) {
	defer func(usual time.Duration) { longestStall = usual }(longestStall)
	longestStall = 10 * time.Millisecond
	app, ended := fiber.New(fiber.Config{DisableStartupMessage: true}), make(chan error)
	app.Get("/", func(c *fiber.Ctx) error {
		return StartStream(c, EventStream, func(s *Stream) {
			for s.Flush() == nil {
				s.Raw(strings.Repeat("x", 1<<16))
			}
			ended <- s.Flush()
		})
	})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go app.Listener(listener)
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
	if err := <-ended; err != ErrGone {
		t.Errorf("the stream ended with %v", err)
	}
}
