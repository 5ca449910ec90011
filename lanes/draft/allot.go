package draft

import (
	"cmp"
	"slices"
)

const (
	// leastChance ends an offer: a row this unlikely does not pay even for its sampling.
	leastChance = 0.03
	// leastGain is by how much drafts must promise to beat a round without them.
	leastGain = 1.03
	// probeShare is the share of the time that may go to trying a head that does not pay.
	probeShare = 0.003
)

// A spell of drafting may rest on disturbed timings of plain rounds. So after 8 rounds and after 64
// it is broken for two: one replays, and one is timed. Later on, the timings expire by themselves.
var doubtedRounds = []int{8, 9, 64, 65}

// Stream is a decoding stream's part in the sharing of a round.
type Stream struct {
	Drafters []Drafter // the cheapest first
	Room     int       // the most drafts that its reply can hold

	// Set by Allot.
	Drafter Drafter // which is to give the drafts, if there are Rows
	Rows    int

	free, guessed Drafter // those that bid
	chosen        Drafter // by the policy being weighed
}

// policies are the ways to choose each stream's drafter. Every round takes the one that promises most.
var policies = [...]func(*Stream) Drafter{
	func(s *Stream) Drafter { return s.free },
	func(s *Stream) Drafter { return cmp.Or(s.free, s.guessed) },
	func(s *Stream) Drafter {
		if s.free == nil || s.guessed != nil && s.guessed.Chance(0) > s.free.Chance(0) {
			return s.guessed
		}
		return s.free
	},
}

// Allotter shares out a round's draft rows. Its zero value is ready.
type Allotter struct {
	Rounds Costs // of decode and draft rows
	Steps  Costs // of guessing one token for so many streams

	predictors modelRecord
	bids       []bid
	unguessed  float64 // seconds of rounds since a head was last tried
	spell      int     // rounds in a row in which drafts seemed to pay
	probes     int
}

// bid is one draft row, with the chance that it is accepted.
type bid struct {
	chance  float64
	depth   int // from 1
	stream  *Stream
	drafter Drafter
}

// Allot gives up to spare rows to the decoding streams, which come oldest first,
// and of which at most guessers may use the head. Proven copies are served first.
// The other rows are taken likeliest first, as far as gives the most expected
// tokens a second, guessing included. That may be not at all.
func (a *Allotter) Allot(streams []Stream, spare, guessers int) {
	a.predictors.nextRound()
	copied := serveProven(streams, spare)
	rows := len(streams) + copied
	// A round without drafts must have been timed, or there is nothing to compare with.
	least, most := a.Rounds.vouches()
	if spare = min(spare-copied, most-rows); spare <= 0 || rows < least {
		return
	}
	a.collectBids(streams, spare, guessers)
	plain := float64(rows) / a.Rounds.Seconds(rows)
	best, taken, choose := leastGain*plain, 0, policies[0]
	for _, policy := range policies {
		if !apply(policy, streams) {
			continue
		}
		if rate, count := a.weigh(rows, spare); rate > best {
			best, taken, choose = rate, count, policy
		}
	}
	if taken > 0 {
		a.spell++
	} else if len(a.bids) > 0 {
		a.spell = 0
	}
	if taken > 0 && slices.Contains(doubtedRounds, a.spell) {
		return
	}
	a.unguessed += a.Rounds.Seconds(rows)
	for _, b := range a.bids[:taken] {
		if b.drafter == choose(b.stream) {
			a.grant(b.stream, b.drafter)
		}
	}
	if taken == 0 && probeShare*a.unguessed > a.Steps.Seconds(1)+a.Rounds.Seconds(rows+1)-a.Rounds.Seconds(rows) {
		a.probe(streams)
	}
}

func serveProven(streams []Stream, spare int) (rows int) {
	proven := 0
	for i := range streams {
		s := &streams[i]
		if at := slices.IndexFunc(s.Drafters, func(d Drafter) bool { return d.Offer().Proven }); at >= 0 {
			s.Drafter, proven = s.Drafters[at], proven+1
		}
	}
	for i := range streams {
		if s := &streams[i]; s.Drafter != nil {
			// Leave a narrow window for each of the younger copies.
			proven--
			s.Rows = min(s.Drafter.Offer().Most, s.Room, spare-min(proven*(firstRows-1), spare/2))
			rows, spare = rows+s.Rows, spare-s.Rows
		}
	}
	return rows
}

func (a *Allotter) collectBids(streams []Stream, spare, guessers int) {
	a.bids = a.bids[:0]
	for i := range streams {
		s := &streams[i]
		for _, d := range s.Drafters {
			offer := d.Offer()
			switch {
			case s.Drafter != nil || min(offer.Most, s.Room) <= 0 || offer.Guessed && guessers == 0:
				continue
			case offer.Guessed:
				s.guessed, guessers = d, guessers-1
			default:
				s.free = d
			}
			chance := 1.0
			for depth := range min(offer.Most, s.Room, spare) {
				if chance *= d.Chance(depth); chance < leastChance {
					break
				}
				a.bids = append(a.bids, bid{chance, depth + 1, s, d})
			}
		}
	}
	slices.SortFunc(a.bids, func(x, y bid) int { return cmp.Compare(y.chance, x.chance) })
}

// apply reports whether a policy chooses otherwise than the one before it.
func apply(policy func(*Stream) Drafter, streams []Stream) (differs bool) {
	for i := range streams {
		s, chosen := &streams[i], policy(&streams[i])
		s.chosen, differs = chosen, differs || chosen != s.chosen
	}
	return differs
}

// weigh finds how far to go down the bids of the chosen drafters, and the tokens a second that this gives.
func (a *Allotter) weigh(rows, spare int) (best float64, taken int) {
	tokens, most := float64(rows), rows+spare
	var guesses, steps int
	var guessing float64
	for i, b := range a.bids {
		if b.drafter != b.stream.chosen {
			continue
		}
		if b.drafter == b.stream.guessed {
			guesses, steps = guesses+1, max(steps, b.depth)
			guessing = float64(steps) * a.Steps.Seconds(StepWidth(guesses, steps))
		}
		tokens, rows = tokens+b.chance, rows+1
		if rate := tokens / (a.Rounds.Seconds(rows) + guessing); rate > best {
			best, taken = rate, i+1
		}
		if rows == most {
			break
		}
	}
	return best, taken
}

// StepWidth is how many streams share the mean step of a call that makes so many guesses.
func StepWidth(guesses, steps int) int { return (guesses + steps/2) / steps }

func (a *Allotter) grant(s *Stream, d Drafter) {
	if s.Drafter, s.Rows = d, s.Rows+1; d == s.guessed {
		a.unguessed = 0
	}
}

// probe gives one guess to the streams in turn, since the text and the device both change.
func (a *Allotter) probe(streams []Stream) {
	for range streams {
		a.probes++
		if s := &streams[a.probes%len(streams)]; s.guessed != nil {
			a.grant(s, s.guessed)
			return
		}
	}
}
