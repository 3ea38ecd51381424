package rollout

import (
	"fmt"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestResumedRestartRepeatsTheHostsThatPredateAConfigurationChange(t *testing.T) {
	resume := func(recordedHash string, phase record.Phase) (*Plan, error) {
		return buildTestPlan(safetytest.NewCHI(2), func(o *PlanOptions) {
			o.ConfigurationHash = "new"
			o.Resumed = &record.Rollout{
				Kind: record.Restart, State: record.Paused, ConfigurationHash: recordedHash,
				Hosts: []record.Host{{Name: "a", PodUID: "replaced", Phase: phase}, {Name: "b"}},
			}
		})
	}
	for recordedHash, expected := range map[string]string{"old": "ab", "new": "b", "": "b"} {
		plan, err := resume(recordedHash, record.Verified)
		assert.NoError(t, err)
		assert.Equal(t, "hosts for recorded hash "+recordedHash, joinHostNames(plan), expected)
	}
	_, err := resume("old", record.Stopping)
	assert.ErrorContains(t, err, "the configuration has changed since a was restarted")
}

func TestRestartHooksBlockThePlanUntilWaived(t *testing.T) {
	for expected, waivers := range map[string][]safety.Waiver{"blocker": nil, "warning": {{Rule: safety.Hooks}}} {
		b := safetytest.NewCHI(2).WithOperator(safety.Operator{HasRestartHooks: true})
		plan, err := buildTestPlan(b, func(o *PlanOptions) { o.Settings.Waivers = waivers })
		assert.NoError(t, err)
		assert.Contains(t, fmt.Sprint(plan.Findings), expected+" hooks")
	}
}

func TestPlanShowsWhyTheOperatorRejectedTheSpec(t *testing.T) {
	operator := safety.Operator{Status: safety.Aborted, IsSpecRejected: true, Error: "[RootCAConflict] both are set"}
	plan, err := buildTestPlan(safetytest.NewCHI(2).WithOperator(operator), func(*PlanOptions) {})
	assert.NoError(t, err)
	assert.Contains(t, fmt.Sprint(plan.Findings), "the operator rejected the spec: [RootCAConflict] both are set")
	assert.NotContains(t, fmt.Sprint(plan.Findings), "would resume")
}
