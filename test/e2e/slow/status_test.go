//go:build slow

package slow

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestStatusSpansNamespacesOnlyWithAllNamespaces(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2), testenv.WithDedicatedCluster())
	other := fixture.NewEmpty(t, testenv.WithClusterOf(f.Env))
	result := other.NewPluginCommand("status").ExpectExitCode(0)
	assert.Matches(t, result.Stderr, "^No installations found in namespace env-2")
	other.Install(operator.NewCHI("logs", 1, 1))
	assert.NotContains(t, f.GetStatusOutput(), "logs")
	assert.Matches(t, f.GetStatusOutput("-n", other.Namespace), "^chi/logs ")
	assert.Matches(t, f.GetStatusOutput("-A"), "^NAMESPACE ", "^env-1 +chi/events ", "^env-2 +chi/logs ")
}
