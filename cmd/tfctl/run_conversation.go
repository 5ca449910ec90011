package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"unicode"

	"golang.org/x/term"

	"twofold/daemon/client"
)

const conversationHelp = `End a line with \ to go on. Ctrl-C stops a reply, /clear starts again, and /bye or Ctrl-D leaves.`

// slashWord is an attempt at a command, such as "/help", which a model should not be left to answer.
var slashWord = regexp.MustCompile(`^/[a-z?]*$`)

// conversation holds the turns so far.
type conversation struct {
	daemon     *client.Client
	chat       client.Chat
	out, aside io.Writer
}

// ask prints the reply as it comes, and keeps the turn if the reply was whole.
func (c *conversation) ask(ctx context.Context, prompt string) error {
	chat := c.chat
	chat.Messages = append(slices.Clip(chat.Messages), client.Message{Role: "user", Content: prompt})
	thinking, answer := newTextWriter(c.aside), newTextWriter(c.out)
	var reply strings.Builder
	for delta, err := range c.daemon.Chat(ctx, chat) {
		thinking.write(delta.Thinking)
		if delta.Text != "" || delta.Finish != "" || err != nil {
			thinking.endLine()
		}
		answer.write(delta.Text)
		reply.WriteString(delta.Text)
		if delta.Finish != "" || err != nil {
			answer.endLine()
		}
		if err != nil {
			return err
		} else if delta.Finish == "length" {
			fmt.Fprintln(c.aside, "(cut short by the limit on tokens)")
		}
	}
	c.chat.Messages = append(chat.Messages, client.Message{Role: "assistant", Content: reply.String()})
	return nil
}

// hold talks until the input ends. Ctrl-C stops a reply, and leaves only at the prompt.
func (c *conversation) hold(ctx context.Context, keyboard *os.File) error {
	signal.Reset(os.Interrupt, syscall.SIGTERM)
	fmt.Fprintf(c.aside, "Talking with %s.\n%s\n", c.chat.Model, conversationHelp)
	opening := c.chat.Messages
	editor := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{keyboard, c.aside}, "")
	for {
		prompt, err := readTurn(editor, int(keyboard.Fd()))
		switch {
		case errors.Is(err, io.EOF):
			fmt.Fprintln(c.aside) // the shell's prompt gets a line of its own
			return nil
		case prompt == "/bye" || prompt == "/exit" || prompt == "/quit":
			return nil
		case err != nil:
			return err
		case prompt == "/clear":
			c.chat.Messages = opening
		case slashWord.MatchString(prompt):
			fmt.Fprintln(c.aside, conversationHelp)
		case prompt != "":
			turn, stop := signal.NotifyContext(ctx, os.Interrupt)
			if err := c.ask(turn, prompt); err != nil && turn.Err() == nil {
				fmt.Fprintln(c.aside, "tfctl:", err)
			}
			stop()
			fmt.Fprintln(c.aside)
		}
	}
}

// readTurn reads with editing and history. The lines of a paste make one turn.
func readTurn(editor *term.Terminal, keyboard int) (string, error) {
	usual, err := term.MakeRaw(keyboard)
	if err != nil {
		return "", err
	}
	defer term.Restore(keyboard, usual)
	if width, height, err := term.GetSize(keyboard); err == nil && width > 0 {
		editor.SetSize(width, height)
	}
	editor.SetBracketedPasteMode(true)
	defer editor.SetBracketedPasteMode(false)
	var turn strings.Builder
	for editor.SetPrompt("> "); ; editor.SetPrompt("  ") {
		line, err := editor.ReadLine()
		goesOn := errors.Is(err, term.ErrPasteIndicator)
		if err == nil {
			line, goesOn = strings.CutSuffix(line, `\`)
		}
		turn.WriteString(line + "\n")
		if !goesOn {
			return strings.TrimSpace(turn.String()), err
		}
	}
}

// textWriter prints what a model wrote, without letting it steer a terminal.
type textWriter struct {
	out              io.Writer
	terminal, inLine bool
}

func newTextWriter(out io.Writer) *textWriter {
	return &textWriter{out: out, terminal: isTerminal(out)}
}

func (w *textWriter) write(text string) {
	if w.terminal {
		text = printable(text)
	}
	if text != "" {
		io.WriteString(w.out, text)
		w.inLine = !strings.HasSuffix(text, "\n")
	}
}

func (w *textWriter) endLine() {
	if w.inLine {
		w.write("\n")
	}
}

// printable drops control characters other than line feeds and tabs.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text)
}
