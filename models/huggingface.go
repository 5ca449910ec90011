package models

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"twofold/models/tokenizer"
)

func (c *Checkpoint) readFolder() (*Model, error) {
	file, err := c.open(filepath.Join(c.Path, ConfigFile))
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(file)
	if err != nil {
		return nil, err
	}
	cfg, err := parseConfigJSON(text)
	if err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	paths, err := WeightFiles(c.Path)
	if err != nil {
		return nil, err
	}
	if c.entries, err = c.readSafetensors(paths); err != nil {
		return nil, err
	}
	sideErr := c.addSideTensors(c.entries)
	w := newFolderWeights(c.entries, cfg)
	m, err := build(cfg, w)
	if err != nil {
		return nil, err
	}
	if m.blameSideFile(sideErr); m.Predictor != nil && !w.centredNorms {
		m.settlePredictorNorms(cfg.predictorNorms)
	}
	return m, nil
}

// CheckConfig says why a model with this ConfigFile cannot run, if that shows without its weights.
func CheckConfig(text []byte) error {
	cfg, err := parseConfigJSON(text)
	if err == nil {
		err = cfg.check()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", ConfigFile, err)
	}
	return nil
}

// CheckTokenizer says why a model with this TokenizerFile cannot run.
func CheckTokenizer(text []byte) error {
	var file tokenizer.File
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err = cmp.Or(err, json.Unmarshal(text, &file)); err == nil {
		_, err = file.Spec()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", TokenizerFile, err)
	}
	return nil
}

// folderWeights follows the conventions of Hugging Face and of MLX.
type folderWeights struct {
	tensors
	prefix          string
	beforePredictor string // what stands before "mtp."
	centredNorms    bool
}

func newFolderWeights(all tensors, c *config) folderWeights {
	w := folderWeights{tensors: all, prefix: "model.", centredNorms: c.hybrid}
	for _, prefix := range []string{"", "model.language_model.", "language_model.model."} {
		if all.hasWeight(prefix + embeddingName) {
			w.prefix = prefix
		}
	}
	for name, t := range all {
		if before, _, _ := strings.Cut(name, predictorPrefix); InPredictor(name) {
			w.beforePredictor = max(w.beforePredictor, before)
		}
		// Only the convolution's swapped axes tell that MLX has added the one to the norms.
		if strings.HasSuffix(name, "linear_attn.conv1d.weight") && len(t.shape) == 3 && t.shape[2] == 1 {
			w.centredNorms = false
		}
	}
	return w
}

func (w folderWeights) translate(name string) string {
	switch {
	case strings.HasPrefix(name, predictorPrefix):
		return w.beforePredictor + name
	case name != headName:
		return w.prefix + name
	case strings.HasPrefix(w.prefix, "language_model."):
		return "language_model." + name
	}
	return name
}

func (w folderWeights) has(name string) bool { return w.hasWeight(w.translate(name)) }

func (w folderWeights) matrix(name string, rows, cols int) (*Matrix, error) {
	return w.weight(w.translate(name), rows, cols)
}

func (w folderWeights) gain(stored float32) float32 {
	if w.centredNorms {
		return 1 + stored
	}
	return stored
}

func (folderWeights) decayRate(stored float32) float32 { return -float32(math.Exp(float64(stored))) }

type ropeJSON struct {
	rotaryScaling
	OldKind string  `json:"type"`
	Theta   float64 `json:"rope_theta"`
	Partial float64 `json:"partial_rotary_factor"`
}

type configJSON struct {
	ModelType      string           `json:"model_type"`
	Text           json.RawMessage  `json:"text_config"`
	Quantisation   quantisationJSON `json:"quantization_config"`
	Tied           bool             `json:"tie_word_embeddings"`
	Vocabulary     int              `json:"vocab_size"`
	Hidden         int              `json:"hidden_size"`
	FeedForward    int              `json:"intermediate_size"`
	Layers         int              `json:"num_hidden_layers"`
	Context        int              `json:"max_position_embeddings"`
	Epsilon        float32          `json:"rms_norm_eps"`
	Activation     string           `json:"hidden_act"`
	GateType       string           `json:"output_gate_type"`
	AttentionBias  bool             `json:"attention_bias"`
	NetworkBias    bool             `json:"mlp_bias"`
	Sliding        bool             `json:"use_sliding_window"`
	LayerTypes     []string         `json:"layer_types"`
	Interval       int              `json:"full_attention_interval"`
	Heads          int              `json:"num_attention_heads"`
	KVHeads        int              `json:"num_key_value_heads"`
	HeadWidth      int              `json:"head_dim"`
	Theta          float64          `json:"rope_theta"`
	Partial        float64          `json:"partial_rotary_factor"`
	Rope           ropeJSON         `json:"rope_parameters"`
	RopeScaling    ropeJSON         `json:"rope_scaling"`
	KeyHeads       int              `json:"linear_num_key_heads"`
	ValueHeads     int              `json:"linear_num_value_heads"`
	KeyWidth       int              `json:"linear_key_head_dim"`
	ValueWidth     int              `json:"linear_value_head_dim"`
	ConvTaps       int              `json:"linear_conv_kernel_dim"`
	Experts        int              `json:"num_experts"`
	LocalExperts   int              `json:"num_local_experts"`
	ChosenExperts  int              `json:"num_experts_per_tok"`
	ExpertWidth    int              `json:"moe_intermediate_size"`
	SharedWidth    int              `json:"shared_expert_intermediate_size"`
	Renormalise    *bool            `json:"norm_topk_prob"`
	PredictorNorms string           `json:"mtp_norms"`
}

func parseConfigJSON(text []byte) (*config, error) {
	var j configJSON
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	err = cmp.Or(err, json.Unmarshal(text, &j))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	} else if err != nil {
		return nil, err
	}
	name, tied := strings.TrimSuffix(j.ModelType, "_text"), j.Tied
	fam, ok := families[name]
	if !ok {
		return nil, unsupportedFamily(name)
	}
	if j.Text != nil {
		if err := json.Unmarshal(j.Text, &j); err != nil {
			return nil, fmt.Errorf("text_config: %w", err)
		}
	}
	if err := j.refuseUnsupported(); err != nil {
		return nil, err
	}
	c := &config{
		familyName: name, family: fam, tied: tied || j.Tied,
		vocabulary: j.Vocabulary, hidden: j.Hidden, feedForward: j.FeedForward,
		layers: j.Layers, context: j.Context, epsilon: cmp.Or(j.Epsilon, 1e-6),
		heads: j.Heads, kvHeads: cmp.Or(j.KVHeads, j.Heads), headWidth: cmp.Or(j.HeadWidth, j.Hidden/max(j.Heads, 1)),
		rotaryBase: cmp.Or(j.RopeScaling.Theta, j.Rope.Theta, j.Theta, 10000), isAttention: attentionEvery(1),
		keyHeads: j.KeyHeads, valueHeads: j.ValueHeads, keyWidth: j.KeyWidth, valueWidth: j.ValueWidth, convTaps: j.ConvTaps,
		experts: cmp.Or(j.Experts, j.LocalExperts), chosenExperts: j.ChosenExperts, expertWidth: j.ExpertWidth, sharedWidth: j.SharedWidth,
		renormalise: fam.hybrid, predictorNorms: j.PredictorNorms,
	}
	if j.Renormalise != nil && name != "qwen3_5_moe" {
		c.renormalise = *j.Renormalise
	}
	rope := j.Rope
	if cmp.Or(j.RopeScaling.Kind, j.RopeScaling.OldKind) != "" {
		rope = j.RopeScaling
	}
	c.rotaryScaling = rope.rotaryScaling
	c.rotaryScaling.Kind, c.rotaryScaling.Original = cmp.Or(rope.Kind, rope.OldKind), cmp.Or(rope.Original, float64(j.Context))
	rotaryShare := 1.0
	if fam.hybrid {
		rotaryShare, c.isAttention = 0.25, attentionEvery(cmp.Or(j.Interval, 4))
		if j.LayerTypes != nil {
			c.isAttention = func(layer int) bool { return j.LayerTypes[layer] == "full_attention" }
		}
	}
	c.rotaryWidth = int(float64(c.headWidth) * cmp.Or(j.RopeScaling.Partial, j.Rope.Partial, j.Partial, rotaryShare))
	return c, nil
}

func (j *configJSON) refuseUnsupported() error {
	isSilu := func(name string) bool { return name == "" || name == "silu" || name == "swish" }
	switch {
	case !isSilu(j.Activation):
		return fmt.Errorf("hidden_act %q is not supported", j.Activation)
	case !isSilu(j.GateType):
		return fmt.Errorf("output_gate_type %q is not supported", j.GateType)
	case j.AttentionBias && j.ModelType != "qwen2": // which ignores the key, and has no bias on the output
		return errors.New("attention_bias is not supported")
	case j.NetworkBias:
		return errors.New("mlp_bias is not supported")
	case j.Sliding:
		return errors.New("use_sliding_window is not supported")
	case j.LayerTypes != nil && len(j.LayerTypes) != j.Layers:
		return fmt.Errorf("layer_types has %d entries for %d layers", len(j.LayerTypes), j.Layers)
	}
	for _, kind := range j.LayerTypes {
		if kind != "full_attention" && kind != "linear_attention" {
			return fmt.Errorf("layer_types has %q, which is not supported", kind)
		}
	}
	return j.Quantisation.check()
}
