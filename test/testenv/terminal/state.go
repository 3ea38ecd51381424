package terminal

import (
	"strings"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/sys/unix"
)

// State is the part of a terminal's state that a full-screen program must restore. The zero value is the initial state.
type State struct{ RawMode, AltScreen, CursorHidden, BracketedPaste bool }

// State returns the current state.
func (term *Terminal) State() State {
	term.t.Helper()
	const cookedFlags = unix.ICANON | unix.ECHO | unix.ISIG
	termios, err := unix.IoctlGetTermios(int(term.pty.Fd()), unix.TCGETS)
	if err != nil {
		term.failTest("read the termios: %v", err)
	}
	term.mu.Lock()
	defer term.mu.Unlock()
	raw := term.raw.String()
	return State{
		RawMode:      termios.Lflag&cookedFlags != cookedFlags,
		AltScreen:    term.screen.IsAltScreen(),
		CursorHidden: term.screen.CursorHidden(),
		BracketedPaste: strings.LastIndex(raw, ansi.SetModeBracketedPaste) >
			strings.LastIndex(raw, ansi.ResetModeBracketedPaste),
	}
}
