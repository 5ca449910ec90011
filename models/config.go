package models

import (
	"cmp"
	"fmt"
)

// config is a model's shape, whatever file described it.
type config struct {
	familyName string
	family

	vocabulary, hidden, feedForward int
	layers, context                 int
	epsilon                         float32
	tied                            bool

	isAttention               func(layer int) bool
	heads, kvHeads, headWidth int
	rotaryWidth               int
	rotaryBase                float64
	rotaryScaling             rotaryScaling
	keyHeads, valueHeads      int
	keyWidth, valueWidth      int
	convTaps                  int
	keysCycle                 bool

	experts, chosenExperts   int
	expertWidth, sharedWidth int
	renormalise              bool

	predictorNorms string // RawNorms, shiftedNorms, or empty if unknown
}

// check refuses numbers that would divide by zero or exhaust memory before any tensor could contradict them.
func (c *config) check() error {
	type bound struct {
		name        string
		value, most int
	}
	bounds := []bound{
		{"vocabulary size", c.vocabulary, 1 << 20}, {"hidden size", c.hidden, 1 << 16},
		{"feed-forward size", cmp.Or(c.feedForward, c.expertWidth), 1 << 20}, {"layer count", c.layers, 1 << 10},
		{"context length", c.context, 1 << 30}, {"attention head count", c.heads, 1 << 10},
		{"key-value head count", c.kvHeads, c.heads}, {"head size", c.headWidth, 1 << 12},
		{"rotary size", c.rotaryWidth, c.headWidth},
	}
	if c.hybrid {
		bounds = append(bounds,
			bound{"DeltaNet value head count", c.valueHeads, 1 << 10}, bound{"DeltaNet key head count", c.keyHeads, c.valueHeads},
			bound{"DeltaNet key size", c.keyWidth, 1 << 10}, bound{"DeltaNet value size", c.valueWidth, 1 << 10})
	}
	if c.mixture {
		bounds = append(bounds,
			bound{"expert count", c.experts, 1 << 10}, bound{"count of experts for a token", c.chosenExperts, c.experts},
			bound{"expert size", c.expertWidth, 1 << 20}, bound{"shared expert size", cmp.Or(c.sharedWidth, 1), 1 << 20})
	}
	for _, b := range bounds {
		if b.value < 1 || b.value > b.most {
			return fmt.Errorf("the %s is %d; it must be from 1 to %d", b.name, b.value, b.most)
		}
	}
	switch {
	case c.heads%c.kvHeads != 0:
		return fmt.Errorf("%d attention heads cannot share %d key-value heads", c.heads, c.kvHeads)
	case c.hybrid && c.valueHeads%c.keyHeads != 0:
		return fmt.Errorf("%d DeltaNet value heads cannot share %d key heads", c.valueHeads, c.keyHeads)
	case c.hybrid && c.convTaps != ConvTaps:
		return fmt.Errorf("a convolution of %d taps is not supported, only one of %d", c.convTaps, ConvTaps)
	case c.rotaryWidth%2 != 0 || c.headWidth%2 != 0:
		return fmt.Errorf("the head size %d and the rotary size %d must be even", c.headWidth, c.rotaryWidth)
	case !(c.rotaryBase > 1):
		return fmt.Errorf("the rotary base is %g; it must be above 1", c.rotaryBase)
	case !(c.epsilon > 0 && c.epsilon < 1):
		return fmt.Errorf("the norms' epsilon is %g; it must be between 0 and 1", c.epsilon)
	}
	return c.rotaryScaling.check()
}

// attentionEvery makes each interval-th layer an attention layer.
func attentionEvery(interval int) func(int) bool {
	return func(layer int) bool { return (layer+1)%max(interval, 1) == 0 }
}
