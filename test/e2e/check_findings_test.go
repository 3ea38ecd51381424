package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

type reportedFinding struct{ Severity, Name, Fix string }

// getFindingNames returns "SEVERITY NAME" for each kind of finding, and asserts that each finding has a fix.
func getFindingNames(t *testing.T, findings []reportedFinding) []string {
	t.Helper()
	var names []string
	for _, finding := range findings {
		names = append(names, finding.Severity+" "+finding.Name)
		if finding.Fix == "" {
			t.Errorf("finding %s has no fix", finding.Name)
		}
	}
	// Fake hosts run ClickHouse 18.16, which cannot stop its listeners.
	const oldServerWarning = "warning query-drain"
	assert.Contains(t, strings.Join(names, ", "), oldServerWarning)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == oldServerWarning })
}

func TestCheckAndPlanReportEachFindingWithItsFix(t *testing.T) {
	t.Parallel()
	addProbe := func(pod *corev1.PodSpec) { pod.Containers[0].StartupProbe = operator.NewPingProbe(0, 10, 360) }
	setGracePeriod := func(pod *corev1.PodSpec) { pod.TerminationGracePeriodSeconds = new(int64(120)) }
	newCHI := func() *operator.Installation {
		return operator.NewCHI("events", 1, 2).WithPodSpec(addProbe).WithPodSpec(setGracePeriod)
	}
	for _, c := range []struct {
		expected string
		exitCode int
		chi      *operator.Installation
		prepare  func(*fixture.Fixture, *operator.Installation)
		readOnly bool
	}{
		{chi: newCHI()},
		{expected: "warning short-probe", chi: operator.NewCHI("events", 1, 2).WithPodSpec(setGracePeriod)},
		{expected: "warning short-grace", chi: operator.NewCHI("events", 1, 2).WithPodSpec(addProbe)},
		{expected: "warning restart-set", chi: newCHI().WithMergePatch(`spec: {restart: RollingUpdate}`)},
		{expected: "blocker cannot-return", exitCode: 3, chi: newCHI().WithoutVolume()},
		{expected: "blocker last-replica", exitCode: 3, chi: newCHI().WithShardSizes(2, 1)},
		{expected: "warning rbac", exitCode: 0, chi: newCHI(), readOnly: true},
		{expected: "warning shared-node", chi: newCHI().WithShardSizes(4)},
		{expected: "warning keeper-headroom", chi: newCHI(), prepare: func(f *fixture.Fixture, chi *operator.Installation) {
			chi.WithKeeper(f.Install(operator.NewCHK("keeper", 1)))
		}},
		{expected: "warning operator-version", chi: newCHI(), prepare: func(f *fixture.Fixture, _ *operator.Installation) {
			f.Operator.Configure(func(s *operator.Settings) { s.Version = "0.26.3" })
		}},
	} {
		t.Run(c.expected, func(t *testing.T) {
			t.Parallel()
			f := fixture.NewEmpty(t)
			f.Operator.Configure(func(s *operator.Settings) { s.Version = "0.27.4" })
			if c.prepare != nil {
				c.prepare(f, c.chi)
			}
			f.Installation = f.Install(c.chi)
			kubeconfig := f.Kubeconfig
			if c.readOnly {
				kubeconfig = f.CreateClusterUser(
					rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"get", "list", "watch"}},
					rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods/portforward"}, Verbs: []string{"create"}})
			}
			decodeOutput := func(output any, args ...string) {
				result := f.RunUntilProbesSucceed(c.exitCode, f.NewPluginCommand(args...).WithKubeconfig(kubeconfig))
				assert.NoError(t, json.Unmarshal([]byte(result.Stdout), output))
			}

			type report struct{ Findings []reportedFinding }
			var check struct{ Installations []report }
			var plan report
			decodeOutput(&check, "check", "chi/events", "-o=json")
			decodeOutput(&plan, "rollout", "restart", "events", "--dry-run", "-o=json")
			for source, actual := range map[string]report{"check": check.Installations[0], "the plan": plan} {
				assert.Equal(t, "findings of "+source, strings.Join(getFindingNames(t, actual.Findings), ", "), c.expected)
			}
			f.AssertNoWrites()
		})
	}
}
