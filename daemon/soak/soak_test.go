package soak

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"testing"
	"time"
)

var (
	duration = flag.Duration("duration", 0, "how long to soak, the solo runs included; it takes longer if a kind of work is still missing")
	lane     = flag.String("lane", "cpu", "cpu, cuda or metal")
	tfctl    = flag.String("tfctl", "", "the program to soak")
	patience = flag.Duration("patience", 2*time.Minute, "the longest wait for anything, after which the daemon counts as hung")
	logFile  = flag.String("log", "", "a file for the daemon's log, less its line for each reply")
)

const (
	fewestSpells = 3
	// mostExtraSpells are added, after the time is up, for kinds of work that have not happened yet.
	mostExtraSpells = 8
	longestSpell    = 15 * time.Second
)

// soak is one run. Its context ends when going on makes no sense.
type soak struct {
	context.Context
	abandon context.CancelCauseFunc

	daemon  *daemon
	http    *http.Client
	tally   *tally
	deck    *deck
	excuses excuses
	rests   []reading
}

func TestSoak(t *testing.T) {
	if *duration == 0 || *tfctl == "" {
		t.Skip(`it needs -duration and -tfctl; "make soak" gives them`)
	}
	began := time.Now()
	s := &soak{daemon: startDaemon(t), http: newHTTPClient(0), tally: newTally()}
	// A run that is interrupted still stops its daemon and says what it saw.
	interrupted, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	s.Context, s.abandon = context.WithCancelCause(interrupted)
	s.deck = newDeck(casesOf(min(max(int(*duration/(30*time.Second)), 1), 8)))
	s.tally.expect(s.kinds()...)

	if s.must(s.runAlone()) && s.must(s.capMemory(t)) {
		s.spells(began.Add(*duration))
	}
	if err := context.Cause(s); err != nil {
		s.tally.fault("the run was given up", err)
	} else {
		s.judgeLevels()
		s.tally.judgeCoverage()
	}
	for _, trouble := range s.daemon.stop(errors.Is(context.Cause(s), errHung)) {
		s.tally.fault("the daemon", trouble)
	}
	if s.tally.failed() {
		t.Fail()
		fmt.Printf("The daemon's last lines:\n%s\n", s.daemon.log.tail())
	}
	fmt.Printf("Soak on %s for %v: %d clients, %d spells, %d distinct requests, %d MiB for caches\n",
		*lane, time.Since(began).Round(time.Second), clients, len(s.rests), len(s.deck.cases), cacheRoom>>20)
	s.printLevels(os.Stdout)
	s.tally.print(os.Stdout)
}

// must gives the run up on an error, and reports whether it goes on.
func (s *soak) must(err error) bool {
	if err != nil {
		s.abandon(err)
	}
	return s.Err() == nil
}

func (s *soak) spells(end time.Time) {
	length := min(*duration/(2*spellsForMemory), longestSpell)
	for extra := 0; s.Err() == nil; {
		left := time.Until(end)
		if left <= 0 && len(s.rests) >= fewestSpells {
			if extra++; extra > mostExtraSpells || len(s.tally.missing()) == 0 {
				return
			}
		}
		s.spell(min(left, length))
		s.must(s.rest())
	}
}

// spell runs the clients until its disturbances, spread over about the span, are through.
func (s *soak) spell(span time.Duration) {
	working, stop := context.WithCancel(s)
	var all sync.WaitGroup
	for number := range clients {
		all.Go(func() { s.client(working, number) })
	}
	script, began := scriptOf(len(s.rests)), time.Now()
	for i, d := range script {
		sleep(s, time.Until(began.Add(span*time.Duration(i+1)/time.Duration(len(script)+1))))
		if err := d.do(s); !s.must(wrap(d.name, err)) {
			break
		}
		s.tally.count(disturbances, d.name)
	}
	sleep(s, time.Until(began.Add(span)))
	stop()
	all.Wait()
}

var errHung = errors.New("it took longer than -patience")

// await polls until a condition holds.
func (s *soak) await(what string, holds func() (bool, error)) error {
	for began := time.Now(); time.Since(began) < *patience; sleep(s, 25*time.Millisecond) {
		if ok, err := holds(); ok || err != nil || s.Err() != nil {
			return wrap(what, errors.Join(err, s.Err()))
		}
	}
	return wrap(what, errHung)
}

func (s *soak) patiently() (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(s, *patience, errHung)
}

func wrap(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", what, err)
}

func sleep(ctx context.Context, span time.Duration) {
	select {
	case <-time.After(span):
	case <-ctx.Done():
	}
}
