// Package answer finds the boxed answers of replies, and compares them.
package answer

import (
	"cmp"
	"math/big"
	"regexp"
	"slices"
	"strings"
)

// Longest bounds an answer, and so the work of comparing or parsing one.
const Longest = 1000

// Boxed returns what the last \boxed{…} of a reply holds, or "" if there is
// none or it is not closed.
func Boxed(reply string) string {
	at := strings.LastIndex(reply, `\boxed`)
	if at < 0 {
		return ""
	}
	inside, _ := group(strings.TrimLeft(reply[at+len(`\boxed`):], " "))
	if len(inside) > Longest {
		return ""
	}
	return strings.TrimSpace(inside)
}

// group returns what lies within the braces that s starts with.
func group(s string) (inside string, ok bool) {
	if !strings.HasPrefix(s, "{") {
		return "", false
	}
	for i, depth := 0, 0; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return s[1:i], true
			}
		}
	}
	return "", false
}

var (
	decoration = strings.NewReplacer(
		`\\`, `\\`, `\leftarrow`, `\leftarrow`, `\rightarrow`, `\rightarrow`,
		`\left`, "", `\right`, "", `\displaystyle`, "", `\,`, "", `\!`, "", `\;`, "", `\ `, "", `\$`, "", "$", "",
		`^{\circ}`, "", `^\circ`, "", "°", "", `\%`, "", "%", "", `{,}`, ",", "−", "-", `\dfrac`, `\frac`, `\tfrac`, `\frac`)
	styled   = regexp.MustCompile(`\\(?:text|textbf|mathrm|mathbf|mbox)\s*\{([^{}]*)\}`)
	withUnit = regexp.MustCompile(`^([-\d.,]+)\s*\\(?:text|mathrm|mbox)\{\s*([a-zA-Z ]{2,})\}$`)
	scaling  = regexp.MustCompile(`hundred|thousand|illion|dozen`)
	assigned = regexp.MustCompile(`^[a-zA-Z]=([^=]+)$`)
	bareArgs = regexp.MustCompile(`\\frac(\d)(\d)`)
	bareArg  = regexp.MustCompile(`(\\sqrt|\^)(\w)`)
	grouped  = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$`)
	fraction = regexp.MustCompile(`^(-?)\\frac\{(-?[\d.]+)\}\{(-?[\d.]+)\}$`)
	decimal  = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)$`)
	words    = regexp.MustCompile(`^(\pL{3,}|\(?[a-zA-Z]\)?)$`)
)

// Normalise spells an answer so that the usual ways to write one value are
// equal: 0.5, 1/2 and \dfrac{1}{2} all become 1/2. It does no algebra.
func Normalise(answer string) string {
	s := strings.TrimSpace(decoration.Replace(answer))
	if parts := withUnit.FindStringSubmatch(s); parts != nil && !scaling.MatchString(parts[2]) {
		s = parts[1]
	}
	s = strings.Join(strings.Fields(styled.ReplaceAllString(s, "$1")), "")
	s = assigned.ReplaceAllString(strings.TrimSuffix(s, "."), "$1")
	s = bareArg.ReplaceAllString(bareArgs.ReplaceAllString(s, `\frac{$1}{$2}`), "$1{$2}")
	if words.MatchString(s) {
		return strings.ToLower(strings.Trim(s, "()"))
	}
	if grouped.MatchString(s) {
		s = strings.ReplaceAll(s, ",", "")
	}
	return cmp.Or(rational(s), s)
}

// rational reduces a decimal or a quotient of two, and returns "" for anything else.
func rational(s string) string {
	top, bottom, divided := strings.Cut(s, "/")
	parts := fraction.FindStringSubmatch(s)
	if parts != nil {
		top, bottom = parts[2], parts[3]
	} else if !divided {
		bottom = "1"
	}
	if !decimal.MatchString(top) || !decimal.MatchString(bottom) {
		return ""
	}
	x, _ := new(big.Rat).SetString(top)
	y, _ := new(big.Rat).SetString(bottom)
	if x == nil || y == nil || y.Sign() == 0 {
		return ""
	}
	if parts != nil && parts[1] == "-" {
		x.Neg(x)
	}
	return x.Quo(x, y).RatString()
}

// Votes counts the replies that gave an answer.
type Votes struct {
	Answer string `json:"answer"`
	Votes  int    `json:"votes"`
}

// Tally counts the answers that are not empty, most votes first. A tie goes to
// the one given first.
func Tally(answers []string) []Votes {
	tally := []Votes{}
	for _, a := range answers {
		if i := slices.IndexFunc(tally, func(v Votes) bool { return v.Answer == a }); i >= 0 {
			tally[i].Votes++
		} else if a != "" {
			tally = append(tally, Votes{a, 1})
		}
	}
	slices.SortStableFunc(tally, func(a, b Votes) int { return b.Votes - a.Votes })
	return tally
}
