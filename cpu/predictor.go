package cpu

import (
	"slices"

	"twofold/cpu/kernels"
	"twofold/lanes"
	"twofold/models"
)

// predictor runs a models.Predictor. As a round's last step it only stores keys
// and values, and keeps the hidden rows that the next window or guess starts from.
// It is also the job that lays each row's embedding beside the hidden row before it.
type predictor struct {
	*round
	modelNorm, embeddingNorm, hiddenNorm, norm *norm

	join          *matrix
	layer         []step
	keysAndValues project // the layer's first projection, less its queries
	attention     *attention

	offset  int   // of the last settled token's hidden row, in a slot
	records table // the hidden rows of the last round's drafts
	before  table // for each row, the hidden row before it
	joined  table
}

func newPredictor(m *models.Model, b *builder) (*predictor, error) {
	s, stride := m.Predictor, padded(b.hidden)
	p := &predictor{
		round: b.round, join: b.add(s.Join), offset: b.bytes[lanes.Slots] / 4, records: table{stride: stride}, before: table{stride: stride},
		modelNorm: newNorm(&m.Head.Norm), embeddingNorm: newNorm(&s.EmbeddingNorm), hiddenNorm: newNorm(&s.HiddenNorm), norm: newNorm(&s.Norm),
	}
	b.bytes[lanes.Slots] += 4 * stride
	reserve(&b.scratch, &p.records.floats, maxDrafts*stride)
	reserve(&b.scratch, &p.before.floats, maxRows*stride)
	b.needInput(maxRows, s.Join.Cols)
	b.needPassed(maxRows, s.Join.Cols)
	var err error
	if p.layer, err = b.steps(s.Steps); err != nil {
		return nil, err
	}
	p.keysAndValues, p.attention = *p.layer[0].(*project), p.layer[1].(*attention)
	p.attention.firstKey = 1
	p.keysAndValues.products = slices.DeleteFunc(slices.Clone(p.keysAndValues.products), func(x product) bool {
		return x.column+x.matrix.rows <= p.attention.Heads*p.attention.QueryStride()
	})
	return p, nil
}

func (p *predictor) hiddenIn(slot int) []float32 {
	return kernels.Cast[float32](p.pools[lanes.Slots][slot])[p.offset:][:p.before.stride]
}

// lastHidden is the hidden row before a window's first token.
func (p *predictor) lastHidden(w window) []float32 {
	if w.Keep > 0 {
		return p.records.row(w.firstRecord + w.Keep - 1)
	}
	return p.hiddenIn(w.Slot)
}

func (p *predictor) run(r *round) {
	// Every window takes what it keeps from the records before any is overwritten.
	for _, w := range r.windows {
		if copy(p.hiddenIn(w.Slot), p.lastHidden(w)); w.Position == 0 {
			clear(p.hiddenIn(w.Slot))
		}
	}
	for _, w := range r.windows {
		p.keepHidden(w)
	}
	p.startRows()
	p.keysAndValues.run(r)
	p.attention.store()
}

// keepHidden hands each of a window's hidden rows to the next row, and to the slot, snapshot or record that wants it.
func (p *predictor) keepHidden(w window) {
	hidden, settled := p.hiddenIn(w.Slot), len(w.Tokens)-w.Drafts
	for i := range w.Tokens {
		if copy(p.before.row(w.firstRow+i), hidden); i >= settled {
			hidden = p.records.row(p.recorded[w.Slot] + i - settled)
		}
		if p.team.workers[0].applyNorm(hidden, p.residual.row(w.firstRow+i), p.modelNorm); i+1 == w.SnapshotAfter {
			copy(p.hiddenIn(w.SnapshotSlot), hidden)
		}
	}
}

// startRows replaces the residual with the predictor's own.
func (p *predictor) startRows() {
	p.joined = p.pass(2 * p.hidden)
	p.team.run(p, pieces(p.rows, rowsToEmbed))
	p.products.add(product{matrix: p.join, rows: p.rows, to: p.residual, last: true})
	p.products.run(p.team, source{from: p.joined, rows: p.rows, cols: 2 * p.hidden, forms: formsFor(p.join)})
}

func (p *predictor) do(w *worker, task int) {
	for row := task * rowsToEmbed; row < min((task+1)*rowsToEmbed, p.rows); row++ {
		p.embed(w, row)
		w.applyNorm(p.joined.row(row), p.residual.row(row), p.embeddingNorm)
		w.applyNorm(p.joined.row(row)[p.hidden:], p.before.row(row), p.hiddenNorm)
	}
}
