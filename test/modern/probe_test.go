package modern

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/loopback"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
)

const (
	quotedDatabase = "`it's a.b`"
	quotedTable    = quotedDatabase + ".`日志 \\`x\\``"
)

// createBufferedRows inserts rows into a Memory table, a Buffer table, and the queue of a Distributed table.
func (e *engine) createBufferedRows() {
	e.Helper()
	e.mustQuery("CREATE DATABASE "+quotedDatabase+" ENGINE = Atomic",
		"CREATE TABLE "+quotedTable+" (n UInt64) ENGINE = MergeTree ORDER BY n",
		"CREATE TABLE "+quotedDatabase+".empty (n UInt64) ENGINE = Memory",
		"CREATE TABLE "+quotedDatabase+".`scr\\\\atch` ENGINE = Memory AS SELECT 1 AS n",
		"CREATE TABLE "+quotedDatabase+".`spr\\`ead` (n UInt64) ENGINE = Distributed(self, 'it\\'s a.b', '日志 `x`')",
		"CREATE TABLE "+quotedDatabase+".`buf\"fer` (n UInt64) "+
			"ENGINE = Buffer('it\\'s a.b', '日志 `x`', 1, 1000, 1000, 1000, 1000, 1000000, 1000000)",
		"SYSTEM STOP DISTRIBUTED SENDS "+quotedDatabase+".`spr\\`ead`",
		"INSERT INTO "+quotedDatabase+".`spr\\`ead` SETTINGS prefer_localhost_replica = 0, async_insert = 0 VALUES (1)",
		"INSERT INTO "+quotedDatabase+".`buf\"fer` SETTINGS async_insert = 0 VALUES (2), (3)")
	assert.Equal(e, "stored rows before the flush", e.mustQuery("SELECT count() FROM "+quotedTable), "0")
}

func TestDocumentedGrantsSufficeToProbeAndFlush(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	e.createBufferedRows()
	s := e.connectAs(documentedUser)
	result := e.probeServer(s)
	assert.Equal(t, "error", result.Error, "")
	assert.Contains(t, e.mustQuery("SELECT version()"), result.Version)
	assert.Equal(t, "tables", len(result.Tables.All()), 5)
	assert.Equal(t, "NonEmptyMemoryTables", result.NonEmptyMemoryTables, []string{`it's a.b.scr\atch`})
	assert.Equal(t, "BufferedRows", result.BufferedRows, 2)
	assert.Empty(t, "MissingGrants", result.MissingGrants)

	assert.NoError(t, s.FlushPendingWrites(t.Context(), result.Tables, time.Minute))
	assert.Equal(t, "rows stored", e.mustQuery("SELECT count() FROM "+quotedTable), "3")
	assert.Equal(t, "buffered after the flush", e.probeServer(s).BufferedRows, 0)

	running, err := s.ListRunningQueries(t.Context())
	assert.NoError(t, err)
	sleepQueryID := e.mustQuery("SELECT query_id FROM system.processes WHERE user = ''") // from listenStatements
	assert.Equal(t, "running queries", running, []string{sleepQueryID})
}

// Two statements are sent only in states that this engine cannot reach: with pending async inserts, and with
// replication lag. This test therefore executes every SQL constant of the probe package.
func TestEveryLiteralStatementRunsWithTheDocumentedGrants(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	e.createQueryLog()
	db := clickhouse.OpenDB(&clickhouse.Options{
		Addr: []string{loopback.FormatAddress(e.ip, server.NativePort)},
		Auth: clickhouse.Auth{Database: "system", Username: documentedUser},
	})
	t.Cleanup(func() { _ = db.Close() })
	statements := parseStatementConstants(t, "../../rollout/probe/*.go")
	for name, statement := range statements {
		_, err := db.ExecContext(t.Context(), statement)
		if err != nil && !strings.Contains(err.Error(), "queue because it is not initialized") {
			t.Errorf("%s: %s: %v", name, statement, err)
		}
	}
	names := strings.Join(slices.Sorted(maps.Keys(statements)), " ")
	assert.Contains(t, names, "fetchErrorsQuery", "flushAsyncStatement")
}

// parseStatementConstants returns the SELECT and SYSTEM string constants in the files that match pattern, keyed by
// position and name.
func parseStatementConstants(t *testing.T, pattern string) map[string]string {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	assert.NoError(t, err)
	statements, fileSet := map[string]string{}, token.NewFileSet()
	for _, path := range paths {
		file, err := parser.ParseFile(fileSet, path, nil, 0)
		assert.NoError(t, err)
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.ValueSpec)
			if !ok || len(spec.Values) != 1 {
				continue
			}
			literal, ok := spec.Values[0].(*ast.BasicLit)
			if !ok {
				continue
			}
			text, _ := strconv.Unquote(literal.Value) // empty for a number
			if strings.HasPrefix(text, "SELECT ") || strings.HasPrefix(text, "SYSTEM ") {
				statements[fmt.Sprint(fileSet.Position(spec.Pos()), " ", spec.Names[0])] = text
			}
		}
	}
	return statements
}

func TestMissingGrantsAreReported(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	e.createBufferedRows()
	for name, grant := range map[string]string{
		"no_show_tables": "SHOW TABLES ON *.*", "one_database": "SHOW TABLES ON *.*", "no_system": "SELECT ON system.*",
	} {
		result := e.probeServer(e.connectAs(name))
		assert.Equal(e, name, result.Failure, safety.AccessDenied)
		assert.Contains(e, result.Error, "run GRANT "+grant+" TO `"+name+"`")
	}
	assert.Equal(e, "MissingGrants", e.probeServer(e.connectAs("no_flush")).MissingGrants,
		[]string{"OPTIMIZE", "SYSTEM FLUSH DISTRIBUTED"})

	s := e.connectAs("readonly")
	result := e.probeServer(s)
	assert.Equal(e, "BufferedRows of a read-only user", result.BufferedRows, 2)
	assert.NoError(e, s.RunCheckQuery(t.Context(), "SELECT 1 WHERE 0"))
	assert.ErrorContains(t, s.FlushPendingWrites(t.Context(), result.Tables, time.Minute), "readonly")
}

func TestUsersCheckPassesOnlyWithNoRowAndCannotWrite(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	e.createBufferedRows()
	s := e.connectAs("default")
	for _, query := range []string{
		"SELECT * FROM " + quotedTable + ";\n",
		"WITH 0 AS no SELECT 1 WHERE no -- why",
		"SELECT 1 WHERE '?' = '$1' SETTINGS max_threads = 1",
	} {
		assert.NoError(e, s.RunCheckQuery(t.Context(), query))
	}
	assert.ErrorContains(t, s.RunCheckQuery(t.Context(), "SELECT 'late', toNullable(3), [1] FROM system.numbers"),
		"it returned a row: late, 3, [1]")
	assert.ErrorContains(t, s.RunCheckQuery(t.Context(), "SELECT throwIf(1, 'broken')"), "broken")
	for _, query := range []string{"SELEKT 1", "DROP TABLE " + quotedTable} {
		assert.ErrorIs(t, s.RunCheckQuery(t.Context(), query), probe.ErrSyntax)
	}
	assert.Equal(e, "the table exists", e.mustQuery("EXISTS TABLE "+quotedTable), "1")
}

func TestUninitializedReplicaIsReportedAsReadOnlyWithZeroLag(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	e.startZooKeeper()
	e.mustQuery("CREATE DATABASE " + quotedDatabase + " ENGINE = Atomic")
	e.waitUntil("ZooKeeper", func() bool {
		_, err := e.query("CREATE TABLE IF NOT EXISTS " + quotedTable +
			" (n UInt64) ENGINE = ReplicatedMergeTree('/t', 'r') ORDER BY n")
		return err == nil
	})
	s := e.connectAs(documentedUser)
	result := e.probeServer(s)
	assert.Equal(t, "replicated tables", len(result.ReplicatedTables.All()), 1)
	assert.Equal(t, "ReplicaStatuses", result.ReplicaStatuses,
		[]safety.ReplicaStatus{{Table: "it's a.b.日志 `x`", ReadOnly: true, Uninitialized: true}})

	var capturedTables []string
	watermark, err := s.CaptureWatermark(t.Context(), func(table string) bool {
		capturedTables = append(capturedTables, table)
		return false
	})
	assert.NoError(t, err)
	assert.Equal(t, "tables in the watermark", capturedTables, []string{"it's a.b.日志 `x`"})
	backlog, err := watermark.NewSyncTracker().ReadBacklog(t.Context(), s)
	assert.NoError(t, err)
	assert.Equal(t, "backlog of an empty log", backlog, safety.Backlog{})
}

func TestBrokenPartIsCounted(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	part := e.createTableOnDisk("t")
	s := e.connectAs(documentedUser)
	countBrokenParts := func() int {
		n, err := s.CountBrokenParts(t.Context())
		assert.NoError(t, err)
		return n
	}
	assert.Equal(t, "broken parts", countBrokenParts(), 0)
	e.mustQuery("DETACH TABLE db.t SYNC")
	assert.NoError(t, os.WriteFile(filepath.Join(part, "checksums.txt"), []byte("corrupt"), 0o600))
	e.mustQuery("ATTACH TABLE db.t")
	assert.Equal(t, "broken parts after the corruption", countBrokenParts(), 1)
}

func TestRunningBackupIsReported(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	e.createTableOnDisk("t")
	s := e.connectAs(documentedUser)
	assert.Equal(t, "backups", e.probeServer(s).RunningBackups, 0)
	e.mustQuery(fmt.Sprintf("BACKUP TABLE db.t TO File('%s/backups/one') SETTINGS max_backup_bandwidth = 1 ASYNC",
		e.directory))
	assert.Equal(t, "running backups", e.probeServer(s).RunningBackups, 1)
}

// createTableOnDisk creates a table in the database db, and returns the directory of its only part.
func (e *engine) createTableOnDisk(name string) string {
	e.Helper()
	return e.mustQuery("CREATE DATABASE IF NOT EXISTS db ENGINE = Atomic",
		"CREATE TABLE db."+name+" ENGINE = MergeTree ORDER BY n AS SELECT rand64() AS n FROM numbers(1000)",
		"SELECT path FROM system.parts WHERE database = 'db' AND table = '"+name+"'")
}

func BenchmarkProbeHostWith5000Tables(b *testing.B) {
	e := startEngine(b)
	e.mustQuery("CREATE DATABASE db ENGINE = Atomic")
	for i := range 5000 {
		e.mustQuery(fmt.Sprintf("CREATE TABLE db.t%d (n UInt64) ENGINE = MergeTree ORDER BY n", i))
	}
	s := e.connectAs(documentedUser)
	assert.Equal(e, "tables", len(e.probeServer(s).Tables.All()), 5000)
	b.ReportAllocs()
	for b.Loop() {
		assert.Equal(e, "error", s.ProbeHealth(b.Context()).Error, "")
	}
}
