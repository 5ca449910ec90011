package models

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// family is what sets one architecture apart from Llama's.
type family struct {
	// Hybrids have mostly DeltaNet layers and gated attention, and their Hugging
	// Face files hold a norm's gain less one.
	hybrid    bool
	headNorms bool // queries and keys are normed
	mixture   bool // some or all feed-forward networks are experts

	// Keys of config.json that transformers ignores for the family.
	ignoresAttentionBias bool // queries, keys and values have biases anyway, and the output has none
	ignoresNormTopK      bool // the chosen experts' weights always sum to one

	// What llama.cpp's converter does with the family.
	ggufName        string
	ggufPairsRotary bool // it puts the two halves of each rotary pair side by side
	ggufCyclesKeys  bool // it reorders value heads, also in columns, where quantised blocks cannot be moved back
}

// families is keyed by Hugging Face's model_type.
var families = map[string]family{
	"llama":       {ggufName: "llama", ggufPairsRotary: true},
	"qwen2":       {ggufName: "qwen2", ignoresAttentionBias: true},
	"qwen3":       {ggufName: "qwen3", headNorms: true},
	"qwen3_moe":   {ggufName: "qwen3moe", headNorms: true, mixture: true},
	"qwen3_next":  {ggufName: "qwen3next", hybrid: true, headNorms: true, mixture: true},
	"qwen3_5":     {ggufName: "qwen35", hybrid: true, headNorms: true, ggufCyclesKeys: true},
	"qwen3_5_moe": {ggufName: "qwen35moe", hybrid: true, headNorms: true, mixture: true, ggufCyclesKeys: true, ignoresNormTopK: true},
}

func unsupportedFamily(name string) error {
	return fmt.Errorf("the architecture %q is not supported; these are: %s", name, strings.Join(slices.Sorted(maps.Keys(families)), ", "))
}

func ggufFamily(architecture string) (string, error) {
	for name, fam := range families {
		if fam.ggufName == architecture {
			return name, nil
		}
	}
	return "", unsupportedFamily(architecture)
}
