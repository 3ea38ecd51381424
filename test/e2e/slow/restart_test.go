//go:build slow

package slow

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestRestartSkipsTheLastReplicaAndFinishesOtherShards(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 3, 2))
	down, last := f.Host(0, 1), f.Host(0, 0)
	clearFault := f.FailImagePull(down)
	result := f.NewRestartCommand("--host="+last, "--blocked-timeout=1s").ExpectExitCode(4)
	assert.Matches(t, result.Stderr, "last-replica: "+down+" is Stuck")
	f.NewRolloutCommand("abort").ExpectExitCode(0)

	result = f.NewRestartCommand("--blocked-timeout=3s").ExpectExitCode(4)
	assert.Matches(t, result.Output,
		last+": blocked by last-replica: "+down+" is Stuck",
		"^To resume: kubectl clickhouse rollout resume chi/events -n env-")
	f.AssertRestarted(f.HostsExcept(down, last)...)

	clearFault()
	f.WaitReady(down)
	f.NewRolloutCommand("resume", "--blocked-timeout=1m").ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
}
