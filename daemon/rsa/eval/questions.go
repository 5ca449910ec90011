// Package eval compares a single sample, a majority vote and recursive
// self-aggregation on questions with known answers. One run of each question
// serves all three, since its round 0 is N independent samples.
package eval

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"twofold/daemon/rsa/answer"
)

// Question is a line of the file.
type Question struct {
	Line   int
	Text   string
	Answer string // normalised
}

// ParseQuestions reads JSON Lines, and names the first line that it cannot use.
func ParseQuestions(file []byte) ([]Question, error) {
	file, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	if err != nil {
		return nil, err
	}
	if bytes.HasPrefix(bytes.TrimSpace(file), []byte("[")) {
		return nil, errors.New("it is a JSON array, and must have one object on each line; jq -c '.[]' rewrites it so")
	}
	var questions []Question
	for i, line := range bytes.Split(file, []byte("\n")) {
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		q, err := parseQuestion(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		q.Line = i + 1
		questions = append(questions, q)
	}
	if len(questions) == 0 {
		return nil, errors.New("it holds no questions")
	}
	return questions, nil
}

func parseQuestion(line []byte) (Question, error) {
	var fields struct {
		Question, Problem, Prompt string
		Answer                    json.RawMessage
	}
	if !utf8.Valid(line) {
		return Question{}, errors.New("it is not UTF-8")
	}
	if err := json.Unmarshal(line, &fields); err != nil && bytes.Contains(bytes.TrimSpace(line), []byte("\r")) {
		return Question{}, errors.New("it holds a carriage return; save the file with Unix or Windows line ends")
	} else if err != nil {
		return Question{}, fmt.Errorf(`each line must be one object, like {"question": "What is 2+2?", "answer": "4"}: %w`, err)
	}
	written := expected(fields.Answer)
	if len(written) > answer.Longest {
		return Question{}, fmt.Errorf(`its "answer" is longer than %d bytes; give only the result, or put that in \boxed{}`, answer.Longest)
	}
	q := Question{Text: cmp.Or(fields.Question, fields.Problem, fields.Prompt), Answer: answer.Normalise(written)}
	switch {
	case strings.TrimSpace(q.Text) == "":
		return q, errors.New(`it has no "question"`)
	case q.Answer == "":
		return q, errors.New(`it has no "answer" that is a string or a number`)
	}
	return q, nil
}

// expected also finds the answer in a worked solution: in its box, or after GSM8K's "####".
func expected(field json.RawMessage) string {
	var text string
	if json.Unmarshal(field, &text) != nil {
		var number float64
		if json.Unmarshal(field, &number) != nil {
			return ""
		}
		if text = string(field); strings.ContainsAny(text, "eE") {
			text = strconv.FormatFloat(number, 'f', -1, 64)
		}
	}
	if at := strings.LastIndex(text, "####"); at >= 0 {
		text = text[at+len("####"):]
	}
	return cmp.Or(answer.Boxed(text), text)
}
