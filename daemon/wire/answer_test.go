package wire

import (
	"bufio"
	"context"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"twofold/daemon/chat"
)

// idling is a format that notes when it was asked to keep a client waiting.
type idling struct {
	Format
	at []time.Duration
}

func (f *idling) Open(*Stream, *Answer)                   {}
func (f *idling) Event(*Stream, *Answer, int, chat.Event) {}
func (f *idling) Close(*Stream, *Answer)                  {}

func (f *idling) Idle(s *Stream, a *Answer) {
	f.at = append(f.at, time.Since(a.Began))
	s.Raw(":\n\n")
}

// A long prompt is silent like this, and so is an aggregation until its reply is chosen.
func TestASilentReplyKeepsItsStreamAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &Answer{
			Use: &Use{Context: context.Background(), Began: time.Now()}, Replies: make([]chat.Reply, 1),
			server: &Server{Finished: func(Record) {}}, events: make(chan item), running: 1,
		}
		time.AfterFunc(12*time.Second, func() { a.events <- item{event: chat.Event{Kind: chat.Finished, Result: &chat.Result{}}} })
		var f idling
		a.write(&Stream{w: bufio.NewWriter(io.Discard), spoke: time.Now()}, &f)
		if want := []time.Duration{5 * time.Second, 10 * time.Second}; !slices.Equal(f.at, want) {
			t.Errorf("the client heard from it at %v, not %v", f.at, want)
		}
	})
}
