package models

// Predictor is a checkpoint's multi-token prediction (MTP) head, which guesses
// the token after the next.
//
// Its row at a position starts as Join · [EmbeddingNorm(the token's embedding) |
// HiddenNorm(the hidden row before it)], where a hidden row is the model's
// residual after Head.Norm. Steps change it, and Norm gives a hidden row of its
// own, which the model's Head.Weight turns into logits for the next token.
// Position 0 has no row before it, so the predictor's attention skips that key.
type Predictor struct {
	EmbeddingNorm, HiddenNorm Norm
	Join                      *Matrix
	// Steps are a projection, one Attention, its projection, and a feed-forward network or Experts.
	Steps []Step
	Norm  Norm
}

func (p *Predictor) matrices() []*Matrix {
	all := []*Matrix{p.Join}
	for _, step := range p.Steps {
		all = append(all, step.matrices()...)
	}
	return all
}
