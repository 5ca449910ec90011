package models

import (
	"fmt"
	"slices"
)

// Hugging Face's files hold a hybrid's gains less one ("raw"), and MLX's and
// GGUF's the gains themselves ("shifted"). A predictor need not follow its model.

// The values of config.json's mtp_norms, which settles how an MLX folder holds its predictor's gains.
const (
	RawNorms     = "raw"
	shiftedNorms = "shifted"
)

// stepNorms lists the norms in a run of layers by their place in a layer.
func stepNorms(steps []Step) (places [4][]*Norm) {
	const mixer, network, queries, keys = 0, 1, 2, 3
	for _, step := range steps {
		switch s := step.(type) {
		case *Project:
			if s.Finish == Gate {
				places[network] = append(places[network], s.Norm)
			} else if s.Norm != nil {
				places[mixer] = append(places[mixer], s.Norm)
			}
		case *Experts:
			places[network] = append(places[network], &s.Norm)
		case *Attention:
			places[queries], places[keys] = append(places[queries], s.QueryNorm), append(places[keys], s.KeyNorm)
		}
	}
	return places
}

func (p *Predictor) norms() []*Norm {
	inLayer := stepNorms(p.Steps)
	return append(slices.Concat(inLayer[:]...), &p.EmbeddingNorm, &p.HiddenNorm, &p.Norm)
}

func addOne(norms ...*Norm) {
	for _, n := range norms {
		mapped(n.Gain, func(stored float32) float32 { return 1 + stored })
	}
}

func meanGain(norms ...*Norm) float64 {
	var sum, count float64
	for _, n := range norms {
		for _, gain := range n.Gain {
			sum, count = sum+float64(gain), count+1
		}
	}
	return sum / count
}

// settlePredictorNorms is for an MLX conversion, whose head was read as if it were shifted.
func (m *Model) settlePredictorNorms(declared string) {
	switch declared {
	case shiftedNorms:
	case RawNorms:
		addOne(m.Predictor.norms()...)
	case "":
		m.Predictor.shiftRawNorms(m)
	default:
		m.Predictor, m.PredictorFault = nil, fmt.Errorf("%s: mtp_norms is %q; it must be %q or %q", ConfigFile, declared, RawNorms, shiftedNorms)
	}
}

// shiftRawNorms judges each norm of a head that a third party added, which
// may be raw, shifted or both. The bounds part the means that are reported for Qwen3.6's 27B and 35B-A3B.
func (p *Predictor) shiftRawNorms(m *Model) {
	const (
		leastInputGain = 0.1 // the embedding's is -0.44 at most if raw, and 0.27 at least if shifted
		mostShortfall  = 0.3 // the others lie 0.44 or more below the model's own if raw, and above them if shifted
	)
	if meanGain(&p.EmbeddingNorm) < leastInputGain {
		addOne(&p.EmbeddingNorm, &p.HiddenNorm)
	}
	compare := func(own *Norm, models ...*Norm) {
		if meanGain(own) < meanGain(models...)-mostShortfall {
			addOne(own)
		}
	}
	compare(&p.Norm, &m.Head.Norm)
	models := stepNorms(m.Steps)
	for place, own := range stepNorms(p.Steps) {
		compare(own[0], models[place]...)
	}
}
