package gpu

import (
	"slices"
	"strings"

	"twofold/lanes"
	"twofold/models"
)

// The geometry of the pair and own kernels.
const (
	pairThreads = 512
	ownThreads  = 512
	ownBlocks   = 256
)

// The values of Stage in the pair kernels.
const (
	inRound = iota
	firstGuess
	laterGuess
)

// OwnModule names the kernel that reads single rows of a head in this layout.
func OwnModule(l Layout) string { return "own" + strings.TrimPrefix(l.Module(), "matmul") }

// pairArguments mirrors Pair in the pair kernels.
type pairArguments struct {
	table, embedded, residual, slices                                Address
	finalGain, embeddingGain, hiddenGain, paired, records            Address
	sliceCount, sliceStride, stride, width, pairedStride, slotOffset int32
	stage                                                            int32
	finalEpsilon, embeddingEpsilon, hiddenEpsilon                    float32
}

// ownArguments mirrors Own in the own kernels.
type ownArguments struct {
	matrix            matrixArguments
	table, in, logits Address
	stride            int32
}

// predictor is the model's prediction head. Its rows reuse the model's scratch, after the model's head has run.
type predictor struct {
	embed     *embed
	pair, own Kernel
	arguments pairArguments
	steps     []step // from the join on
	keySteps  []step // as much of them as stores keys and values
	head      head   // the model's, with the predictor's norm
	modelNorm *norm  // of the model's head
}

func (b *loader) predictor(source *models.Predictor, e *embed) *predictor {
	if b.hidden%8 != 0 {
		b.refuse("a predictor with a hidden size of %d, only of multiples of 8", b.hidden)
	}
	slots, stride := &b.pools[lanes.Slots], padded(b.hidden)
	p := &predictor{
		embed: e, head: *b.Lane.head, modelNorm: b.Lane.head.norm,
		pair: b.kernel("pair", "pairRows", pairThreads), own: b.kernel(OwnModule(b.Lane.head.layout), "scoreOwn", ownThreads),
		arguments: pairArguments{
			embedded: e.arguments.residual, embeddingGain: b.floats(source.EmbeddingNorm.Gain), hiddenGain: b.floats(source.HiddenNorm.Gain),
			paired: b.halves("paired", 2*b.hidden), records: b.allocate(2 * mostDrafts * 2 * b.hidden),
			stride: int32(stride), width: int32(b.hidden), pairedStride: int32(padded(2 * b.hidden)), slotOffset: int32(slots.entryBytes / 4),
			embeddingEpsilon: source.EmbeddingNorm.Epsilon, hiddenEpsilon: source.HiddenNorm.Epsilon,
		},
	}
	slots.entryBytes += 2 * b.hidden

	modelSteps := len(b.steps)
	b.passed = p.arguments.paired
	b.projectAndAdd(source.Join)
	// The join starts a residual, so its first slice stands for one.
	b.latest, b.pending = b.pending.at, partialSums{b.pending.at.plus(4 * mostRows * stride), b.pending.count - 1}
	b.addSteps(source.Steps)
	b.steps, p.steps = b.steps[:modelSteps], slices.Clone(b.steps[modelSteps:])
	p.head.norm = b.norm(source.Norm)
	p.head.norm.arguments.outputsOnly = 1

	at := slices.IndexFunc(p.steps, func(s step) bool { _, ok := s.(*attention); return ok })
	if at < 0 {
		b.refuse("a predictor without attention")
	} else if b.err == nil {
		a := p.steps[at].(*attention)
		a.arguments.skipsFirstKey = 1
		p.keySteps = slices.Concat(p.steps[:1], a.keysOnly(p.steps[1:at]))
	}
	return p
}

// enqueue stores the keys and values of a round's rows.
func (p *predictor) enqueue(q *queue, t *table) {
	first := len(q.launches)
	p.enqueuePair(q, t, inRound)
	for _, s := range p.keySteps {
		s.enqueue(q, t)
	}
	for i := first; i < len(q.launches); i++ {
		q.launches[i].Step = "predictor"
	}
}

func (p *predictor) enqueuePair(q *queue, t *table, stage int32) {
	final, jobs := p.modelNorm.arguments, 2
	switch stage {
	case inRound:
		jobs = 3
	case laterGuess:
		final = p.head.norm.arguments
	}
	arguments := p.arguments
	arguments.table, arguments.stage = t.device, stage
	arguments.residual, arguments.slices, arguments.sliceCount, arguments.sliceStride = final.source, final.slices, final.sliceCount, final.sliceStride
	arguments.finalGain, arguments.finalEpsilon = final.gain, final.epsilon
	launch(q, p.pair, Grid{max(q.rows, q.windows), jobs}, arguments)
}

// enqueueGuess draws a token for each row, among the common ones and its own, and writes it to nextRows if that is set.
func (p *predictor) enqueueGuess(q *queue, t *table, stage int32, common int, nextRows Address) {
	p.embed.enqueue(q, t)
	p.enqueuePair(q, t, stage)
	for _, s := range p.steps {
		s.enqueue(q, t)
	}
	h := p.head
	h.norm.enqueue(q, t)
	h.project.between(0, common).enqueue(q, t)
	if m := h.project.arguments.matrix; common < int(m.outputs) {
		launch(q, p.own, Grid{ownBlocks, q.windows}, ownArguments{m, t.device, h.project.arguments.in, h.arguments.logits.plus(4 * common), h.arguments.stride})
	}
	h.arguments.vocabulary, h.arguments.nextRows = int32(common), nextRows
	h.enqueueDraw(q, t)
}
