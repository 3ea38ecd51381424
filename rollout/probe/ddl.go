package probe

import (
	"context"
	"slices"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// databaseLogsQuery sends a few Keeper requests for each Replicated database. If they fail, both numbers are zero.
const databaseLogsQuery = `SELECT database, toUInt64(log_ptr), toUInt64(max_log_ptr) FROM system.database_replicas
	ORDER BY database`

// readDDLLogs sets result.DDLLogs.
func (s *Server) readDDLLogs(ctx context.Context, summary summary, result *safety.ProbeResult) error {
	if summary.lastDDLEntry > 0 {
		result.DDLLogs = append(result.DDLLogs, safety.DDLLog{Scope: safety.DDLQueueScope, Applied: summary.lastDDLEntry})
	}
	databases := summary.replicatedDatabases
	isReadOnly := func(database replicatedDatabase) bool { return database.isReadOnly }
	// Without a Keeper session, databaseLogsQuery could block until the probe times out.
	if len(databases) == 0 || slices.ContainsFunc(databases, isReadOnly) ||
		!s.features.hasSystemObject("database_replicas.log_ptr") {
		for _, database := range databases {
			log := safety.DDLLog{Scope: safety.NewDatabaseScope(database.name), ReadOnly: database.isReadOnly}
			result.DDLLogs = append(result.DDLLogs, log)
		}
		return nil
	}
	var (
		database string
		log      safety.DDLLog
	)
	return s.queryRows(ctx, databaseLogsQuery, func() {
		log.Scope = safety.NewDatabaseScope(database)
		result.DDLLogs = append(result.DDLLogs, log)
	}, &database, &log.Applied, &log.End)
}
