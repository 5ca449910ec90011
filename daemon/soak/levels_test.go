package soak

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v3/process"

	"twofold/daemon/client"
)

// A reading holds gauges by name. Those of memory are named so, and are in MiB.
type reading map[string]float64

const (
	// spellsForMemory is the fewest after which heaps have reached their size.
	spellsForMemory = 8
	// Counts are the same at every rest. Memory moves with the collector, and a device's with its pools' chunks.
	countSlack, memorySlack, deviceSlack, memoryShare = 2, 8, 128, 0.15
	// padding is more connections than the clients ever have open.
	padding = 2 * clients
)

// rest gives the disk tier the quiet that it needs, and measures the idle daemon.
func (s *soak) rest() error {
	if s.Err() != nil {
		return nil
	}
	s.play(s, s.http, s.deck.any(func(c card) bool { return c.kind == longPrompt && c.body["model"] == steady }), func() {})
	for _, name := range []string{steady, shaken} {
		// The model may have given way to the other's reply, and its template's process starts on first use.
		if _, err := s.fetch(http.MethodPost, tokenize.path, object{"model": name, "messages": talk{turns: []string{"Hi"}}.messages(false)}); err != nil {
			return err
		}
		if _, err := s.awaitModel(name, "is to be idle", func(m client.Model) bool { return m.Running+m.Waiting == 0 }); err != nil {
			return err
		}
	}
	// Whatever is on its way out has gone when two readings agree.
	var last reading
	err := s.await("the counts are to settle", func() (bool, error) {
		sleep(s, 250*time.Millisecond)
		before := last
		now, err := s.measure()
		last = now
		return before != nil && len(growth(before, now, false))+len(growth(now, before, false)) == 0, err
	})
	if err == nil {
		s.rests = append(s.rests, last)
	}
	return err
}

func (s *soak) measure() (reading, error) {
	s.http.CloseIdleConnections()
	// The server keeps a goroutine for each connection of the last ten seconds. Holding more than that many makes the count exact.
	for range padding {
		connection, err := net.Dial("tcp", strings.TrimPrefix(s.daemon.URL, "http://"))
		if err != nil {
			return nil, err
		}
		defer connection.Close()
		connection.SetDeadline(time.Now().Add(*patience))
		fmt.Fprint(connection, "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
		if _, err := http.ReadResponse(bufio.NewReader(connection), nil); err != nil {
			return nil, err
		}
	}
	r := reading{"daemon goroutines": -padding, "daemon descriptors": -padding}
	metrics, err := s.fetch(http.MethodGet, "/metrics", nil)
	if err != nil {
		return nil, err
	}
	for gauge, metric := range map[string]string{
		"daemon goroutines": "go_goroutines",
		"steady goroutines": `twofold:worker_goroutines{model_name="steady"}`,
		"shaken goroutines": `twofold:worker_goroutines{model_name="shaken"}`,
	} {
		var value float64
		_, rest, _ := strings.Cut(string(metrics), "\n"+metric+" ")
		if _, err := fmt.Sscan(rest, &value); err != nil {
			return nil, wrap(metric, err)
		}
		r[gauge] += value
	}
	measureDevice(r)
	return r, errors.Join(s.measureProcesses(r), s.judgeStatus())
}

// measureProcesses takes the daemon, the steady worker, and all other children together.
func (s *soak) measureProcesses(r reading) error {
	worker, err := s.loaded(steady)
	if err != nil {
		return err
	}
	pids, err := process.Pids()
	for _, pid := range pids {
		p, name := &process.Process{Pid: pid}, "daemon"
		if daemon := int32(s.daemon.command.Process.Pid); pid != daemon {
			if parent, _ := p.Ppid(); parent != daemon {
				continue
			}
			if name = "others'"; int(pid) == worker.Pid {
				name = steady
			}
			r["child processes"]++
		}
		// A child may have just left, and macOS does not count descriptors.
		if memory, err := p.MemoryInfo(); err == nil {
			r[name+" memory"] += float64(memory.RSS) / (1 << 20)
		}
		descriptors, _ := p.NumFDs()
		r[name+" descriptors"] += float64(descriptors)
	}
	return err
}

// measureDevice reads an NVIDIA GPU's memory where the driver's tool is at hand.
func measureDevice(r reading) {
	if *lane == "cuda" {
		output, _ := exec.Command("nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits").Output()
		if used, err := strconv.ParseFloat(strings.TrimSpace(string(output)), 64); err == nil {
			r["device memory"] = used
		}
	}
}

func (s *soak) judgeStatus() error {
	return s.order(func(ctx context.Context) error {
		status, err := s.daemon.Status(ctx)
		var caches int64
		for _, m := range status.Models {
			caches += m.CacheBytes
		}
		for _, problem := range status.Problems {
			s.tally.fault("the status shows a problem at rest", errors.New(problem))
		}
		if caches > cacheRoom {
			s.tally.fault("the cap was passed", fmt.Errorf("the caches hold %d bytes", caches))
		}
		return err
	})
}

// growth describes the gauges of memory, or else the counts, that have risen by more than their slack.
func growth(early, late reading, ofMemory bool) (risen []error) {
	for name, was := range early {
		isMemory, slack := strings.HasSuffix(name, "memory"), float64(countSlack)
		if name == "device memory" {
			slack = deviceSlack
		} else if isMemory {
			slack = memorySlack + memoryShare*was
		}
		if isMemory == ofMemory && late[name] > was+slack {
			risen = append(risen, fmt.Errorf("%s rose from %.0f to %.0f", name, was, late[name]))
		}
	}
	return risen
}

// The places in a gauge's sorted values.
const lowest, median = 0, 0.5

// quarter sums up each gauge over the rests of a quarter of the run, from 0 to 3.
func quarter(rests []reading, number int, place float64) reading {
	from := len(rests) * number / 4
	rests = rests[from:max(from+1, len(rests)*(number+1)/4)]
	summary := reading{}
	for name := range rests[0] {
		var values []float64
		for _, r := range rests {
			values = append(values, r[name])
		}
		slices.Sort(values)
		summary[name] = values[int(place*float64(len(values)))]
	}
	return summary
}

// judgeLevels compares the end with the second quarter, since the first warms up.
func (s *soak) judgeLevels() {
	early := quarter(s.rests, 1, median)
	risen := growth(early, s.rests[len(s.rests)-1], false)
	// A leak stays, and on a busy machine a straggler does not. Running out of patience leaves the risen to be reported.
	_ = s.await("", func() (bool, error) {
		if risen == nil {
			return true, nil
		}
		sleep(s, time.Second)
		now, err := s.measure()
		if err == nil {
			risen, s.rests[len(s.rests)-1] = growth(early, now, false), now
		}
		return false, err
	})
	if len(s.rests) >= spellsForMemory {
		// Garbage and pools come and go, but a leak raises the floor.
		risen = append(risen, growth(early, quarter(s.rests, 3, lowest), true)...)
	}
	for _, err := range risen {
		s.tally.fault("it does not level off", err)
	}
}

func (s *soak) printLevels(w io.Writer) {
	if len(s.rests) == 0 {
		return
	}
	fmt.Fprintln(w, "Medians at rest in each quarter of the run (memory is resident, in MiB):")
	for _, name := range slices.Sorted(maps.Keys(s.rests[0])) {
		fmt.Fprintf(w, "  %-20s", name)
		for number := range 4 {
			fmt.Fprintf(w, "%6.0f", quarter(s.rests, number, median)[name])
		}
		fmt.Fprintln(w)
	}
	if len(s.rests) < spellsForMemory {
		fmt.Fprintf(w, "  Memory is judged only after %d spells.\n", spellsForMemory)
	}
}
