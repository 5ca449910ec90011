package models

import (
	"cmp"
	"fmt"
	"slices"

	gguf "github.com/gpustack/gguf-parser-go"
)

// ggufMetadata holds a header's values, with numbers of any type as float64,
// arrays of them as []float64, and other arrays as []any.
type ggufMetadata map[string]any

// metadataOf lets the first of split files win.
func metadataOf(file *gguf.GGUFFile) ggufMetadata {
	m := ggufMetadata{}
	for _, kv := range slices.Backward(file.Header.MetadataKV) {
		switch array, isArray := kv.Value.(gguf.GGUFMetadataKVArrayValue); {
		case isArray && array.Type.IsNumeric() && len(array.Array) > 0:
			m[kv.Key] = gguf.ValuesNumeric[float64](array)
		case isArray:
			m[kv.Key] = array.Array
		case kv.ValueType.IsNumeric():
			m[kv.Key] = gguf.ValueNumeric[float64](kv)
		default:
			m[kv.Key] = kv.Value
		}
	}
	return m
}

func (m ggufMetadata) text(key string) string {
	s, _ := m[key].(string)
	return s
}

// number gives 0 for a key that is missing or no number. Of a number for each layer, it gives the largest.
func (m ggufMetadata) number(key string) float64 {
	if each, ok := m[key].([]float64); ok {
		return slices.Max(each)
	}
	n, _ := m[key].(float64)
	return n
}

// config leaves out the vocabulary's size and whether the head is tied, which only tensors tell.
func (m ggufMetadata) config() (*config, error) {
	architecture := m.text("general.architecture")
	name, err := ggufFamily(architecture)
	if err != nil {
		return nil, err
	}
	c := &config{familyName: name, family: families[name]}
	number := func(key string) float64 { return m.number(architecture + "." + key) }
	count := func(key string) int { return int(number(key)) }
	c.hidden, c.feedForward = count("embedding_length"), count("feed_forward_length")
	c.layers, c.context = count("block_count")-count("nextn_predict_layers"), count("context_length")
	c.epsilon = float32(cmp.Or(number("attention.layer_norm_rms_epsilon"), 1e-6))
	c.heads = count("attention.head_count")
	c.kvHeads = cmp.Or(count("attention.head_count_kv"), c.heads)
	c.headWidth = cmp.Or(count("attention.key_length"), c.hidden/max(c.heads, 1))
	c.rotaryWidth, c.rotaryBase = cmp.Or(count("rope.dimension_count"), c.headWidth), cmp.Or(number("rope.freq_base"), 10000)
	c.rotaryScaling = rotaryScaling{
		Kind: m.text(architecture + ".rope.scaling.type"), Factor: number("rope.scaling.factor"),
		Original: number("rope.scaling.original_context_length"), Attention: number("rope.scaling.yarn_attn_factor"),
		BetaFast: number("rope.scaling.yarn_beta_fast"), BetaSlow: number("rope.scaling.yarn_beta_slow"),
	}
	c.experts, c.chosenExperts, c.renormalise = count("expert_count"), count("expert_used_count"), true
	c.expertWidth, c.sharedWidth = count("expert_feed_forward_length"), count("expert_shared_feed_forward_length")
	if c.experts > 0 && !c.mixture {
		return nil, fmt.Errorf("%s.expert_count is %d, but that architecture is supported only without experts", architecture, c.experts)
	}
	c.isAttention = attentionEvery(1)
	if c.hybrid {
		c.isAttention = attentionEvery(cmp.Or(count("full_attention_interval"), 4))
		c.keyHeads, c.valueHeads = count("ssm.group_count"), count("ssm.time_step_rank")
		c.keyWidth, c.valueWidth = count("ssm.state_size"), count("ssm.inner_size")/max(c.valueHeads, 1)
		c.convTaps, c.keysCycle = count("ssm.conv_kernel"), c.ggufCyclesKeys
		if reordered, ok := m[architecture+".ssm.v_head_reordered"].(bool); ok {
			c.keysCycle = reordered
		}
	}
	return c, nil
}
