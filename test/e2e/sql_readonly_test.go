package e2e

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
)

// The command refuses these statements before it sends them, so this test uses its client directly.
func TestOldServerRejectsWritesOfAReadOnlyQuery(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 1).WithRealServers())
	host := f.Host(0, 0)
	f.MustQuery(host, "CREATE TABLE t ENGINE = Log AS SELECT 7 AS n")
	address := probe.Address{Pod: host, IP: f.IP(host), Port: server.NativePort}
	client := probe.NewServer(probe.DialDirect, address, probe.Credentials{User: "default"}, probe.NewSchemaCache())
	for _, text := range []string{
		"DROP TABLE t", "INSERT INTO t SELECT 1", "SYSTEM STOP FETCHES", "SELECT 1 SETTINGS readonly = 0",
	} {
		assert.ErrorContains(t, client.RunQuery(t.Context(), probe.Query{Text: text}, probe.Result{}), "readonly mode")
	}
	assert.Equal(t, "rows", f.MustQuery(host, "SELECT * FROM t"), "7")
}
