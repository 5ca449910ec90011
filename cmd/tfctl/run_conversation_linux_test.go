package main

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"twofold/models/testmodel"
)

// openTerminal returns the two ends of a pseudo-terminal.
func openTerminal(t *testing.T) (user, program *os.File) {
	user, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		t.Skip("this needs a pseudo-terminal:", err)
	}
	t.Cleanup(func() { user.Close() })
	number, err := unix.IoctlGetUint32(int(user.Fd()), unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(int(user.Fd()), unix.TIOCSPTLCK, 0)
	}
	if err == nil {
		program, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	return user, program
}

func TestAConversationOnATerminal(t *testing.T) {
	emptyHome(t, "")
	user, program := openTerminal(t)
	run := tfctlProcess(t, "run", "--model", testmodel.GGUF())
	run.Stdin, run.Stdout, run.Stderr = program, program, program
	if err := run.Start(); err != nil {
		t.Fatal(err)
	}
	program.Close()
	screen := bufio.NewReader(user)
	for _, turn := range []struct{ typed, want string }{
		{"", "Loading the model"},
		{"/help\r", "/clear starts again"},
		{question + "\r", strings.TrimSpace(answer)},
	} {
		user.WriteString(turn.typed)
		// The next prompt ends the turn.
		if shown, err := screen.ReadString('>'); !strings.Contains(shown, turn.want) {
			t.Fatalf("after %q the screen shows %q (%v); want %q", turn.typed, shown, err, turn.want)
		}
	}
	user.WriteString("\x04") // Ctrl-D
	if err := run.Wait(); err != nil {
		t.Error("run ended with", err)
	}
}
