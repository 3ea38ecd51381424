package e2e

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestEmbeddedKeeperThatCannotBeProbedBlocksARestart(t *testing.T) {
	t.Parallel()
	const settings = "spec: {configuration: {settings: {keeper_server/server_id: 1, keeper_server/tcp_port: 9181}}}"
	f := fixture.New(t, operator.NewCHI("events", 1, 3).WithMergePatch(settings))
	assert.Matches(t, f.GetStatusOutput(), "ensemble +Unknown +0/3", "its embedded Keeper could not be probed")
	f.NewRestartCommand("--blocked-timeout=1s").ExpectExitCode(4)
	f.AssertRestarted()
}

func TestReplicaWithoutItsServiceIsNoPeer(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.NewKubectlCommand("delete", "service", f.Host(0, 1)).ExpectExitCode(0)
	assert.Matches(t, f.GetStatusOutput(), "Reduced +1/2 .* Degraded: its Service "+f.Host(0, 1)+" is gone")
	f.NewRestartCommand("--blocked-timeout=1s").ExpectExitCode(4)
	f.AssertRestarted()
}
