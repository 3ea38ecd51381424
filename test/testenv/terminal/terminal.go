// Package terminal runs a command on a pseudo-terminal, and renders its output with a terminal emulator.
package terminal

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"charm.land/cvt"
	"github.com/charmbracelet/x/ansi"
	"github.com/creack/pty"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
)

// Terminal is the controlling terminal of a running command. It never responds to terminal queries.
type Terminal struct {
	Process *os.Process

	t        testenv.T
	timeout  time.Duration
	pty      *os.File
	ended    chan struct{} // closed after exitCode is set and all output is read
	exitCode int

	mu      sync.Mutex
	screen  *cvt.Emulator
	raw     strings.Builder
	changed chan struct{}
}

// Start runs a command on a terminal of the given size. It is killed when the test ends.
func Start(t testenv.T, env *testenv.Env, cmd *testenv.Command, width, height int) *Terminal {
	t.Helper()
	size := &pty.Winsize{Cols: uint16(width), Rows: uint16(height)}
	file, err := pty.StartWithSize(cmd.WithEnv("TERM=xterm-256color").Cmd, size)
	env.RequireNoError(err)
	term := &Terminal{
		Process: cmd.Process, t: t, timeout: env.Timeout, pty: file,
		ended: make(chan struct{}), screen: cvt.NewEmulator(width, height), changed: make(chan struct{}),
	}
	go func() { _, _ = io.Copy(io.Discard, term.screen) }() // unread query responses would block the emulator
	go func() {
		_, _ = io.Copy(outputWriter{term}, file) // fails when the command has exited
		_ = cmd.Wait()                           // ExpectExitCode reports the result
		term.exitCode = cmd.ProcessState.ExitCode()
		close(term.ended)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have exited
		<-term.ended
		file.Close()
	})
	return term
}

type outputWriter struct{ *Terminal }

func (o outputWriter) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.raw.Write(p)
	close(o.changed)
	o.changed = make(chan struct{})
	return o.screen.Write(p)
}

// Screen returns the text on the screen.
func (term *Terminal) Screen() string {
	term.mu.Lock()
	defer term.mu.Unlock()
	return ansi.Strip(term.screen.Render())
}

// Raw returns every byte that the command has written.
func (term *Terminal) Raw() string {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.raw.String()
}

// SendKeys writes keys to the terminal.
func (term *Terminal) SendKeys(keys string) {
	term.t.Helper()
	if _, err := term.pty.WriteString(keys); err != nil {
		term.failTest("type %q: %v", keys, err)
	}
}

// Resize changes the window's size.
func (term *Terminal) Resize(width, height int) {
	term.t.Helper()
	term.mu.Lock()
	term.screen.Resize(width, height)
	term.mu.Unlock()
	if err := pty.Setsize(term.pty, &pty.Winsize{Cols: uint16(width), Rows: uint16(height)}); err != nil {
		term.failTest("resize: %v", err)
	}
}

// WaitForScreen waits until the screen matches a regular expression.
func (term *Terminal) WaitForScreen(pattern string) {
	term.t.Helper()
	expected, timeout := regexp.MustCompile(pattern), time.After(term.timeout)
	for ended := false; ; {
		term.mu.Lock()
		changed := term.changed
		term.mu.Unlock()
		if expected.MatchString(term.Screen()) {
			return
		}
		if ended {
			term.failTest("exited with code %d, before the screen matched %q", term.exitCode, pattern)
		}
		select {
		case <-changed:
		case <-term.ended:
			ended = true
		case <-timeout:
			term.failTest("the screen did not match %q within %s", pattern, term.timeout)
		}
	}
}

// ExpectExitCode waits for the command to exit, and fails the test unless it exits with code.
func (term *Terminal) ExpectExitCode(code int) {
	term.t.Helper()
	select {
	case <-term.ended:
	case <-time.After(term.timeout):
		term.failTest("no exit within %s", term.timeout)
	}
	if term.exitCode != code {
		term.failTest("exit code %d, expected %d", term.exitCode, code)
	}
}

func (term *Terminal) failTest(format string, args ...any) {
	term.t.Helper()
	term.t.Fatalf("%s; the screen:\n%s", fmt.Sprintf(format, args...), term.Screen())
}
