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
	// hopefulRows is how many times wider a round is hoped to get before it takes
	// twice as long. Hope is what gets a new width timed.
	hopefulRows = 16
)

// Costs learns how long some rows take on this device: a point for each band
// of widths that was timed, and straight lines between them.
type Costs struct {
	bands            []timings // ascending
	points           []point   // of the bands that were timed twice: the first time, a graph may have been captured
	rounds           int
	lastBand, streak int // how many timings in a row were of that band
}

type point struct {
	band          int
	rows, seconds float64
}

// timings are a band's last three, newest first.
type timings struct {
	last    [3]point
	count   int
	expires int
}

// quickest is what counts: rounds are disturbed into being slow, never into being quick.
func (t timings) quickest() point {
	return slices.MinFunc(t.last[:t.count], func(a, b point) int { return cmp.Compare(a.seconds, b.seconds) })
}

// band keeps the three highest bits of a width, which gives four bands to each doubling.
func band(rows int) int {
	low := max(0, bits.Len(uint(rows))-3)
	return rows >> low << low
}

// Observe learns from one timing.
func (c *Costs) Observe(rows int, took time.Duration) {
	c.rounds++
	c.bands = slices.DeleteFunc(c.bands, func(t timings) bool { return t.expires <= c.rounds })
	now := point{band(rows), float64(rows), max(took, 1).Seconds()}
	at, found := slices.BinarySearchFunc(c.bands, now.band, func(t timings, band int) int { return cmp.Compare(t.last[0].band, band) })
	if !found {
		c.bands = slices.Insert(c.bands, at, timings{})
	}
	if now.band != c.lastBand {
		c.lastBand, c.streak = now.band, 0
	}
	old := c.bands[at]
	updated := timings{[3]point{now, old.last[0], old.last[1]}, min(old.count+1, len(old.last)), c.rounds + trustedRounds}
	// If the same work takes another time, the device has changed its pace, and for every width.
	if c.streak++; c.streak > len(old.last) && updated.quickest().rows == old.quickest().rows {
		c.scale(updated.quickest().seconds / old.quickest().seconds)
	}
	c.bands[at] = updated
	c.points = c.points[:0]
	for _, t := range c.bands {
		if t.count > 1 {
			c.points = append(c.points, t.quickest())
		}
	}
}

func (c *Costs) scale(by float64) {
	for i := range c.bands {
		for j := range c.bands[i].last {
			c.bands[i].last[j].seconds *= by
		}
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
