package e2e

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestKeeperWithoutQuorumRestartsItsDownMembersConcurrently(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHK("keeper", 3))
	unblockStartup := f.BlockStartup(f.Member(1), f.Member(2))
	f.StartCrashLoop(f.Member(1), f.Member(2))
	run := f.NewRestartCommand("--not-ready-for=0s").Start()
	f.WaitForRestartCount(2)
	unblockStartup()
	assert.Matches(t, run.ExpectExitCode(0).Stdout, "There is no quorum")
	f.AssertRestarted(f.Member(1), f.Member(2))
	assert.Matches(t, f.GetStatusOutput(), "Full +3/3 +1 ")
}

func TestKeeperWithoutQuorumIsNotReportedUpToDate(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHK("keeper", 3))
	f.StartCrashLoop(f.Member(1), f.Member(2))
	result := f.NewPluginCommand("rollout", f.Target(), "--yes").ExpectExitCode(3)
	assert.Matches(t, result.Stderr, "no selected host lacks a change, but .* is ")
	f.AssertNoWrites()
}
