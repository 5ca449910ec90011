package cpu

import "twofold/cpu/kernels"

func pieces(n, size int) int  { return (n + size - 1) / size }
func roundUp(n, size int) int { return pieces(n, size) * size }

// padded is the distance between rows of the given width. Kernels may read and write the padding.
func padded(width int) int { return roundUp(width, kernels.Panel) }

// paddedCopy extends values with zeros, and leaves nil as it is.
func paddedCopy(values []float32) []float32 {
	if values == nil {
		return nil
	}
	out := make([]float32, padded(len(values)))
	copy(out, values)
	return out
}

// table is rows of floats that lie stride apart.
type table struct {
	floats []float32
	stride int
}

func (t table) row(i int) []float32 { return t.floats[i*t.stride:][:t.stride] }
func (t table) from(row int) table  { return table{t.floats[row*t.stride:], t.stride} }

// sheet is a table with the stride that tiles expect.
type sheet []float32

func (s sheet) row(i, width int) []float32 { return s[i*kernels.Stride:][:width] }
func (s sheet) at(row, column int) sheet   { return s[row*kernels.Stride+column:] }

func (s sheet) clear(rows, width int) {
	for i := range rows {
		clear(s.row(i, width))
	}
}

// resized gives a slice a length, and keeps its memory if that is large enough.
func resized[T any](s []T, length int) []T {
	if cap(s) < length {
		return make([]T, length)
	}
	return s[:length]
}
