package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestHealerDrainsATaintedNodeAndReportsAPinnedHost(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	f.Installation = operator.NewCHI("events", 2, 2)
	nodeName := f.InstallOnNode(f.Installation, isFirstReplica)
	pinned := f.Install(operator.NewCHI("pinned", 1, 1).WithPodSpec(func(spec *corev1.PodSpec) {
		spec.NodeSelector = map[string]string{corev1.LabelHostname: nodeName}
	}))
	nodes := f.Kubelet.Nodes()
	f.RequireNoError(nodes[1].Taint(t.Context(), "example.com/unrelated", corev1.TaintEffectNoSchedule))
	healer := f.NewPluginCommand("heal", "--watch", "--drain-cordoned", "--settle=0s").Start()
	healer.WaitOutput("watching")

	f.RequireNoError(nodes[0].Taint(t.Context(), "karpenter.sh/disrupted", corev1.TaintEffectNoSchedule))
	healer.WaitOutput("reason=RolloutDone")
	healer.WaitOutput(pinned.Host(0, 0) + " is blocked by cannot-return: its pod template allows only node")

	f.AssertRestarted(f.Host(0, 0), f.Host(1, 0))
	assert.Equal(t, "node of "+f.Host(0, 0), f.Pod(f.Host(0, 0)).Spec.NodeName, nodes[2].Name)
}
