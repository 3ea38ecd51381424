package probe

import (
	"context"
	"strings"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// codeKeeperException is ClickHouse's code for every error of Keeper.
const codeKeeperException = 999

// readOnlyTableQuery selects one table that is read-only although it has a session. It sends no Keeper request.
const readOnlyTableQuery = `SELECT database, table FROM system.replicas
	WHERE is_readonly AND NOT is_session_expired ORDER BY database, table LIMIT 1`

// readMissingMetadata checks whether Keeper has the nodes of a read-only table. It checks only the first such table,
// to bound the Keeper requests of a probe.
func (s *Server) readMissingMetadata(ctx context.Context, result *safety.ProbeResult) error {
	hasCandidate := false
	for _, status := range result.ReplicaStatuses {
		hasCandidate = hasCandidate || status.ReadOnly && !status.SessionExpired
	}
	if !hasCandidate {
		return nil
	}
	var t safety.Table
	if err := s.queryRow(ctx, readOnlyTableQuery, &t.Database, &t.Name); err != nil || t.Name == "" {
		return err
	}
	// Both columns read the nodes of the table and of this replica. For a missing node,
	// a current server reports zero replicas, and an old one throws an exception.
	query := "SELECT toUInt8(total_replicas = 0 AND NOT is_session_expired), toUInt64(log_pointer) FROM system.replicas" +
		" WHERE database = " + quoteString(t.Database) + " AND table = " + quoteString(t.Name)
	var (
		isMissing  uint8
		logPointer uint64
	)
	err := s.queryRow(ctx, query, &isMissing, &logPointer)
	isKeeperError := getErrorCode(err) == codeKeeperException
	if isMissing != 0 || isKeeperError && strings.Contains(err.Error(), "No node") {
		result.TableWithoutMetadata = t.String()
	}
	if isKeeperError {
		return nil // the other fields of result are complete
	}
	return err
}
