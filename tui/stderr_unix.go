//go:build unix

package tui

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/tui/text"
)

// captureStderr buffers standard error in a file until restore is called, which prints its last 64 KiB. It replaces
// the file descriptor, because a credential plugin is another process, which no logger setting affects.
func captureStderr() (restore func(), err error) {
	captured, err := os.CreateTemp("", "kubectl-clickhouse-stderr-")
	if err == nil {
		_ = os.Remove(captured.Name()) // the open descriptor stays valid
	} else {
		captured, err = os.OpenFile(os.DevNull, os.O_RDWR, 0)
	}
	if err != nil {
		return nil, err
	}
	fd, err := unix.FcntlInt(uintptr(unix.Stderr), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil {
		err = unix.Dup2(int(captured.Fd()), unix.Stderr)
	}
	if err != nil {
		captured.Close()
		return nil, fmt.Errorf("redirecting standard error: %w", err)
	}
	stderr := os.NewFile(uintptr(fd), "stderr")
	_ = debug.SetCrashOutput(stderr, debug.CrashOptions{}) // restore is not called after a crash

	return func() {
		defer captured.Close()
		defer stderr.Close()
		_ = unix.Dup2(fd, unix.Stderr) // a failure cannot be reported without standard error
		_ = debug.SetCrashOutput(nil, debug.CrashOptions{})
		const limit = 64 << 10
		size, _ := captured.Seek(0, io.SeekEnd)
		lines := bufio.NewScanner(io.NewSectionReader(captured, max(0, size-limit), limit))
		for lines.Scan() {
			fmt.Fprintln(stderr, text.EscapeControlChars(lines.Text()))
		}
	}, nil
}
