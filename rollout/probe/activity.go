package probe

import (
	"context"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// system.events omits the events that have not occurred.
	countersQuery = `SELECT toString(metric), toUInt64(greatest(value, 0)) FROM system.metrics
		WHERE metric IN ('StorageBufferRows', 'PendingAsyncInsert', 'TCPConnection')
		UNION ALL SELECT toString(event), toUInt64(value) FROM system.events
		WHERE event IN ('StorageBufferFlush', 'AsyncInsertQuery')`
	drainSettingsQuery = `SELECT name, toUInt64OrZero(value) FROM system.server_settings WHERE name IN
		('keep_alive_timeout', 'async_insert_queue_flush_on_shutdown', 'shutdown_wait_unfinished_queries',
		'shutdown_wait_unfinished')`

	// defaultKeepAliveTimeout is the default of the releases that do not publish keep_alive_timeout.
	defaultKeepAliveTimeout = 10 * time.Second
	// minShutdownWait is the shutdown_wait_unfinished from which the server itself counts as draining its queries.
	minShutdownWait = time.Minute
)

// drainSettings are the server settings that the query drain depends on.
type drainSettings struct {
	keepAliveTimeout    time.Duration
	flushesAsyncInserts bool // at shutdown
	waitsForQueries     bool // at shutdown
}

// getDrainSettings queries the server once.
func (s *Server) getDrainSettings(ctx context.Context) (drainSettings, error) {
	if s.features.drainSettings != nil {
		return *s.features.drainSettings, nil
	}
	var values map[string]uint64
	if s.features.hasSystemObject("server_settings") {
		var err error
		values, err = s.queryNamedValues(ctx, drainSettingsQuery)
		if err != nil {
			return drainSettings{}, err
		}
	}
	getSeconds := func(name string) time.Duration { return time.Duration(values[name]) * time.Second }
	settings := drainSettings{
		keepAliveTimeout:    defaultKeepAliveTimeout,
		flushesAsyncInserts: values["async_insert_queue_flush_on_shutdown"] != 0,
		waitsForQueries: values["shutdown_wait_unfinished_queries"] != 0 &&
			getSeconds("shutdown_wait_unfinished") >= minShutdownWait,
	}
	if _, isPublished := values["keep_alive_timeout"]; isPublished {
		settings.keepAliveTimeout = getSeconds("keep_alive_timeout")
	}
	s.features.drainSettings = &settings
	return settings, nil
}

// ReadActivity returns the running queries and the counters of volatile writes. It reads them in that order, so that
// the counters include every query that is no longer listed.
func (s *Server) ReadActivity(ctx context.Context) (activity safety.Activity, err error) {
	activity.QueryIDs, err = s.ListRunningQueries(ctx)
	if err != nil {
		return activity, err
	}
	err = s.withConnection(ctx, probeTimeout, func(ctx context.Context) error {
		settings, err := s.getDrainSettings(ctx)
		if err != nil {
			return err
		}
		counters, err := s.queryNamedValues(ctx, countersQuery)
		activity.KeepAliveTimeout = settings.keepAliveTimeout
		activity.Writes = newVolatileWrites(counters, settings)
		activity.OtherNativeConnections = int(counters["TCPConnection"])
		if !s.isConnectedOverHTTP() {
			activity.OtherNativeConnections--
		}
		return err
	})
	return activity, err
}

func newVolatileWrites(counters map[string]uint64, settings drainSettings) safety.VolatileWrites {
	writes := safety.VolatileWrites{
		BufferedRows: counters["StorageBufferRows"], BufferFlushes: counters["StorageBufferFlush"],
	}
	if !settings.flushesAsyncInserts {
		writes.PendingAsyncInserts, writes.AsyncInserts = counters["PendingAsyncInsert"], counters["AsyncInsertQuery"]
	}
	return writes
}

// queryNamedValues runs a query that returns rows of a name and a number.
func (s *Server) queryNamedValues(ctx context.Context, query string) (map[string]uint64, error) {
	var (
		name  string
		value uint64
	)
	values := make(map[string]uint64)
	err := s.queryRows(ctx, query, func() { values[name] = value }, &name, &value)
	return values, err
}
