package kernels

import (
	"strings"

	"twofold/lanes/gpu"
)

// The shared memory of a block of wide.cu. Two such blocks fill a multiprocessor exactly, so any more would halve the blocks that run.
const (
	wideSlabBytes   = 4 * (gpu.WideRows + gpu.WideSpareRows) * 2 * gpu.StepColumns
	wideWeightBytes = 32 << 10
	WideSharedBytes = wideSlabBytes + wideWeightBytes
)

// WideModule names a layout's wide kernels.
func WideModule(l gpu.Layout) string { return strings.Replace(l.Module(), "matmul", "wide", 1) }

func wideWeightSteps(l gpu.Layout) int {
	return wideWeightBytes / (gpu.WideTiles * (l.HeaderBytes() + l.StepBytes()))
}
