package gpu

// The geometry of the wide kernels. A block has a warp for each tile, or for each row that it arranges.
const (
	WideRows      = 128
	WideSpareRows = 32 // which the last block may also take
	WideTiles     = 8
)

// WideDevice is a Device that may have a faster kernel for dense products of many rows.
type WideDevice interface {
	// WideMatmul prepares a layout's wide kernel, or gives none. It gives the
	// same bits as the tilings, but reads its input as arrange has rewritten it.
	WideMatmul(Layout) (arrange, multiply Kernel, err error)
}

// arrangeArguments mirrors Arrange in the wide kernels.
type arrangeArguments struct {
	rowCount, in, slabs Address
	steps               int32
}

type wideMatmul struct {
	arrange, multiply Kernel
	slabs             Address
}

func (b *loader) wide(m *matrix) (w wideMatmul) {
	if device, ok := b.gpu.(WideDevice); ok && b.err == nil {
		w.arrange, w.multiply, b.err = device.WideMatmul(m.layout)
	}
	if w.multiply != nil {
		w.slabs = b.rows("slabs", 2*m.blocks()*BlockColumns)
	}
	return w
}

// serves leaves out brief rounds, in which arranging the input does not pay.
func (w wideMatmul) serves(rows int) bool { return w.multiply != nil && rows > mostBriefRows }

func (w wideMatmul) enqueue(q *queue, arguments matmulArguments, rows, slices int) {
	blocks := arguments.matrix.blocks()
	launch(q, w.arrange, Grid{blocks, ceilDiv(rows, WideTiles)}, arrangeArguments{arguments.rowCount, arguments.in, w.slabs, int32(blocks * BlockSteps)})
	arguments.in = w.slabs
	launch(q, w.multiply, Grid{ceilDiv(rows-WideSpareRows, WideRows), ceilDiv(int(arguments.matrix.tileCount), WideTiles), slices}, arguments)
}
