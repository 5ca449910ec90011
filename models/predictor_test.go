package models_test

import (
	"testing"

	"twofold/models/testmodel"
)

func TestTheTestModelHasAPredictorInBothFormats(t *testing.T) {
	for _, path := range []string{testmodel.Folder(), testmodel.GGUF()} {
		m := testmodel.Open(t, path).Model
		if m.Predictor == nil || m.Miniature().Predictor == nil {
			t.Errorf("%s has no predictor: %v", path, m.PredictorFault)
		}
	}
}
