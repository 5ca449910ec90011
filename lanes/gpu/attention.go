package gpu

import (
	"fmt"
	"slices"

	"twofold/lanes"
	"twofold/models"
)

// The geometry of the attention kernels.
const (
	pieceKeys    = 256
	taskPairs    = 64
	prepareWarps = 4
)

// HeadWidths lists the widths of attention heads that have kernels.
var HeadWidths = []int{64, 128, 256}

// AttentionModule names the attention kernels for a head's width.
func AttentionModule(width int) string { return fmt.Sprint("attention-", width) }

// leastPartialBytes is the least scratch of spread windows. Those that do not fit fold in registers.
const leastPartialBytes = 64 << 20

// attentionArguments mirrors Attention in the attention kernels.
type attentionArguments struct {
	table, in, queries, partials, out Address
	queryGain, keyGain, frequencies   Address
	inStride, outStride, pageOffset   int32
	heads, kvHeads, gated, rotated    int32
	skipsFirstKey                     int32
	rotaryScale, epsilon              float32
}

type attention struct {
	prepare, attend, merge Kernel
	arguments              attentionArguments
	queryWidth             int // of the input before its keys
}

func (b *loader) attend(a *models.Attention) {
	if !slices.Contains(HeadWidths, a.Width) {
		b.refuse("attention heads of %d, only of %v", a.Width, HeadWidths)
	}
	planner := attentionPlanner{a.Heads / a.KVHeads, a.KVHeads, b.logitsBytes / (4 * a.Heads * (a.Width + 2)), b.gpu.Processors()}
	if b.attention != (attentionPlanner{}) && b.attention != planner {
		b.refuse("attention layers of different shapes")
	}
	b.attention = planner
	module, pages := AttentionModule(a.Width), &b.pools[lanes.Pages]
	s := &attention{
		prepare:    b.kernel(module, "attentionPrepare", 32*prepareWarps),
		attend:     b.kernel(module, "attention", max(a.Width, 128)),
		merge:      b.kernel(module, "attentionMerge", a.Width/2),
		queryWidth: a.Heads * a.QueryStride(),
		arguments: attentionArguments{
			in: b.passed, queries: b.rows("queries", 2*a.OutputWidth()), partials: b.logits(),
			out: b.halves("mixed", a.OutputWidth()), frequencies: b.floats(a.Rotary.Frequencies),
			inStride: int32(passStride(a.InputWidth())), outStride: int32(padded(a.OutputWidth())), pageOffset: int32(pages.entryBytes / 2),
			heads: int32(a.Heads), kvHeads: int32(a.KVHeads), gated: flag(a.Gated),
			rotated: int32(len(a.Rotary.Frequencies)), rotaryScale: a.Rotary.Scale,
		},
	}
	if a.QueryNorm != nil {
		s.arguments.queryGain, s.arguments.keyGain, s.arguments.epsilon = b.floats(a.QueryNorm.Gain), b.floats(a.KeyNorm.Gain), a.QueryNorm.Epsilon
	}
	pages.entryBytes += 2 * lanes.PageRows * 2 * a.KVHeads * a.Width
	b.steps, b.passed = append(b.steps, s), s.arguments.out
}

func (a *attention) enqueue(q *queue, t *table) {
	arguments, heads, kvHeads := a.arguments, int(a.arguments.heads), int(a.arguments.kvHeads)
	arguments.table, q.step = t.device, "attention prepare"
	launch(q, a.prepare, Grid{ceilDiv(heads+2*kvHeads, prepareWarps), q.rows}, arguments)
	if heads == 0 {
		return
	}
	q.step = "attention"
	// A recorded launch cannot know the number of tasks, so its blocks take turns at them.
	launch(q, a.attend, Grid{max(q.tasks*kvHeads, q.processors)}, arguments)
	q.step = "attention merge"
	launch(q, a.merge, Grid{heads, q.rows}, arguments)
}

// keysOnly is the step without its queries, so that it only stores keys and values, after as much of its projection as they need.
func (a attention) keysOnly(projection []step) (steps []step) {
	keys := a.arguments.in.plus(4 * a.queryWidth)
	for _, s := range projection {
		m, ok := s.(*matmul)
		if !ok {
			steps = append(steps, s)
		} else if first, end := max(int(int64(keys-m.arguments.out)/4), 0), int(m.arguments.matrix.outputs); first < end {
			steps = append(steps, m.between(first, end))
		}
	}
	a.arguments.in, a.arguments.heads = keys, 0
	return append(steps, &a)
}

// attentionPlanner shares out a round's attention, the same way for every layer.
type attentionPlanner struct {
	group, kvHeads int
	partials       int // how many pieces of rows the scratch holds
	processors     int
}

// plan appends the tasks, longest first, and notes in the windows which are spread.
func (p attentionPlanner) plan(tasks []attentionTask, windows []windowEntry) []attentionTask {
	// Narrow windows take the scratch first, since without it they would keep the fewest blocks busy.
	partialsAt, order := 0, make([]int, len(windows))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return int(windows[a].rows - windows[b].rows) })
	for _, i := range order {
		w := &windows[i]
		rows, position := int(w.rows), int(w.position)
		pairs, pieces := rows*p.group, ceilDiv(position+rows, pieceKeys)
		spread := pieces > 1 && ceilDiv(pairs, taskPairs)*p.kvHeads < p.processors/2 && partialsAt+rows*pieces <= p.partials
		if w.partialsAt, w.pieces = -1, int32(pieces); spread {
			w.partialsAt, partialsAt = int32(partialsAt), partialsAt+rows*pieces
		}
		for pair := 0; pair < pairs; pair += taskPairs {
			end := position + ceilDiv(min(pair+taskPairs, pairs), p.group)
			keys := end
			if spread {
				keys = pieceKeys
			}
			for key := 0; key < end; key += keys {
				tasks = append(tasks, attentionTask{int32(i), int32(pair), int32(key), int32(min(key+keys, end))})
			}
		}
	}
	slices.SortFunc(tasks, func(a, b attentionTask) int { return int((b.endKey - b.firstKey) - (a.endKey - a.firstKey)) })
	return tasks
}
