package worker

import (
	"testing"

	"twofold/models"
)

func TestTheCPUKeepsTheHeadsOfPublishedShapes(t *testing.T) {
	for _, shape := range []string{"0.8b", "2b", "9b", "27b", "35b-a3b"} {
		model, err := models.Synthetic(shape+"+mtp", "q4_k")
		if err != nil {
			t.Fatal(err)
		}
		// Conversions often leave the head as it was published.
		published, err := models.Synthetic(shape+"+mtp", "bf16")
		if err != nil {
			t.Fatal(err)
		}
		model.Predictor = published.Predictor
		t.Logf("%s: %.2f%%", shape, 100*float64(model.UpkeepBytes())/float64(model.BytesPerToken()))
		if fault := (Spec{}).forCPU(model).PredictorFault; fault != nil {
			t.Errorf("%s: %v", shape, fault)
		}
	}
}
