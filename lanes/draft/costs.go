package draft

import (
	"cmp"
	"math/bits"
	"slices"
	"time"
)

const (
	// trustedRounds is how long a timing counts. Costs change with the streams'
	// depth, and a width that once seemed dear would never be timed again.
	trustedRounds = 256
	// newWeight is the weight of the newest timing.
	newWeight = 0.3
	// hopefulRows is how many times wider a round is hoped to get before it takes
	// twice as long. Hope is what gets a new width timed.
	hopefulRows = 16
)

// Costs learns how long some rows take on this device: a point for each band
// of widths that was timed, and straight lines between them.
type Costs struct {
	points []point // by band
	trials []point // timed only once, which may have been while a graph was captured
	rounds int
}

type point struct {
	band          int
	rows, seconds float64
	expires       int
}

// band keeps the three highest bits of a width, which gives four bands to each doubling.
func band(rows int) int {
	low := max(0, bits.Len(uint(rows))-3)
	return rows >> low << low
}

func findBand(points []point, band int) (at int, found bool) {
	return slices.BinarySearchFunc(points, band, func(p point, band int) int { return cmp.Compare(p.band, band) })
}

// Observe learns from one timing. Rounds are disturbed into being slow, never into being quick.
func (c *Costs) Observe(rows int, took time.Duration) {
	c.rounds++
	expired := func(p point) bool { return p.expires <= c.rounds }
	c.points, c.trials = slices.DeleteFunc(c.points, expired), slices.DeleteFunc(c.trials, expired)
	now := point{band(rows), float64(rows), max(took, 1).Seconds(), c.rounds + trustedRounds}
	at, known := findBand(c.points, now.band)
	trial, tried := findBand(c.trials, now.band)
	switch {
	case known:
		if p := c.points[at]; now.seconds >= p.seconds/2 {
			now.rows, now.seconds = p.rows+newWeight*(now.rows-p.rows), p.seconds+newWeight*(min(now.seconds, 2*p.seconds)-p.seconds)
		}
		c.points[at] = now
	case tried:
		now.seconds = min(now.seconds, c.trials[trial].seconds)
		c.points, c.trials = slices.Insert(c.points, at, now), slices.Delete(c.trials, trial, trial+1)
	default:
		c.trials = slices.Insert(c.trials, trial, now)
	}
}

// Seconds estimates so many rows, and is 0 until a width was timed twice.
func (c *Costs) Seconds(rows int) float64 {
	var below point
	for _, p := range c.points {
		switch {
		case p.rows < float64(rows):
			below = p
		case below.rows == 0:
			return p.seconds
		default:
			return below.seconds + (p.seconds-below.seconds)*(float64(rows)-below.rows)/(p.rows-below.rows)
		}
	}
	if below.rows == 0 {
		return 0
	}
	perRow := below.seconds / below.rows / hopefulRows
	// Points that lie close together would give a slope of noise.
	if first := c.points[0]; below.rows >= 1.5*first.rows {
		perRow = max(perRow, (below.seconds-first.seconds)/(below.rows-first.rows))
	}
	return below.seconds + perRow*(float64(rows)-below.rows)
}

// vouches gives the widths of which the timings say enough to act on: from the
// narrowest that was timed to twice the widest. Without timings there are none.
func (c *Costs) vouches() (least, most int) {
	if len(c.points) == 0 {
		return 0, 0
	}
	return c.points[0].band, int(2 * c.points[len(c.points)-1].rows)
}
