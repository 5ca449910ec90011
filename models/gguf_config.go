package models

import (
	"cmp"
	"fmt"
	"slices"

	gguf "github.com/gpustack/gguf-parser-go"
)

func (h *ggufHeader) text(key string) string {
	s, _ := h.metadata[key].Value.(string)
	return s
}

// number reads a key of any numeric type, and gives 0 for any other or none.
// Of an array with a number for each layer, it gives the largest.
func (h *ggufHeader) number(key string) float64 {
	kv, ok := h.metadata[key]
	if ok && kv.ValueType.IsNumeric() {
		return gguf.ValueNumeric[float64](kv)
	}
	if array, ok := kv.Value.(gguf.GGUFMetadataKVArrayValue); ok && array.Type.IsNumeric() && len(array.Array) > 0 {
		return slices.Max(gguf.ValuesNumeric[float64](array))
	}
	return 0
}

// config leaves out the vocabulary's size and whether the head is tied, which only tensors tell.
func (h *ggufHeader) config() (*config, error) {
	architecture := h.text("general.architecture")
	name, err := ggufFamily(architecture)
	if err != nil {
		return nil, err
	}
	c := &config{familyName: name, family: families[name]}
	number := func(key string) float64 { return h.number(architecture + "." + key) }
	count := func(key string) int { return int(number(key)) }
	c.hidden, c.feedForward = count("embedding_length"), count("feed_forward_length")
	c.layers, c.context = count("block_count")-count("nextn_predict_layers"), count("context_length")
	c.epsilon = float32(cmp.Or(number("attention.layer_norm_rms_epsilon"), 1e-6))
	c.heads = count("attention.head_count")
	c.kvHeads = cmp.Or(count("attention.head_count_kv"), c.heads)
	c.headWidth = cmp.Or(count("attention.key_length"), c.hidden/max(c.heads, 1))
	c.rotaryWidth, c.rotaryBase = cmp.Or(count("rope.dimension_count"), c.headWidth), cmp.Or(number("rope.freq_base"), 10000)
	c.rotaryScaling = rotaryScaling{
		Kind: h.text(architecture + ".rope.scaling.type"), Factor: number("rope.scaling.factor"),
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
		if reordered, ok := h.metadata[architecture+".ssm.v_head_reordered"].Value.(bool); ok {
			c.keysCycle = reordered
		}
	}
	return c, nil
}
