// Package shaders holds the Metal sources, and the geometry on which the host and the shaders must agree.
package shaders

import (
	"embed"
	"fmt"
	"regexp"

	"twofold/lanes/gpu"
)

//go:embed *.metal *.h
var files embed.FS

// Module is one Metal library. A model compiles only those that it needs.
type Module struct {
	file    string
	prelude string // definitions that come before the file
}

// Modules gives every module by the name that package gpu has for it.
func Modules() map[string]Module {
	all := map[string]Module{}
	for _, name := range []string{"norm", "deltanet", "route", "sample", "pair", "bandwidth"} {
		all[name] = Module{file: name + ".metal"}
	}
	for _, width := range gpu.HeadWidths {
		all[gpu.AttentionModule(width)] = Module{"attention.metal", fmt.Sprintln("#define WIDTH", width)}
	}
	for _, l := range gpu.Layouts {
		const prelude = "#define BITS %d\n#define CODES %s\n#define SCALES %s\n#define GROUP %d\n#define OFFSETS %t\n"
		decoder := fmt.Sprintf(prelude, l.Bits, l.Codes, l.Scales, l.Group, l.Offsets)
		all[l.Module()], all[gpu.OwnModule(l)] = Module{"matmul.metal", decoder}, Module{"own.metal", decoder}
	}
	return all
}

var localInclude = regexp.MustCompile(`#include "(.+)"`)

// Source is the module as one text, since Metal's compiler has no files to include.
func (m Module) Source() string {
	seen := map[string]bool{}
	var expand func(name string) string
	expand = func(name string) string {
		if seen[name] {
			return ""
		}
		seen[name] = true
		text, err := files.ReadFile(name)
		if err != nil {
			return fmt.Sprintf("#error %v", err)
		}
		return localInclude.ReplaceAllStringFunc(string(text), func(line string) string { return expand(localInclude.FindStringSubmatch(line)[1]) })
	}
	return m.prelude + expand(m.file)
}

// ThreadgroupBytes is the threadgroup memory of the kernels that have any.
var ThreadgroupBytes = map[string]int{
	"addAndNorm": 4 * 16,
	"pairRows":   4 * 16,
	"attention":  16 * (4*(256+8) + 8),
	"route":      4 * (512 + 4),
	"draw":       16*32 + (4+2)*1024 + 16,
}

// Sequels names the kernels that one simdgroup must follow, with the same arguments.
var Sequels = map[string]string{"route": "groupPairs"}

// Tiling shares out a product among threadgroups. It never changes a sum.
type Tiling struct {
	Kernel         string
	Threads, Tiles int
}

// Tilings has a tiling for each of gpu.TilingRows.
var Tilings = [len(gpu.TilingRows)]Tiling{
	{"matmul8", 64, 2},
	{"matmul16", 64, 2},
	{"matmulMany", 64, 4},
	{"matmulMany", 128, 4},
	{"matmulMany", 256, 4},
}
