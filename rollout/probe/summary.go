package probe

import (
	"context"
	"strings"
)

// Each part of the summary query returns rows of a kind, a name and a number, and reads only from memory.
// Every aggregate is wrapped in ifNull, for a profile with aggregate_functions_null_for_empty.
const (
	tablesDigestPart   = "SELECT 'tables', '', toUInt64(ifNull(sum(" + tableHash + "), 0)) " + localTablesClause
	replicasDigestPart = "SELECT 'replicas', '', toUInt64(ifNull(sum(" + replicaHash + "), 0)) " + localReplicasClause

	memoryDatabasesPart = "SELECT 'memory-database', name, toUInt64(0) " + memoryDatabasesClause
	backupsPart         = `SELECT 'backups', '', toUInt64(ifNull(count(), 0)) FROM system.backups
		WHERE status IN ('CREATING_BACKUP', 'RESTORING')`
	// system.backups omits this host's share of another host's BACKUP ON CLUSTER, but that occupies a thread.
	backupThreadsPart = `SELECT 'backups', '', toUInt64(greatest(value, 0)) FROM system.metrics
		WHERE metric IN ('BackupsThreadsActive', 'RestoreThreadsActive')`
	ddlQueuePart = `SELECT 'ddl-queue', '', toUInt64(greatest(value, 0)) FROM system.metrics
		WHERE metric = 'MaxDDLEntryID'`
	replicatedDatabasesPart = `SELECT 'replicated-database', database, toUInt64(is_readonly)
		FROM system.database_replicas`
)

// summary is what every probe reads, in one round trip. It determines which other queries are necessary.
type summary struct {
	tablesDigest, replicasDigest uint64

	hasMemoryDatabase   bool
	runningBackupCount  int
	lastDDLEntry        uint64 // of the ON CLUSTER queue; zero if the server has seen none since it started
	replicatedDatabases []replicatedDatabase
	isDefaultDiskFull   bool
	fullStoragePolicies []string
}

type replicatedDatabase struct {
	name       string
	isReadOnly bool
}

func (f *features) buildSummaryQuery() string {
	parts := []string{tablesDigestPart, replicasDigestPart, memoryDatabasesPart}
	if f.hasSystemObject("backups") {
		parts = append(parts, backupsPart, backupThreadsPart)
	}
	if f.hasSystemObject("distributed_ddl_queue") {
		parts = append(parts, ddlQueuePart)
	}
	if f.hasSystemObject("database_replicas") {
		parts = append(parts, replicatedDatabasesPart)
	}
	return strings.Join(append(parts, f.listDiskParts()...), " UNION ALL ")
}

func (s *Server) readSummary(ctx context.Context) (summary, error) {
	var (
		result     summary
		kind, name string
		value      uint64
	)
	err := s.queryRows(ctx, s.features.buildSummaryQuery(), func() {
		switch kind {
		case "tables":
			result.tablesDigest = value
		case "replicas":
			result.replicasDigest = value
		case "memory-database":
			result.hasMemoryDatabase = true
		case "backups":
			result.runningBackupCount = max(result.runningBackupCount, int(value))
		case "ddl-queue":
			result.lastDDLEntry = value
		case "replicated-database":
			result.replicatedDatabases = append(result.replicatedDatabases, replicatedDatabase{name, value != 0})
		case "available-bytes":
			result.isDefaultDiskFull = value < minAvailableBytes
		case "full-policy":
			result.fullStoragePolicies = append(result.fullStoragePolicies, name)
		}
	}, &kind, &name, &value)
	return result, err
}
