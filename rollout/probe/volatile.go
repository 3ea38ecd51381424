package probe

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// A Memory database stores no metadata, so a restart loses its tables, whatever their engines.
	memoryDatabasesClause = `FROM system.databases
		WHERE engine = 'Memory' AND name NOT IN ('system', 'information_schema', 'INFORMATION_SCHEMA')`
	memoryDatabaseTablesClause = "FROM system.tables WHERE database IN (SELECT name " + memoryDatabasesClause + ")" +
		" AND match(engine, '^(Memory|Join|Set)$|(Log|MergeTree)$')"
	memoryTablesClause = localTablesClause + " AND engine = 'Memory'"
	// engine_full is read from disk, so this clause is separate from memoryTablesClause.
	nonPersistentTablesClause = localTablesClause +
		` AND engine IN ('Join', 'Set') AND match(engine_full, 'persistent = \'?(0|false)')`

	refreshableViewsQuery = `SELECT database, toString(uuid), create_table_query FROM system.tables
		WHERE engine = 'MaterializedView' AND uuid IN (SELECT uuid FROM system.view_refreshes)`
)

// readVolatileTables sets result.NonEmptyMemoryTables. It needs result.Tables.
func (s *Server) readVolatileTables(ctx context.Context, summary summary, result *safety.ProbeResult) error {
	hasEngine := func(engine string) bool { return len(filterByEngine(result.Tables, engine)) > 0 }
	var clauses []string
	if hasEngine("Memory") {
		clauses = append(clauses, memoryTablesClause)
	}
	if hasEngine("Join") || hasEngine("Set") {
		clauses = append(clauses, nonPersistentTablesClause)
	}
	if summary.hasMemoryDatabase {
		clauses = append(clauses, memoryDatabaseTablesClause)
	}
	if len(clauses) == 0 {
		return nil
	}
	tables, err := s.listNonEmptyTables(ctx, clauses)
	if err != nil || len(tables) == 0 {
		return err
	}
	var refreshTargets []safety.Table
	if hasEngine("MaterializedView") && s.features.hasSystemObject("view_refreshes") {
		refreshTargets, err = s.listRefreshTargets(ctx)
	}
	for _, t := range tables {
		if !slices.Contains(refreshTargets, t) {
			result.NonEmptyMemoryTables = append(result.NonEmptyMemoryTables, t.String())
		}
	}
	slices.Sort(result.NonEmptyMemoryTables)
	return err
}

// listNonEmptyTables returns the tables that one of clauses selects, unless they are known to have no row.
func (s *Server) listNonEmptyTables(ctx context.Context, clauses []string) ([]safety.Table, error) {
	hasRowCounts := s.features.hasSystemObject("tables.total_rows")
	var selects []string
	for _, clause := range clauses {
		if hasRowCounts {
			clause += " AND ifNull(total_rows, 1) > 0"
		}
		selects = append(selects, "SELECT database, name "+clause)
	}
	var (
		candidates, tables []safety.Table
		t                  safety.Table
	)
	query := strings.Join(selects, " UNION ALL ")
	err := s.queryRows(ctx, query, func() { candidates = append(candidates, t) }, &t.Database, &t.Name)
	if err != nil || hasRowCounts {
		return candidates, err
	}
	for _, t := range candidates {
		query := "SELECT toUInt8(1) FROM " + quoteIdentifier(t.Database, t.Name) + " LIMIT 1"
		if err := s.queryRows(ctx, query, func() { tables = append(tables, t) }, new(uint8)); err != nil {
			return nil, err
		}
	}
	return tables, nil
}

// listRefreshTargets returns the tables whose rows a refreshable view replaces, so that the next refresh restores them.
func (s *Server) listRefreshTargets(ctx context.Context) ([]safety.Table, error) {
	var (
		targets                    []safety.Table
		database, uuid, definition string
	)
	err := s.queryRows(ctx, refreshableViewsQuery, func() {
		if target, ok := parseRefreshTarget(database, uuid, definition); ok {
			targets = append(targets, target)
		}
	}, &database, &uuid, &definition)
	return targets, err
}

const identifierPattern = "(\\w+|`(?:[^`\\\\]|\\\\.)*`)"

var (
	// refreshableViewPattern matches a definition up to its column list, as the server formats it.
	refreshableViewPattern = regexp.MustCompile(`^CREATE MATERIALIZED VIEW ` + identifierPattern + `\.` +
		identifierPattern + ` REFRESH (?:[^(` + "`" + `]|` + identifierPattern + `)*?( APPEND)?` +
		`(?: TO ` + identifierPattern + `\.` + identifierPattern + `)? \(`)
	escapePattern = regexp.MustCompile(`\\(.)`)
)

// parseRefreshTarget returns false for a view with APPEND, whose earlier rows no refresh restores.
// Only the latest servers have the target in a column of system.tables.
func parseRefreshTarget(database, uuid, definition string) (safety.Table, bool) {
	match := refreshableViewPattern.FindStringSubmatch(definition)
	if match == nil {
		return safety.Table{}, false
	}
	appendKeyword, targetDatabase, targetName := match[4], match[5], match[6]
	if targetName == "" {
		return safety.Table{Database: database, Name: ".inner_id." + uuid}, appendKeyword == ""
	}
	return safety.Table{Database: unquoteIdentifier(targetDatabase), Name: unquoteIdentifier(targetName)},
		appendKeyword == ""
}

func unquoteIdentifier(identifier string) string {
	if !strings.HasPrefix(identifier, "`") {
		return identifier
	}
	return escapePattern.ReplaceAllString(identifier[1:len(identifier)-1], "$1")
}
