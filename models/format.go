package models

import (
	"encoding/binary"
	"math"
)

// format is a way to store a row in a file: runs of width weights in size bytes.
type format struct {
	encoding    Encoding
	width, size int
	unpack      func(row []byte, into *Row)
}

func (f *format) rowBytes(cols int) int { return cols / f.width * f.size }

var (
	formatF32 = &format{Encoding{Number: F32}, 1, 4, func(row []byte, into *Row) {
		for i := range into.Values {
			into.Values[i] = math.Float32frombits(binary.LittleEndian.Uint32(row[4*i:]))
		}
	}}
	formatF16 = &format{Encoding{Number: F16}, 1, 2, func(row []byte, into *Row) {
		for i := range into.Values {
			into.Values[i] = half(row[2*i:])
		}
	}}
	formatBF16 = &format{Encoding{Number: BF16}, 1, 2, func(row []byte, into *Row) {
		for i := range into.Values {
			into.Values[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(row[2*i:])) << 16)
		}
	}}
)

// formatE4M3 is for scales: weights of this type are codes.
var formatE4M3 = &format{Encoding{Number: E4M3}, 1, 1, func(row []byte, into *Row) {
	for i, code := range row {
		into.Values[i] = e4m3Values[code]
	}
}}
