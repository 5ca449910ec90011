package worker

import (
	"fmt"

	"twofold/lanes"
	"twofold/models"
)

// mostUpkeep bounds what a predictor may add to every round on a CPU, where time follows the
// bytes read. With the probes, drafting then costs under 3% even if no guess is ever right.
const mostUpkeep = 0.025

func withoutPredictor(model *models.Model) *models.Model {
	plain := *model
	plain.Predictor, plain.PredictorFault = nil, nil
	return &plain
}

// forCPU leaves out a predictor that is too large for its model, unless the spec insists.
func (s Spec) forCPU(model *models.Model) *models.Model {
	upkeep := float64(model.UpkeepBytes()) / float64(model.BytesPerToken())
	if upkeep <= mostUpkeep || s.MTP == lanes.Always {
		return model
	}
	plain := withoutPredictor(model)
	plain.PredictorFault = fmt.Errorf("on the CPU it would add %.1f%% to what every token reads; engine.mtp = true loads it anyway", 100*upkeep)
	return plain
}

// loadWithWhatWorks tries again without the predictor, which only saves time.
func (e *Engine) loadWithWhatWorks(spec Spec, model *models.Model, load func(*models.Model) error) error {
	fault, err := model.PredictorFault, load(model)
	if err != nil && model.Predictor != nil && !(spec.RoomMayCome && e.crowdedOut(err)) {
		fault, err = err, load(withoutPredictor(model))
	}
	if err == nil && fault != nil {
		e.Info.Unguessed = fault.Error()
	}
	return err
}
