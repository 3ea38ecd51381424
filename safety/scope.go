package safety

import (
	"slices"
	"strings"
)

// A scope is the part of a schema that a fault affects or a waiver covers: DATABASE.TABLE, DATABASE.* for a database
// and all its tables, or DDLQueueScope.
const (
	// DDLQueueScope is the queue of ON CLUSTER statements.
	DDLQueueScope       = "system.distributed_ddl_queue"
	databaseScopeSuffix = ".*"
)

// NewDatabaseScope returns the scope of a database and all its tables.
func NewDatabaseScope(database string) string { return database + databaseScopeSuffix }

// ScopeCovers reports whether inner equals scope, or is a table of the database that scope names.
func ScopeCovers(scope, inner string) bool {
	database, isDatabase := strings.CutSuffix(scope, databaseScopeSuffix)
	return scope == inner || isDatabase && strings.HasPrefix(inner, database+".")
}

func describeScope(scope string) string {
	if scope == DDLQueueScope {
		return "the ON CLUSTER queue"
	}
	if database, isDatabase := strings.CutSuffix(scope, databaseScopeSuffix); isDatabase {
		return "database " + database
	}
	return "table " + scope
}

// WaivesTable reports whether a waiver of rule covers scope.
func (p Policy) WaivesTable(rule Rule, scope string) bool {
	return slices.ContainsFunc(p.Waivers, func(w Waiver) bool { return w.Rule == rule && ScopeCovers(w.Scope, scope) })
}

// HasScope reports whether scope covers something that the server has.
func (result *ProbeResult) HasScope(scope string) bool {
	isCovered := func(inner string) bool { return ScopeCovers(scope, inner) }
	// The prefix avoids building the name of each of thousands of tables.
	hasTable := func(t Table) bool { return strings.HasPrefix(scope, t.Database) && isCovered(t.String()) }
	return scope == DDLQueueScope || slices.ContainsFunc(result.NonEmptyMemoryTables, isCovered) ||
		slices.ContainsFunc(result.DDLLogs, func(log DDLLog) bool { return isCovered(log.Scope) }) ||
		slices.ContainsFunc(result.Tables.All(), hasTable)
}
