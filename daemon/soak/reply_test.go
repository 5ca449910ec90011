package soak

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// reply is what a client was told, in a form that is the same whether it was streamed or not.
type reply struct {
	parts  map[string][]byte
	extras object // the last "twofold" object
}

// refusal is an error that the daemon gave, as a status or inside a stream.
type refusal struct {
	status        int
	code, message string
	retryAfter    bool
	afterText     bool // some of the reply had come
}

func (r *refusal) Error() string {
	return fmt.Sprintf("status %d, code %q, after text %t: %s", r.status, r.code, r.afterText, r.message)
}

// read takes a body, server-sent events or lines of JSON. It calls between after each event.
func (r *route) read(response *http.Response, between func()) (reply, error) {
	got := reply{parts: map[string][]byte{}}
	for lines := bufio.NewReader(response.Body); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil && err != io.EOF {
			return got, err
		}
		if line = bytes.TrimPrefix(line, []byte("data: ")); bytes.HasPrefix(line, []byte("{")) {
			var event object
			if err := json.Unmarshal(line, &event); err != nil {
				return got, err
			}
			if failure := refusalIn(event, response); failure != nil {
				failure.afterText = len(got.parts["text"])+len(got.parts["0.text"]) > 0 && got.parts["1.text"] == nil
				return got, failure
			}
			got.add(r.parts, event)
			between()
		}
		if err == io.EOF && response.StatusCode != http.StatusOK {
			return got, &refusal{status: response.StatusCode}
		} else if err == io.EOF {
			return got, nil
		}
	}
}

func refusalIn(event object, response *http.Response) *refusal {
	message := textAt(event, "error.message response.error.message")
	if plain, ok := event["error"].(string); ok {
		message = plain
	}
	if message == "" {
		return nil
	}
	return &refusal{
		status: response.StatusCode, message: message, code: textAt(event, "error.code response.error.code code"),
		retryAfter: response.Header.Get("Retry-After") != "",
	}
}

func (r *reply) add(where parts, event object) {
	take := func(prefix string, from any) {
		for name, paths := range where {
			if text := textAt(from, paths); text != "" {
				r.parts[prefix+name] = append(r.parts[prefix+name], text...)
			}
		}
	}
	take("", event)
	for _, choice := range valuesAt(event, "choices") {
		take(fmt.Sprint(choice.(object)["index"], "."), choice)
	}
	for _, extras := range valuesAt(event, "twofold response.twofold") {
		r.extras = extras.(object)
	}
}

// valuesAt follows each of some paths, through arrays too, and leaves nulls out.
func valuesAt(root any, paths string) (all []any) {
	var follow func(value any, path string)
	follow = func(value any, path string) {
		key, rest, _ := strings.Cut(path, ".")
		switch items, isArray := value.([]any); {
		case value == nil:
		case isArray:
			for _, item := range items {
				follow(item, path)
			}
		case path == "":
			all = append(all, value)
		default:
			fields, _ := value.(object)
			follow(fields[key], rest)
		}
	}
	for path := range strings.FieldsSeq(paths) {
		follow(root, path)
	}
	return all
}

// textAt joins strings as they are, and other values as JSON.
func textAt(root any, paths string) string {
	var all strings.Builder
	for _, value := range valuesAt(root, paths) {
		if text, ok := value.(string); ok {
			all.WriteString(text)
		} else {
			all.Write(append(encoded(value), ' '))
		}
	}
	return all.String()
}

func (r reply) part(name string) string {
	// Anthropic's API streams arguments as text, and gives them whole as an object.
	var arguments object
	if name == "arguments" && json.Unmarshal(r.parts[name], &arguments) == nil {
		return string(encoded(arguments))
	}
	return string(r.parts[name])
}

func (r reply) differenceFrom(solo reply) error {
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(solo.parts)), slices.Sorted(maps.Keys(r.parts))) {
		if got, want := r.part(name), solo.part(name); got != want {
			at := 0
			for at < min(len(got), len(want)) && got[at] == want[at] {
				at++
			}
			at = max(0, at-20)
			return fmt.Errorf("%s, from byte %d, is %.60q, and alone was %.60q", name, at, got[at:], want[at:])
		}
	}
	return nil
}
