package main

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"twofold/daemon/client"
	"twofold/models/durable"
	"twofold/models/hub/hubtest"
	"twofold/models/testmodel"
)

func TestFaultOfAPortThatAnotherProgramHasOnOneLoopback(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "[::1]"} {
		t.Run(host, func(t *testing.T) {
			m := newMachine(t)
			// Like other servers of models, it answers /health.
			other := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"status":"ok"}`) }))
			defer other.Close()
			port := other.Listener.Addr().(*net.TCPAddr).Port
			if host != "127.0.0.1" {
				six, err := net.Listen("tcp", fmt.Sprint(host, ":", port))
				if err != nil {
					t.Skip("this needs IPv6:", err)
				}
				m.must(other.Listener.Close())
				other.Listener = six
			}
			other.Start()
			// A stranger may get the port that was freed on IPv4, and is another program too.
			m.expectWords(m.fails("serve", "--listen", fmt.Sprint("localhost:", port)), "another program has the address", fmt.Sprint(":", port), "--listen")
		})
	}
}

func TestFaultOfTwoDaemonsOnOneHome(t *testing.T) {
	m := newMachine(t)
	first, stopFirst := m.serve()
	m.expectWords(m.fails("serve", "--listen", first), "Twofold already runs at the address "+first, "tfctl service stop", "--listen")
	second, stopSecond := m.serve()
	var both sync.WaitGroup
	for address, toggles := range map[string]client.Toggles{first: {Paused: new(true)}, second: {Drafts: new(false)}} {
		both.Go(func() {
			if err := (&client.Client{URL: "http://" + address}).Toggle(t.Context(), toggles); err != nil {
				t.Error(err)
			}
		})
	}
	both.Wait()
	stopFirst()
	stopSecond()
	m.expectWords(string(m.read(m.path("config.toml"))), "paused = true", "drafts = false", "temperature = 0")
	m.expectWords(string(m.read(m.path("logs/twofold.log"))), "http://"+first, "http://"+second)
}

func TestFaultOfTwoDaemonsFillingOneCache(t *testing.T) {
	needsBuilt(t)
	eachWrite(t, []write{caching}, func(t *trial) {
		t.shell(`rm -r "$1"`, t.path("cache"))
		var both sync.WaitGroup
		for range 2 {
			both.Go(func() { t.expectWords(t.act(t.machine), "the reply is "+freshReply+"\n[]") })
		}
		both.Wait()
		t.expectOldOrNew(t.before, t.after)
		t.expectNoLeftovers()
	})
}

func TestFaultOfTwoPullsAndTheDeathOfOne(t *testing.T) {
	m := newMachine(t)
	fetching := make(chan struct{})
	announce := sync.OnceFunc(func() { close(fetching) })
	m.hub.SetFaults(hubtest.Faults{HangAfter: 300_000, Before: func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("Range") != "" {
			announce()
		}
		return false
	}})
	first := m.start("models", "pull", "org/tiny")
	<-fetching
	second := m.start("models", "pull", "org/tiny")
	m.expectWords(second.until("tiny-Q4_K_M.gguf: "), " of 3.9 MB")
	m.expectWords(m.fails("models", "rm", "org/tiny"), "org/tiny is being pulled")

	m.hub.SetFaults(hubtest.Faults{})
	m.must(first.Process.Kill())
	first.finish()
	if said, err := second.finish(); err != nil {
		t.Fatal(said, err)
	}
	if list := m.succeeds("models", "list"); strings.Count(list, "org/tiny") != 1 || strings.Contains(list, "partial") {
		t.Errorf("the list is\n%s", list)
	}
}

func TestFaultOfTwoQuantisationsAndAKill(t *testing.T) {
	needsBuilt(t)
	m := newMachine(t)
	args := []string{"models", "quantize", testmodel.Folder(), m.path("small")}
	// The first is stopped at its first sync, when it has written and not yet renamed.
	m.wrapper = []string{"strace", "-DD", "-f", "-o", "/dev/null", "-e", "inject=fsync:signal=STOP"}
	first := m.start(args...)
	m.wrapper = nil
	first.until("small: ")
	m.expectWords(m.fails(args...), "another command is writing", "name another folder")
	m.must(syscall.Kill(first.Process.Pid, syscall.SIGKILL))
	first.finish()
	m.succeeds("models", "quantize", testmodel.Folder(), m.path("other"))
	if left, _ := filepath.Glob(m.path("*small*")); left != nil {
		t.Errorf("%s is left", left)
	}
}

func TestFaultOfALogThatCannotBeWritten(t *testing.T) {
	m := newMachine(t)
	m.wrapper = []string{"sh", "-c", `ulimit -f 0; exec "$@"`, "-"}
	_, stop := m.serve()
	if said := stop(); strings.Count(said, "without a log") != 1 || !strings.Contains(said, "TWOFOLD_HOME") || !strings.Contains(said, "stopping") {
		t.Errorf("it said:\n%s", said)
	}
}

func TestFaultOfTwoEvaluations(t *testing.T) {
	m := newMachine(t)
	t.Chdir(m.home)
	m.must(os.WriteFile("config.toml", append(m.read("config.toml"), "engine.context = 512"...), 0o600))
	writeQuestions(m)
	// The second question is longer than the context, so that run stops after its first.
	stopping := fmt.Sprintf(`{"question": "What is 1+1?", "answer": 2}`+"\n"+`{"question": %q, "answer": 2}`, strings.Repeat("7 ", 600))
	m.must(os.WriteFile("other.jsonl", []byte(stopping), 0o600))
	m.expectWords(evaluateFile(m, "other.jsonl"), "1/2", "line 2")
	journal, err := os.Open(m.only("cache/eval/*"))
	m.must(err, durable.Lock(journal))
	m.expectWords(evaluateFile(m, "other.jsonl"), "running already")
	m.must(journal.Close())
	m.expectWords(evaluate(m), "3 questions")
	m.expectWords(evaluateFile(m, "other.jsonl"), "from the interrupted run")
}
