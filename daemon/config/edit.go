package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"twofold/models/durable"
)

// Set writes one setting, such as "models", name, "pinned", into the file, and
// leaves every other line and comment as it is. It makes the file if need be.
func Set(path string, value any, key ...string) error {
	err := os.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		// A new file is private, since it may come to hold keys.
		err = durable.Update(path, 0o600, func(old []byte) ([]byte, error) {
			text, err := edit(string(old), key, value)
			if err == nil {
				_, err = parse(text)
			}
			return []byte(text), err
		})
	}
	if err != nil {
		return fmt.Errorf("cannot set %s in %s: %w", toml.Key(key), path, durable.Explain(err, durable.InAnotherHome))
	}
	return nil
}

// edit proposes small changes to the text, and takes the first that the parser
// reads as the old document with this one value changed. So it needs no
// grammar of its own, and cannot damage a file in a style that it did not foresee.
func edit(text string, key toml.Key, value any) (string, error) {
	encoded, err := toml.Marshal(map[string]any{"v": value})
	if err != nil {
		return "", err
	}
	var wanted, holder map[string]any
	_, oldErr := toml.Decode(text, &wanted)
	if err := errors.Join(oldErr, toml.Unmarshal(encoded, &holder)); err != nil {
		return "", err
	}
	wanted = withValue(wanted, key, holder["v"])
	literal := strings.TrimSpace(strings.TrimPrefix(string(encoded), "v ="))
	for _, proposal := range slices.Concat(replacements(text, key, literal), insertions(text, key, literal)) {
		var got map[string]any
		if _, err := toml.Decode(proposal, &got); err == nil && reflect.DeepEqual(got, wanted) {
			return proposal, nil
		}
	}
	return "", errors.New("its table is written inline; edit the file by hand")
}

func withValue(table map[string]any, key toml.Key, value any) map[string]any {
	if table == nil {
		table = map[string]any{}
	}
	if len(key) > 1 {
		inner, _ := table[key[0]].(map[string]any)
		value = withValue(inner, key[1:], value)
	}
	table[key[0]] = value
	return table
}

// headerOf reports whether a line is a table's header and, if that table holds the key, how many parts its name has.
func headerOf(line string, key toml.Key) (parts int, isHeader bool) {
	if !strings.HasPrefix(strings.TrimLeft(line, "\ufeff \t"), "[") {
		return 0, false
	}
	meta, err := toml.Decode(line, new(map[string]any))
	if err != nil {
		return 0, false
	}
	if table := meta.Keys()[0]; len(table) < len(key) && slices.Equal(table, key[:len(table)]) {
		return len(table), true
	}
	return 0, true
}

// replacements swap the value after each mention of the key in a table that can hold it.
func replacements(text string, key toml.Key, literal string) (all []string) {
	offset, mayHold := 0, true
	for line := range strings.Lines(text) {
		if parts, isHeader := headerOf(line, key); isHeader {
			mayHold = parts > 0
		}
		name, rest, assigns := strings.Cut(line, "=")
		if mayHold && assigns && strings.Contains(name, key[len(key)-1]) && !strings.Contains(name, "#") {
			start := offset + len(line) - len(strings.TrimLeft(rest, " \t"))
			all = append(all, text[:start]+literal+text[valueEnd(text, start):])
		}
		offset += len(line)
	}
	return all
}

// valueEnd finds where the value that begins at start ends.
func valueEnd(text string, start int) int {
	for end := start + 1; end < len(text); end++ {
		if strings.ContainsRune(" \t\r\n#", rune(text[end])) && toml.Unmarshal([]byte("v="+text[start:end]), new(map[string]any)) == nil {
			return end
		}
	}
	return len(text)
}

// insertions add the key under the header of a table that can hold it, in a new table, or at the top.
func insertions(text string, key toml.Key, literal string) (all []string) {
	newline := "\n"
	if strings.Contains(text, "\r\n") {
		newline = "\r\n"
	}
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += newline
	}
	assignment := func(from int) string { return key[from:].String() + " = " + literal + newline }
	offset, last := 0, len(key)-1
	for line := range strings.Lines(text) {
		offset += len(line)
		if from, _ := headerOf(line, key); from > 0 {
			all = append(all, text[:offset]+assignment(from)+text[offset:])
		}
	}
	return append(all, text+newline+"["+key[:last].String()+"]"+newline+assignment(last), assignment(0)+text)
}
