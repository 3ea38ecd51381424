package probe

import (
	"context"
	"slices"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// maxTablesWithoutComparison is the table count up to which reading every log from Keeper is cheaper than listing
// the parts of every replica.
const maxTablesWithoutComparison = 16

// Both queries read only from memory.
const (
	replicatedTablesQuery = "SELECT database, table, zookeeper_path " + localReplicasClause + " ORDER BY database, table"
	partDigestsQuery      = `SELECT database, table, sum(cityHash64(name)) FROM system.parts WHERE active
		GROUP BY database, table`
)

// replicatedTable is a table and its path in Keeper. Replicas of one table share the path, and may differ in name.
type replicatedTable struct {
	safety.Table
	path string
}

func (s *Server) listReplicatedTables(ctx context.Context) (tables []replicatedTable, err error) {
	err = s.withConnection(ctx, slowQueryTimeout, func(ctx context.Context) error {
		var t replicatedTable
		tables = nil
		return s.queryRows(ctx, replicatedTablesQuery, func() { tables = append(tables, t) }, &t.Database, &t.Name, &t.path)
	})
	return tables, err
}

// readPartDigests returns a digest of the names of each table's active parts, by path. It is zero for an empty table.
func (s *Server) readPartDigests(ctx context.Context, tables []replicatedTable) (map[string]uint64, error) {
	byTable := make(map[safety.Table]uint64, len(tables))
	err := s.withConnection(ctx, slowQueryTimeout, func(ctx context.Context) error {
		var (
			t      safety.Table
			digest uint64
		)
		clear(byTable)
		return s.queryRows(ctx, partDigestsQuery, func() { byTable[t] = digest }, &t.Database, &t.Name, &digest)
	})
	byPath := make(map[string]uint64, len(tables))
	for _, t := range tables {
		byPath[t.path] = byTable[t.Table]
	}
	return byPath, err
}

// removeSyncedTables returns tables without those in which s and every one of replicas have the same active parts.
// Keeper assigns the part names, so equal names mean equal rows, and the log has nothing to add.
func (s *Server) removeSyncedTables(
	ctx context.Context, tables []replicatedTable, replicas []*Server,
) ([]replicatedTable, error) {
	if len(tables) <= maxTablesWithoutComparison || len(replicas) == 0 {
		return tables, nil
	}
	synced, err := s.readPartDigests(ctx, tables)
	if err != nil {
		return nil, err
	}
	for _, replica := range replicas {
		if replica == s {
			continue
		}
		digests := replica.tryReadPartDigests(ctx)
		for path, expected := range synced {
			if actual, found := digests[path]; !found || actual != expected {
				delete(synced, path)
			}
		}
	}
	return slices.DeleteFunc(tables, func(t replicatedTable) bool {
		_, isSynced := synced[t.path]
		return isSynced
	}), nil
}

// tryReadPartDigests returns nil after an error. Every log is then compared, and another replica may still suffice.
func (s *Server) tryReadPartDigests(ctx context.Context) map[string]uint64 {
	tables, err := s.listReplicatedTables(ctx)
	if err != nil {
		return nil
	}
	digests, err := s.readPartDigests(ctx, tables)
	if err != nil {
		return nil
	}
	return digests
}
