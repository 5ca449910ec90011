package bench

import "testing"

// The ranks are those of the exact binomial interval.
func TestTheIntervalOfAMedian(t *testing.T) {
	for n, want := range map[int][3]float64{6: {1, 3.5, 6}, 10: {2, 5.5, 9}, 25: {8, 13, 18}, 100: {40, 50.5, 61}} {
		values := make([]float64, n)
		for i := range values {
			values[i] = float64(n - i)
		}
		if low, median, high := medianWithin(values); [3]float64{low, median, high} != want {
			t.Errorf("of %d values: %g, %g and %g", n, low, median, high)
		}
	}
}
