package config

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// hints go with words of the parser's messages. The first that fits is given.
var hints = []struct {
	sign *regexp.Regexp
	hint string
}{
	{regexp.MustCompile(`'[“”‘’„]'`), `the quotes must be straight, as in lane = "cpu"`},
	{regexp.MustCompile(`'\\u00a0'`), "that is a no-break space, so type a plain one"},
	{regexp.MustCompile(`'0x0d'`), "save the file with Unix or Windows line ends"},
	{regexp.MustCompile(`found "(?i:true|false|yes|no|on|off)"`), "a switch is true or false, in lower case"},
	{regexp.MustCompile(`expected value but found`), `text needs quotes, as in lane = "cpu"`},
	{regexp.MustCompile(`got ','`), "a number has no commas: write 32768 or 0.25"},
	{regexp.MustCompile(`destination has type slice`), `this setting is a list, like ["one", "two"]`},
	{regexp.MustCompile(`has type string; destination`), "numbers, true and false are written without quotes"},
}

func explainSyntax(err error) error {
	text := strings.TrimPrefix(err.Error(), "toml: ")
	for _, h := range hints {
		if h.sign.MatchString(text) {
			return errors.New(text + "; " + h.hint)
		}
	}
	return errors.New(text)
}

// checkCase refuses what the decoder would take for a setting, and would let compete with its true spelling.
func checkCase(keys []toml.Key) error {
	for _, key := range keys {
		lower := slices.Clone(key)
		for i, part := range key {
			if before := lower[:i].String(); before != "models" && before != "rsa.aliases" { // users name the tables in these
				lower[i] = strings.ToLower(strings.ToUpper(part))
			}
		}
		if !slices.Equal(key, lower) {
			return fmt.Errorf("settings are in lower case: write %s as %s", key, lower)
		}
	}
	return nil
}

// explainUnknown names the setting that was probably meant: one spelt nearly so, or one in another table.
func explainUnknown(key toml.Key) error {
	var nearest toml.Key
	least := 3
	for _, known := range keysOf(reflect.TypeFor[Config](), nil, key) {
		cost := Edits(key.String(), known.String(), 2)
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

// Edits is the Levenshtein distance, or some number over most if it is that.
func Edits(a, b string, most int) int {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	switch {
	case a == "" || b == "":
		return len(a) + len(b)
	case most == 0:
		return 1
	}
	return 1 + min(Edits(a[1:], b, most-1), Edits(a, b[1:], most-1), Edits(a[1:], b[1:], most-1))
}
