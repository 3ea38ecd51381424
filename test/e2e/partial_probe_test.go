package e2e

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

// The test server predates both system tables, so the test creates them: the loader reports a failed
// table, and the probe's next queries raise an exception before they reach the Memory table.
func TestHostWithAFailedLoadAndAFailedProbeQueryIsNotRestarted(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 1).WithRealServers())
	for _, statement := range []string{
		"CREATE TABLE default.scratch ENGINE = Memory AS SELECT 1 AS n",
		"CREATE TABLE system.asynchronous_loader ENGINE = Memory AS " +
			"SELECT 'FAILED' AS status, 'load table db.bad' AS job, 'too many broken parts' AS exception",
		"CREATE VIEW system.backups AS SELECT toString(throwIf(number = 0)) AS status FROM numbers(1)",
	} {
		f.MustQuery(f.Host(0, 0), statement)
	}
	result := f.NewFastRolloutCommand("restart", "events", "--allow-downtime", "--blocked-timeout=1s").ExpectExitCode(4)
	assert.Contains(t, result.Output,
		"starting", "is Unknown", "db.bad", "a later query failed too", "correct or detach the table")
	f.AssertRestarted()
}
