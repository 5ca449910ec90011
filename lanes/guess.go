package lanes

import (
	"fmt"
	"slices"
)

// Guesser is a lane that can draft with the model's Predictor.
//
// While a predictor is loaded, every round also stores its keys and values for
// every row, in the same pages as the model's own, and a slot also holds the
// hidden row of its last token. So pages and slots that are copied, cached or
// restored guess as fresh ones do.
type Guesser interface {
	// Guess gives each of up to Limits.Guesses streams Depth tokens. It comes
	// between rounds, and changes no round's outputs, slot or record. The tokens
	// are valid until the next call of Guess.
	Guess(guesses []Guess) ([][]int32, error)
}

// The bounds of a Guess.
const (
	MaxDepth     = 8
	MaxOwnTokens = 1024
	CommonStep   = 256
)

// Guess asks what follows the token with which a stream's next window starts.
// Slot, Position and Keep are as that window will have them.
type Guess struct {
	Slot     int
	Pages    []int32 // covering Position+Depth positions; the stream's alone from Position on
	Position int     // at least 1
	Token    int32
	Keep     int
	Depth    int // from 1 to MaxDepth

	// Sampling is the stream's, so that a guess meets the noise that the model
	// will: the guess after Token is drawn as the output of the row at Position.
	Sampling Sampling
	// Only the ids below Common and those in Own are guessed, which saves reading
	// most of the head. Common is the same throughout a call, and is a multiple
	// of CommonStep or the whole vocabulary. Own holds distinct ids from Common on.
	Common int
	Own    []int32
}

// CheckGuesses refuses a call of Guess that breaks the contract. It leaves the last round's records as they are.
func (c *Checker) CheckGuesses(guesses []Guess) error {
	if len(guesses) > c.Limits.Guesses {
		return fmt.Errorf("%d guesses pass the lane's limit of %d", len(guesses), c.Limits.Guesses)
	}
	for i := range guesses {
		g := &guesses[i]
		err := c.checkGuess(g, guesses[0].Common)
		if slices.ContainsFunc(guesses[:i], func(other Guess) bool { return other.Slot == g.Slot }) {
			err = fmt.Errorf("slot %d is used twice", g.Slot)
		}
		if err != nil {
			return fmt.Errorf("guess %d: %w", i, err)
		}
	}
	return nil
}

func (c *Checker) checkGuess(g *Guess, common int) error {
	switch vocabulary := c.Limits.Vocabulary; {
	case g.Depth < 1 || g.Depth > MaxDepth:
		return fmt.Errorf("a depth of %d; the most is %d", g.Depth, MaxDepth)
	case g.Position < 1 || len(g.Pages) < PagesFor(g.Position+g.Depth):
		return fmt.Errorf("%d pages for %d rows from position %d", len(g.Pages), g.Depth, g.Position)
	case g.Keep < 0 || g.Keep > c.drafts[g.Slot] || g.Keep > g.Position:
		return fmt.Errorf("%d drafts to keep, but the last round recorded %d", g.Keep, c.drafts[g.Slot])
	case g.Common != common:
		return fmt.Errorf("%d common tokens, where the first guess has %d", g.Common, common)
	case common < 1 || common > vocabulary || common%CommonStep != 0 && common != vocabulary:
		return fmt.Errorf("%d common tokens are neither a multiple of %d within the vocabulary of %d, nor all of it", common, CommonStep, vocabulary)
	case len(g.Own) > MaxOwnTokens:
		return fmt.Errorf("%d own tokens; the most is %d", len(g.Own), MaxOwnTokens)
	case c.unknownToken(g.Token) || slices.ContainsFunc(g.Own, c.unknownToken):
		return fmt.Errorf("a token is outside the vocabulary of %d", vocabulary)
	case len(g.Own) > 0 && int(slices.Min(g.Own)) < common:
		return fmt.Errorf("own token %d is among the %d common ones", slices.Min(g.Own), common)
	}
	if err := c.checkPages(g.Pages, g.Position+g.Depth); err != nil {
		return err
	}
	return c.CheckIndex(Slots, g.Slot)
}
