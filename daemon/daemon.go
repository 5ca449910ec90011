// Package daemon serves models over HTTP: it owns the listeners, the
// configuration in force, and the life of each model from loading through
// reloads and recovery to unloading.
//
// A request passes the guard (api_guard.go), and a wire format makes a
// chat.Request of it. The host (host.go) gives it a lease on its model's
// version, after finding the model (catalog.go, listing.go), loading it
// (load.go) and making room for it (room.go) if need be. The lease relays its
// streams to the worker (stream.go), and to the next if that one dies
// (supervise.go, monitor.go).
//
// The control routes (control.go) give orders (orders.go) and report
// (status.go, activity.go). Changed files come in through watch.go.
package daemon

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"net"
	"sync"
	"time"

	"twofold/daemon/client"
	"twofold/daemon/config"
)

// Options say how to run a daemon.
type Options struct {
	ConfigFile string
	// Override, if set, changes the settings each time that the file is read.
	Override func(*config.Config)
	Version  string
}

// Daemon is bound to its addresses, and answers once it is served.
type Daemon struct {
	settings  *settings
	version   string
	listeners []net.Listener
	start     starter
	timing    timing
}

// Listen reads the configuration and binds the addresses that it names.
func Listen(options Options) (*Daemon, error) {
	settings, err := newSettings(options.ConfigFile, options.Override)
	if err != nil {
		return nil, err
	}
	d := &Daemon{settings: settings, version: options.Version, start: startProcess, timing: usualTiming}
	if settings.listen != "" && len(settings.get().API.Keys) == 0 {
		if address, err := net.ResolveTCPAddr("tcp", settings.listen); err == nil && !address.IP.IsLoopback() {
			return nil, fmt.Errorf("%s is open to other machines, so set api.keys in %s first", settings.listen, settings.file)
		}
	}
	d.listeners, err = listenOn(cmp.Or(settings.listen, fmt.Sprint("localhost:", config.DefaultPort)))
	if err != nil {
		return nil, explainBinding(err, settings.file)
	}
	return d, nil
}

// Address is where the daemon listens, as HOST:PORT.
func (d *Daemon) Address() string { return d.listeners[0].Addr().String() }

// Settings is the configuration in force.
func (d *Daemon) Settings() config.Config { return d.settings.get() }

// Close frees the addresses of a daemon that is not served after all.
func (d *Daemon) Close() {
	for _, listener := range d.listeners {
		listener.Close()
	}
}

// Serve answers until ctx ends, and then lets running replies finish for the grace time.
func (d *Daemon) Serve(ctx context.Context) error {
	host := newHost(d.settings, d.start, d.timing)
	app := newApp(host.life, host, d.settings.get)
	mountControl(app, host, d.version)
	app.Server().Name = client.ServerName
	app.Handler() // builds the routes

	var servers sync.WaitGroup
	failed := make(chan error, len(d.listeners))
	for _, listener := range d.listeners {
		log.Printf("Twofold %s listens on http://%s", d.version, listener.Addr())
		servers.Go(func() { failed <- app.Server().Serve(listener) })
	}
	var err error
	select {
	case <-ctx.Done():
	case err = <-failed:
	}
	log.Print("stopping")
	host.close()
	// Every reply has ended, so this waits only for last events, and fails only for silent clients.
	_ = app.ShutdownWithTimeout(2 * time.Second)
	d.Close() // in case the shutdown came before a server began
	servers.Wait()
	return err
}
