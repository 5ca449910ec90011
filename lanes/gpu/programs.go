package gpu

import "time"

// shape is all that a program's launches depend on, beside its table's address.
type shape struct {
	extent
	depth, common int // of guesses
}

// run runs the table's program for a shape, and records it if it is new. Its steps are timed unless times is nil.
func (t *table) run(d Device, s shape, launches func(shape) []Launch, times map[string]time.Duration) error {
	if t.programs[s] == nil {
		if t.programs == nil || len(t.programs) == mostPrograms {
			t.dropPrograms()
		}
		program, err := d.Record(launches(s), times != nil)
		if err != nil {
			return err
		}
		t.programs[s] = program
	}
	return t.programs[s].Run(times)
}

func (t *table) dropPrograms() {
	for _, program := range t.programs {
		program.Release()
	}
	t.programs = map[shape]Program{}
}
