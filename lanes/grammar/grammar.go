// Package grammar constrains decoding to the JSON that a schema accepts.
//
// Compile turns a schema into rules that read JSON a byte at a time. A State
// follows a reply through them, and its mask holds the tokens that may come
// next. Two promises hold for every reply made under the masks:
//
//   - if it ends, it is valid UTF-8 and valid under the schema;
//   - wherever it stands, it can still end.
//
// The converse is not promised: of the many spellings of a value, the rules
// allow the usual ones, such as properties in the schema's order.
package grammar

import (
	"errors"
	"fmt"
	"slices"
	"sync"
)

// AnyObject is the schema of every JSON object.
const AnyObject = `{"type":"object"}`

// Grammar is a compiled schema. It never changes, and may be shared.
type Grammar struct {
	source string
	root   *document
	bytes  int // roughly what it holds
}

// latest is the last schema asked for, which each of a request's replies brings again.
var latest struct {
	sync.Mutex
	schema  string
	grammar func() (*Grammar, error)
}

// Compile reads a JSON Schema. Its error, meant for the schema's author, names
// the keyword that cannot be enforced or the limit that was passed.
func Compile(schema []byte) (*Grammar, error) {
	if len(schema) > maxSchemaBytes {
		return nil, fmt.Errorf("the schema has %d bytes; the limit is %d", len(schema), maxSchemaBytes)
	}
	latest.Lock()
	if latest.grammar == nil || latest.schema != string(schema) {
		source := string(schema)
		latest.schema, latest.grammar = source, sync.OnceValues(func() (*Grammar, error) { return compile([]byte(source)) })
	}
	grammar := latest.grammar
	latest.Unlock()
	return grammar()
}

// State is a place in a reply. It is a value that never changes: keep the old
// one to roll back.
type State struct {
	vocabulary *Vocabulary
	stop       []int32
	threads    []thread // each way to read the reply so far; none after a stop token
}

// Start returns the state before a reply's first token. The stop tokens are
// allowed where the JSON is whole, and nowhere else.
func (v *Vocabulary) Start(g *Grammar, stop []int32) State {
	return State{v, stop, []thread{{rule: v.cache.known(g).root}}}
}

// Next returns the state after a token, or false if the mask forbids it.
func (s State) Next(token int32) (State, bool) {
	if slices.Contains(s.stop, token) {
		return State{s.vocabulary, s.stop, nil}, s.whole()
	}
	tokens := s.vocabulary.tokens
	if token < 0 || int(token) >= len(tokens) || len(tokens[token]) == 0 {
		return s, false
	}
	// Each thread reads the token alone, as it does for its mask, so that the
	// cap on threads cannot make the two disagree.
	var after []thread
	for _, t := range s.threads {
		threads := []thread{t}
		for _, b := range tokens[token] {
			threads = advance(threads, b, nil)
		}
		if after = distinct(append(after, threads...), len(after)); len(after) == maxThreads {
			break
		}
	}
	if len(after) == 0 {
		return s, false
	}
	return State{s.vocabulary, s.stop, after}, true
}

// ErrTooAmbiguous ends a reply whose masks would hold up all the others.
var ErrTooAmbiguous = errors.New("the output schema is too ambiguous to enforce: too many of its alternatives fit the reply at once; " +
	"let them differ early, as by a first property with a const")

// An Allowance bounds the work of one reply's masks: a few may be costly, and not
// all. Its zero value is full.
type Allowance struct{ owed budget }

// Mask overwrites into, which has a bit for each token at least. It sets bit
// id%32 of word id/32 if the token may come next. A mask is exact, or else
// the error is ErrTooAmbiguous.
func (s State) Mask(into []uint32, a *Allowance) error {
	clear(into)
	work := &s.vocabulary.cache.work
	*work = burstWork - max(0, a.owed-maskWork)
	for _, t := range s.threads {
		s.vocabulary.allow(t, into)
		if a.owed = burstWork - *work; *work < 0 {
			return ErrTooAmbiguous
		}
	}
	whole := s.whole()
	for _, id := range s.stop {
		if id < 0 || int(id) >= 32*len(into) {
			continue
		}
		into[id/32] &^= 1 << (id % 32)
		if whole {
			setBit(into, id)
		}
	}
	return nil
}

// Done reports that nothing but a stop token can follow.
func (s State) Done() bool {
	return !slices.ContainsFunc(s.threads, func(t thread) bool {
		w, inWord := t.rule.(*word)
		return !t.whole() || inWord && len(w.states[t.at].edges) > 0
	})
}

func (s State) whole() bool {
	return len(s.threads) == 0 || slices.ContainsFunc(s.threads, thread.whole)
}

func setBit(mask []uint32, id int32) { mask[id/32] |= 1 << (id % 32) }
