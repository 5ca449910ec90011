package gpu

import (
	"slices"

	"twofold/models"
)

// The values of Finish in the matmul kernels.
const (
	finishStore = iota
	finishGatePairs
	finishGateStored
)

// matmulArguments mirrors Matmul in the matmul kernels.
type matmulArguments struct {
	matrix                         matrixArguments
	routed                         routedArguments
	rowCount, in, out, biasOrGates Address
	outStride, sliceStride, finish int32
}

type matmul struct {
	name        string
	tileBytes   int
	arguments   matmulArguments
	slices      int
	tilings     []Matmul
	wide        wideMatmul
	outputsOnly bool
	route       *route // set for experts
}

// passStride is the stride of a projection's floats, which keeps every row aligned.
func passStride(width int) int { return roundUp(width, 32) }

func (b *loader) project(p *models.Project) {
	if p.Norm != nil {
		b.steps = append(b.steps, b.norm(*p.Norm))
	}
	switch p.Finish {
	case models.Pass:
		b.projectAndPass(p)
	case models.Gate:
		b.gate([][]*models.Matrix{p.Parts}, 1, func(m *matrix, arguments matmulArguments) {
			b.steps = append(b.steps, b.matmul("feed-forward in", m, 1, arguments))
		})
	case models.Add:
		b.projectAndAdd(p.Parts[0])
	}
}

func (b *loader) matmul(name string, m *matrix, slices int, arguments matmulArguments) *matmul {
	arguments.matrix, arguments.in = m.matrixArguments, b.passed
	product := &matmul{name: name, tileBytes: m.tileBytes(), arguments: arguments, slices: min(slices, m.blocks())}
	if b.err == nil {
		product.tilings, b.err = b.gpu.Matmuls(m.layout)
	}
	if arguments.routed.routing == 0 {
		product.wide = b.wide(m)
	}
	return product
}

// projectAndPass takes one launch for each run of parts that share a form.
func (b *loader) projectAndPass(p *models.Project) {
	width := 0
	for _, part := range p.Parts {
		width += part.Rows
	}
	out, bias, column := b.rows("projected", 4*passStride(width)), b.floats(p.Bias), 0
	for parts := p.Parts; len(parts) > 0; {
		run := 1
		for run < len(parts) && sameForm(parts[0], parts[run]) {
			run++
		}
		m := b.matrix(parts[:run]...)
		arguments := matmulArguments{out: out.plus(4 * column), outStride: int32(passStride(width))}
		if bias != 0 {
			arguments.biasOrGates = bias.plus(4 * column)
		}
		b.steps = append(b.steps, b.matmul("mixer in", m, 1, arguments))
		parts, column = parts[run:], column+int(m.outputs)
	}
	b.passed = out
}

// gate projects through each expert's gate and values, in one launch if the two share a form.
func (b *loader) gate(experts [][]*models.Matrix, slots int, add func(*matrix, matmulArguments)) {
	gate, up := experts[0][0], experts[0][1]
	out, stride := b.halvesOfPairs("gated", gate.Rows, slots), int32(padded(gate.Rows))
	if sameForm(gate, up) {
		add(b.interleaved(experts), matmulArguments{out: out, outStride: stride, finish: finishGatePairs})
	} else {
		var gates, ups [][]*models.Matrix
		for _, parts := range experts {
			gates, ups = append(gates, parts[:1]), append(ups, parts[1:])
		}
		stored := b.rows("projected", slots*4*int(stride))
		add(b.stacked(gates), matmulArguments{out: stored, outStride: stride})
		add(b.stacked(ups), matmulArguments{out: out, outStride: stride, finish: finishGateStored, biasOrGates: stored})
	}
	b.passed = out
}

const residualSlices = 4

// projectAndAdd cuts the columns into slices, because these matrices have too
// few tiles to keep a large GPU busy. The next norm adds the slices up.
func (b *loader) projectAndAdd(source *models.Matrix) {
	m, stride := b.matrix(source), padded(b.hidden)
	sums := b.rows("slices", residualSlices*4*stride)
	name := "mixer out"
	if last, ok := b.steps[len(b.steps)-1].(*matmul); ok && last.arguments.finish != finishStore {
		name = "feed-forward out"
	}
	product := b.matmul(name, m, residualSlices, matmulArguments{out: sums, outStride: int32(stride), sliceStride: int32(mostRows * stride)})
	b.steps, b.pending = append(b.steps, product), partialSums{sums, product.slices}
}

func (m *matmul) enqueue(q *queue, t *table) {
	arguments, rows := m.arguments, q.rows
	if arguments.rowCount = t.rowCount(); m.outputsOnly {
		arguments.rowCount, rows = t.outputCount(), q.outputs
	}
	if q.step = m.name; m.wide.serves(rows) {
		m.wide.enqueue(q, arguments, rows, m.slices)
		return
	}
	choice := m.chooseTiling(rows, q.processors)
	groups := ceilDiv(rows, TilingRows[choice])
	if m.route != nil {
		choice, groups = m.route.plan(rows)
	}
	launch(q, m.tilings[choice].Kernel, Grid{groups, m.tileGroups(choice), m.slices}, arguments)
}

func (m *matmul) tileGroups(tiling int) int {
	return ceilDiv(int(m.arguments.matrix.tileCount), m.tilings[tiling].Tiles)
}

// chooseTiling takes the narrowest tiling that holds the rows. The widest must also fill the device several times over.
func (m *matmul) chooseTiling(rows, processors int) int {
	choice := narrowestFor(rows)
	if choice == len(TilingRows)-1 && ceilDiv(rows, TilingRows[choice])*m.tileGroups(choice)*m.slices < 4*processors {
		choice--
	}
	return choice
}

// narrowestFor is the first tiling that holds so many rows, or else the last.
func narrowestFor(rows int) int {
	index, _ := slices.BinarySearch(TilingRows[:], rows)
	return min(index, len(TilingRows)-1)
}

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
