// Package lanetest is the conformance suite that every lane passes.
package lanetest

import (
	"os"
	"path/filepath"
	"testing"

	"twofold/lanes"
	"twofold/models"
	"twofold/models/testmodel"
)

// Opener returns a new lane without a model. The suite closes it.
type Opener func(*testing.T) lanes.Lane

// Rule is one promise that a lane keeps for any model.
type Rule struct {
	Name  string
	Check func(Reporter, *Rig)
}

// Rules lists the promises of the Lane interface.
var Rules = []Rule{
	{"a row ignores its neighbours", checkNeighbours},
	{"any cut of a prompt equals decoding", checkCuts},
	{"rejected drafts leave no trace", checkDrafts},
	{"a snapshot resumes exactly", checkSnapshots},
	{"exported state resumes exactly", checkTransfers},
	{"sampling follows the reference", checkSampling},
	{"bad windows are refused", checkRefusals},
	{"scheduled streams equal their solo runs", checkScheduled},
}

// TestLane checks accuracy against transformers, and every Rule on models of
// several shapes and encodings.
func TestLane(t *testing.T, open Opener) {
	t.Run("goldens from safetensors", func(t *testing.T) {
		rig := NewRig(t, open(t), testmodel.Open(t, testmodel.Folder()).Model)
		checkGoldens(t, rig, exactWeights)
		t.Run("a long copy ramps to 128 rows", func(t *testing.T) { checkCopyRamp(t, rig) })
	})
	t.Run("goldens from GGUF", func(t *testing.T) {
		checkGoldens(t, NewRig(t, open(t), testmodel.Open(t, testmodel.GGUF()).Model), quantisedWeights)
	})
	for _, oracle := range testmodel.Oracles(t, testmodel.Path("random")) {
		t.Run(oracle.Name, func(t *testing.T) {
			rig := NewRig(t, open(t), testmodel.Open(t, oracle.Folder).Model)
			t.Run("agrees with transformers", func(t *testing.T) { checkOracle(t, rig, oracle) })
			keepsRules(t, rig, Rules)
		})
	}
	for _, oracle := range testmodel.Oracles(t, testmodel.Path("families")) {
		t.Run(oracle.Name, func(t *testing.T) {
			rig := NewRig(t, open(t), testmodel.Open(t, oracle.Folder).Model)
			t.Run("agrees with transformers", func(t *testing.T) { checkOracle(t, rig, oracle) })
			keepsRules(t, rig, Rules[:3])
		})
	}
	onSynthetic := func(shape string, encodings []string, rule Rule) {
		for _, encoding := range encodings {
			t.Run(shape+" "+encoding, func(t *testing.T) {
				model := synthetic(t, shape, encoding)
				t.Run("agrees with plain weights", func(t *testing.T) {
					smooth := withAllExperts(model)
					checkAgainstPlain(t, NewRig(t, open(t), smooth), NewRig(t, open(t), smooth.Dequantised()))
					if shape == "tiny-moe" {
						checkRouting(t, NewRig(t, open(t), model), NewRig(t, open(t), model.Dequantised()))
					}
				})
				keepsRules(t, NewRig(t, open(t), model), []Rule{rule})
			})
		}
	}
	onSynthetic("tiny", []string{"q8_0", "q4_k", "q5_k", "q6_k"}, Rules[0])
	onSynthetic("tiny-moe", []string{"q4_k", "nvfp4"}, Rules[0])
	onSynthetic("tiny-ragged", models.SyntheticEncodings(), Rule{"every tiling gives the same bits", checkTilings})
	t.Run("guesses", func(t *testing.T) { testGuesser(t, open) })
	t.Run("goldens from other tools' files", func(t *testing.T) {
		folder := os.Getenv("TWOFOLD_CONVERTED")
		if folder == "" {
			t.Skip("TWOFOLD_CONVERTED names no folder of checkpoints from models/testmodel/testdata/formats/convert.py")
		}
		entries, err := os.ReadDir(folder)
		must(t, err)
		for _, entry := range entries {
			t.Run(entry.Name(), func(t *testing.T) {
				checkConverted(t, open, testmodel.Open(t, testmodel.Checkpoint(filepath.Join(folder, entry.Name()))).Model)
			})
		}
	})
	t.Run("large oracles", func(t *testing.T) {
		folder := os.Getenv("TWOFOLD_ORACLES")
		if folder == "" {
			t.Skip("TWOFOLD_ORACLES names no folder of checkpoints from models/testmodel/testdata/random/make.py")
		}
		for _, oracle := range testmodel.Oracles(t, folder) {
			t.Run(oracle.Name, func(t *testing.T) {
				rig := NewRig(t, open(t), testmodel.Open(t, testmodel.Checkpoint(oracle.Folder)).Model)
				checkOracle(t, rig, oracle)
				keepsRules(t, rig, Rules[:3])
			})
		}
	})
}

func keepsRules(t *testing.T, rig *Rig, rules []Rule) {
	for _, rule := range rules {
		t.Run(rule.Name, func(t *testing.T) { rule.Check(t, rig) })
	}
}

func synthetic(t *testing.T, shape, encoding string) *models.Model {
	model, err := models.Synthetic(shape, encoding)
	must(t, err)
	return model
}
