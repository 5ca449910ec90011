package eval

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"twofold/daemon/rsa/report"
)

func TestQuestionsAsPeopleWriteThem(t *testing.T) {
	got, err := ParseQuestions([]byte("\ufeff" + `{"question":"a","answer":1.2e3,"id":1}` + "\r\n\r\n" +
		`{"problem":"b","answer":"So 2+2.\n#### 1,200"}` + "\n" + `{"prompt":"c","answer":"It is $\\boxed{\\frac{1}{2}}$."}`))
	if want := []Question{{1, "a", "1200"}, {3, "b", "1200"}, {4, "c", "1/2"}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := ParseQuestions([]byte("[\n {}\n]")); err == nil || !strings.Contains(err.Error(), "JSON array") {
		t.Errorf("an array gave %v", err)
	}
	for line, want := range map[string]string{
		`{"question":"a"`: "line 3: each line must be one object",
		"{}\r{}":          "line 3: it holds a carriage return",
		`{"question":"a","answer":"` + strings.Repeat("1", 1001) + `"}`: "longer than 1000 bytes",
		`{"answer":1}`:                   `line 3: it has no "question"`,
		`{"question":"a","answer":null}`: `line 3: it has no "answer"`,
		`{"question":"a","answer":[1]}`:  `line 3: it has no "answer"`,
		"{\"question\":\"\xe9\"}":        "line 3: it is not UTF-8",
	} {
		if _, err := ParseQuestions([]byte(`{"question":"a","answer":0}` + "\n\n" + line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", line, err)
		}
	}
}

func round(seconds float64, answers ...string) report.Round {
	r := report.Round{Seconds: seconds, PeakConcurrency: len(answers)}
	for _, a := range answers {
		rollout := report.Rollout{Answer: a, PromptTokens: 5, Tokens: 10, Seconds: seconds / 2}
		if a == "fail" {
			rollout = report.Rollout{Error: a}
		}
		r.Rollouts = append(r.Rollouts, rollout)
	}
	return r
}

func TestAnInterruptedRunResumes(t *testing.T) {
	questions := []Question{{1, "a", "1"}, {2, "a", "1"}, {3, "b", "1"}, {4, "c", "1"}}
	var seeds []int64
	failAt := "b"
	run := Run{Folder: t.TempDir(), Identity: "model", Progress: func([]Outcome, bool) {}}
	run.Ask = func(_ context.Context, question string, seed int64) (*report.Report, error) {
		if question == failAt {
			return nil, errors.New("interrupted")
		}
		seeds = append(seeds, seed)
		return &report.Report{Answer: question, Rounds: []report.Round{round(1, "1")}}, nil
	}
	if _, err := run.Do(t.Context(), questions); err == nil || err.Error() != "line 3: interrupted" {
		t.Fatalf("got %v", err)
	}
	// A crash tears the last entry, and the run is interrupted once more.
	journals, _ := filepath.Glob(filepath.Join(run.Folder, "*"))
	if info, err := os.Stat(journals[0]); err != nil || os.Truncate(journals[0], info.Size()-9) != nil {
		t.Fatal(journals, err)
	}
	failAt = "c"
	run.Do(t.Context(), questions)
	failAt = ""
	resumed, err := run.Do(t.Context(), questions)
	if err != nil || len(seeds) != 5 || seeds[0] == seeds[1] || seeds[1] != seeds[2] {
		t.Fatalf("asked with the seeds %v: %v", seeds, err)
	}
	if fresh, err := run.Do(t.Context(), questions); err != nil || len(seeds) != 9 || !reflect.DeepEqual(fresh, resumed) {
		t.Errorf("after a whole run, the next asked %d questions: %v", len(seeds)-5, err)
	}
}

func TestSummary(t *testing.T) {
	s := Summarise([]Outcome{
		{Question{Answer: "1"}, &report.Report{Answer: "1", Rounds: []report.Round{round(2, "1", "2", "2", ""), round(4, "1", "1", "1", "2")}}},
		{Question{Answer: "5"}, &report.Report{Answer: "5", Rounds: []report.Round{round(6, "5", "5", "fail", "fail"), round(1, "", "", "", "")}, Final: new(round(2, "5"))}},
	})
	got := []any{
		s.Single.Accuracy, s.Majority.Accuracy, s.RSA.Accuracy, s.Rounds,
		s.Single.CompletionTokens, s.Majority.CompletionTokens, s.RSA.CompletionTokens,
		s.Single.Latency, s.RSA.Latency, s.PeakConcurrency, s.DecodeRate,
	}
	want := []any{
		0.625, 0.5, 1.0, []Round{{0.625, 0.5, 1, 0.875, 0, 2}, {0.375, 0.5, 0.5, 0.5, 0, 0}},
		10.0, 30.0, 75.0,
		Latency{1, 3, 3}, Latency{6, 9, 9}, 4, 10.0,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

// The reference is scipy.stats.binomtest(81, 263).proportion_ci(method="wilson").
func TestWilson(t *testing.T) {
	if got := wilson(81.0/263, 263); !(math.Abs(got[0]-0.2553) < 1e-4 && math.Abs(got[1]-0.3662) < 1e-4) {
		t.Errorf("got %v", got)
	}
}
