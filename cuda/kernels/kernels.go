// Package kernels holds the CUDA sources, the PTX made from them, and the
// geometry on which the host and the kernels must agree.
package kernels

//go:generate go run ./generate

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"regexp"
	"strings"

	"github.com/klauspost/compress/zstd"

	"twofold/lanes/gpu"
)

//go:embed *.cu *.cuh
var sources embed.FS

//go:embed ptx
var compiled embed.FS

// The compute capabilities that the PTX can ask for. The driver compiles it for any later one.
const (
	Portable   = 80
	Overlapped = 90 // kernels start while those before them end
)

// SharedBytes is the dynamic shared memory of a kernel other than a matmul. Only attention has any: its stages.
func SharedBytes(module, name string) int {
	const stages, keysAndValues = 3, 2 * 32
	for _, width := range gpu.HeadWidths {
		if name == "attention" && module == gpu.AttentionModule(width) {
			return stages * keysAndValues * (2*width + 16)
		}
	}
	return 0
}

// Module is one unit of PTX. A model loads only those that it needs.
type Module struct {
	Name, File string
	Prelude    string // definitions that come before the file
}

// HopperOnly reports whether the module runs on compute capability 9.0 and no other.
func (m Module) HopperOnly() bool { return m.File == "wide.cu" }

// Flags are nvcc's options.
func (m Module) Flags() []string {
	architecture := "-arch=compute_80"
	if m.HopperOnly() {
		architecture = "-arch=compute_90a"
	}
	return []string{"-ptx", architecture, "-std=c++17", "-O3", "-fmad=false"}
}

// Modules lists every module.
func Modules() []Module {
	var all []Module
	for _, name := range []string{"norm", "deltanet", "route", "sample", "pair", "bandwidth"} {
		all = append(all, Module{Name: name, File: name + ".cu"})
	}
	for _, width := range gpu.HeadWidths {
		all = append(all, Module{gpu.AttentionModule(width), "attention.cu", fmt.Sprintln("#define WIDTH", width)})
	}
	for _, l := range gpu.Layouts {
		decoder := fmt.Sprintf("#define DECODER Decoder<%d, Codes::%s, Scales::%s, %d, %t>\n", l.Bits, l.Codes, l.Scales, l.Group, l.Offsets)
		tilings := "#define TILINGS"
		for _, t := range Tilings(l) {
			tilings += fmt.Sprintf(" TILING(%s, %d, %d, %d, %d, %d)", t.Kernel(), t.Resident, t.WarpTiles, t.Rows, t.StageSteps, t.Stages)
		}
		all = append(all,
			Module{l.Module(), "matmul.cu", decoder + tilings + "\n"},
			Module{gpu.OwnModule(l), "own.cu", decoder},
			Module{WideModule(l), "wide.cu", decoder + fmt.Sprintln("#define WEIGHT_STEPS", wideWeightSteps(l))})
	}
	return all
}

// Source is what nvcc compiles.
func (m Module) Source() string { return fmt.Sprintf("%s#include %q\n", m.Prelude, m.File) }

var localInclude = regexp.MustCompile(`#include "(.+)"`)

// Stamp is the first line of the module's PTX: a digest of all that went into it.
func (m Module) Stamp() string {
	digest := sha256.New()
	fmt.Fprintln(digest, m.Flags())
	var add func(text []byte)
	add = func(text []byte) {
		digest.Write(text)
		for _, match := range localInclude.FindAllSubmatch(text, -1) {
			// A missing file is nvcc's to report.
			included, _ := sources.ReadFile(string(match[1]))
			add(included)
		}
	}
	add([]byte(m.Source()))
	return fmt.Sprintf("// sources %x\n", digest.Sum(nil))
}

// Path is where a module's compressed PTX lies, from this folder.
func Path(module string) string { return "ptx/" + strings.ToLower(module) + ".ptx.zst" }

// PTX unpacks a module for Portable or Overlapped.
func PTX(module string, capability int) ([]byte, error) {
	packed, err := compiled.ReadFile(Path(module))
	if err != nil {
		return nil, err
	}
	ptx, err := zstd.DecodeTo(nil, packed)
	if capability == Overlapped {
		ptx = bytes.Replace(ptx, []byte(".target sm_80"), []byte(".target sm_90"), 1)
		ptx = bytes.ReplaceAll(ptx, []byte("//overlapped "), nil)
	}
	return ptx, err
}
