// Package cli runs the plugin or kubectl as a child process, and records its output and resource usage.
package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/process"
)

const (
	pluginName    = "kubectl-clickhouse"
	pluginPackage = "github.com/kubectl-clickhouse/kubectl-clickhouse/cmd/" + pluginName
)

// InstallPlugin installs the plugin in directory and returns its path. It links to the binary at TESTENV_PLUGIN, or
// builds one if that variable is empty.
func InstallPlugin(directory string) (string, error) {
	path := filepath.Join(directory, pluginName)
	built := os.Getenv("TESTENV_PLUGIN")
	if built != "" {
		if !filepath.IsAbs(built) {
			return "", fmt.Errorf("TESTENV_PLUGIN must be an absolute path, not %q", built)
		}
		if _, err := os.Stat(built); err != nil {
			return "", fmt.Errorf("TESTENV_PLUGIN: %w: run make build", err)
		}
		return path, os.Symlink(built, path)
	}
	if out, err := exec.Command("go", "build", "-o", path, pluginPackage).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the plugin: %w\n%s", err, out)
	}
	return path, nil
}

// Result describes a command that has exited.
type Result struct {
	// ExitCode is the exit code, or 128 plus the number of the signal that killed the process.
	ExitCode int
	// Output is Stdout and Stderr interleaved, in approximately the order of the writes.
	Stdout, Stderr, Output string
	Duration, CPUTime      time.Duration
	// PeakRSS is in bytes. It is 0 without Options.SampleMemory.
	PeakRSS int64
}

// Run is a command that has been started.
type Run struct {
	*process.Process
	cmd      *exec.Cmd
	peakRSS  atomic.Int64
	duration time.Duration
	finished chan struct{} // closed after duration is set

	mu                     sync.Mutex
	stdout, stderr, output strings.Builder
	echo                   io.Writer
	outputChanged          chan struct{} // closed and replaced at each write
}

// Options configures Start.
type Options struct {
	// Echo, if not nil, receives a copy of stdout and stderr.
	Echo io.Writer
	// SampleMemory enables Result.PeakRSS. It is optional because it reads /proc 40 times a second.
	SampleMemory bool
}

// Start starts cmd. A stream that is already set on cmd, such as a terminal, is not captured.
func Start(cmd *exec.Cmd, options Options) (*Run, error) {
	r := &Run{cmd: cmd, echo: options.Echo, outputChanged: make(chan struct{}), finished: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = outputWriter{r, &r.stdout}
	}
	if cmd.Stderr == nil {
		cmd.Stderr = outputWriter{r, &r.stderr}
	}
	started := time.Now()
	var err error
	r.Process, err = process.Start(cmd)
	if err != nil {
		return nil, err
	}
	go func() {
		if options.SampleMemory {
			r.sampleMemory()
		}
		<-r.Done()
		r.duration = time.Since(started)
		close(r.finished)
	}()
	return r, nil
}

// Output returns what has been printed so far, on both streams.
func (r *Run) Output() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.output.String()
}

// WaitForOutput waits until the output matches pattern. It returns an error if the command exits first.
func (r *Run) WaitForOutput(ctx context.Context, pattern *regexp.Regexp) error {
	for {
		code, exited := r.ExitCode()
		r.mu.Lock()
		output, outputChanged := r.output.String(), r.outputChanged
		r.mu.Unlock()
		if pattern.MatchString(output) {
			return nil
		}
		if exited {
			return fmt.Errorf("exited with code %d and never printed %q", code, pattern)
		}
		select {
		case <-outputChanged:
		case <-r.Done():
		case <-ctx.Done():
			return fmt.Errorf("wait for %q: %w", pattern, ctx.Err())
		}
	}
}

// WaitForResult waits for the command to exit.
func (r *Run) WaitForResult(ctx context.Context) (Result, error) {
	select {
	case <-r.finished:
	case <-ctx.Done():
		return Result{}, fmt.Errorf("wait for the exit: %w", ctx.Err())
	}
	code, _ := r.ExitCode()
	r.mu.Lock()
	defer r.mu.Unlock()
	return Result{
		ExitCode: code, Stdout: r.stdout.String(), Stderr: r.stderr.String(), Output: r.output.String(),
		Duration: r.duration, PeakRSS: r.peakRSS.Load(),
		CPUTime: r.cmd.ProcessState.UserTime() + r.cmd.ProcessState.SystemTime(),
	}, nil
}

var peakRSSPattern = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// sampleMemory polls VmHWM in /proc until the process exits. ru_maxrss is not usable, because a child inherits its
// parent's value.
func (r *Run) sampleMemory() {
	ticker := time.NewTicker(25 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case <-r.Done():
			return
		case <-ticker.C:
		}
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.PID())) // missing after the exit
		match := peakRSSPattern.FindSubmatch(status)
		if match != nil {
			if kB, err := strconv.ParseInt(string(match[1]), 10, 64); err == nil {
				r.peakRSS.Store(kB << 10)
			}
		}
	}
}

type outputWriter struct {
	run  *Run
	text *strings.Builder
}

func (s outputWriter) Write(p []byte) (int, error) {
	r := s.run
	r.mu.Lock()
	defer r.mu.Unlock()
	s.text.Write(p)
	r.output.Write(p)
	close(r.outputChanged)
	r.outputChanged = make(chan struct{})
	if r.echo != nil {
		return r.echo.Write(p)
	}
	return len(p), nil
}
