package inputtest

import (
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
)

// Seed is f.Add, and then adds as many changed copies as TWOFOLD_MUTATIONS says.
// Unlike a fuzzer's they are the same in every run, so they cannot fail by chance.
func Seed(f *testing.F, values ...any) {
	f.Add(values...)
	count, _ := strconv.Atoi(os.Getenv("TWOFOLD_MUTATIONS"))
	random := rand.New(rand.NewPCG(1, 2))
	for range count {
		changed := slices.Clone(values)
		for i, value := range changed {
			switch value := value.(type) {
			case string:
				changed[i] = string(mutate(random, []byte(value)))
			case []byte:
				changed[i] = mutate(random, value)
			}
		}
		f.Add(changed...)
	}
}

// mutate cuts, repeats or overwrites up to two short stretches.
func mutate(random *rand.Rand, data []byte) []byte {
	const marks = "\x00\xff\n \"\\{}[]<>,:-09"
	for range random.IntN(3) {
		from := random.IntN(len(data) + 1)
		to := min(from+1+random.IntN(12), len(data))
		switch random.IntN(3) {
		case 0:
			data = slices.Concat(data[:from], data[to:])
		case 1:
			data = slices.Concat(data[:to], data[from:])
		default:
			data = slices.Concat(data[:from], []byte{marks[random.IntN(len(marks))]}, data[min(from+1, to):])
		}
	}
	return data
}
