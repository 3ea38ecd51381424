package probe

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// logQuery sends several Keeper requests for each table that a condition on database and table leaves.
	logQuery = `SELECT database, table, zookeeper_path, toUInt64(log_max_index), toUInt64(log_pointer),
		toUInt8(is_session_expired = 0 AND total_replicas > 0) FROM system.replicas`
	queueQuery = `SELECT database, table, node_name, last_exception, postpone_reason FROM system.replication_queue
		WHERE type IN ('GET_PART', 'ATTACH_PART', 'REPLACE_RANGE') ORDER BY database, table, node_name`

	// logBatchSize is the number of tables in one logQuery. Each batch has its own timeout, so the total time limit
	// grows with the number of tables.
	logBatchSize = 200
)

// logPosition is one replica's position in a table's replication log.
type logPosition struct {
	table                   string
	path                    string
	logMaxIndex, logPointer uint64 // the log's last entry, and the first not yet copied to the queue
	hasSession              bool   // if false, both numbers are zero and invalid
}

// readLogPositions returns the positions of tables, by path. It omits a table that has been dropped.
func (s *Server) readLogPositions(ctx context.Context, tables []replicatedTable) (map[string]logPosition, error) {
	positions := make(map[string]logPosition, len(tables))
	for _, batch := range splitIntoBatches(tables) {
		var names []string
		for _, t := range batch {
			names = append(names, t.Name)
		}
		query := logQuery + " WHERE database = " + quoteString(batch[0].Database) + " AND table IN " + quoteStringList(names)
		err := s.withConnection(ctx, slowQueryTimeout, func(ctx context.Context) error {
			var (
				p          logPosition
				t          safety.Table
				hasSession uint8
			)
			return s.queryRows(ctx, query, func() {
				p.table, p.hasSession = t.String(), hasSession != 0
				positions[p.path] = p
			}, &t.Database, &t.Name, &p.path, &p.logMaxIndex, &p.logPointer, &hasSession)
		})
		if err != nil {
			return nil, err
		}
	}
	return positions, nil
}

// splitIntoBatches returns runs of at most logBatchSize tables of one database.
func splitIntoBatches(tables []replicatedTable) [][]replicatedTable {
	var batches [][]replicatedTable
	start := 0
	for end := 1; end <= len(tables); end++ {
		if end == len(tables) || end-start == logBatchSize || tables[end].Database != tables[start].Database {
			batches = append(batches, tables[start:end])
			start = end
		}
	}
	return batches
}

// Watermark is the end of every replication log at one time. Under constant inserts
// a replica's queue is never empty, but the replica does reach a fixed watermark.
type Watermark struct {
	source    *Server
	positions []logPosition
}

// CaptureWatermark returns the current end of the log of each table for which skip returns false. It may omit the
// tables in which all of replicas already have the parts of s, so only those replicas may then be tracked.
func (s *Server) CaptureWatermark(
	ctx context.Context, skip func(table string) bool, replicas ...*Server,
) (Watermark, error) {
	tables, err := s.listReplicatedTables(ctx)
	if err != nil {
		return Watermark{}, err
	}
	tables = slices.DeleteFunc(tables, func(t replicatedTable) bool { return skip(t.String()) })
	tables, err = s.removeSyncedTables(ctx, tables, replicas)
	if err != nil {
		return Watermark{}, err
	}
	positions, err := s.readLogPositions(ctx, tables)
	if err != nil {
		return Watermark{}, err
	}
	watermark := Watermark{source: s}
	for _, t := range tables {
		position, found := positions[t.path]
		if !found {
			// It was renamed or dropped meanwhile. If the source still has it, the replica's end of the log applies.
			position = logPosition{table: t.String(), path: t.path}
		}
		watermark.positions = append(watermark.positions, position)
	}
	return watermark, nil
}

// SyncTracker tracks one replica until it has fetched every entry up to a Watermark.
type SyncTracker struct {
	mu             sync.Mutex // a canceled ReadBacklog may still be running
	watermark      Watermark
	uncopied       []logPosition        // of the watermark, where the replica has not yet copied the log that far
	pendingEntries sets.Set[queueEntry] // nil until uncopied is empty
}

type queueEntry struct{ table, node string }

// NewSyncTracker returns a tracker for one replica.
func (w Watermark) NewSyncTracker() *SyncTracker {
	return &SyncTracker{watermark: w, uncopied: slices.Clone(w.positions)}
}

// ReadBacklog returns the entries up to the watermark that replica has not fetched.
// It reads from Keeper only for the tables that were behind at the previous call.
func (c *SyncTracker) ReadBacklog(ctx context.Context, replica *Server) (safety.Backlog, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pendingEntries != nil {
		return c.countUnfetchedEntries(ctx, replica, nil)
	}
	if len(c.watermark.positions) == 0 {
		return safety.Backlog{}, nil
	}
	tables, err := replica.listReplicatedTables(ctx)
	if err != nil {
		return safety.Backlog{}, err
	}
	positions, err := replica.readLogPositions(ctx, filterByPath(tables, c.uncopied))
	if err != nil {
		return safety.Backlog{}, err
	}
	backlog, isTableMissing := c.countUncopiedEntries(positions)
	switch {
	case isTableMissing:
		return backlog, c.removeDroppedTables(ctx)
	case backlog.Entries > 0:
		return backlog, nil
	}
	// A copied entry may not be fetched yet. The queue must be read after the log pointers, not before.
	return c.countUnfetchedEntries(ctx, replica, filterByPath(tables, c.watermark.positions))
}

// filterByPath returns the tables that have the path of one of positions.
func filterByPath(tables []replicatedTable, positions []logPosition) []replicatedTable {
	paths := make(sets.Set[string], len(positions))
	for _, p := range positions {
		paths.Insert(p.path)
	}
	return slices.DeleteFunc(slices.Clone(tables), func(t replicatedTable) bool { return !paths.Has(t.path) })
}

// removeDroppedTables stops tracking the tables that the source no longer has, which would never leave the backlog.
func (c *SyncTracker) removeDroppedTables(ctx context.Context) error {
	tables, err := c.watermark.source.listReplicatedTables(ctx)
	if err != nil {
		return err
	}
	paths := make(sets.Set[string], len(tables))
	for _, t := range tables {
		paths.Insert(t.path)
	}
	c.uncopied = slices.DeleteFunc(c.uncopied, func(p logPosition) bool { return !paths.Has(p.path) })
	return nil
}

// countUncopiedEntries counts the log entries that the replica has not copied to its queue, and removes the tables
// that have none from uncopied. It reports whether the replica lacks one of the tables.
func (c *SyncTracker) countUncopiedEntries(positions map[string]logPosition) (backlog safety.Backlog, isMissing bool) {
	var remaining []logPosition
	for _, source := range c.uncopied {
		p, found := positions[source.path]
		if !source.hasSession && p.hasSession {
			// The source has committed nothing since it lost its session, so the replica's logMaxIndex covers its writes.
			source.logMaxIndex, source.logPointer, source.hasSession = p.logMaxIndex, p.logPointer, true
		}
		requiredPointer := source.logMaxIndex + 1
		if source.logMaxIndex == 0 {
			requiredPointer = source.logPointer // an empty log, and a log of one entry, both end at zero
		}
		entries, cause := 1, ""
		switch {
		case !found:
			cause, isMissing = "it has no replica of that table", true
		case !p.hasSession:
			cause = "the log cannot be read without a Keeper session"
		case p.logPointer < requiredPointer:
			entries, cause = int(requiredPointer-p.logPointer), "it has not read the log yet"
		default:
			continue
		}
		remaining = append(remaining, source)
		backlog = safety.Backlog{Entries: backlog.Entries + entries, Table: source.table, Cause: cause}
	}
	c.uncopied = remaining
	return backlog, isMissing
}

// countUnfetchedEntries counts the pendingEntries that are still in the queue. The first call receives the replica's
// tables, and sets pendingEntries to all of their entries, so later entries do not count.
func (c *SyncTracker) countUnfetchedEntries(
	ctx context.Context, replica *Server, tables []replicatedTable,
) (safety.Backlog, error) {
	trackedTables := make(sets.Set[string], len(tables))
	for _, t := range tables {
		trackedTables.Insert(t.String())
	}
	var (
		backlog   safety.Backlog
		remaining sets.Set[queueEntry]
	)
	err := replica.withConnection(ctx, slowQueryTimeout, func(ctx context.Context) error {
		var (
			t                          safety.Table
			node, exception, postponed string
		)
		backlog, remaining = safety.Backlog{}, sets.New[queueEntry]()
		return replica.queryRows(ctx, queueQuery, func() {
			if entry := (queueEntry{t.String(), node}); c.pendingEntries.Has(entry) || trackedTables.Has(entry.table) {
				remaining.Insert(entry)
				if backlog.Cause == "" {
					backlog.Table, backlog.Cause = entry.table, getFirstLine(exception+" "+postponed)
				}
			}
		}, &t.Database, &t.Name, &node, &exception, &postponed)
	})
	if err != nil {
		return safety.Backlog{}, fmt.Errorf("reading the replication queue: %w", err)
	}
	c.pendingEntries, backlog.Entries = remaining, len(remaining)
	return backlog, nil
}
