package worker

import (
	"twofold/cpu"
	"twofold/daemon/ledger"
	"twofold/lanes"
	"twofold/models"
)

// Estimate tells where Load would put a model with the memory that is free now,
// and the context that it would get. That is 0 if the model does not fit.
func Estimate(spec Spec, model *models.Model) (device lanes.Device, context int, err error) {
	spec, model = spec.appliedTo(model)
	auto := spec.Lane == "" || spec.Lane == "auto"
	if auto || spec.Lane != "cpu" {
		if device, err = ProbeGPU(); err == nil {
			context = contextOn(device, spec, model)
		}
		if context > 0 || !auto {
			return device, context, err
		}
	}
	lane := cpu.New(cpu.Options{Threads: 1})
	return lane.Device(), contextOn(lane.Device(), spec, model), lane.Close()
}

func contextOn(device lanes.Device, spec Spec, model *models.Model) int {
	account, footprint := spec.openAccount(func() {}), model.Footprint()
	defer account.Close()
	s := &share{weights: footprint.Weights + scratchOn(device, model), last: account.Claim(ledger.Claim{Device: withHostInMind(device)})}
	context := s.fit(spec.Settings, limitsOf(footprint)).Context
	switch {
	case context >= min(leastContext, spec.Settings.Context):
		return context
	case model.Predictor != nil:
		return contextOn(device, spec, withoutPredictor(model))
	}
	return 0
}
