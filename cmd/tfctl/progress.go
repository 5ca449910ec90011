package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"twofold/models/hub"
)

// isTerminal takes a reader or a writer.
func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// showWait puts a line on a terminal until erase is called.
func showWait(w io.Writer, line string) (erase func()) {
	if !isTerminal(w) {
		return func() {}
	}
	fmt.Fprint(w, line)
	return func() { fmt.Fprint(w, "\r\x1b[K") }
}

// progressBars draws a bar for each file on a terminal, and elsewhere prints a line for each tenth.
type progressBars struct {
	w        io.Writer
	terminal *mpb.Progress
	bars     map[string]*mpb.Bar
	tenths   map[string]int64
}

func newProgressBars(w io.Writer) *progressBars {
	b := &progressBars{w: w, bars: map[string]*mpb.Bar{}, tenths: map[string]int64{}}
	if isTerminal(w) {
		b.terminal = mpb.New(mpb.WithOutput(w), mpb.WithWidth(40))
	}
	return b
}

func (b *progressBars) update(p hub.Progress) {
	p.File = printable(p.File)
	if b.terminal == nil {
		tenth := 10 * p.Completed / max(p.Total, 1)
		if p.Completed > 0 && tenth+1 != b.tenths[p.File] {
			b.tenths[p.File] = tenth + 1
			fmt.Fprintf(b.w, "%s: %s\n", p.File, shareOf(p.Completed, p.Total))
		}
		return
	}
	if b.bars[p.File] == nil {
		b.bars[p.File] = b.terminal.AddBar(p.Total,
			mpb.PrependDecorators(decor.Name(p.File, decor.WCSyncSpaceR)),
			mpb.AppendDecorators(decor.Any(func(s decor.Statistics) string { return shareOf(s.Current, s.Total) }, decor.WCSyncSpace), decor.OnComplete(pace(p.Completed), "")))
	}
	b.bars[p.File].SetCurrent(p.Completed)
}

func shareOf(part, whole int64) string {
	return humanize.Bytes(uint64(part)) + " of " + humanize.Bytes(uint64(whole))
}

// pace shows speed and time left, not counting the bytes that an earlier pull had kept.
func pace(kept int64) decor.Decorator {
	start := time.Now()
	return decor.Any(func(s decor.Statistics) string {
		speed := float64(s.Current-kept) / time.Since(start).Seconds()
		if speed < 1 {
			return ""
		}
		left := time.Duration(float64(s.Total-s.Current)/speed) * time.Second
		return fmt.Sprintf("  %s/s  %s left", humanize.Bytes(uint64(speed)), left)
	})
}

func (b *progressBars) close() {
	if b.terminal != nil {
		for _, bar := range b.bars {
			bar.Abort(false)
		}
		b.terminal.Wait()
	}
}
