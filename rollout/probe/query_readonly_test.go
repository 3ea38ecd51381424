package probe

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestCheckReadOnlyAcceptsOrdinaryQueries(t *testing.T) {
	for _, query := range []string{
		"select 1;", "-- why\r\n/* and how */ (SELECT 1) UNION ALL (SELECT 2)", "WITH 1 AS a SELECT a", "DESC t",
		"SELECT * FROM system.settings WHERE name = 'max_parallel_replicas'", "SELECT * FROM system.merge_tree_settings",
		"SELECT Settings['max_threads'], Settings FROM system.processes", "SHOW CHANGED SETTINGS LIKE 'max%'",
	} {
		assert.NoError(t, CheckReadOnly(query))
	}
}

func TestCheckReadOnlyRejectsWhatTheReadOnlyLevelAllows(t *testing.T) {
	for query, expected := range map[string]string{
		"KILL QUERY WHERE 1":                                "does not begin with",
		"backup TABLE t TO File('x')":                       "does not begin with",
		"/* /* */ SELECT */ CHECK TABLE t":                  "does not begin with",
		"SELECT * FROM (SELECT 1 settings/**/readonly = 0)": "SETTINGS",
		"SELECT 1 -- system.\nSETTINGS profile = 'default'": "SETTINGS",
		"SELECT 1 PARALLEL/**/WITH KILL QUERY WHERE 1":      "PARALLEL WITH",
		"SELECT `generate\\x53erial\\NID`('counter')":       "generateSerialID",
	} {
		assert.ErrorContains(t, CheckReadOnly(query), expected)
	}
}
