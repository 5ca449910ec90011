package answer

import (
	"fmt"
	"math/big"
	"strings"
	"testing"

	"twofold/models/inputtest"
)

// What is found in a box is found again in a later one, and can be normalised and parsed.
func FuzzBoxed(f *testing.F) {
	for _, reply := range []string{`\boxed{1} \boxed {\frac12}`, `\boxed{\{x\}}`, `\boxed{a`, `\boxed{\left(1,\sqrt2\right]}`, `\boxed{x = 1{,}000 \text{ cm}}`} {
		inputtest.Seed(f, reply)
	}
	f.Fuzz(func(t *testing.T, reply string) {
		inside := Boxed(reply)
		if len(inside) > Longest || !strings.Contains(reply, inside) {
			t.Fatalf("%q holds %q", reply, inside)
		}
		if again := Boxed(reply + ` \boxed{` + inside + ` }.`); again != inside && len(inside) < Longest {
			t.Errorf("%q is found again as %q", inside, again)
		}
		if spaced := Normalise("$ " + inside + " $"); spaced != Normalise(inside+" ") {
			t.Errorf("%q is %q, and in dollars %q", inside, Normalise(inside), spaced)
		}
		if Parses(inside) && !strings.HasSuffix(inside, `\`) && Parses(inside+" +") {
			t.Errorf("%q parses with a last operand missing", inside)
		}
	})
}

func FuzzFractions(f *testing.F) {
	inputtest.Seed(f, int64(-6), uint32(4), uint8(0))
	inputtest.Seed(f, int64(10), uint32(8), uint8(2))
	f.Fuzz(func(t *testing.T, top int64, bottom uint32, zeros uint8) {
		if bottom == 0 {
			t.Skip()
		}
		want, padding := big.NewRat(top, int64(bottom)).RatString(), strings.Repeat("0", int(zeros))
		for _, format := range []string{`%d/%s%d`, `\dfrac{%d}{%s%d}`, `x = \frac{%d.%s}{%d}.`} {
			if spelt := fmt.Sprintf(format, top, padding, bottom); Normalise(spelt) != want {
				t.Errorf("%s is %s, not %s", spelt, Normalise(spelt), want)
			}
		}
	})
}
