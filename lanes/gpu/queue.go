package gpu

// extent is the most that a round's launches can serve. The table has the true counts.
type extent struct {
	rows, outputs, windows int
	tasks, longWindows     int // zero in a recorded round
}

const (
	// mostRecordedRows is the widest round whose launches are recorded. Wider ones take far longer than launching does.
	mostRecordedRows = 256
	// mostPrograms bounds the memory of recorded rounds. One takes a few milliseconds to record again.
	mostPrograms = 64
	// mostBriefRows is the widest round whose kernels are better started early.
	mostBriefRows = 32
)

// bucket rounds an extent up, so that few programs serve all small rounds.
func (e extent) bucket() extent {
	atLeast := func(n, least int) int {
		for least < n {
			least *= 2
		}
		return least
	}
	b := extent{rows: atLeast(e.rows, 8), windows: atLeast(e.windows, 1)}
	if e.outputs > 0 {
		b.outputs = atLeast(e.outputs, 8)
	}
	return b
}

// queue collects a round's launches.
type queue struct {
	extent
	processors int
	step       string
	launches   []Launch
}

func launch[Arguments any](q *queue, k Kernel, grid Grid, arguments Arguments) {
	for i := range grid {
		grid[i] = max(grid[i], 1)
	}
	q.launches = append(q.launches, Launch{q.step, k, grid, bytesOf([]Arguments{arguments}), q.rows <= mostBriefRows})
}
