package config

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

func explainSyntax(err error) error {
	text := strings.TrimPrefix(err.Error(), "toml: ")
	if strings.Contains(text, "expected value but found") {
		text += `; text needs quotes, as in lane = "cpu"`
	}
	return errors.New(text)
}

// explainUnknown names the setting that was probably meant: one spelt nearly so, or one in another table.
func explainUnknown(key toml.Key) error {
	var nearest toml.Key
	least := 3
	for _, known := range keysOf(reflect.TypeFor[Config](), nil, key) {
		cost := edits(key.String(), known.String(), 2)
		if known[len(known)-1] == key[len(key)-1] {
			cost = min(cost, 2)
		}
		if cost < least {
			nearest, least = known, cost
		}
	}
	if nearest != nil {
		return fmt.Errorf("unknown setting %s; did you mean %s?", key, nearest)
	}
	return fmt.Errorf("unknown setting %s; config.toml.example lists them all, and one from a newer Twofold needs an upgrade", key)
}

// keysOf lists the keys under a table. Of the tables that users name, it has only the one that given lies in.
func keysOf(t reflect.Type, table, given toml.Key) (keys []toml.Key) {
	switch depth := len(table); {
	case t.Kind() == reflect.Map && len(given) > depth && slices.Equal(given[:depth], table):
		return keysOf(t.Elem(), given[:depth+1], given)
	case t.Kind() == reflect.Struct:
		for _, field := range reflect.VisibleFields(t) {
			if name := field.Tag.Get("toml"); name != "" {
				key := append(slices.Clone(table), name)
				keys = append(append(keys, key), keysOf(field.Type, key, given)...)
			}
		}
	}
	return keys
}

// edits is the Levenshtein distance, or some number over most if it is that.
func edits(a, b string, most int) int {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	switch {
	case a == "" || b == "":
		return len(a) + len(b)
	case most == 0:
		return 1
	}
	return 1 + min(edits(a[1:], b, most-1), edits(a, b[1:], most-1), edits(a[1:], b[1:], most-1))
}
