package client

import (
	"net"
	"strings"
	"testing"
	"time"

	"twofold/daemon/config"
)

func TestAnAddressIsCompletedAndTheKeyStaysAtHome(t *testing.T) {
	settings := config.Config{Listen: "192.0.2.1:80", API: config.API{Keys: []string{"k"}}}
	for address, want := range map[string][2]string{
		"":                     {"http://127.0.0.1:11480", "k"},
		":9":                   {"http://127.0.0.1:9", "k"},
		"0.0.0.0:9":            {"http://127.0.0.1:9", "k"},
		"[::1]":                {"http://[::1]:11480", "k"},
		"http://localhost:9/":  {"http://localhost:9", "k"},
		"http://localhost/v1/": {"http://localhost", "k"},
		"192.0.2.1:80":         {"http://192.0.2.1:80", "k"},
		"box.example":          {"http://box.example:11480", ""},
		"https://box.example":  {"https://box.example", ""},
	} {
		c := For(address, settings)
		if got := [2]string{c.URL, c.Key}; got != want {
			t.Errorf("%q gave %v, want %v", address, got, want)
		}
	}
}

func TestAListenerThatNeverAnswersIsGivenUp(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	c := For(silent.Addr().String(), config.Config{})
	c.patience = time.Millisecond
	if _, err := c.Status(t.Context()); err == nil || !strings.Contains(err.Error(), "stop what listens there") {
		t.Errorf("got %v", err)
	}
}
