//go:build slow

package slow

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestUnconfirmedStopBlocksItsShardWhileTheOthersFinish(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 2, 2))
	stuckHost, peer := f.Host(1, 0), f.Host(1, 1)
	f.EditCurrentPodBehavior(stuckHost, func(b *testenv.HostBehavior) { b.NeverConfirmStop = true })
	oldUID := f.Pod(stuckHost).UID
	result := f.NewRestartCommand("--stop-timeout=1s", "--blocked-timeout=4s").ExpectExitCode(4)
	assert.Matches(t, result.Stderr, stuckHost+" is blocked by overdue: .*may still be running.*--force-delete")
	f.AssertRestarted(f.HostsExcept(peer)...)
	assert.Equal(t, "UID of the terminating pod", f.Pod(stuckHost).UID, oldUID)

	result = f.NewRolloutCommand("resume", "--force-delete", "--blocked-timeout=1m").ExpectExitCode(0)
	assert.Matches(t, result.Stdout, "warning: "+stuckHost+": force-deleted")
	f.AssertAllRestartedAndInService()
	assert.Matches(t, f.NewRolloutCommand("history").ExpectExitCode(0).Stdout, "--force-delete$")
}

func TestPodOnALostNodeIsForceDeletedOnlyOnceTheNodeIsOutOfService(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	host := f.Host(0, 0)
	node, oldUID := f.Kubelet.NodeOf(host), f.Pod(host).UID
	f.EditCurrentPodBehavior(host, func(b *testenv.HostBehavior) { b.NeverConfirmStop = true })
	run := f.NewRestartCommand("--stop-timeout=1s", "--host="+host).Start()
	f.WaitForRestartCount(1)
	f.RequireNoError(node.PowerOff(t.Context()))
	run.WaitOutput("may still run on unreachable node")
	assert.Equal(t, "UID of the terminating pod", f.Pod(host).UID, oldUID)
	f.RequireNoError(node.Taint(t.Context(), corev1.TaintNodeOutOfService, corev1.TaintEffectNoExecute))
	assert.Matches(t, run.ExpectExitCode(0).Stdout, "force-deleted: .* tainted out-of-service")
}

func TestFinalizerIsNamedAndNeverRemoved(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	host := f.Host(0, 0)
	f.PatchPod(host, `{"metadata":{"finalizers":["example.com/backup"]}}`)
	result := f.NewRestartCommand("--stop-timeout=1s", "--force-delete", "--blocked-timeout=1s").ExpectExitCode(4)
	assert.Matches(t, result.Stderr, "held by finalizer example.com/backup")
	f.AssertRestarted(host)
	f.PatchPod(host, `{"metadata":{"finalizers":null}}`)
	f.NewRolloutCommand("resume", "--blocked-timeout=1m").ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
}
