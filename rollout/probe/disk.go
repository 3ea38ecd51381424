package probe

import (
	"context"
	"fmt"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// minAvailableBytes is the size below which a disk counts as full. An insert reserves at least 1 MiB, and the free
	// space of a full disk fluctuates by a few MiB as failed writes are removed.
	minAvailableBytes = 16 << 20

	// availableBytesPart covers the default disk, less its keep_free_space_bytes. That disk holds the metadata.
	availableBytesPart = `SELECT 'available-bytes', '', toUInt64(filesystemAvailable())`
	// An insert moves on to the next disk or volume of its policy, so it fails only if all of them are full.
	// The argument is a condition on system.disks.
	fullPoliciesPartFormat = "SELECT 'full-policy', policy_name, toUInt64(0) " +
		`FROM system.storage_policies ARRAY JOIN disks AS disk_name GROUP BY policy_name
		HAVING min(disk_name IN (SELECT name FROM system.disks WHERE %s)) = 1`
)

// listDiskParts returns the parts of the summary query that detect a full disk, which system.replicas does not show
// while replication is idle.
func (f *features) listDiskParts() []string {
	var parts []string
	if f.filesystemAvailable {
		parts = append(parts, availableBytesPart)
	}
	if f.hasSystemObject("disks") && f.hasSystemObject("storage_policies") {
		isFull := fmt.Sprint("free_space < ", minAvailableBytes)
		if f.hasSystemObject("disks.is_read_only") {
			isFull += " AND NOT is_read_only" // such a disk, like a web disk, is not meant to take writes
		}
		parts = append(parts, fmt.Sprintf(fullPoliciesPartFormat, isFull))
	}
	return parts
}

// readDiskSpace ignores a full storage policy that no table uses.
func (s *Server) readDiskSpace(ctx context.Context, summary summary, result *safety.ProbeResult) error {
	result.DiskFull = summary.isDefaultDiskFull
	if result.DiskFull || len(summary.fullStoragePolicies) == 0 {
		return nil
	}
	query := "SELECT storage_policy " + localTablesClause +
		" AND storage_policy IN " + quoteStringList(summary.fullStoragePolicies) + " ORDER BY storage_policy LIMIT 1"
	return s.queryRows(ctx, query, func() { result.DiskFull = true }, &result.FullStoragePolicy)
}
