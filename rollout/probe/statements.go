package probe

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// slowQueryTimeout limits the queries that access the disk or Keeper for every table.
const slowQueryTimeout = time.Minute

const (
	runningQuery = "SELECT query_id FROM system.processes WHERE query_id NOT LIKE '" + queryIDPrefix + "%'"
	pendingQuery = `SELECT metric FROM system.metrics
		WHERE metric IN ('PendingAsyncInsert', 'StorageBufferRows', 'DistributedFilesToInsert') AND value > 0`
	bufferFlushQuery = `SELECT event FROM system.events WHERE event = 'StorageBufferFlush' AND value > 0`
	queuedQuery      = `SELECT DISTINCT database, table FROM system.distribution_queue WHERE data_files > 0`
	brokenQuery      = `SELECT ifNull(count(), 0) FROM system.detached_parts
		WHERE reason LIKE 'broken%' OR reason LIKE 'unexpected%'`

	flushAsyncStatement = "SYSTEM FLUSH ASYNC INSERT QUEUE"
)

// ListRunningQueries returns the IDs of the running queries, except the plugin's own.
func (s *Server) ListRunningQueries(ctx context.Context) ([]string, error) {
	return s.queryColumn(ctx, runningQuery)
}

func (s *Server) queryColumn(ctx context.Context, query string) (values []string, err error) {
	err = s.withConnection(ctx, probeTimeout, func(ctx context.Context) error {
		values, err = s.queryStrings(ctx, query)
		return err
	})
	return values, err
}

// FlushPendingWrites flushes async inserts, then Buffer tables, then Distributed queues, because each
// may write to the next. It attempts all of them within timeout, and returns their joined errors.
func (s *Server) FlushPendingWrites(ctx context.Context, tables *safety.TableSet, timeout time.Duration) error {
	metrics, err := s.queryColumn(ctx, pendingQuery)
	if err != nil {
		return err
	}
	buffers := filterByEngine(tables, "Buffer")
	if len(metrics) == 0 && len(buffers) > 0 {
		// StorageBufferRows is zero during a background flush, which OPTIMIZE waits for.
		metrics, err = s.queryColumn(ctx, bufferFlushQuery)
	}
	if err != nil || len(metrics) == 0 {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	dedicated := s.newDedicatedConnection()
	defer dedicated.Close()
	var errs []error
	execStatement := func(statement string) {
		err := dedicated.withConnection(ctx, timeout, func(ctx context.Context) error {
			return dedicated.conn.Exec(ctx, statement)
		})
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", statement, err))
		}
	}
	hasPendingWrites := func(metric string) bool {
		metrics, err := s.queryColumn(ctx, pendingQuery+" AND metric = '"+metric+"'")
		errs = append(errs, err)
		return len(metrics) > 0
	}

	if hasPendingWrites("PendingAsyncInsert") {
		execStatement(flushAsyncStatement)
	}
	// One Buffer table may write into another.
	const maxBufferChainLength = 3
	for range maxBufferChainLength {
		for _, t := range buffers {
			execStatement("OPTIMIZE TABLE " + quoteIdentifier(t.Database, t.Name))
		}
		if !hasPendingWrites("StorageBufferRows") {
			break
		}
	}
	queued, err := s.listQueuedTables(ctx)
	for _, table := range queued {
		execStatement("SYSTEM FLUSH DISTRIBUTED " + table)
	}
	return errors.Join(append(errs, err)...)
}

// listQueuedTables returns the quoted names of the Distributed tables that have unsent files.
func (s *Server) listQueuedTables(ctx context.Context) (tables []string, err error) {
	err = s.withConnection(ctx, probeTimeout, func(ctx context.Context) error {
		tables = nil
		if !s.features.hasSystemObject("distribution_queue") {
			return nil
		}
		var database, name string
		return s.queryRows(ctx, queuedQuery, func() {
			tables = append(tables, quoteIdentifier(database, name))
		}, &database, &name)
	})
	return tables, err
}

// CountBrokenParts counts the parts that the server has detached as broken or unexpected.
func (s *Server) CountBrokenParts(ctx context.Context) (int, error) {
	var parts uint64
	err := s.withConnection(ctx, slowQueryTimeout, func(ctx context.Context) error {
		if !s.features.hasSystemObject("detached_parts") {
			return nil
		}
		return s.queryRow(ctx, brokenQuery, &parts)
	})
	return int(parts), err
}

// ErrSyntax is returned by RunCheckQuery for a query that is not a valid SELECT.
var ErrSyntax = errors.New("not a valid SELECT")

// RunCheckQuery runs the --check-sql query, and returns an error if it fails or returns a row.
func (s *Server) RunCheckQuery(ctx context.Context, query string) error {
	// A subquery cannot write. The line break terminates a trailing comment.
	query = "SELECT * FROM (\n" + strings.TrimRight(query, "; \t\r\n") + "\n) LIMIT 1"
	dedicated := s.newDedicatedConnection()
	defer dedicated.Close()
	dedicated.database = "" // otherwise the table name "events" would resolve to system.events
	err := dedicated.withConnection(ctx, slowQueryTimeout, func(ctx context.Context) error {
		rows, err := dedicated.conn.Query(ctx, query)
		if err != nil {
			return err
		}
		defer rows.Close()
		if !rows.Next() {
			return rows.Err()
		}
		var cells []any
		for _, column := range rows.ColumnTypes() {
			cells = append(cells, reflect.New(column.ScanType()).Interface())
		}
		if err := rows.Scan(cells...); err != nil {
			return fmt.Errorf("it returned a row: %w", err)
		}
		return fmt.Errorf("it returned a row: %s", formatRow(cells))
	})
	if getErrorCode(err) == codeSyntaxError {
		return fmt.Errorf("%w: %w", ErrSyntax, err)
	}
	return err
}

func formatRow(cells []any) string {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		value := reflect.ValueOf(cell)
		for value.Kind() == reflect.Pointer && !value.IsNil() {
			value = value.Elem()
		}
		texts[i] = fmt.Sprint(value)
	}
	return getFirstLine(strings.Join(texts, ", "))
}
