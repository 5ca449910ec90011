package daemon

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"

	"twofold/daemon/client"
)

func listenOn(address string) ([]net.Listener, error) {
	if host, port, _ := net.SplitHostPort(address); host == "localhost" {
		number, _ := strconv.Atoi(port) // config.Check has seen to it
		return listenOnLoopbacks(number)
	}
	listener, err := net.Listen("tcp", address)
	return []net.Listener{listener}, err
}

// listenOnLoopbacks binds both, since apps differ in which one "localhost" means.
func listenOnLoopbacks(port int) ([]net.Listener, error) {
	four, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return nil, err
	}
	six, err := net.ListenTCP("tcp6", &net.TCPAddr{IP: net.IPv6loopback, Port: four.Addr().(*net.TCPAddr).Port})
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, errors.Join(err, four.Close())
	case err != nil: // a machine without IPv6
		return []net.Listener{four}, nil
	}
	return []net.Listener{four, six}, nil
}

// explainBinding says who has an address, or what else is wrong with it, and what to do.
func explainBinding(err error, configFile string) error {
	another := fmt.Sprintf(`choose another with --listen, or with "listen" in %s`, configFile)
	failure, ok := errors.AsType[*net.OpError](err)
	switch {
	case ok && errors.Is(err, syscall.EADDRINUSE) && client.IsTwofold(failure.Addr.String()):
		return fmt.Errorf(`another Twofold already runs at the address %s; use that one, stop it ("tfctl service stop" if it is the service), or %s`, failure.Addr, another)
	case ok && errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("another program has the address %s; stop it, or %s", failure.Addr, another)
	case ok && errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%s is no address of this machine; %s", failure.Addr, another)
	}
	return fmt.Errorf("cannot use the address: %w; %s", err, another)
}
