package probe

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	loaderQuery = `SELECT toString(status), count(), any(job), ifNull(any(exception), '')
		FROM system.asynchronous_loader WHERE status != 'OK' GROUP BY status`
	// These columns are read from memory. The others send Keeper requests for each table.
	replicaStatusQuery = `SELECT database, table, toUInt8(is_readonly), toUInt8(is_session_expired),
		toUInt64(absolute_delay), toUInt64(queue_size) ` + localReplicasClause +
		" AND (is_readonly OR is_session_expired OR absolute_delay > 0) ORDER BY database, table"
	fetchErrorsQuery = `SELECT database, table, any(last_exception), toUInt64(max(num_tries)) FROM system.replication_queue
		WHERE type = 'GET_PART' AND last_exception != '' GROUP BY database, table`
	bufferedQuery = `SELECT toUInt64(greatest(value, 0)) FROM system.metrics WHERE metric = 'StorageBufferRows'`
)

const (
	// Until a replica first reads its queue, absolute_delay is the current Unix time.
	uninitializedDelayThreshold = 1e9
	// After this many fetches that found no source replica, the part counts as lost.
	lostPartMinAttempts = 100
	// A shorter lag is normal under inserts, so its fetch errors are not queried.
	minLagToExplain = 5 * time.Second
)

// ProbeHealth reads the server's health from its system tables.
func (s *Server) ProbeHealth(ctx context.Context) *safety.ProbeResult {
	var result *safety.ProbeResult
	err := s.withConnection(ctx, probeTimeout, func(ctx context.Context) error {
		result = &safety.ProbeResult{Version: s.features.version, UsedHTTP: s.isConnectedOverHTTP()}
		// Read the loader first, because readTables blocks while a load job is pending.
		if err := s.readLoader(ctx, result); err != nil || result.PendingLoadJobs > 0 {
			return err
		}
		return s.readTables(ctx, result)
	})
	if err == nil {
		return result
	}
	// A partial result is never returned: its unread fields would mean "no backup" and "no rows in memory".
	failure := newFailedResult(err)
	if result != nil && result.LoadError != "" {
		failure.LoadError = result.LoadError
		failure.Error = "failed to load " + result.LoadError + "; a later query failed too: " + failure.Error
	}
	return failure
}

func (s *Server) readLoader(ctx context.Context, result *safety.ProbeResult) error {
	if !s.features.hasSystemObject("asynchronous_loader") {
		return nil // this version loads every table before it listens
	}
	var (
		status, job, exception string
		jobs                   uint64
	)
	return s.queryRows(ctx, loaderQuery, func() {
		switch {
		case status == "PENDING":
			result.PendingLoadJobs = int(jobs)
		case status == "FAILED" || result.LoadError == "":
			result.LoadError = job + ": " + getFirstLine(exception)
		}
	}, &status, &jobs, &job, &exception)
}

func (s *Server) readTables(ctx context.Context, result *safety.ProbeResult) error {
	summary, err := s.readSummary(ctx)
	if err != nil {
		return err
	}
	result.RunningBackups = summary.runningBackupCount
	// readTableSets is first, because the others skip their queries if the server has no such table.
	for _, read := range []func() error{
		func() error { return s.readTableSets(ctx, summary, result) },
		func() error { return s.readReplicaStatuses(ctx, result) },
		func() error { return s.readMissingMetadata(ctx, result) },
		func() error { return s.readDDLLogs(ctx, summary, result) },
		func() error { return s.readConfiguration(ctx, result) },
		func() error { return s.readVolatileTables(ctx, summary, result) },
		func() error { return s.readFlushRequirements(ctx, result) },
		func() error { return s.readDiskSpace(ctx, summary, result) },
		func() error { return s.readListenerControl(ctx, result) },
	} {
		if err := read(); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) readReplicaStatuses(ctx context.Context, result *safety.ProbeResult) error {
	if len(result.ReplicatedTables.All()) == 0 {
		return nil
	}
	var (
		t                 safety.Table
		readOnly, expired uint8
		delay, queue      uint64
	)
	err := s.queryRows(ctx, replicaStatusQuery, func() {
		status := safety.ReplicaStatus{
			Table: t.String(), ReadOnly: readOnly != 0, SessionExpired: expired != 0, QueueSize: queue,
			Uninitialized: delay > uninitializedDelayThreshold,
		}
		if !status.Uninitialized {
			status.Lag = time.Duration(delay) * time.Second
		}
		result.ReplicaStatuses = append(result.ReplicaStatuses, status)
	}, &t.Database, &t.Name, &readOnly, &expired, &delay, &queue)
	isLagging := func(status safety.ReplicaStatus) bool { return status.Lag >= minLagToExplain }
	if err != nil || !slices.ContainsFunc(result.ReplicaStatuses, isLagging) {
		return err
	}

	byTable := make(map[string]*safety.ReplicaStatus, len(result.ReplicaStatuses))
	for i := range result.ReplicaStatuses {
		byTable[result.ReplicaStatuses[i].Table] = &result.ReplicaStatuses[i]
	}
	var (
		cause        string
		attemptCount uint64
	)
	return s.queryRows(ctx, fetchErrorsQuery, func() {
		if status := byTable[t.String()]; status != nil {
			status.FetchError = getFirstLine(cause)
			status.HasLostPart = attemptCount >= lostPartMinAttempts && strings.Contains(cause, "No active replica has part")
		}
	}, &t.Database, &t.Name, &cause, &attemptCount)
}

// readFlushRequirements reads the buffered row count, and the missing grants that FlushPendingWrites needs.
func (s *Server) readFlushRequirements(ctx context.Context, result *safety.ProbeResult) error {
	for _, flush := range []struct{ engine, privilege string }{
		{"Buffer", "OPTIMIZE"}, {"Distributed", "SYSTEM FLUSH DISTRIBUTED"},
	} {
		if len(filterByEngine(result.Tables, flush.engine)) == 0 {
			continue
		}
		missing, err := s.isGrantMissing(ctx, flush.privilege)
		if err != nil {
			return err
		}
		if missing {
			result.MissingGrants = append(result.MissingGrants, flush.privilege)
		}
	}
	if len(filterByEngine(result.Tables, "Buffer")) == 0 {
		return nil
	}
	return s.queryRow(ctx, bufferedQuery, &result.BufferedRows)
}
