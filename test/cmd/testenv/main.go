// Command testenv runs the test environment outside a test: as a demo, or as a sandbox for manual testing.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	root := &cobra.Command{Use: "testenv", Short: "Run the test environment", SilenceUsage: true}
	root.AddCommand(newDemoCommand(), newSandboxCommand())
	err := root.ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

// runWithCleanups runs body as the testing package does: Fatalf stops it, and its cleanups run afterwards.
func runWithCleanups(ctx context.Context, body func(testenv.T)) error {
	p := &standaloneT{ctx: ctx}
	runInGoroutine(func() { body(p) })
	for _, cleanup := range slices.Backward(p.cleanups) {
		runInGoroutine(cleanup)
	}
	if p.failed.Load() {
		return errors.New("failed; see the errors above")
	}
	return nil
}

// runInGoroutine calls f and waits for it. It returns even if f calls runtime.Goexit.
func runInGoroutine(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

// standaloneT implements testenv.T.
type standaloneT struct {
	ctx      context.Context
	cleanups []func()
	failed   atomic.Bool
}

func (p *standaloneT) Context() context.Context { return p.ctx }
func (p *standaloneT) Cleanup(f func())         { p.cleanups = append(p.cleanups, f) }
func (*standaloneT) Helper()                    {}

func (*standaloneT) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (p *standaloneT) Errorf(format string, args ...any) {
	p.failed.Store(true)
	p.Logf(format, args...)
}

func (p *standaloneT) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	runtime.Goexit()
}
