package heal_test

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/heal"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// makeSick makes the hosts Sick for 6 minutes, without a repair.
func (f *fixture) makeSick(hostNames ...string) {
	f.setBehavior(notReady, hostNames...)
	f.setSilence("", 6*time.Minute)
	f.advanceTime(6 * time.Minute)
}

// interruptRollout records a Running rollout whose process was killed after it excluded the host from its Services.
func (f *fixture) interruptRollout(hostName string) {
	f.With(hostName, safetytest.ExcludeFromServices)
	f.record.Current = &record.Rollout{
		Kind: record.Restart, State: record.Running,
		Hosts: []record.Host{{Name: hostName, PodUID: "deleted", Phase: record.Stopping}},
	}
}

func (f *fixture) assertPlan(onlyHost string, expectedRepairs ...string) heal.Plan {
	f.t.Helper()
	options := heal.RepairOptions{Policy: f.Policy, OnlyHost: onlyHost}
	plan := heal.PlanRepairs(f.Evaluate().Installation, &f.record, options)
	var repairs []string
	for _, repair := range plan.Repairs {
		repairs = append(repairs, formatRepair(repair))
	}
	assert.Equal(f.t, "planned repairs", repairs, expectedRepairs)
	return plan
}

func TestPlanPrefersScaleUpThenRestartThenFinish(t *testing.T) {
	f := newFixture(t, 3, 2)
	f.makeSick("1-0")
	f.interruptRollout("0-0")
	f.With("2-0", safetytest.ScaleToZero)
	assert.Equal(t, "rollout of a scale-up", f.assertPlan("", "scale-up 2-0").Rollout, nil)

	f.setSilence("2-0", time.Hour)
	plan := f.assertPlan("", "restart 1-0")
	assert.Equal(t, "hosts", plan.Rollout.Hosts, []record.Host{{Name: "1-0", PodUID: f.Host("1-0").Pod.UID}})
	assert.Equal(t, "SkipCleanup", plan.RunOptions.SkipCleanup, map[string]bool{"0-0": true})

	f.record.Healing.Silences["1-0"] = record.Silence{Host: "1-0", EndTime: f.Installation.Now.Add(time.Hour)}
	assert.Equal(t, "plan", f.assertPlan("", "finish 0-0").Rollout == f.record.Current, true)
}

func TestFinishPausesARunningRolloutAndKeepsAnyOtherState(t *testing.T) {
	for state, expected := range map[record.State]record.State{
		record.Running: record.Paused, record.Halted: record.Halted,
	} {
		f := newFixture(t, 1, 2)
		f.interruptRollout("0-0")
		f.record.Current.State = state
		plan := f.assertPlan("", "finish 0-0")
		assert.Equal(t, "RunOptions", plan.RunOptions, nil)
		assert.Equal(t, "StopState of a rollout that was "+string(state), plan.StopState, expected)
	}
}

func TestPlanForOneHostNeverResumesTheRecordedRollout(t *testing.T) {
	f := newFixture(t, 2, 2)
	f.makeSick("1-0")
	f.interruptRollout("0-0")
	plan := f.assertPlan("0-0", "finish 0-0")
	assert.Empty(t, "hosts to restart", plan.Rollout.Hosts)
	f.assertPlan("0-1")
}

func TestPlanRestartsAtMost16Hosts(t *testing.T) {
	f := newFixture(t, 100, 1)
	var hostNames, expectedRepairs []string
	for _, shard := range f.Installation.Shards[:20] {
		hostNames = append(hostNames, shard.Hosts[0].Name)
		expectedRepairs = append(expectedRepairs, "restart "+shard.Hosts[0].Name)
	}
	f.makeSick(hostNames...)
	assert.Equal(t, "MaxUnavailable", f.assertPlan("", expectedRepairs[:16]...).Rollout.MaxUnavailable, 16)
}
