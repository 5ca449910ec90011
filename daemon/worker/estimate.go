package worker

import (
	"cmp"

	"twofold/cpu"
	"twofold/daemon/ledger"
	"twofold/lanes"
	"twofold/models"
)

// Needs is all that an estimate takes from a model, and is small enough to keep.
type Needs struct {
	context      int
	onGPU, onCPU []form // in the order in which a load tries them
}

// form is a model with or without its predictor.
type form struct {
	models.Footprint
	scratch int64
}

// NeedsOf reads no weights.
func NeedsOf(spec Spec, model *models.Model) Needs {
	spec, model = spec.appliedTo(model)
	needs := Needs{context: spec.Settings.Context, onCPU: formsOn("cpu", spec.forCPU(model))}
	if gpuLane != "" {
		needs.onGPU = formsOn(gpuLane, model)
	}
	return needs
}

func formsOn(lane string, model *models.Model) []form {
	forms := []form{{model.Footprint(), scratchOn(lane, model)}}
	if model.Predictor != nil {
		forms = append(forms, formsOn(lane, withoutPredictor(model))...)
	}
	return forms
}

// Estimate tells where Load would put a model with the memory that is free now,
// and the context that it would get. That is 0 if the model does not fit.
func Estimate(spec Spec, needs Needs, describeGPU func() (lanes.Device, error)) (device lanes.Device, context int, err error) {
	if spec.Lane != "cpu" {
		if device, err = describeGPU(); err == nil {
			context = needs.contextOn(device, needs.onGPU, spec)
		}
		if context > 0 || !spec.anyLane() {
			return device, context, err
		}
	}
	lane := cpu.New(cpu.Options{Threads: 1})
	device = lane.Device()
	return device, needs.contextOn(device, needs.onCPU, spec), lane.Close()
}

// contextOn takes a model that others crowd out to get their room.
func (n Needs) contextOn(device lanes.Device, forms []form, spec Spec) int {
	account := spec.openAccount(func(int64) {})
	defer account.Close()
	beside := account.Claim(ledger.Claim{Device: withHostInMind(device)})
	spec.Settings.Context = n.context
	within := func(room ledger.Answer) int {
		for _, f := range forms {
			s := share{weights: f.Weights + f.scratch, last: room}
			if context := s.fit(spec, limitsOf(f.Footprint)).Context; context >= min(leastContext, n.context) {
				return context
			}
		}
		return 0
	}
	return cmp.Or(within(beside), within(ledger.Answer{Reach: beside.Alone, Alone: beside.Alone}))
}
