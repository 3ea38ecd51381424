//go:build slow

package slow

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestDrainStopsAfterItsFirstUnschedulableHost(t *testing.T) {
	t.Parallel()
	// In a shared cluster, the plugin would count the nodes of other tests.
	f := fixture.NewEmpty(t, testenv.WithDedicatedCluster(), testenv.WithNodeCount(2))
	f.Installation = operator.NewCHI("events", 3, 2)
	nodeName := f.InstallOnNode(f.Installation, func(_, replica int) bool { return replica == 0 })
	otherNode := f.Kubelet.Nodes()[1]
	f.RequireNoError(otherNode.Cordon(t.Context(), true))
	// With --max-failures, only the rule on unschedulable hosts keeps the other shards from starting.
	args := []string{"drain", nodeName, "--yes", "--settle=0s", "--max-failures=3"}

	result := f.NewPluginCommand(append(args, "--blocked-timeout=10s")...).ExpectExitCode(4)
	assert.Contains(t, result.Stdout, "no-other-node")
	movedHost := f.Oracle.RestartOrder()[0] // the one whose volume was looked up first after the cordon
	assert.Contains(t, result.Stderr, movedHost, "cannot be scheduled", "kubectl uncordon "+nodeName)
	f.AssertRestarted(movedHost)

	f.RequireNoError(otherNode.Cordon(t.Context(), false))
	f.WaitReady(movedHost)
	f.NewPluginCommand(append(args, "--blocked-timeout=1m")...).ExpectExitCode(0)
	f.AssertRestarted(f.Host(0, 0), f.Host(1, 0), f.Host(2, 0))
}
