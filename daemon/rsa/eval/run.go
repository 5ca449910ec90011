package eval

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"twofold/daemon/rsa/report"
	"twofold/models/durable"
)

// journalVersion is part of a journal's name, so that another version's is never read or removed.
const journalVersion = 1

// Run asks questions one at a time. It keeps a journal of their reports until
// all are answered, so that the same run, started again, goes on where it stopped.
type Run struct {
	Folder   string // for journals
	Identity any    // as JSON: which questions, and all else that decides their reports but Seed
	Seed     int64
	Restart  bool // disregard the journal
	Ask      func(ctx context.Context, question string, seed int64) (*report.Report, error)
	Progress func(done []Outcome, resumed bool)
}

// Outcome is a question that has been asked.
type Outcome struct {
	Question
	*report.Report
}

// An entry is a line of the journal. The seed stands for its question.
type entry struct {
	Seed   int64          `json:"seed"`
	Report *report.Report `json:"report"`
}

// Do returns an outcome for each question.
func (r Run) Do(ctx context.Context, questions []Question) ([]Outcome, error) {
	journal, kept, err := r.openJournal()
	if err != nil {
		return nil, notKept(err)
	}
	defer journal.Close()
	var done []Outcome
	repeats := map[string]int{}
	for _, q := range questions {
		// A seed follows its question, so the file may be mended before a run resumes.
		hash := sha256.Sum256(fmt.Append(nil, r.Seed, " ", repeats[q.Text], " ", q.Text))
		repeats[q.Text]++
		e := entry{Seed: int64(binary.LittleEndian.Uint64(hash[:]) >> 11)} // exact in any JSON reader
		if e.Report = kept[e.Seed]; e.Report == nil {
			if e.Report, err = r.Ask(ctx, q.Text, e.Seed); err != nil {
				return nil, fmt.Errorf("line %d: %w", q.Line, err)
			}
			if err := cmp.Or(json.NewEncoder(journal).Encode(e), journal.Sync()); err != nil {
				return nil, notKept(err)
			}
		}
		done = append(done, Outcome{q, e.Report})
		r.Progress(done, kept[e.Seed] != nil)
	}
	os.Remove(journal.Name()) // if it stays, it only makes the same run quick
	return done, nil
}

func notKept(err error) error {
	if errors.Is(err, durable.ErrLocked) {
		return errors.New("the same evaluation is running already; wait for it, or give this one another --seed")
	}
	return fmt.Errorf("keeping progress: %w", durable.Explain(err, durable.InAnotherHome))
}

func (r Run) openJournal() (*os.File, map[int64]*report.Report, error) {
	identity, err := json.Marshal(r.Identity)
	if err == nil {
		err = os.MkdirAll(r.Folder, 0o700)
	}
	if err != nil {
		return nil, nil, err
	}
	name := fmt.Sprintf("v%d-%.12x.jsonl", journalVersion, sha256.Sum256(fmt.Append(identity, r.Seed)))
	journal, err := os.OpenFile(filepath.Join(r.Folder, name), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, nil, err
	}
	var text []byte
	if err = durable.TryLock(journal); err == nil && r.Restart {
		err = journal.Truncate(0)
	} else if err == nil {
		text, err = io.ReadAll(journal)
	}
	if err == nil {
		_, err = journal.WriteString("\n") // ends a line that a crash cut short
	}
	if err != nil {
		journal.Close()
		return nil, nil, err
	}
	kept := map[int64]*report.Report{}
	for line := range bytes.Lines(text) {
		if e := (entry{}); json.Unmarshal(line, &e) == nil && e.Report != nil && len(e.Report.Rounds) > 0 {
			kept[e.Seed] = e.Report
		}
	}
	return journal, kept, nil
}
