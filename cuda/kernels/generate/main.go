// Generate compiles the kernels to compressed PTX with the nvcc on PATH. It
// runs in the kernels' folder, and skips what is current unless told otherwise.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"twofold/cuda/kernels"
)

// targets lists, for each kind of PTX, the GPUs that must be able to assemble it.
func targets(module kernels.Module) map[int][]string {
	if module.HopperOnly() {
		return map[int][]string{kernels.Portable: {"90a"}}
	}
	return map[int][]string{kernels.Portable: {"80", "86", "89"}, kernels.Overlapped: {"90", "120"}}
}

func main() {
	verify := flag.Bool("verify", false, "write nothing: compile all again, compare, and assemble for every supported GPU")
	flag.Parse()
	log.SetFlags(0)
	action := update
	if *verify {
		action = check
	}
	var jobs errgroup.Group
	jobs.SetLimit(runtime.NumCPU())
	var wanted []string
	for _, module := range kernels.Modules() {
		wanted = append(wanted, kernels.Path(module.Name))
		jobs.Go(func() error { return action(module) })
	}
	if err := jobs.Wait(); err != nil {
		log.Fatal(err)
	}
	present, _ := filepath.Glob("ptx/*")
	for _, path := range present {
		if slices.Contains(wanted, path) {
			continue
		}
		if *verify {
			log.Fatalf("%s belongs to no module", path)
		}
		if err := os.Remove(path); err != nil {
			log.Fatal(err)
		}
	}
}

func update(module kernels.Module) error {
	if old, err := kernels.PTX(module.Name, kernels.Portable); err == nil && bytes.HasPrefix(old, []byte(module.Stamp())) {
		return nil
	}
	ptx, err := compile(module)
	if err != nil {
		return err
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBestCompression), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	return os.WriteFile(kernels.Path(module.Name), encoder.EncodeAll(ptx, nil), 0o644)
}

func check(module kernels.Module) error {
	fresh, err := compile(module)
	if err != nil {
		return err
	}
	for capability, gpus := range targets(module) {
		committed, err := kernels.PTX(module.Name, capability)
		if err != nil {
			return err
		}
		if capability == kernels.Portable && !bytes.Equal(fresh, committed) {
			return fmt.Errorf("%s is not what its sources give; run `make generate`", kernels.Path(module.Name))
		}
		for _, gpu := range gpus {
			if _, err := runOn("module.ptx", committed, "ptxas", "-arch=sm_"+gpu); err != nil {
				return fmt.Errorf("%s for sm_%s: %w", module.Name, gpu, err)
			}
		}
	}
	return nil
}

var (
	// nvcc's comments name its build, and the pragma is a hint that PTX 8.0 lacks.
	dropped = regexp.MustCompile(`(?m)^[ \t]*(//( .*)?|\.pragma "used_bytes_mask.*)\n`)
	version = regexp.MustCompile(`(?m)^\.version .*$`)
)

func compile(module kernels.Module) ([]byte, error) {
	ptx, err := runOn("module.cu", []byte(module.Source()), "nvcc", slices.Concat(module.Flags(), []string{"-I."})...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", module.Name, err)
	}
	// nvcc declares its own version of PTX, which older drivers refuse. The kernels need only 8.0 (driver 525).
	ptx = version.ReplaceAll(dropped.ReplaceAll(ptx, nil), []byte(".version 8.0"))
	return append([]byte(module.Stamp()), ptx...), nil
}

// runOn gives a tool one input file, and returns the file that it writes.
func runOn(name string, input []byte, tool string, arguments ...string) ([]byte, error) {
	folder, err := os.MkdirTemp("", "kernels")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder)
	in, out := filepath.Join(folder, name), filepath.Join(folder, "out")
	if err := os.WriteFile(in, input, 0o644); err != nil {
		return nil, err
	}
	if text, err := exec.Command(tool, append(arguments, in, "-o", out)...).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", tool, err, text)
	}
	return os.ReadFile(out)
}
