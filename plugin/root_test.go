package plugin

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// runWithoutKubeconfig executes args with a kubeconfig path that does not exist, so that no request is sent.
func runWithoutKubeconfig(t *testing.T, args ...string) (exitCode int, stderr string) {
	streams, _, _, errOut := genericiooptions.NewTestIOStreams()
	exitCode = executeCommand(t.Context(), append(args, "--kubeconfig", filepath.Join(t.TempDir(), "none")), streams)
	return exitCode, errOut.String()
}

type failingWriter struct{ err error }

func (w failingWriter) Write([]byte) (int, error) { return 0, w.err }

func TestWriteErrorFailsACommandUnlessThePipeWasClosed(t *testing.T) {
	var stderr strings.Builder
	streams := genericiooptions.IOStreams{Out: failingWriter{syscall.EPIPE}, ErrOut: &stderr}
	assert.Equal(t, "exit code after EPIPE", executeCommand(t.Context(), []string{"version"}, streams), exitDone)
	streams.Out = failingWriter{syscall.ENOSPC}
	assert.Equal(t, "exit code after ENOSPC", executeCommand(t.Context(), []string{"version"}, streams), exitError)
	assert.Equal(t, "stderr", stderr.String(), "error: writing standard output: no space left on device\n")
}

func TestAsyncWriterQueuesInOrderUpToItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, blocked := io.Pipe()
		w := &asyncWriter{out: blocked}
		for _, data := range []string{"first", strings.Repeat(" ", maxPendingBytes), "last", "discarded"} {
			_, err := io.WriteString(w, data)
			assert.NoError(t, err)
			synctest.Wait()
		}
		go func() {
			assert.ErrorContains(t, w.Flush(), "output was discarded")
			blocked.Close()
		}()
		written, err := io.ReadAll(reader)
		assert.NoError(t, err)
		assert.Equal(t, "output", strings.Fields(string(written)), []string{"first", "last"})
	})
}

func TestOnlyASecondSignalOtherThanSIGHUPSkipsTheCleanup(t *testing.T) {
	for _, c := range []struct {
		first, second os.Signal
		expectedExit  bool
	}{
		{syscall.SIGHUP, syscall.SIGHUP, false},
		{syscall.SIGTERM, syscall.SIGHUP, false},
		{syscall.SIGHUP, syscall.SIGTERM, true},
		{syscall.SIGINT, syscall.SIGINT, true},
	} {
		signals := make(chan os.Signal, 2)
		signals <- c.first
		signals <- c.second
		close(signals)
		var interrupted, exited bool
		handleStopSignals(signals, func() { interrupted = true }, func() { exited = true })
		name := c.first.String() + ", then " + c.second.String()
		assert.Equal(t, "interrupted after "+name, interrupted, true)
		assert.Equal(t, "exited after "+name, exited, c.expectedExit)
	}
}
