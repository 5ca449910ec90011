package gpu

// embedArguments mirrors Embed in the matmul kernels.
type embedArguments struct {
	matrix          matrixArguments
	table, residual Address
}

type embed struct {
	kernel    Kernel
	arguments embedArguments
}

func (b *loader) embed(m *matrix) *embed {
	return &embed{b.kernel(m.layout.Module(), "embed", 32*BlockSteps), embedArguments{matrix: m.matrixArguments, residual: b.residual}}
}

func (e *embed) enqueue(q *queue, t *table) {
	arguments := e.arguments
	arguments.table, q.step = t.device, "embedding"
	launch(q, e.kernel, Grid{arguments.matrix.blocks(), q.rows}, arguments)
}
