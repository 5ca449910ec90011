package lanes

import (
	"cmp"
	"time"

	"twofold/lanes/draft"
)

// usualReply is the most tokens of a reply that the copy index is sized for.
const usualReply = 8192

// A head asks for no more than a Guess may hold.
var _, _ = [MaxDepth - draft.MostDepth]int{}, [MaxOwnTokens - draft.MostOwn]int{}

// newDrafters indexes a stream whose reply may have so many tokens.
func (s *Scheduler) newDrafters(st *stream, reply int) (drafters []draft.Drafter) {
	// The first token comes from the prompt, and the last needs no draft.
	if st.request.NoDrafts || reply <= 2 {
		return nil
	}
	if s.settings.CopyRows > 1 {
		drafters = append(drafters, draft.NewCopier(s.settings.CopyRows, st.Tokens, min(reply, usualReply)))
	}
	if size := s.limits.Vocabulary; s.limits.Guesses > 0 {
		vocabulary := draft.NewVocabulary(size, min(cmp.Or(st.request.Sampling.Tokens, size), size))
		drafters = append(drafters, s.planner.allotter.Heads.New(vocabulary, st.Tokens))
	}
	return drafters
}

// guess has the lane work out the drafts of all heads that have rows, in one call.
// It comes once the round's pages are found, since finding them may move any slot or page.
func (s *Scheduler) guess(portions []portion) error {
	s.guesses = s.guesses[:0]
	var tokens, steps int
	for _, p := range portions {
		if head, ok := p.drafter.(*draft.Head); ok {
			st := p.stream
			s.guesses = append(s.guesses, Guess{
				Slot: int(st.slot), Pages: st.pages, Position: st.filled, Token: st.Tokens[st.filled], Keep: st.keep, Depth: p.drafts,
				Sampling: st.request.Sampling, Common: head.Vocabulary.Common, Own: head.Vocabulary.Own,
			})
			tokens, steps = tokens+p.drafts, max(steps, p.drafts)
		}
	}
	if tokens == 0 {
		return nil
	}
	began := time.Now()
	guessed, err := s.lane.(Guesser).Guess(s.guesses)
	if err != nil {
		return err
	}
	s.planner.allotter.Steps.Observe(draft.StepWidth(tokens, steps), time.Since(began)/time.Duration(steps))
	for _, p := range portions {
		if head, ok := p.drafter.(*draft.Head); ok {
			head.Guessed(guessed[0])
			guessed = guessed[1:]
		}
	}
	return nil
}

// takeDrafts gives a portion's drafts, and leaves out those that could not be drawn.
func (p *portion) takeDrafts() []int32 {
	if p.drafter == nil {
		return nil
	}
	drafts := p.drafter.Draft(p.stream.Tokens, p.drafts)
	if steering := p.stream.steering; steering != nil {
		drafts = steering.allowed(drafts)
	}
	p.drafts = len(drafts)
	return drafts
}
