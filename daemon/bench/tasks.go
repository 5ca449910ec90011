package bench

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/BurntSushi/toml"
)

// ReadTasks reads a file of [[task]] tables.
func ReadTasks(path string) ([]Task, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the tasks: %w", err)
	}
	tasks, err := parseTasks(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return tasks, nil
}

func parseTasks(text string) ([]Task, error) {
	var file struct{ Task []Task }
	// The parser would keep an editor's line ends in a prompt, and so change its tokens.
	read, err := toml.Decode(strings.ReplaceAll(text, "\r\n", "\n"), &file)
	switch {
	case err != nil:
		return nil, err
	case len(read.Undecoded()) > 0:
		return nil, fmt.Errorf("unknown key %s; a [[task]] has name, prompt, tokens and temperature", read.Undecoded()[0])
	case len(file.Task) == 0:
		return nil, errors.New("it has no [[task]] table")
	}
	named := map[string]bool{}
	for i, task := range file.Task {
		switch {
		case task.Name == "" || named[task.Name]:
			return nil, fmt.Errorf("task %d needs a name of its own", i+1)
		case task.Prompt == "":
			return nil, fmt.Errorf("task %d has no prompt", i+1)
		case task.Tokens < 2:
			return nil, fmt.Errorf("task %d needs tokens of 2 or more", i+1)
		case !(task.Temperature >= 0 && task.Temperature <= 100):
			return nil, fmt.Errorf("task %d needs a temperature from 0 to 100", i+1)
		}
		named[task.Name] = true
	}
	return file.Task, nil
}
