package gpu

import (
	"twofold/lanes"
	"twofold/models"
)

// The geometry of the deltanet kernels.
const (
	deltaNetWidth         = 128
	deltaNetWarps         = 4
	deltaNetBlocksPerHead = 4
	recurThreads          = 256
)

// convolveRuns is the most runs into which the convolution cuts a round. Within a run, steps share their inputs.
const convolveRuns = 128

// longWindowRows is the length from which a window's recurrence takes far longer than fetching its state.
const longWindowRows = 16

// deltaNetArguments mirrors DeltaNet in the deltanet kernels.
type deltaNetArguments struct {
	table, in, records, convolved, recalled, out  Address
	taps, decayRate, decayBias, gain              Address
	inStride, recordStride, outStride, slotOffset int32
	keyHeads, valueHeads, keysCycle               int32
	epsilon                                       float32
}

type deltaNet struct {
	convolve, recur, finish Kernel
	arguments               deltaNetArguments
}

func (b *loader) deltaNet(d *models.DeltaNet) {
	if d.KeyWidth != deltaNetWidth || d.ValueWidth != deltaNetWidth {
		b.refuse("DeltaNet heads of %d by %d, only of %d", d.KeyWidth, d.ValueWidth, deltaNetWidth)
	}
	slots, recordStride := &b.pools[lanes.Slots], roundUp(d.Channels()+2*d.ValueHeads, 4)
	s := &deltaNet{
		convolve: b.kernel("deltanet", "deltaNetConvolve", 32*deltaNetWarps),
		recur:    b.kernel("deltanet", "deltaNet", recurThreads),
		finish:   b.kernel("deltanet", "deltaNetFinish", 32*deltaNetWarps),
		arguments: deltaNetArguments{
			in: b.passed, records: b.allocate(2 * mostDrafts * 4 * recordStride),
			convolved: b.shared("convolved", (mostRows+mostDrafts)*4*(d.Channels()+4*d.ValueHeads)),
			recalled:  b.rows("recalled", 4*d.OutputWidth()), out: b.halves("mixed", d.OutputWidth()),
			taps: b.floats(d.Conv), decayRate: b.floats(d.DecayRate), decayBias: b.floats(d.DecayBias), gain: b.floats(d.Norm.Gain),
			inStride: int32(passStride(d.InputWidth())), recordStride: int32(recordStride), outStride: int32(padded(d.OutputWidth())),
			slotOffset: int32(slots.entryBytes / 4), keyHeads: int32(d.KeyHeads), valueHeads: int32(d.ValueHeads),
			keysCycle: flag(d.KeysCycle), epsilon: d.Norm.Epsilon,
		},
	}
	slots.entryBytes += 4 * (d.OutputWidth()*d.KeyWidth + (models.ConvTaps-1)*d.Channels())
	b.steps, b.passed = append(b.steps, s), s.arguments.out
}

func (d *deltaNet) enqueue(q *queue, t *table) {
	arguments, heads := d.arguments, int(d.arguments.valueHeads)
	arguments.table, q.step = t.device, "deltanet convolve"
	launch(q, d.convolve, Grid{ceilDiv(2*int(arguments.keyHeads)+heads, deltaNetWarps), min(q.rows, convolveRuns)}, arguments)
	q.step = "deltanet"
	launch(q, d.recur, Grid{heads * deltaNetBlocksPerHead, recurLines(q.extent)}, arguments)
	q.step = "deltanet finish"
	launch(q, d.finish, Grid{ceilDiv(heads, deltaNetWarps), q.rows + q.windows}, arguments)
}

// recurLines is the number of windows that run at once. Where long ones are most of the work, the others
// follow in their blocks: a larger grid would put two long blocks on one processor, and all would wait for it.
func recurLines(e extent) int {
	if e.longWindows > 0 && e.rows >= longWindowRows*e.windows {
		return e.longWindows
	}
	return e.windows
}
