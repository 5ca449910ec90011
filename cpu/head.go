package cpu

import (
	"math"

	"twofold/lanes"
	"twofold/models"
)

// head is the last step. It computes logits for a batch of rows at a time, and is the job of sampling from them.
type head struct {
	norm   *norm
	weight *matrix
	logits table

	picks   []int // the rows that have outputs
	draws   []draw
	batch   []draw
	outputs []lanes.Output
	floats  []float32 // behind the results' slices
	top     []lanes.TokenLogprob
}

// draw is one output in the making.
type draw struct {
	window *lanes.Window
	index  int // among the window's outputs
	out    *lanes.Output
}

// headRows bounds the memory for logits, at 1 MB a row for the largest vocabularies.
const headRows = 64

func newHead(s *models.Head, b *builder) *head {
	h := &head{norm: newNorm(&s.Norm), weight: b.add(s.Weight), logits: table{stride: padded(s.Weight.Rows)}}
	h.outputs, h.top = make([]lanes.Output, maxOutputs), make([]lanes.TokenLogprob, maxOutputs*lanes.MaxTop)
	reserve(&b.scratch, &h.logits.floats, headRows*h.logits.stride)
	b.needInput(headRows, s.Weight.Cols)
	b.needScratch(h.logits.stride)
	return h
}

func (h *head) run(r *round) {
	h.layOutResults(r)
	for first := 0; first < len(h.draws); first += headRows {
		h.batch = h.draws[first:min(first+headRows, len(h.draws))]
		r.products.add(product{matrix: h.weight, rows: len(h.batch), to: h.logits, last: true})
		r.products.run(r.team, source{
			from: r.residual, picks: h.picks[first:], rows: len(h.batch), cols: r.hidden, norm: h.norm, forms: formsFor(h.weight),
		})
		r.team.run(h, len(h.batch))
	}
}

// layOutResults lists the draws, and gives each result room for what its window wants.
func (h *head) layOutResults(r *round) {
	floats := h.floats[:0]
	take := func(count int) []float32 {
		if count == 0 {
			return nil
		}
		if len(floats)+count > cap(floats) {
			floats = make([]float32, 0, 2*cap(floats)+count)
		}
		floats = floats[:len(floats)+count]
		return floats[len(floats)-count:][:count:count]
	}
	h.picks, h.draws, r.results = h.picks[:0], h.draws[:0], r.results[:0]
	for _, w := range r.windows {
		result, end := lanes.Result{Outputs: h.outputs[len(h.draws):][:w.Outputs]}, w.firstRow+len(w.Tokens)
		clear(result.Outputs)
		for i := range result.Outputs {
			out := &result.Outputs[i]
			if w.Want.Top > 0 {
				out.Top = h.top[len(h.draws)*lanes.MaxTop:][:w.Want.Top]
			}
			if len(w.Rules) > 0 {
				out.Named = take(len(w.Rules[i].Named))
			}
			if w.Want.Logits {
				out.Logits = take(h.weight.rows)
			}
			h.picks, h.draws = append(h.picks, end-w.Outputs+i), append(h.draws, draw{w.Window, i, out})
		}
		if w.Want.Hidden {
			result.Hidden = take(r.residual.stride)[:r.hidden]
			r.team.workers[0].applyNorm(result.Hidden, r.residual.row(end-1), h.norm)
		}
		r.results = append(r.results, result)
	}
	h.floats = floats
}

func (h *head) do(w *worker, row int) {
	// The padding is 0 for sound rows, and a sum of squares is finite only if every logit is.
	if logits := h.logits.row(row); !(w.Dot(logits, logits) <= math.MaxFloat32) {
		h.batch[row].out.Token = lanes.NoToken
		return
	}
	w.sampler.sample(w.Set, h.logits.row(row)[:h.weight.rows], w.floats, h.batch[row])
}
