package draft

const (
	// MostDepth is the longest chain of guesses.
	MostDepth = 8

	// priorChance is hoped of a head that has no record.
	priorChance = 0.7
	// How many guesses that hope counts for in the model's record, and the model's record in a stream's.
	hopeWeight, modelWeight = 2, 8
	// deeperChance is what is hoped of a depth, as a share of the chance at the one before.
	deeperChance = 0.95
	// What a record keeps of its weight in each round. As it fades, a depth that was given up is tried again.
	streamMemory, modelMemory = 0.98, 0.995
)

// record counts, by depth, the guesses that were reached and those that were right.
type record [MostDepth]struct{ reached, right float64 }

func (r *record) chance(depth int, prior, weight float64) float64 {
	return (r[depth].right + weight*prior) / (r[depth].reached + weight)
}

func (r *record) note(guessed, right int) {
	for depth := range min(guessed, right+1) {
		if r[depth].reached++; depth < right {
			r[depth].right++
		}
	}
}

func (r *record) fade(memory float64) {
	for depth := range r {
		r[depth].reached, r[depth].right = memory*r[depth].reached, memory*r[depth].right
	}
}

// Heads is how the model's prediction head has fared in all streams, which is
// where each stream's own record starts from. Its zero value is ready.
type Heads struct {
	record  record
	chances [MostDepth]float64
}

// nextRound ages the record, and works out its chances.
func (h *Heads) nextRound() {
	h.record.fade(modelMemory)
	prior := priorChance
	for depth := range h.chances {
		h.chances[depth] = h.record.chance(depth, prior, hopeWeight)
		prior = deeperChance * h.chances[depth]
	}
}

// Head drafts with the model's prediction head. The lane does the guessing, for all streams at once.
type Head struct {
	Vocabulary *Vocabulary

	all     *Heads
	record  record
	seen    int // the length of the history
	guessed []int32
}

// New starts the head of a stream. It may be called on any goroutine.
func (h *Heads) New(vocabulary *Vocabulary, history []int32) *Head {
	vocabulary.meet(history)
	return &Head{Vocabulary: vocabulary, all: h, seen: len(history)}
}

// Offer implements Drafter.
func (h *Head) Offer() Offer { return Offer{Most: MostDepth, Guessed: true} }

// Chance implements Drafter. A stream that does worse than the model at one depth is expected to at the next.
func (h *Head) Chance(depth int) (chance float64) {
	standing := 1.0
	for at, usual := range h.all.chances[:depth+1] {
		chance = h.record.chance(at, standing*usual, modelWeight)
		standing = min(chance/usual, 1)
	}
	return chance
}

// Guessed takes the lane's tokens, and comes before each Draft.
func (h *Head) Guessed(tokens []int32) { h.guessed = append(h.guessed[:0], tokens...) }

// Draft implements Drafter.
func (h *Head) Draft(_ []int32, count int) []int32 { return h.guessed[:count] }

// Follow implements Drafter.
func (h *Head) Follow(history []int32) {
	gained := history[h.seen:]
	guessed, right := min(len(h.guessed), len(gained)), agreed(h.guessed, gained)
	h.record.fade(streamMemory)
	h.record.note(guessed, right)
	h.all.record.note(guessed, right)
	h.Vocabulary.meet(gained)
	h.seen, h.guessed = len(history), h.guessed[:0]
}
