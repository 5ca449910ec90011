package models

// BytesPerToken is how many of the file's bytes one decoded token must read:
// every step's weights, of the experts only those chosen, and the head.
// The predictor does not count, since plain decoding needs none of it.
func (m *Model) BytesPerToken() int64 {
	total := m.Head.Weight.FileBytes
	for _, step := range m.Steps {
		for _, matrix := range step.matrices() {
			total += matrix.FileBytes
		}
		if e, ok := step.(*Experts); ok {
			for _, x := range e.Routed[e.Chosen:] {
				total -= x.Gate.FileBytes + x.Up.FileBytes + x.Down.FileBytes
			}
		}
	}
	return total
}
