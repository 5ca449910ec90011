package gpu

import "slices"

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

// between is the part of a dense product that stores its outputs from the tile that holds first, up to end.
func (m matmul) between(first, end int) *matmul {
	a, skipped := &m.arguments, first/TileRows
	a.matrix.tiles, a.matrix.gains = a.matrix.tiles.plus(skipped*m.tileBytes), a.matrix.gains.plus(4*skipped*TileRows)
	a.matrix.tileCount, a.matrix.outputs = int32(ceilDiv(end, TileRows)-skipped), int32(end-skipped*TileRows)
	if a.out = a.out.plus(4 * skipped * TileRows); a.biasOrGates != 0 {
		a.biasOrGates = a.biasOrGates.plus(4 * skipped * TileRows)
	}
	return &m
}
