package main

import (
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"twofold/daemon/config"
)

const publicList = "testdata/public.txt"

// promised returns the list's names of one kind.
func promised(t *testing.T, kind string) (names []string) {
	list, err := os.ReadFile(publicList)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(list)) {
		if name, ok := strings.CutPrefix(strings.TrimSpace(line), kind+" "); ok {
			names = append(names, name)
		}
	}
	if names == nil {
		t.Fatalf("%s has no %s", publicList, kind)
	}
	return names
}

func holdToList(t *testing.T, kind string, present []string) {
	listed := promised(t, kind)
	for _, name := range listed {
		if !slices.Contains(present, name) {
			t.Errorf("the %s %q is gone, but users rely on it", kind, name)
		}
	}
	for _, name := range present {
		if !slices.Contains(listed, name) {
			t.Errorf("if it is to stay for good, add to %s: %s %s", publicList, kind, name)
		}
	}
}

func TestNoPublicCommandOrFlagDisappears(t *testing.T) {
	var commands, flags []string
	for _, c := range allCommands(rootCommand())[1:] {
		path := strings.TrimPrefix(c.CommandPath(), "tfctl ")
		commands = append(commands, path)
		for _, alias := range c.Aliases {
			commands = append(commands, strings.TrimSuffix(path, c.Name())+alias)
		}
		c.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			flags = append(flags, path+" --"+flag.Name)
			if flag.Shorthand != "" {
				flags = append(flags, path+" -"+flag.Shorthand)
			}
		})
	}
	holdToList(t, "command", commands)
	holdToList(t, "flag", flags)
}

func TestNoPublicSettingDisappears(t *testing.T) {
	holdToList(t, "setting", settingsOf(reflect.TypeFor[config.Config](), ""))
}

func settingsOf(table reflect.Type, prefix string) (keys []string) {
	for field := range table.Fields() {
		key := prefix + field.Tag.Get("toml")
		switch {
		case !field.IsExported():
		case field.Anonymous:
			keys = append(keys, settingsOf(field.Type, prefix)...)
		case field.Type.Kind() == reflect.Struct:
			keys = append(keys, settingsOf(field.Type, key+".")...)
		case field.Type.Kind() == reflect.Map:
			keys = append(keys, settingsOf(field.Type.Elem(), key+".NAME.")...)
		default:
			keys = append(keys, key)
		}
	}
	return keys
}

// A method that no route takes is answered with those that the path does take, and nothing is run.
func TestNoPublicRouteDisappears(t *testing.T) {
	emptyHome(t, "")
	daemon, stop, err := connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	exists := func(route string) bool {
		method, path, _ := strings.Cut(route, " ")
		request, err := http.NewRequest(http.MethodPatch, daemon.URL+path, nil)
		if err != nil {
			t.Fatal(err)
		}
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		return strings.Contains(response.Header.Get("Allow"), method)
	}
	if exists("POST /v1/absent") || exists("DELETE /health") {
		t.Fatal("the probe finds routes that are not there")
	}
	for _, route := range promised(t, "route") {
		if !exists(route) {
			t.Errorf("the route %q is gone, but users rely on it", route)
		}
	}
}
