package worker

import (
	"cmp"

	"twofold/cpu"
	"twofold/daemon/ledger"
	"twofold/lanes"
	"twofold/lanes/gpu"
	"twofold/models"
)

// Needs is all that an estimate takes from a model, and is small enough to keep.
type Needs struct {
	context int
	forms   []form // in the order in which a load tries them
}

// form is a model with or without its predictor.
type form struct {
	models.Footprint
	gpuScratch int64
}

// NeedsOf reads no weights.
func NeedsOf(spec Spec, model *models.Model) Needs {
	spec, model = spec.appliedTo(model)
	needs := Needs{context: spec.Settings.Context}
	add := func(model *models.Model) {
		f := form{Footprint: model.Footprint()}
		if gpuLane != "" {
			f.gpuScratch = gpu.ScratchBytes(model)
		}
		needs.forms = append(needs.forms, f)
	}
	if add(model); model.Predictor != nil {
		add(withoutPredictor(model))
	}
	return needs
}

// Estimate tells where Load would put a model with the memory that is free now,
// and the context that it would get. That is 0 if the model does not fit.
func Estimate(spec Spec, needs Needs, describeGPU func() (lanes.Device, error)) (device lanes.Device, context int, err error) {
	if spec.Lane != "cpu" {
		if device, err = describeGPU(); err == nil {
			context = needs.contextOn(device, spec)
		}
		if context > 0 || !spec.anyLane() {
			return device, context, err
		}
	}
	lane := cpu.New(cpu.Options{Threads: 1})
	device = lane.Device()
	return device, needs.contextOn(device, spec), lane.Close()
}

// contextOn takes a model that others crowd out to get their room.
func (n Needs) contextOn(device lanes.Device, spec Spec) int {
	account := spec.openAccount(func(int64) {})
	defer account.Close()
	beside := account.Claim(ledger.Claim{Device: withHostInMind(device)})
	spec.Settings.Context = n.context
	within := func(room ledger.Answer) int {
		for _, f := range n.forms {
			s := share{weights: f.Weights, last: room}
			if device.Lane != "cpu" {
				s.weights += f.gpuScratch
			}
			if context := s.fit(spec, limitsOf(f.Footprint)).Context; context >= min(leastContext, n.context) {
				return context
			}
		}
		return 0
	}
	return cmp.Or(within(beside), within(ledger.Answer{Reach: beside.Alone, Alone: beside.Alone}))
}
