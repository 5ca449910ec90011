// Package inputtest gives tests larger and stranger input: ten times the usual
// size, and changed copies of a fuzz target's seeds.
package inputtest

import (
	"fmt"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Input is one way in which input grows.
type Input struct {
	Name  string
	Usual int
	// Make builds the input at a size, and gives the work to measure.
	Make func(tb testing.TB, size int) (work func())
}

const (
	factor = 10
	// mostGrowth allows for buffers that double. Quadratic work gives about a hundred.
	mostGrowth = 2 * factor
)

// TestGrowth holds the bytes allocated, which unlike time do not depend on the machine's load.
func TestGrowth(t *testing.T, inputs []Input) {
	for _, in := range inputs {
		t.Run(in.Name, func(t *testing.T) {
			usual, large := in.works(t)
			few, many := measure(usual).bytes, measure(large).bytes
			if many > mostGrowth*few { // other goroutines can only add to a count
				many = min(measure(large).bytes, measure(large).bytes)
			}
			if many > mostGrowth*few {
				t.Errorf("a size of %d allocates %.0f bytes, and %d times that size %.0f", in.Usual, few, factor, many)
			}
		})
	}
}

// BenchmarkGrowth reports the large input's cost, and how many times the usual one's that is.
func BenchmarkGrowth(b *testing.B, inputs []Input) {
	for _, in := range inputs {
		b.Run(in.Name, func(b *testing.B) {
			usual, large := in.works(b)
			var small, big cost
			for b.Loop() {
				small.add(measure(usual))
				big.add(measure(large))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(big.time.Seconds()*1e3/float64(b.N), "cpu-ms")
			b.ReportMetric(big.bytes/1e6/float64(b.N), "MB")
			b.ReportMetric(big.time.Seconds()/small.time.Seconds(), "×cpu")
			b.ReportMetric(big.bytes/small.bytes, "×bytes")
		})
	}
}

// Join writes a format that has one %[1]d, or several, for each number below count.
func Join(count int, format, separator string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, separator)
}

func (in Input) works(tb testing.TB) (usual, large func()) {
	usual, large = in.Make(tb, in.Usual), in.Make(tb, factor*in.Usual)
	usual() // what is done only once would hide growth
	return usual, large
}

type cost struct {
	bytes float64
	time  time.Duration // of the processor
}

func (c *cost) add(more cost) { c.bytes, c.time = c.bytes+more.bytes, c.time+more.time }

func measure(work func()) cost {
	before := soFar()
	work()
	after := soFar()
	return cost{after.bytes - before.bytes, after.time - before.time}
}

func soFar() cost {
	var memory runtime.MemStats
	var usage syscall.Rusage
	runtime.ReadMemStats(&memory)
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return cost{float64(memory.TotalAlloc), time.Duration(usage.Utime.Nano() + usage.Stime.Nano())}
}
