// Package load sends numbered inserts and reads to real ClickHouse hosts, and then verifies that no acknowledged
// insert is missing from any replica.
package load

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Table is the replicated table that receives the inserts.
const Table = "default.load"

const (
	createTableStatement = "CREATE TABLE IF NOT EXISTS " + Table + " (n UInt64) " +
		"ENGINE = ReplicatedMergeTree('/clickhouse/tables/%s/{cluster}/{shard}/load', '{replica}') ORDER BY n"
	requestTimeout    = 10 * time.Second
	maxInFlight       = 16
	maxReportedErrors = 5
)

// Target is the installation under load.
type Target struct {
	// Name makes the table's ZooKeeper path unique.
	Name string
	// ShardByHost maps each host to its shard.
	ShardByHost map[string]string
	// ListHostsInService returns the hosts that the installation's Service currently routes to.
	ListHostsInService func() []string
	Query              func(ctx context.Context, host, sql string) (string, error)
	GetIP              func(host string) string
}

// Report holds the request counts of a load. Requests are never retried.
type Report struct {
	Acknowledged, FailedInserts int
	Reads, FailedReads          int
	// Missing is the number of acknowledged inserts that are missing from a replica of their shard. Verify sets it.
	Missing int
	// Errors holds the first maxReportedErrors errors.
	Errors []string
}

// Load is a running load.
type Load struct {
	target   Target
	stop     context.CancelFunc
	requests sync.WaitGroup

	mu           sync.Mutex
	report       Report
	acknowledged map[string][]int // by shard
}

// Start creates the table on every host. It then sends perSecond inserts, and as many reads, until Stop.
func Start(ctx context.Context, target Target, perSecond int) (*Load, error) {
	for host := range target.ShardByHost {
		// Concurrent creation of one replicated table can conflict in ZooKeeper, so create it sequentially.
		if _, err := target.Query(ctx, host, fmt.Sprintf(createTableStatement, target.Name)); err != nil {
			return nil, fmt.Errorf("create %s on %s: %w", Table, host, err)
		}
	}
	running, stop := context.WithCancel(ctx)
	l := &Load{target: target, stop: stop, acknowledged: map[string][]int{}}
	l.requests.Go(func() {
		ticker := time.NewTicker(time.Second / time.Duration(perSecond))
		defer ticker.Stop()
		var inFlight atomic.Int32
		for n := 1; ; n++ {
			select {
			case <-running.Done():
				return
			case <-ticker.C:
				if inFlight.Load() >= maxInFlight {
					continue // skip the request, so that an overloaded machine builds no backlog
				}
				inFlight.Add(1)
				l.requests.Go(func() {
					defer inFlight.Add(-1)
					l.insertRow(ctx, n)
					l.readRowCount(ctx)
				})
			}
		}
	})
	return l, nil
}

// Report returns the counts so far.
func (l *Load) Report() Report {
	l.mu.Lock()
	defer l.mu.Unlock()
	report := l.report
	report.Errors = slices.Clone(report.Errors)
	return report
}

// Stop stops the load and waits for the requests in flight.
func (l *Load) Stop() {
	l.stop()
	l.requests.Wait()
}

// Verify stops the load, and waits up to timeout for every replica to contain all acknowledged inserts of its shard.
// It returns an error if one does not.
func (l *Load) Verify(ctx context.Context, timeout time.Duration) (Report, error) {
	l.Stop()
	report := l.Report()
	var lastErr error
	err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, timeout, true, func(context.Context) (bool, error) {
		report.Missing, lastErr = l.countMissing(ctx)
		return lastErr == nil, nil
	})
	if err != nil {
		return report, fmt.Errorf("verify the inserts: %w", lastErr)
	}
	return report, nil
}

func (l *Load) countMissing(ctx context.Context) (count int, err error) {
	missing := map[int]bool{}
	for host, shard := range l.target.ShardByHost {
		rows, queryErr := l.target.Query(ctx, host, "SELECT n FROM "+Table)
		if queryErr != nil {
			return 0, fmt.Errorf("%s: %w", host, queryErr)
		}
		storedRows := map[string]bool{}
		for row := range strings.FieldsSeq(rows) {
			storedRows[row] = true
		}
		for _, n := range l.acknowledged[shard] {
			if !storedRows[strconv.Itoa(n)] {
				missing[n], err = true, fmt.Errorf("%s is missing acknowledged insert %d", host, n)
			}
		}
	}
	return len(missing), err
}

func (l *Load) insertRow(ctx context.Context, n int) {
	host, err := l.sendQuery(ctx, fmt.Sprintf("INSERT INTO %s VALUES (%d)", Table, n))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recordResult(err, &l.report.Acknowledged, &l.report.FailedInserts)
	shard := l.target.ShardByHost[host]
	if err == nil {
		l.acknowledged[shard] = append(l.acknowledged[shard], n)
	}
}

func (l *Load) readRowCount(ctx context.Context) {
	_, err := l.sendQuery(ctx, "SELECT count() FROM "+Table)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recordResult(err, &l.report.Reads, &l.report.FailedReads)
}

func (l *Load) recordResult(err error, succeeded, failed *int) {
	if err == nil {
		*succeeded++
		return
	}
	*failed++
	if len(l.report.Errors) < maxReportedErrors {
		l.report.Errors = append(l.report.Errors, err.Error())
	}
}

func (l *Load) sendQuery(ctx context.Context, sql string) (host string, err error) {
	host, err = l.target.selectHost()
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, err := l.target.Query(ctx, host, sql); err != nil {
		return host, fmt.Errorf("%s: %w", host, err)
	}
	return host, nil
}
