// Package remote holds what every caller of an HTTP API needs: a request in
// JSON, and the events of a stream.
package remote

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/http"
)

// MaxAnswerBytes bounds an event, or a body that is read whole.
const MaxAnswerBytes = 64 << 20

// Send makes a GET or, with a body, a POST. The key may be empty.
func Send(ctx context.Context, client *http.Client, url, key string, body any) (*http.Response, error) {
	method, content := http.MethodGet, new(bytes.Buffer)
	if body != nil {
		method = http.MethodPost
		if err := json.NewEncoder(content).Encode(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, url, content)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	return client.Do(request)
}

// Refusal closes a response, and gives its status with the start of its body.
func Refusal(response *http.Response) string {
	defer response.Body.Close()
	reason, _ := io.ReadAll(io.LimitReader(response.Body, 2000)) // the status alone will do
	return fmt.Sprintf("%s: %s", response.Status, bytes.TrimSpace(reason))
}

// Events decodes server-sent events of one line each. Unless the server says
// [DONE], the sequence ends with an error, which is io.EOF at a clean end.
func Events[Event any](stream io.Reader) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		lines := bufio.NewScanner(stream)
		lines.Buffer(nil, MaxAnswerBytes)
		for lines.Scan() {
			data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data:"))
			if !isData {
				continue
			}
			if string(bytes.TrimSpace(data)) == "[DONE]" {
				return
			}
			var event Event
			if err := json.Unmarshal(data, &event); !yield(event, err) || err != nil {
				return
			}
		}
		var none Event
		yield(none, cmp.Or(lines.Err(), io.EOF))
	}
}
