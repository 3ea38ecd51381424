package probe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

const (
	readOnlyLevelQuery = "SELECT value FROM system.settings WHERE name = 'readonly'"
	// maxBlockRows limits the rows that the driver decodes at once. It is one granule of a MergeTree table.
	maxBlockRows = 8192
)

// Query is a statement that the user wrote.
type Query struct {
	Text string
	// AllowWrites omits the setting readonly=1. That setting is not sufficient by itself: see CheckReadOnly.
	AllowWrites bool
}

// Result receives the result of a Query. A statement that has no result calls neither function.
type Result struct {
	OnColumns func(names []string) error
	OnRow     func(values []any) error // see convertValue for the types
}

// RunQuery runs query once, on a connection of its own, and streams its rows to result. It has no timeout, and it
// never retries. The server assigns the query ID, so the query drain waits for it, and the log shows it.
func (s *Server) RunQuery(ctx context.Context, query Query, result Result) error {
	dedicated := s.newDedicatedConnection()
	defer dedicated.Close()
	dedicated.database = ""
	// The driver would convert a deadline of ctx to max_execution_time, which a read-only user may not set.
	driverCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()

	err := dedicated.connect(ctx)
	var settings clickhouse.Settings
	if err == nil && !query.AllowWrites {
		settings, err = dedicated.getReadOnlySettings(driverCtx)
	}
	if err != nil {
		return errors.New(newFailedResult(dedicated.translateError(err)).Error)
	}
	rows, err := dedicated.conn.Query(clickhouse.Context(driverCtx, clickhouse.WithSettings(settings)), query.Text)
	if err == io.EOF { //nolint:errorlint // only the unwrapped value means that the statement has no result
		return nil
	}
	if err != nil {
		return describeQueryError(err)
	}
	defer rows.Close()
	defer cancel() // otherwise Close would read the rest of the result
	if getFirstKeyword(query.Text) == "INSERT" && len(rows.Columns()) > 0 {
		return errors.New("the server expects the rows from the client, and none were sent; use INSERT ... SELECT")
	}
	return describeQueryError(streamRows(rows, result))
}

// getReadOnlySettings returns the settings that give a query the level readonly=1.
func (s *Server) getReadOnlySettings(ctx context.Context) (clickhouse.Settings, error) {
	var level string
	if err := s.queryRow(ctx, readOnlyLevelQuery, &level); err != nil {
		return nil, err
	}
	switch level {
	case "0":
		return clickhouse.Settings{"readonly": 1, "max_block_size": maxBlockRows}, nil
	case "1":
		return clickhouse.Settings{}, nil
	}
	return nil, fmt.Errorf("SQL user %q has readonly=%s, which allows table functions such as executable() and cannot be "+
		"changed to 1; pass --write to run the query at that level, or use another --sql-user", s.credentials.User, level)
}

func streamRows(rows driver.Rows, result Result) error {
	if err := result.OnColumns(rows.Columns()); err != nil {
		return err
	}
	columns := rows.ColumnTypes()
	readRow := func(scan func(...any) error) ([]any, error) {
		values := make([]any, len(columns))
		for i, column := range columns {
			values[i] = reflect.New(column.ScanType()).Interface()
		}
		if err := scan(values...); err != nil {
			return nil, err
		}
		for i, column := range columns {
			values[i] = convertValue(reflect.ValueOf(values[i]), column.DatabaseTypeName())
		}
		return values, nil
	}
	for rows.Next() {
		values, err := readRow(rows.Scan)
		if err != nil {
			return err
		}
		if err := result.OnRow(values); err != nil {
			return err
		}
	}
	if totals, err := readRow(rows.Totals); err == nil { // the row of WITH TOTALS
		return errors.Join(result.OnRow(totals), rows.Err())
	}
	return rows.Err()
}

// describeQueryError shortens a server exception to its first line.
func describeQueryError(err error) error {
	if getErrorCode(err) != 0 {
		return serverError{err}
	}
	return err
}

// A current server postpones the entries of stopped fetches, and 18.16 attempts them and records an exception.
const stoppedFetchesQuery = `SELECT count() FROM system.replication_queue
	WHERE postpone_reason LIKE '%fetches are cancelled%' OR last_exception LIKE '%Fetching of part was cancelled%'`

// AreFetchesStopped reports whether SYSTEM STOP FETCHES holds an entry of a replication queue.
func (s *Server) AreFetchesStopped(ctx context.Context) (bool, error) {
	var entryCount uint64
	err := s.withConnection(ctx, probeTimeout, func(ctx context.Context) error {
		return s.queryRow(ctx, stoppedFetchesQuery, &entryCount)
	})
	return entryCount > 0, err
}
