package e2e

import (
	"sync/atomic"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

func TestEmptyPlanIsRefusedWhileASelectedHostIsUnhealthy(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 2, 2))
	crashingHost := f.Host(0, 0)
	f.StartCrashLoop(crashingHost)
	result := f.NewFastRolloutCommand("events").ExpectExitCode(3)
	assert.Matches(t, result.Stderr, "no selected host lacks a change, but "+crashingHost+" is Crashing")
	assert.Matches(t, f.NewFastRolloutCommand("events", "--shard", "1").ExpectExitCode(0).Stdout, "Nothing to do")
	f.AssertNoWrites()
}

func TestUpgradeThatLostTheRaceToAnEditCanBeRepeated(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	var edited atomic.Bool
	f.Proxy.AddRequestHook(func(r proxy.Request) proxy.Fault {
		if proxy.MatchRequest("create", "configmaps")(r) && !r.DryRun && !edited.Swap(true) {
			f.Patch(f.Installation, `{spec: {taskID: other}}`)
		}
		return proxy.NoFault
	})
	assert.Matches(t, f.NewUpgradeCommand().ExpectExitCode(4).Stderr, "someone changed the spec")
	f.WaitForTask("other")
	f.NewUpgradeCommand().ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
}
