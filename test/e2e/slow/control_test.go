//go:build slow

package slow

import (
	"syscall"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestRunThatLostItsLeaseDuringSIGSTOPWritesNothingAfterSIGCONT(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	suspendedRun, unblockStartup := f.StartRestartWithBlockedCanary()
	suspendedRun.Signal(syscall.SIGSTOP)
	unblockStartup()
	assert.Matches(t, f.NewRolloutCommand("status").ExpectExitCode(4).Stdout, "is Paused, .* its process has died")
	assert.Matches(t, f.NewRestartCommand().ExpectExitCode(0).Stdout, "^Resume restart 1")

	f.Proxy.ResetCounts()
	suspendedRun.Signal(syscall.SIGCONT)
	assert.Matches(t, suspendedRun.ExpectExitCode(5).Stderr, "the lock was lost")
	// It may only attempt to renew the Lease, which fails on the Lease's resourceVersion.
	counts := f.Proxy.Counts()
	if counts.Writes > counts.Requests["update leases"] {
		t.Errorf("requests after SIGCONT: %v, expected no write but Lease updates", counts.Requests)
	}
	f.AssertAllRestartedAndInService()
}

func TestAbortRemovesTheOverridesOfAKilledRun(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	run, unblockStartup := f.StartRestartWithBlockedCanary()
	run.Kill()
	unblockStartup()
	assert.Matches(t, f.NewRolloutCommand("abort").ExpectExitCode(0).Stdout, "waiting up to 20s", "restart 1 is Aborted")
	f.AssertRestarted(f.Host(0, 0))
}
