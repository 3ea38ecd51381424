package rollout

import (
	"errors"
	"testing"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func buildTestPlan(b *safetytest.Builder, edit func(*PlanOptions)) (*Plan, error) {
	options := PlanOptions{Kind: record.Restart, Settings: record.DefaultSettings()}
	edit(&options)
	return BuildPlan(b.Evaluate().Installation, options)
}

// joinHostNames concatenates the one-letter names of the plan's hosts.
func joinHostNames(plan *Plan) (names string) {
	for _, entry := range plan.Entries {
		names += entry.Host
	}
	return names
}

func TestPlanOrdersOneReplicaOfEachShardBeforeTheNext(t *testing.T) {
	plan, err := buildTestPlan(safetytest.NewCHI(2, 3, 2), func(*PlanOptions) {})
	assert.NoError(t, err)
	assert.Equal(t, "order", joinHostNames(plan), "acfbdge")
}

func TestPlanOfAChangeOmitsHostsThatHaveItAndListsEachDifferenceOnce(t *testing.T) {
	plan, err := buildTestPlan(safetytest.NewCHI(3).With("b", safetytest.SetImageTag("25.4.2.31")), func(o *PlanOptions) {
		desired := safety.DesiredState{Containers: safetytest.NewContainers("25.4.2.31"), TemplateHash: "new"}
		o.Kind, o.Spec = record.Upgrade, altinity.NewEffectiveSpec(safety.CHI, new(altinity.Resource), nil, nil)
		o.Rendered.Hosts = map[string]RenderedHost{
			"a": {DesiredState: desired}, "b": {DesiredState: desired, PreviousTemplateHash: "new"}, "c": {DesiredState: desired},
		}
	})
	assert.NoError(t, err)
	assert.Equal(t, "reason", plan.Entries[0].Reason, "image")
	assert.Equal(t, "differences", plan.Differences, []Difference{{
		Change: "clickhouse: image clickhouse/clickhouse-server:25.3.6.56 -> clickhouse/clickhouse-server:25.4.2.31",
		Hosts:  []string{"a", "c"},
	}})
}

func TestQuorumRecoveryRequiresConfirmedQuorumLoss(t *testing.T) {
	for name, c := range map[string]struct {
		change   safetytest.Change
		expected bool
	}{"crashing": {safetytest.EnterCrashLoop, true}, "unreachable": {safetytest.BreakTunnel, false}} {
		plan, err := buildTestPlan(safetytest.NewCHK(3).With("bc", c.change), func(*PlanOptions) {})
		assert.NoError(t, err)
		assert.Equal(t, name, plan.Rollout.QuorumRecovery, c.expected)
	}
}

func TestMaxUnavailableIsBetweenOneAndTheShardCount(t *testing.T) {
	for limit, expected := range map[*intstr.IntOrString]int{
		nil: 2, new(intstr.Parse("1%")): 1, new(intstr.Parse("75%")): 3, new(intstr.Parse("9")): 4,
	} {
		plan, err := buildTestPlan(safetytest.NewCHI(2, 2, 2, 2), func(o *PlanOptions) { o.Settings.MaxUnavailable = limit })
		assert.NoError(t, err)
		assert.Equal(t, "limit "+limit.String(), plan.Rollout.MaxUnavailable, expected)
	}
}

func TestResumeVerifiesAFailedHostAgainAsTheCanary(t *testing.T) {
	plan, err := buildTestPlan(safetytest.NewCHI(2), func(o *PlanOptions) {
		o.Resumed = &record.Rollout{
			Kind: record.Restart, State: record.Halted, Soaked: true, Canary: "a",
			Hosts: []record.Host{{Name: "a", Phase: record.Failed, Message: "crashed"}, {Name: "b"}},
		}
	})
	assert.NoError(t, err)
	assert.Equal(t, "host", plan.Rollout.Hosts[0], record.Host{Name: "a", Phase: record.Stopping})
	assert.Equal(t, "Soaked", plan.Rollout.Soaked, false)
}

func TestSelectorOrWaiverThatMatchesNothingIsAUsageError(t *testing.T) {
	for expected, edit := range map[string]func(*PlanOptions){
		`--host "z" matches no host of chi/events, which has a, b`: func(o *PlanOptions) { o.Selector.Hosts = []string{"z"} },
		"has no such host or table": func(o *PlanOptions) {
			o.Settings.Waivers = []safety.Waiver{{Rule: safety.PeerBehind, Scope: "db.other"}}
		},
	} {
		_, err := buildTestPlan(safetytest.NewCHI(2), edit)
		assert.ErrorContains(t, err, expected)
		_, isUsageError := errors.AsType[UsageError](err)
		assert.Equal(t, "is a UsageError", isUsageError, true)
	}
}
