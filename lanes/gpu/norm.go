package gpu

import "twofold/models"

const (
	normThreads = 512
	widestNorm  = 4 * 4 * normThreads
)

// normArguments mirrors Norm in the norm kernels.
type normArguments struct {
	table, source, residual, slices, gain, normed, exact Address
	sliceCount, sliceStride, stride, outputsOnly         int32
	inverseWidth, epsilon                                float32
}

// norm completes the residual with the pending sums, and norms it.
type norm struct {
	kernel    Kernel
	arguments normArguments
}

func (b *loader) norm(source models.Norm) *norm {
	if b.hidden > widestNorm {
		b.refuse("a hidden size of %d; the most is %d", b.hidden, widestNorm)
	}
	stride := padded(b.hidden)
	gain := make([]float32, stride)
	copy(gain, source.Gain)
	n := &norm{b.kernel("norm", "addAndNorm", normThreads), normArguments{
		source: b.latest, residual: b.residual, slices: b.pending.at, gain: b.floats(gain), normed: b.halves("normed", b.hidden),
		sliceCount: int32(b.pending.count), sliceStride: int32(mostRows * stride), stride: int32(stride),
		inverseWidth: 1 / float32(b.hidden), epsilon: source.Epsilon,
	}}
	b.latest, b.pending, b.passed = b.residual, partialSums{}, n.arguments.normed
	return n
}

func (n *norm) enqueue(q *queue, t *table) {
	arguments, rows := n.arguments, q.rows
	if arguments.table = t.device; arguments.outputsOnly != 0 {
		rows = q.outputs
	}
	q.step = "norm"
	launch(q, n.kernel, Grid{rows}, arguments)
}
