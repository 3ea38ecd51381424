package e2e

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/terminal"
)

func TestTUIRestoresTheTerminalOnQuitAndOnSignals(t *testing.T) {
	t.Parallel()
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP) // or the plugin would inherit the ignored SIGHUP
	}
	f := fixture.NewEmpty(t)
	for _, c := range []struct {
		name, keys string
		signal     os.Signal
	}{
		{name: "q", keys: "q"},
		{name: "Ctrl-C", keys: "\x03"},
		{name: "SIGINT", signal: syscall.SIGINT},
		{name: "SIGTERM", signal: syscall.SIGTERM},
		{name: "SIGHUP", signal: syscall.SIGHUP},
	} {
		term := terminal.Start(t, f.Env, f.NewPluginCommand("tui").WithEnv("NO_COLOR=yes"), 80, 24)
		term.WaitForScreen(`live(?s:.*)q quit`)
		assert.Equal(t, "terminal before "+c.name, term.State(),
			terminal.State{RawMode: true, AltScreen: true, CursorHidden: true, BracketedPaste: true})
		term.SendKeys(c.keys)
		if c.signal != nil {
			assert.NoError(t, term.Process.Signal(c.signal))
		}
		term.ExpectExitCode(0)
		assert.Equal(t, "terminal after "+c.name, term.State(), terminal.State{})
		assert.Empty(t, "styles under NO_COLOR=yes", regexp.MustCompile(`\x1b\[[1-9][\d;]*m`).FindAllString(term.Raw(), -1))
	}
}

// The test bounds allocation, which unlike time does not depend on the machine's load.
func TestHelpDoesNoExpensivePackageInitialization(t *testing.T) {
	t.Parallel()
	const maxBytes = 6 << 20
	trace := fixture.NewEmpty(t).NewPluginCommand("--help").WithEnv("GODEBUG=inittrace=1").ExpectExitCode(0).Stderr
	totalBytes := 0
	for _, match := range regexp.MustCompile(`ms clock, (\d+) bytes`).FindAllStringSubmatch(trace, -1) {
		byteCount, err := strconv.Atoi(match[1])
		assert.NoError(t, err)
		totalBytes += byteCount
	}
	if totalBytes == 0 || totalBytes > maxBytes {
		t.Errorf("package initialization allocated %d bytes, expected 1 to %d:\n%s", totalBytes, maxBytes, trace)
	}
}

func TestRestartFinishesUnderNohupWhileStandardOutputBlocks(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	reader, writer, err := os.Pipe()
	assert.NoError(t, err)
	defer reader.Close()
	assert.NoError(t, writer.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
	for !errors.Is(err, os.ErrDeadlineExceeded) { // fill the pipe
		_, err = writer.Write(make([]byte, 4096))
	}

	cmd := f.NewPluginCommand("rollout", "restart", "events", "--yes", "--settle=0s")
	cmd.Args, cmd.Stdout = append([]string{"nohup"}, cmd.Args...), writer
	cmd.Path, err = exec.LookPath("nohup")
	assert.NoError(t, err)
	run := cmd.Start()
	assert.NoError(t, writer.Close())
	f.WaitUntil("the first restart", func() bool { return len(f.Oracle.Restarts()) > 0 })
	run.Signal(syscall.SIGHUP)
	f.WaitUntil("the second restart", func() bool { return len(f.Oracle.Restarts()) == 2 })
	f.WaitInService(f.Installation)

	output, err := io.ReadAll(reader)
	assert.NoError(t, err)
	assert.Contains(t, string(output), "Restart 2 hosts of chi/events", f.Host(0, 1))
	run.ExpectExitCode(0)
}
