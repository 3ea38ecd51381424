package modern

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// probeGrants are the grants that a probe needs.
var probeGrants = []string{"GRANT SELECT ON system.*", "GRANT SHOW TABLES ON *.*"}

// formatProfile returns settings for startEngine that define a profile, and a user of the same name who has it.
func formatProfile(name, settings string, grants ...string) string {
	return fmt.Sprintf("<profiles><%s>%s</%[1]s></profiles><users>%[3]s</users>",
		name, settings, formatUser(name, name, append(probeGrants, grants...)...))
}

// createReplicatedTable waits for ZooKeeper to start. The table stays read-only.
func (e *engine) createReplicatedTable(name string) {
	e.Helper()
	e.waitUntil("ZooKeeper", func() bool {
		_, err := e.query("CREATE TABLE IF NOT EXISTS " + name +
			" (n UInt64) ENGINE = ReplicatedMergeTree('/" + name + "', 'r') ORDER BY n")
		return err == nil
	})
}

// createQueryLog creates the columns of system.query_log that a probe reads, because this engine writes no such log.
func (e *engine) createQueryLog() {
	e.Helper()
	e.mustQuery(`CREATE TABLE system.query_log (event_date Date DEFAULT toDate(event_time), event_time DateTime,
		query_kind LowCardinality(String), Settings Map(LowCardinality(String), LowCardinality(String)))
		ENGINE = MergeTree ORDER BY (event_date, event_time)`)
}

func TestProbeDoesNotDependOnTheProfile(t *testing.T) {
	t.Parallel()
	profiles := map[string]string{
		"cached": "<use_query_cache>1</use_query_cache>",
		"stale": "<use_query_cache>1</use_query_cache>" +
			"<query_cache_system_table_handling>save</query_cache_system_table_handling>",
		"nullable": "<aggregate_functions_null_for_empty>1</aggregate_functions_null_for_empty>",
		"paged":    "<limit>1</limit><offset>1</offset>",
		"filtered": "<additional_result_filter>0</additional_result_filter>",
		"locked": "<readonly>1</readonly><aggregate_functions_null_for_empty>1</aggregate_functions_null_for_empty>" +
			"<timeout_overflow_mode>break</timeout_overflow_mode>" +
			"<empty_result_for_aggregation_by_empty_set>1</empty_result_for_aggregation_by_empty_set>",
	}
	settings := []string{formatProfile("locked_cache", "<readonly>1</readonly><use_query_cache>1</use_query_cache>")}
	for name, profile := range profiles {
		settings = append(settings, formatProfile(name, profile))
	}
	e := startEngine(t, settings...)
	e.createTableOnDisk("t")
	for name := range profiles {
		s := e.connectAs(name)
		assert.Equal(t, name+": error", e.probeServerOnce(s).Error, "")
		e.mustQuery("CREATE TABLE db.scratch ENGINE = Memory AS SELECT 1 AS n")
		result := e.probeServerOnce(s)
		assert.Equal(t, name+": tables", len(result.Tables.All()), 2)
		assert.Equal(t, name+": NonEmptyMemoryTables", result.NonEmptyMemoryTables, []string{"db.scratch"})
		_, err := s.CountBrokenParts(t.Context())
		assert.NoError(t, err)
		e.mustQuery("DROP TABLE db.scratch")
	}
	result := e.probeServerOnce(e.connectAs("locked_cache"))
	assert.Equal(t, "failure", result.Failure, safety.AccessDenied)
	assert.Contains(t, result.Error, "sets use_query_cache", "remove it from that profile")
}

func TestPartialRevokeThatHidesTablesIsReported(t *testing.T) {
	t.Parallel()
	const restrictSystemGrants = "<access_control_improvements><select_from_system_db_requires_grant>false" +
		"</select_from_system_db_requires_grant></access_control_improvements>"
	for _, settings := range []string{"", restrictSystemGrants} {
		e := startEngine(t, settings,
			formatProfile("no_database", "", "REVOKE SHOW TABLES ON db.*"),
			formatProfile("no_table", "", "REVOKE SHOW TABLES ON db.t"),
			formatProfile("no_rows", "", "GRANT SELECT ON *.*", "REVOKE SELECT ON db.t"))
		e.createTableOnDisk("t")
		for _, user := range []string{"no_database", "no_table"} {
			result := e.probeServer(e.connectAs(user))
			assert.Equal(t, user, result.Failure, safety.AccessDenied)
			assert.Contains(t, result.Error, "run GRANT SHOW TABLES ON *.*")
		}
		assert.Equal(t, "tables that no_rows sees", len(e.probeServer(e.connectAs("no_rows")).Tables.All()), 1)
	}
}

func TestOnlyRowsThatARestartLosesAreVolatile(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	const refresh = " REFRESH EVERY 1 YEAR "
	e.mustQuery("CREATE DATABASE db ENGINE = Atomic", "CREATE DATABASE mem ENGINE = Memory",
		"CREATE TABLE mem.parts (n UInt8) ENGINE = MergeTree ORDER BY n",
		"CREATE TABLE mem.empty (n UInt8) ENGINE = MergeTree ORDER BY n",
		"CREATE VIEW mem.view AS SELECT 1 AS n",
		"CREATE TABLE db.join (n UInt8, m UInt8) ENGINE = Join(ANY, LEFT, n) SETTINGS persistent = 0",
		"CREATE TABLE db.set (n UInt8) ENGINE = Set SETTINGS persistent = false",
		"CREATE TABLE db.stored (n UInt8, m UInt8) ENGINE = Join(ANY, LEFT, n)",
		"CREATE TABLE db.`tar(get \\`x\\`` (n UInt8) ENGINE = Memory",
		"CREATE TABLE db.appended (n UInt8) ENGINE = Memory",
		"CREATE MATERIALIZED VIEW db.`in (ner`"+refresh+"ENGINE = Memory AS SELECT 1 AS n",
		"CREATE MATERIALIZED VIEW db.replacing"+refresh+"TO db.`tar(get \\`x\\`` AS SELECT 1 AS n",
		"CREATE MATERIALIZED VIEW db.appending"+refresh+"APPEND TO db.appended AS SELECT 1 AS n",
		"SYSTEM WAIT VIEW db.`in (ner`", "SYSTEM WAIT VIEW db.replacing", "SYSTEM WAIT VIEW db.appending")
	for table, row := range map[string]string{"mem.parts": "1", "db.join": "1, 1", "db.set": "1", "db.stored": "1, 1"} {
		e.mustQuery("INSERT INTO " + table + " SETTINGS async_insert = 0 VALUES (" + row + ")")
	}
	assert.Equal(t, "Memory tables with rows",
		e.mustQuery("SELECT count() FROM system.tables WHERE engine = 'Memory' AND total_rows > 0"), "3")
	assert.Equal(t, "NonEmptyMemoryTables", e.probeServer(e.connectAs(documentedUser)).NonEmptyMemoryTables,
		[]string{"db.appended", "db.join", "db.set", "mem.parts"})
}

func TestTemporaryTablesOfRefreshesAndReplacementsAreIgnored(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	e.startZooKeeper()
	e.mustQuery("CREATE DATABASE db ENGINE = Atomic")
	for _, name := range []string{"db.t", "db.`.tmp.inner_id.1`", "db._tmp_replace_1_2"} {
		e.createReplicatedTable(name)
	}
	result := e.probeServer(e.connectAs(documentedUser))
	assert.Equal(t, "tables", len(result.Tables.All()), 1)
	assert.Equal(t, "ReplicaStatuses", result.ReplicaStatuses,
		[]safety.ReplicaStatus{{Table: "db.t", ReadOnly: true, Uninitialized: true}})
}

func TestLazilyLoadedReplicatedTableIsReportedAsUnloaded(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	e.startZooKeeper()
	e.mustQuery("CREATE DATABASE db ENGINE = Atomic SETTINGS lazy_load_tables = 1",
		"CREATE TABLE db.local (n UInt64) ENGINE = MergeTree ORDER BY n")
	e.createReplicatedTable("db.t")
	result := e.probeServer(e.connectAs(documentedUser))
	assert.Equal(t, "LazyDatabases", result.LazyDatabases, []string{"db"})
	assert.Empty(t, "UnloadedTables after CREATE", result.UnloadedTables)

	// system.replicas omits the table both before and after its first use.
	for _, statements := range [][]string{{"DETACH DATABASE db SYNC", "ATTACH DATABASE db"}, {"SELECT * FROM db.t"}} {
		e.mustQuery(statements...)
		result = e.probeServer(e.connectAs(documentedUser))
		assert.Equal(t, "UnloadedTables after "+statements[0], result.UnloadedTables, []string{"db.t"})
	}
}

func TestInsertQuorumIsFoundInProfilesAndInTheQueryLog(t *testing.T) {
	t.Parallel()
	e := startEngine(t,
		formatProfile("writers", "<insert_quorum>2</insert_quorum>"),
		formatProfile("majority", "<insert_quorum>auto</insert_quorum>"),
		formatProfile("disabled", "<insert_quorum>0</insert_quorum>"))
	e.startZooKeeper()
	e.createQueryLog()
	e.mustQuery("CREATE DATABASE db ENGINE = Atomic",
		`INSERT INTO system.query_log (event_time, query_kind, Settings) SETTINGS async_insert = 0 VALUES
			(now(), 'Insert', {'insert_quorum': '3'}), (now(), 'Insert', {}), (now(), 'Select', {'insert_quorum': '4'}),
			(now() - 7200, 'Insert', {'insert_quorum': '5'})`)
	e.createReplicatedTable("db.t")
	assert.Equal(t, "InsertQuorums", e.probeServer(e.connectAs(documentedUser)).InsertQuorums, []safety.InsertQuorum{
		{Source: "profile majority"},
		{ReplicaCount: 2, Source: "profile writers"},
		{ReplicaCount: 3, Source: "the query log"},
	})
}

func TestStoragePolicyIsFullOnlyIfItIsUsedAndAllItsDisksAreFull(t *testing.T) {
	t.Parallel()
	directory := filepath.Join(t.TempDir(), "full") + "/"
	assert.NoError(t, os.Mkdir(directory, 0o700))
	e := startEngine(t, `<storage_configuration>
		<disks><full><path>`+directory+`</path><keep_free_space_bytes>1000000000000000</keep_free_space_bytes></full></disks>
		<policies>
			<tiered><volumes><hot><disk>full</disk></hot><cold><disk>default</disk></cold></volumes></tiered>
			<single><volumes><main><disk>full</disk></main></volumes></single>
		</policies></storage_configuration>`)
	s := e.connectAs(documentedUser)
	const definition = " (n UInt8) ENGINE = MergeTree ORDER BY n SETTINGS storage_policy = "
	e.mustQuery("CREATE DATABASE db ENGINE = Atomic", "CREATE TABLE db.tiered"+definition+"'tiered'",
		"INSERT INTO db.tiered SETTINGS async_insert = 0 VALUES (1)")
	assert.Equal(t, "DiskFull while a volume has space", e.probeServer(s).DiskFull, false)

	e.mustQuery("CREATE TABLE db.single" + definition + "'single'")
	_, err := e.query("INSERT INTO db.single SETTINGS async_insert = 0 VALUES (1)")
	assert.ErrorContains(t, err, "NOT_ENOUGH_SPACE")
	result := e.probeServer(s)
	assert.Equal(t, "DiskFull", result.DiskFull, true)
	assert.Equal(t, "FullStoragePolicy", result.FullStoragePolicy, "single")
}
