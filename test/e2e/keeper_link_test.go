package e2e

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestKeeperWithoutQuorumBlocksItsClientsInOtherNamespaces(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHK("keeper", 3))
	sameCluster := testenv.WithClusterOf(f.Env)
	keeperReference := "spec: {configuration: {zookeeper: {keeper: {name: keeper, namespace: " + f.Namespace + "}}}}"
	byNodes := fixture.New(t, operator.NewCHI("events", 1, 2).WithKeeper(f.Installation), sameCluster)
	byName := fixture.New(t, operator.NewCHI("events", 1, 2).WithMergePatch(keeperReference), sameCluster)
	f.FailImagePull(f.Member(1), f.Member(2))
	for _, chi := range []*fixture.Fixture{byNodes, byName} {
		result := chi.NewRestartCommand().ExpectExitCode(3)
		assert.Matches(t, result.Stderr, "refused by keeper-down: chk/keeper has no quorum")
		assert.Matches(t, chi.GetStatusOutput(),
			"^"+f.Namespace+" +chk/keeper +main +Down ", "chi/events in .*: chk/keeper has no quorum")
		chi.AssertNoWrites()
	}
}
