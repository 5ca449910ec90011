package lanes

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"twofold/lanes/cache"
	"twofold/lanes/draft"
)

// stream is a request under way. Once it has arrived, only the scheduler's goroutine touches it.
type stream struct {
	id      int64
	request Request
	ctx     context.Context
	mailbox *Mailbox

	cache.Sequence     // the prompt, then the reply
	most           int // the length at which the reply ends
	done           bool
	drafters       []draft.Drafter
	steering       *steering // nil if nothing bends the reply
	scored         []Token   // the prompt's log-probabilities so far

	seating
	overtaken int     // by how many, while it was the oldest to wait
	leader    *stream // which is filling the first awaited tokens of this one
	awaited   int
	onDevice  int  // the longest prefix there, as far as is known while the stream waits
	onDisk    int  // the longest prefix there
	damaged   bool // a longer one could not be read

	summary                       Summary
	arrived, admitted, firstToken time.Time
	window                        []int32 // reused between rounds
	rules                         []Rule
	drawn                         []Token
}

// seating is what a stream has while it runs.
type seating struct {
	slot          int32
	pages         []int32
	filled        int   // how many tokens the lane has read, accepted drafts included
	keep          int   // accepted drafts that the next window must replay
	marks         []int // lengths past filled at which to take a snapshot, ascending
	snapshot      int32 // the slot for the first of them
	stopRestoring func()
}

var unseated = seating{slot: none, snapshot: none}

// newStream does all the work that grows with a prompt's length, on the caller's goroutine.
func (s *Scheduler) newStream(ctx context.Context, r Request) (*stream, error) {
	if err := r.Check(s.settings.Context, s.limits.Vocabulary); err != nil {
		return nil, err
	}
	// The last token of a reply is never read, so it may lie just past the context.
	room := s.settings.Context + 1 - len(r.Prompt)
	reply := min(cmp.Or(r.MaxTokens, room), room)
	st := &stream{request: r, ctx: ctx, mailbox: NewMailbox(), arrived: time.Now(), most: len(r.Prompt) + reply, seating: unseated}
	st.Tokens = make([]int32, 0, len(r.Prompt)+min(reply, usualReply))
	st.Append(r.Prompt...)
	st.Append(r.Sent...)
	var err error
	if st.steering, err = newSteering(&st.request, st.Tokens, s.limits.Vocabulary, s.vocabulary); err != nil {
		return nil, err
	}
	st.drafters = s.newDrafters(st, reply)
	if reusable := st.reusable(); s.disk != nil {
		st.onDisk = s.disk.Find(&reusable)
	}
	return st, nil
}

// catchUp steers through the tokens that were sent before, which may be the whole reply.
func (s *stream) catchUp() {
	if s.steering != nil {
		s.steering.start()
	}
	for i, token := range s.request.Sent {
		if s.advance(token, len(s.request.Prompt)+i+1); s.done {
			summary := s.summary
			s.mailbox.Post(Event{Summary: &summary}, nil)
			return
		}
	}
}

// advance notes the token that brings the stream to the given length, and whether it ends the reply.
func (s *stream) advance(token int32, length int) {
	if s.steering != nil && s.steering.err != nil {
		s.fail(s.steering.err)
		return
	}
	s.summary.Stopped = slices.Contains(s.request.Stop, token)
	if s.steering != nil && !s.summary.Stopped {
		var allowed bool
		if s.steering.course, allowed = s.steering.next(s.steering.course, token); !allowed {
			s.fail(errors.New("no token of the vocabulary continues the reply as its schema or thinking budget demands"))
			return
		}
		s.summary.Stopped = s.steering.exhausted()
	}
	s.done = s.summary.Stopped || length >= s.most
}

func (s *stream) ended() bool { return s.done || s.ctx.Err() != nil }

// ready reports whether a running stream can have rows.
func (s *stream) ready() bool { return s.stopRestoring == nil }

// unread is the number of tokens that the lane has yet to read.
func (s *stream) unread() int { return len(s.Tokens) - s.filled }

// left is how many tokens the lane must read for the stream, once the caches have given theirs.
func (s *stream) left() int {
	if s.slot == none {
		return len(s.Tokens) - max(s.onDevice, s.onDisk)
	}
	return s.unread()
}

// decoding reports whether only a token that the model drew is left to read.
func (s *stream) decoding() bool { return s.unread() == 1 && len(s.Tokens) > len(s.request.Prompt) }

// echoing reports whether the prompt's log-probabilities are still to be sent.
func (s *stream) echoing() bool { return s.request.Echo && len(s.Tokens) == len(s.request.Prompt) }

// due reports whether the stream has let enough others go first.
func (s *stream) due() bool {
	return s.overtaken >= backgroundPatience || !s.request.Background && s.overtaken >= foregroundPatience
}

// yields reports whether the stream makes way for others.
func (s *stream) yields() bool { return s.request.Background && !s.due() }

// following reports whether a waiting stream's prefix is still being filled by another.
func (s *stream) following() bool {
	return s.leader != nil && s.leader.slot != none && s.leader.filled < s.awaited
}

// reusable is the longest prefix that the stream need not read itself.
func (s *stream) reusable() cache.Sequence {
	switch {
	case s.request.NoCache:
		return cache.Sequence{}
	case s.echoing():
		return s.Prefix(len(s.scored))
	}
	return s.Prefix(len(s.Tokens) - 1)
}

// mark asks for a snapshot after so many tokens.
func (s *stream) mark(length int) {
	if at, found := slices.BinarySearch(s.marks, length); !found {
		s.marks = slices.Insert(s.marks, at, length)
	}
}

// reach is the most rows of its prompt that a window can hold, since it takes one snapshot.
func (s *stream) reach() int {
	if len(s.marks) > 1 {
		return s.marks[1] - 1 - s.filled
	}
	return s.unread()
}

// nextWindow holds the next rows unread tokens and then the drafts.
func (s *stream) nextWindow(rows int, drafts []int32) Window {
	end := s.filled + rows
	s.window = append(append(s.window[:0], s.Tokens[s.filled:end]...), drafts...)
	w := Window{
		Slot: int(s.slot), Pages: s.pages, Position: s.filled, Tokens: s.window, Drafts: len(drafts), Keep: s.keep,
		Sampling: s.request.Sampling, Want: Want{Logprob: s.request.Logprobs, Top: s.request.Top},
	}
	if s.snapshot != none {
		w.SnapshotAfter, w.SnapshotSlot = s.marks[0]-s.filled, int(s.snapshot)
	}
	s.rules = s.rules[:0]
	// A row of an echoed prompt reports the token that follows it.
	for next := len(s.scored) + 1; s.echoing() && next <= min(end, len(s.Tokens)-1); next++ {
		s.rules = append(s.rules, Rule{Named: s.Tokens[next : next+1]})
	}
	w.Outputs = len(s.rules)
	if end == len(s.Tokens) {
		w.Outputs += 1 + len(drafts)
		w.Want.Hidden = s.request.Hidden && end == len(s.request.Prompt)
		if s.steering != nil {
			s.rules = s.steering.appendRules(s.rules, s.Tokens, drafts)
		} else if len(s.rules) > 0 {
			s.rules = append(s.rules, Rule{})
		}
	}
	w.Rules = s.rules
	return w
}

// absorb takes the tokens that a window drew, as far as its drafts were right.
func (s *stream) absorb(w *Window, result Result) {
	if s.decoding() {
		s.summary.WidestWindow = max(s.summary.WidestWindow, len(w.Tokens))
	}
	s.filled, s.keep, s.drawn = s.filled+len(w.Tokens)-w.Drafts, 0, s.drawn[:0]
	for len(s.marks) > 0 && s.marks[0] <= s.filled {
		s.marks = s.marks[1:]
	}
	outputs := result.Outputs
	for ; len(outputs) > 0 && s.echoing() && len(s.scored)+1 < len(s.Tokens); outputs = outputs[1:] {
		if !s.sound(outputs[0]) {
			return
		}
		s.scored = append(s.scored, Token{ID: s.Tokens[len(s.scored)+1], Logprob: outputs[0].Named[0], Top: copied(outputs[0].Top)})
	}
	if len(outputs) == 0 {
		return
	}
	if w.Want.Hidden {
		s.summary.Hidden = copied(result.Hidden)
	}
	drafts := w.Tokens[len(w.Tokens)-w.Drafts:]
	for i, out := range outputs {
		if !s.sound(out) {
			return
		}
		s.Append(out.Token)
		s.drawn = append(s.drawn, Token{out.Token, out.Logprob, copied(out.Top), copied(out.Named)})
		if s.advance(out.Token, len(s.Tokens)); s.done || i == len(drafts) || drafts[i] != out.Token {
			break
		}
		s.keep++
	}
	s.filled += s.keep
	for _, d := range s.drafters {
		d.Follow(s.Tokens)
	}
	s.summary.Rounds++
	s.summary.Drafted += len(drafts)
	s.summary.Accepted += s.keep
}

// sound ends a stream whose output is not. Its state may be no better, so no more of it is cached.
func (s *stream) sound(out Output) bool {
	if out.Token == NoToken {
		s.request.NoCache = true
		s.fail(errors.New("the model gave logits that are not numbers: its checkpoint may be damaged"))
	}
	return out.Token != NoToken
}

// copied keeps part of a lane's result past its next round.
func copied[T any](values []T) []T { return append([]T(nil), values...) }

// post sends what the last window drew.
func (s *stream) post(now time.Time) {
	if len(s.drawn) == 0 {
		return
	}
	event := Event{Tokens: s.drawn}
	if s.firstToken.IsZero() {
		s.firstToken, event.Prompt, s.scored = now, s.scored, nil
	}
	s.summary.Queued, s.summary.Filling, s.summary.Decoding = s.admitted.Sub(s.arrived), s.firstToken.Sub(s.admitted), now.Sub(s.firstToken)
	if event.SoFar = s.summary; s.done {
		summary := s.summary
		event.Summary = &summary
	}
	s.mailbox.Post(event, nil)
}

func (s *stream) fail(err error) {
	s.done = true
	s.mailbox.Post(Event{}, err)
}
