package load

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/loopback"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
)

// The tables of a Pooled load. The Buffer table's destination is in another database, which a shutdown may close first.
const (
	RowsTable        = "store.rows"
	BufferTable      = "ingest.buffer"
	DistributedTable = "ingest.distributed"
)

// QueryDuration is how long each Distributed query runs on its replica.
const QueryDuration = 2 * time.Second

const (
	queryClientCount = 6
	insertInterval   = 200 * time.Millisecond
)

// PooledSchema creates the tables of a Pooled load on one host.
var PooledSchema = []string{
	"CREATE DATABASE store",
	"CREATE DATABASE ingest",
	"CREATE TABLE " + RowsTable + " (n UInt64) ENGINE = MergeTree ORDER BY n",
	"CREATE TABLE " + BufferTable + " (n UInt64) ENGINE = Buffer(store, rows, 1, 3600, 3600, 1e6, 1e6, 1e9, 1e9)",
	"CREATE TABLE " + DistributedTable + " (n UInt64) ENGINE = Distributed('{cluster}', store, rows, n)",
	fmt.Sprintf("CREATE VIEW store.slow AS SELECT sleep(%g) AS n", QueryDuration.Seconds()),
	"CREATE TABLE ingest.slow (n UInt8) ENGINE = Distributed('{cluster}', store, slow)",
}

// PooledReport holds the request counts of a Pooled load. Requests are never retried.
type PooledReport struct {
	Queries, FailedQueries      int
	Acknowledged, FailedInserts int
	// Missing is the number of acknowledged inserts that no host has. Verify sets it.
	Missing int
	// QueryErrors holds the first maxReportedErrors errors of Distributed queries.
	QueryErrors []string
}

// Pooled is the load that exclusion from a Service does not stop: overlapping Distributed queries, and inserts on
// connections that stay open. It needs modern servers, whose tables are not replicated.
type Pooled struct {
	target  Target
	stop    context.CancelFunc
	clients sync.WaitGroup
	lastRow atomic.Int64

	mu           sync.Mutex
	report       PooledReport
	acknowledged []int64
}

// StartPooled creates PooledSchema on every host, and starts the clients.
func StartPooled(ctx context.Context, target Target) (*Pooled, error) {
	for host := range target.ShardByHost {
		for _, statement := range PooledSchema {
			if _, err := target.Query(ctx, host, statement); err != nil {
				return nil, fmt.Errorf("%s: %s: %w", host, statement, err)
			}
		}
	}
	running, stop := context.WithCancel(ctx)
	p := &Pooled{target: target, stop: stop}
	for range queryClientCount {
		// The jitter keeps the clients out of step, so that some query is always running.
		p.clients.Go(func() {
			wait.JitterUntilWithContext(running, func(context.Context) { p.runQuery(ctx) }, insertInterval/4, 8, true)
		})
	}
	for _, table := range []string{RowsTable, BufferTable, DistributedTable} {
		p.clients.Go(func() { p.insertNatively(running, table) })
	}
	// A rollout refuses a host whose Buffer table is still written over HTTP.
	for _, table := range []string{RowsTable, DistributedTable} {
		p.clients.Go(func() { p.insertOverHTTP(running, table) })
	}
	return p, nil
}

func (p *Pooled) runQuery(ctx context.Context) {
	const query = "SELECT n FROM ingest.slow SETTINGS load_balancing = 'random', prefer_localhost_replica = 0"
	host, err := p.target.selectHost()
	if err == nil {
		_, err = p.target.Query(ctx, host, query)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.report.Queries++
	if err == nil {
		return
	}
	p.report.FailedQueries++
	if len(p.report.QueryErrors) < maxReportedErrors {
		p.report.QueryErrors = append(p.report.QueryErrors, fmt.Sprintf("%s: %v", host, err))
	}
}

// dialService connects to a host that the Service routes to now.
func (p *Pooled) dialService(ctx context.Context, port int) (net.Conn, error) {
	host, err := p.target.selectHost()
	if err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, "tcp", loopback.FormatAddress(p.target.GetIP(host), port))
}

func (p *Pooled) insertNatively(ctx context.Context, table string) {
	db := clickhouse.OpenDB(&clickhouse.Options{
		Addr:        []string{"service"},
		DialContext: func(ctx context.Context, _ string) (net.Conn, error) { return p.dialService(ctx, server.NativePort) },
	})
	defer func() { _ = db.Close() }()
	p.insertUntilDone(ctx, table, func(ctx context.Context, statement string) error {
		_, err := db.ExecContext(ctx, statement)
		return err
	})
}

func (p *Pooled) insertOverHTTP(ctx context.Context, table string) {
	client := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return p.dialService(ctx, server.HTTPPort) },
	}}
	defer client.CloseIdleConnections()
	p.insertUntilDone(ctx, table, func(ctx context.Context, statement string) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://service", strings.NewReader(statement))
		if err != nil {
			return err
		}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		body, err := io.ReadAll(response.Body)
		if err == nil && response.StatusCode != http.StatusOK {
			return errors.New(string(body))
		}
		return err
	})
}

func (p *Pooled) insertUntilDone(ctx context.Context, table string, send func(context.Context, string) error) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
		defer cancel()
		n := p.lastRow.Add(1)
		err := send(ctx, fmt.Sprintf("INSERT INTO %s SELECT %d", table, n))
		p.mu.Lock()
		defer p.mu.Unlock()
		if err != nil {
			p.report.FailedInserts++
			return
		}
		p.report.Acknowledged++
		p.acknowledged = append(p.acknowledged, n)
	}, insertInterval)
}

// Stop stops the clients and waits for the requests in flight.
func (p *Pooled) Stop() {
	p.stop()
	p.clients.Wait()
}

// Verify stops the load, flushes every host, and counts the acknowledged inserts that are missing.
func (p *Pooled) Verify(ctx context.Context) (PooledReport, error) {
	p.Stop()
	report, storedRows := p.report, map[string]bool{}
	for _, statement := range []string{
		"SYSTEM FLUSH DISTRIBUTED " + DistributedTable, "OPTIMIZE TABLE " + BufferTable, "SELECT n FROM " + RowsTable,
	} {
		for host := range p.target.ShardByHost {
			rows, err := p.target.Query(ctx, host, statement)
			if err != nil {
				return report, fmt.Errorf("%s: %s: %w", host, statement, err)
			}
			for row := range strings.FieldsSeq(rows) {
				storedRows[row] = true
			}
		}
	}
	for _, n := range p.acknowledged {
		if !storedRows[strconv.FormatInt(n, 10)] {
			report.Missing++
		}
	}
	return report, nil
}

// selectHost returns a random host that the Service routes to.
func (t Target) selectHost() (string, error) {
	hosts := t.ListHostsInService()
	if len(hosts) == 0 {
		return "", fmt.Errorf("no host of %s is in service", t.Name)
	}
	return hosts[rand.IntN(len(hosts))], nil
}
