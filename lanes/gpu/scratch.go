package gpu

import "twofold/models"

// ScratchBytes is what Load allocates beside the packed weights. It needs no device and reads no weights.
// For a model that Load refuses, it is zero.
func ScratchBytes(m *models.Model) int64 {
	device := &countingDevice{}
	b := New(device).layOut(m)
	if b.err != nil {
		return 0
	}
	return device.allocated - b.weightBytes()
}

// countingDevice is as much of a device as laying out a model takes.
type countingDevice struct {
	Device
	allocated int64
}

func (d *countingDevice) Allocate(bytes int) (Address, error) {
	d.allocated += int64(bytes)
	return Address(d.allocated-int64(bytes)) + 1<<32, nil
}

func (*countingDevice) Processors() int                            { return 1 }
func (*countingDevice) Clear(Address, int) error                   { return nil }
func (*countingDevice) Upload(Address, []byte) error               { return nil }
func (*countingDevice) Kernel(string, string, int) (Kernel, error) { return nil, nil }
func (*countingDevice) Matmuls(Layout) ([]Matmul, error)           { return make([]Matmul, len(TilingRows)), nil }

// WideMatmul counts the wide kernel's slabs on every device, so that the figure is never too small.
func (d *countingDevice) WideMatmul(Layout) (arrange, multiply Kernel, err error) { return d, d, nil }
