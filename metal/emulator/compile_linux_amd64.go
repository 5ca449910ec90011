package emulator

import (
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/ebitengine/purego"

	"twofold/metal/mtl"
)

//go:embed include
var include embed.FS

// ErrNoClang says that the emulator cannot run here.
var ErrNoClang = errors.New("the Metal emulator needs clang++ 15 or later on the PATH")

var (
	libraryFlags = []string{"-shared", "-Wl,-Bsymbolic", "-fPIC", "-fno-plt", "-nostdlib++", "-fno-exceptions", "-march=x86-64-v3", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno"}
	runtimeFlags = []string{"-O2", "-mno-red-zone", "-U_FORTIFY_SOURCE", "-fcf-protection=none"}
	// Metal is C++14, and an attribute that it lacks is refused by entryPoints.
	languageFlags = []string{"-std=c++14", "-Werror=c++17-extensions", "-Wno-unknown-attributes", "-flax-vector-conversions=none"}
	shaderFlags   = []string{"-O1", "-fsanitize=alignment,array-bounds", "-fsanitize-trap=all", "-Wno-pass-failed"}
)

// toolchain is clang, with a folder of the headers and of all that was compiled against them.
type toolchain struct {
	clang, folder string
	dispatch      uintptr
}

var loadToolchain = sync.OnceValues(func() (*toolchain, error) {
	t := &toolchain{}
	for version := 25; version >= 15 && t.clang == ""; version-- {
		t.clang, _ = exec.LookPath(fmt.Sprint("clang++-", version))
	}
	if t.clang == "" {
		if t.clang, _ = exec.LookPath("clang++"); t.clang == "" {
			return nil, ErrNoClang
		}
	}
	if err := t.unpack(); err != nil {
		return nil, err
	}
	runtime, err := t.load(`#include "runtime.cpp"`, runtimeFlags, purego.RTLD_GLOBAL)
	if err == nil {
		t.dispatch, err = purego.Dlsym(runtime, "dispatch")
	}
	return t, err
})

// unpack names the folder after its headers, and renames it into place so that processes can share it.
func (t *toolchain) unpack() error {
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	digest := sha256.New()
	names, _ := fs.Glob(include, "include/*")
	for _, name := range names {
		text, _ := include.ReadFile(name)
		digest.Write(text)
	}
	t.folder = filepath.Join(cache, "twofold-metal-emulator", fmt.Sprintf("%.8x", digest.Sum(nil)))
	draft := fmt.Sprint(t.folder, ".", os.Getpid())
	defer os.RemoveAll(draft)
	if err := os.CopyFS(draft, include); err != nil {
		return err
	}
	if err := os.Rename(draft, t.folder); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (t *toolchain) run(source string, flags ...string) error {
	command := exec.Command(t.clang, append(flags, "-I", filepath.Join(t.folder, "include"), "-x", "c++", "-")...)
	command.Stdin = strings.NewReader(source)
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("clang: %w\n%s", err, output)
	}
	return nil
}

func (t *toolchain) load(source string, flags []string, scope int) (uintptr, error) {
	flags = slices.Concat(libraryFlags, flags)
	path := filepath.Join(t.folder, fmt.Sprintf("%.12x.so", sha256.Sum256(fmt.Append(nil, t.clang, flags, source))))
	if _, err := os.Stat(path); err != nil {
		draft := fmt.Sprint(path, ".", os.Getpid())
		if err := t.run(source, append(flags, "-o", draft, "-lm")...); err != nil {
			return 0, err
		}
		if err := os.Rename(draft, path); err != nil {
			return 0, err
		}
	}
	return purego.Dlopen(path, purego.RTLD_NOW|scope)
}

var (
	kernelPattern    = regexp.MustCompile(`(?s)\[\[kernel(?:, max_total_threads_per_threadgroup\((\d+)\))?\]\] void (\w+)\((.*?\]\])\) \{`)
	parameterPattern = regexp.MustCompile(`^\s*(.+) \w+ \[\[(.+)\]\]$`)
	// The threadgroup attribute would be lost to the macro of the same name.
	threadgroupBinding = strings.NewReplacer("[[threadgroup(0)]]", "")
)

// entryPoints writes a C function for each kernel, which passes what its parameters' attributes name.
func entryPoints(source string) (text string, mostThreads map[string]int, err error) {
	mostThreads = map[string]int{}
	for _, kernel := range kernelPattern.FindAllStringSubmatch(source, -1) {
		var arguments []string
		for parameter := range strings.SplitSeq(kernel[3], ",") {
			match := parameterPattern.FindStringSubmatch(parameter)
			if match == nil {
				return "", nil, fmt.Errorf("the parameter %q of %s has no attribute", parameter, kernel[2])
			}
			switch kind, attribute := match[1], match[2]; {
			case attribute == "buffer(0)" && strings.HasPrefix(kind, "constant "):
				arguments = append(arguments, fmt.Sprintf("*(%s*)in->buffer0", strings.TrimSuffix(kind, "&")))
			case attribute == "threadgroup(0)" && strings.HasPrefix(kind, "threadgroup "):
				arguments = append(arguments, fmt.Sprintf("(%s)in->threadgroup0", kind))
			case strings.Contains(attribute, "("):
				return "", nil, fmt.Errorf("the parameter %q of %s is not bound", parameter, kernel[2])
			default:
				arguments = append(arguments, "in->"+attribute)
			}
		}
		// A kernel that does not state its threads may get as few as the most registers leave room for.
		if mostThreads[kernel[2]], err = strconv.Atoi(kernel[1]); err != nil {
			mostThreads[kernel[2]] = mtl.MostThreads / 4
		}
		text += fmt.Sprintf("extern \"C\" void run_%s(const emulator::Inputs* in) { %[1]s(%s); }\n", kernel[2], strings.Join(arguments, ", "))
	}
	return text, mostThreads, nil
}

var (
	comment     = regexp.MustCompile(`//.*`)
	indirection = regexp.MustCompile(`(\w+ )?(?:const )?[\w:]+(?:<[^<>]*>)?[*&][ >]`)
	// Metal has no lambdas, takes no pointer to a pointer in a buffer, and has these words as keywords.
	forbidden = regexp.MustCompile(`\[[&=]?\] ?[({]|\* ?(const )?(device|constant)? ?\*|\b(vertex|fragment|goto)\b`)
)

// CheckAddressSpaces has clang read a source with device, constant and threadgroup as
// real address spaces. It also refuses what C++ allows and Metal 3 does not, such
// as a pointer or a reference that names no address space.
func CheckAddressSpaces(source string) error {
	code := comment.ReplaceAllString(source, "")
	for _, match := range indirection.FindAllStringSubmatch(code, -1) {
		if !slices.Contains([]string{"device ", "constant ", "threadgroup ", "thread "}, match[1]) {
			return fmt.Errorf("%q has no address space", match[0])
		}
	}
	if found := forbidden.FindString(code); found != "" {
		return fmt.Errorf("%q is C++ that Metal refuses", found)
	}
	t, err := loadToolchain()
	if err != nil {
		return err
	}
	return t.run(threadgroupBinding.Replace(source), slices.Concat(languageFlags, []string{"-fsyntax-only", "-march=x86-64-v3", "-DADDRESS_SPACES"})...)
}
