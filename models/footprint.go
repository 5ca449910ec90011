package models

import "slices"

// Footprint is the memory that a model needs, before a lane's padding and scratch.
type Footprint struct {
	Weights int64 `json:"weight_bytes"`
	Stream  int64 `json:"stream_bytes"` // one stream's recurrent state, in float32
	Token   int64 `json:"token_bytes"`  // one position's keys and values, in 16 bits
}

// Footprint reads no weights. It counts the predictor, with the hidden row that a stream keeps for it.
func (m *Model) Footprint() (f Footprint) {
	for _, matrix := range m.Matrices() {
		f.Weights += matrix.FileBytes
	}
	steps := m.Steps
	if m.Predictor != nil {
		steps, f.Stream = slices.Concat(steps, m.Predictor.Steps), int64(4*m.Hidden())
	}
	for _, step := range steps {
		switch s := step.(type) {
		case *DeltaNet:
			f.Stream += int64(4 * (s.ValueHeads*s.KeyWidth*s.ValueWidth + (ConvTaps-1)*s.Channels()))
		case *Attention:
			f.Token += int64(2 * 2 * s.KVHeads * s.Width)
		}
	}
	return f
}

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

// UpkeepBytes is what a loaded predictor adds to BytesPerToken, whether it guesses
// or not: its join, and the parts after the queries, which give keys and values.
func (m *Model) UpkeepBytes() int64 {
	if m.Predictor == nil {
		return 0
	}
	total := m.Predictor.Join.FileBytes
	for _, part := range m.Predictor.Steps[0].matrices()[1:] {
		total += part.FileBytes
	}
	return total
}
