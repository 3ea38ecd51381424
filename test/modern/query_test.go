package modern

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// runQuery returns the rows of query as JSON.
func (e *engine) runQuery(user string, query probe.Query) (string, error) {
	var rows [][]any
	err := e.connectAs(user).RunQuery(e.Context(), query, probe.Result{
		OnColumns: func([]string) error { return nil },
		OnRow: func(values []any) error {
			rows = append(rows, values)
			return nil
		},
	})
	text, marshalErr := json.Marshal(rows)
	assert.NoError(e, marshalErr)
	return string(text), err
}

func TestServerRejectsWritesOfAReadOnlyQuery(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	e.createTableOnDisk("t")
	for _, user := range []string{"default", "readonly"} {
		for _, text := range []string{
			"DROP TABLE db.t", "INSERT INTO db.t SELECT 1", "WITH 1 AS a INSERT INTO db.t SELECT a",
			"SYSTEM STOP MERGES db.t", "SYSTEM DROP DNS CACHE", "SELECT 1 SETTINGS readonly = 0",
			"SELECT * FROM sqlite('created.db', 't')", "SELECT * FROM executable('script', 'CSV', 'a Int8')",
		} {
			_, err := e.runQuery(user, probe.Query{Text: text})
			assert.ErrorContains(t, err, "readonly mode")
		}
	}
	assert.Equal(t, "row count", e.mustQuery("SELECT count() FROM db.t"), "1000")

	_, err := e.runQuery("readonly2", probe.Query{Text: "SELECT 1"})
	assert.ErrorContains(t, err, "has readonly=2")

	_, err = e.runQuery("default", probe.Query{Text: "INSERT INTO db.t VALUES (1)", AllowWrites: true})
	assert.NoError(t, err)
	assert.Equal(t, "row count after a write", e.mustQuery("SELECT count() FROM db.t"), "1001")
}

// If a case stops taking effect, the server has closed that gap, and CheckReadOnly still protects older ones.
func TestCheckReadOnlyRejectsTheWritesThatTheServerAllows(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	e.createTableOnDisk("t")
	backupPath := filepath.Join(e.directory, "backups", "one")
	backup := "BACKUP TABLE db.t TO File('" + backupPath + "')"
	readFile := "SELECT * FROM (SELECT * FROM file('" + e.writeFile("a.csv", "7") + "', 'CSV', 'a Int8') SETTINGS readonly = 0)"
	for _, text := range []string{backup, readFile} {
		_, err := e.runQuery("default", probe.Query{Text: text})
		assert.NoError(t, err)
		assert.Equal(t, "CheckReadOnly rejects "+text, probe.CheckReadOnly(text) != nil, true)
	}
	_, err := os.Stat(backupPath)
	assert.NoError(t, err)
}

func TestQueryConvertsEveryColumnType(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	for expression, expected := range map[string]string{
		"NULL, toNullable(1), toLowCardinality('a'), true": `null,1,"a",true`,
		"toUInt64(-1), toInt128(-5), toDecimal64(1.25, 2)": `18446744073709551615,-5,1.25`,
		"toFloat32(0.1), 1e30, nan, -inf":                  `0.1,1e+30,"nan","-inf"`,
		"toDate32('2020-01-02'), toDateTime64('2020-01-02 03:04:05.678', 3, 'Asia/Tokyo')": `"2020-01-02",` +
			`"2020-01-02 03:04:05.678"`,
		"[1, NULL], (1, 'a'), map(1, [2]), CAST('a', 'Enum(\\'a\\' = 1)')": `[1,null],[1,"a"],{"1":[2]},"a"`,
		"toIPv4('127.0.0.1'), toUUID('00000000-0000-0000-0000-000000000001')": `"127.0.0.1",` +
			`"00000000-0000-0000-0000-000000000001"`,
		"CAST('a', 'Variant(String, UInt8)')": `"a"`,
	} {
		actual, err := e.runQuery("default", probe.Query{Text: "SELECT " + expression})
		assert.NoError(t, err)
		assert.Equal(t, expression, actual, "[["+expected+"]]")
	}
	for _, table := range []string{"processes", "settings", "parts", "tables", "replicas", "disks", "errors"} {
		_, err := e.runQuery("default", probe.Query{Text: "SELECT * FROM system." + table})
		assert.NoError(t, err)
	}
}
