package e2e

import (
	"testing"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestServerThatHadToBeKilledIsReported(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.EditCurrentPodBehavior(f.Host(0, 0), func(b *testenv.HostBehavior) { b.IgnoreSIGTERM = true })
	output := f.NewRestartCommand("--stop-timeout=3s").ExpectExitCode(0).Stdout
	assert.Matches(t, output, "warning: chi-events-main-0-0: .* was killed")
	assert.NotContains(t, output, "warning: chi-events-main-0-1")
	assert.Equal(t, "grace period", f.Oracle.Restarts()[0].GracePeriod, 3*time.Second)
	result := f.NewRolloutCommand("history", "-o=wide").ExpectExitCode(0)
	assert.Matches(t, result.Stdout, "main-0-0 .* killed at the end of its grace period")
}

func TestUserDefinedDisruptionBudgetIsHonored(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 4, 2))
	budgets := f.Client.PolicyV1().PodDisruptionBudgets(f.Namespace)
	_, err := budgets.Create(t.Context(), &policyv1.PodDisruptionBudget{
		Name: "mine",
		Spec: policyv1.PodDisruptionBudgetSpec{
			MaxUnavailable: new(intstr.FromInt32(0)),
			Selector:       &metav1.LabelSelector{MatchLabels: map[string]string{operator.CHI.Label("chi"): "events"}},
		},
	}, metav1.CreateOptions{})
	f.RequireNoError(err)
	result := f.NewRestartCommand().ExpectExitCode(3)
	assert.Matches(t, result.Stderr, "refused by disruption-budget: PodDisruptionBudget mine allows no disruption")

	f.NewKubectlCommand("patch", "pdb/mine", "-p", `{"spec":{"maxUnavailable":1}}`).ExpectExitCode(0)
	f.NewRestartCommand("--replica=0", "--max-unavailable=4").ExpectExitCode(0)
	assert.Equal(t, "max hosts in flight", f.Oracle.MaxInFlight(), 1)
}
