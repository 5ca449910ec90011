package main

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

var (
	// invocation finds the arguments of tfctl in a line of shell, up to a comment or a redirection.
	invocation = regexp.MustCompile(`(?m)(?:^ *|\| |sudo |go run \./cmd/)tfctl ((?:"[^"]*"|'[^']*'|[^"'#>|\n])*)`)
	shellWord  = regexp.MustCompile(`"[^"]*"|'[^']*'|\S+`)
	shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")
)

// commandsIn checks each use of tfctl in a script against the real flags and arguments, and runs none.
func commandsIn(t *testing.T, where, script string) (paths []string) {
	for _, use := range invocation.FindAllStringSubmatch(strings.ReplaceAll(script, "\\\n", ""), -1) {
		command, rest, err := rootCommand().Find(shellWord.FindAllString(use[1], -1))
		if err := cmp.Or(err, command.ParseFlags(rest), command.ValidateArgs(command.Flags().Args()), command.ValidateFlagGroups()); err != nil {
			t.Errorf("%s shows \"tfctl %s\": %v", where, use[1], err)
		}
		paths = append(paths, command.CommandPath())
	}
	return paths
}

func TestEachCommandsHelpHasAnExampleThatParses(t *testing.T) {
	for _, command := range allCommands(rootCommand()) {
		path := command.CommandPath()
		shown := commandsIn(t, "the help of "+path, command.Example)
		if !slices.ContainsFunc(shown, func(p string) bool { return strings.HasPrefix(p, path) }) {
			t.Errorf("the help of %s has no example of it", path)
		}
	}
}

func TestTheManualsCommandsParse(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	seen := 0
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, block := range shellBlock.FindAllStringSubmatch(string(text), -1) {
			seen += len(commandsIn(t, filepath.Base(page), block[1]))
		}
	}
	if seen == 0 {
		t.Error("found no commands in the manual")
	}
}

func TestEveryGroupRefusesAnUnknownCommand(t *testing.T) {
	for _, group := range slices.DeleteFunc(allCommands(rootCommand()), func(c *cobra.Command) bool { return !c.HasSubCommands() }) {
		root := rootCommand()
		root.SetArgs(append(strings.Fields(group.CommandPath())[1:], "absent"))
		if err := root.Execute(); err == nil || !strings.Contains(err.Error(), `unknown command "absent"`) {
			t.Errorf("%s absent gave %v", group.CommandPath(), err)
		}
	}
}

func TestAMistakeIsAnsweredWithWhatWasMeant(t *testing.T) {
	emptyHome(t, "default_model = 'absent'\n")
	hubWithTinyModel(t)
	only := func(meant string) string { return "Did you mean this?\n  " + meant + "\nEND" }
	for typed, want := range map[string]string{
		"stauts":                        only("tfctl status"),
		"pull org/tiny --limit-rate 1":  only("tfctl models pull"),
		"service instal":                only("tfctl service install\n  tfctl service uninstall"),
		"models remove x":               only("tfctl models rm"),
		"help rn":                       only("tfctl run"),
		"run --modle x":                 only("--model"),
		"serve --port 80":               "describes the flags\nEND",
		"run --temperature hot":         `--temperature cannot be "hot"`,
		"models quantize x":             `"tfctl models quantize MODEL FOLDER"`,
		"models pull qwen3.5:8b":        "\n  qwen3.5:9b\n",
		"run --model smolm2:135m hello": only("smollm2:135m"),
		"run smollm2:135m":              "tfctl run --model smollm2:135m",
		"serve --model smollm2:135m":    "no file or folder",
		"bench":                         "tfctl bench --shape",
		"doctor":                        "default_model",
	} {
		if out, aside, err := tfctl(t, "", strings.Fields(typed)...); err == nil || !strings.Contains(out+aside+"END", want) {
			t.Errorf("%q gave %q and, aside, %q (%v); want mention of %q", typed, out, aside, err, want)
		}
	}
}

func TestRunPullsAShortName(t *testing.T) {
	emptyHome(t, "")
	hubWithTinyModel(t)
	// This hub lacks the model, so its refusal shows that it was asked.
	if _, aside, _ := tfctl(t, "", "run", "--model", firstModel, question); !strings.Contains(aside, "pulling HuggingFaceTB/SmolLM2-135M-Instruct") {
		t.Errorf("run says %q", aside)
	}
}
