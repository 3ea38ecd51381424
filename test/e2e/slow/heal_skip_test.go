//go:build slow

package slow

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestHealerReportsEachSkippedRepairOnce(t *testing.T) {
	t.Parallel()
	// Each case injects a fault into host, and returns the skipped repair that the healer must report.
	for name, injectFault := range map[string]func(t *testing.T, f *fixture.Fixture, host string) string{
		"a third of the hosts": func(_ *testing.T, f *fixture.Fixture, host string) string {
			f.FailReadinessProbe(host, f.Host(1, 0), f.Host(2, 0))
			return "widespread"
		},
		"a powered-off node": func(t *testing.T, f *fixture.Fixture, host string) string {
			f.RequireNoError(f.Kubelet.NodeOf(host).PowerOff(t.Context()))
			f.WaitNotReady(host)
			return "node-down " + f.Pod(host).Spec.NodeName
		},
		"a reconcile in progress": func(_ *testing.T, f *fixture.Fixture, host string) string {
			f.Operator.Configure(func(s *operator.Settings) { s.BlockAtHost = 1 })
			f.Patch(f.Installation, `spec: {taskID: slow}`)
			f.WaitStatus(f.Installation, "InProgress")
			f.FailReadinessProbe(host)
			return "operator-busy"
		},
		"an image that cannot be pulled": func(_ *testing.T, f *fixture.Fixture, host string) string {
			f.Behaviors.EditHost(host, func(b *testenv.HostBehavior) { b.FailImagePull = true })
			f.ReplacePod(host)
			return "restart-cannot-help " + host
		},
		"a pod that may still run": func(_ *testing.T, f *fixture.Fixture, host string) string {
			f.EditCurrentPodBehavior(host, func(b *testenv.HostBehavior) { b.NeverConfirmStop = true })
			f.DeletePod(host)
			return "overdue " + host
		},
		"a silenced installation": func(t *testing.T, f *fixture.Fixture, host string) string {
			resourceVersion := f.GetResource(f.Installation).GetResourceVersion()
			assert.Contains(t, f.NewHealCommand("events", "--silence", "1h").ExpectExitCode(0).Stdout, "silenced until")
			assert.Equal(t, "resourceVersion", f.GetResource(f.Installation).GetResourceVersion(), resourceVersion)
			f.FailReadinessProbe(host)
			return "silenced"
		},
		"a silenced host": func(_ *testing.T, f *fixture.Fixture, host string) string {
			f.NewHealCommand("events", "--silence", "1h", "--host", host).ExpectExitCode(0)
			f.FailReadinessProbe(host)
			return "silenced " + host
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, operator.NewCHI("events", 3, 3).WithPodSpec(func(pod *corev1.PodSpec) {
				pod.TerminationGracePeriodSeconds = new(int64(1))
			}))
			f.InstallHealer()
			expected := injectFault(t, f, f.Host(0, 0))
			cause, _, _ := strings.Cut(expected, " ")
			healer := f.StartHealer()
			healer.WaitOutput(`"cause":"` + cause)
			// A reconcile that was blocked at host 1 now blocks at host 2, which the sentinel does not have.
			f.Operator.Configure(func(s *operator.Settings) { s.BlockAtHost *= 2 })
			f.AssertRestarted()
			f.AssertRestarted(f.HealSentinelHost())
			f.AssertRepairEvents(healer.Output(), f.Installation, expected)
			assert.Contains(t, f.GetHealerEndpoint(healer, "/metrics"),
				`stand_downs_total{cause="`+cause+`",installation="chi/events",namespace="`+f.Namespace+`"} 1`)
		})
	}
}
