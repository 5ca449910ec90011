package worker

import "twofold/lanes"

// GPULane names this build's GPU lane, and is empty if it has none.
const GPULane = gpuLane

// ProbeGPU opens the GPU in this process, describes it, and lets it go.
func ProbeGPU() (lanes.Device, error) {
	lane, err := openGPU(Spec{})
	if err != nil {
		return lanes.Device{}, err
	}
	return lane.Device(), lane.Close()
}
