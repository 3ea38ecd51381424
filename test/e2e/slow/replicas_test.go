//go:build slow

package slow

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

// Every test of real replicas uses names that need quoting.
const (
	quotedDatabase   = "`it's a.b`"
	quotedTable      = quotedDatabase + ".`日志 \\`x\\` \"y\"`"
	printedTableName = "it's a.b.日志 `x` \"y\"" // as the plugin prints it
)

// installReplicaPair sets f.Installation to one shard of two real replicas of quotedTable, and returns their names.
func installReplicaPair(f *fixture.Fixture) (host, peer string) {
	chk := f.Install(operator.NewCHK("keeper", 1).WithRealServers())
	// ZooKeeper is configured through the host behavior, so that a test can remove it from one replica.
	config := fmt.Sprintf("<zookeeper><node><host>%s</host><port>2181</port></node></zookeeper>", f.IP(chk.Host(0, 0)))
	f.Behaviors.EditAll(func(b *testenv.HostBehavior) { b.Config = config })
	f.Installation = f.Install(operator.NewCHI("events", 1, 2).WithRealServers())
	for _, host := range f.Hosts() {
		f.MustQuery(host, "CREATE DATABASE "+quotedDatabase)
		f.MustQuery(host, "CREATE TABLE "+quotedTable+
			" (n UInt64) ENGINE = ReplicatedMergeTree('/quoted', '{replica}') ORDER BY n")
	}
	return f.Host(0, 0), f.Host(0, 1)
}

// newFirstHostRestart resets the oracle's restarts, and returns a command that restarts only the first replica.
func newFirstHostRestart(f *fixture.Fixture, flags ...string) *testenv.Command {
	f.Oracle.ResetRestarts()
	return f.NewFastRolloutCommand(append([]string{"restart", "events", "--host", f.Host(0, 0)}, flags...)...)
}

// captureRowCountAtDelete counts the rows of quotedTable on host whenever the plugin deletes a pod. getRowCount ends
// the capture and returns the last count, followed by the query's error if it had one.
func captureRowCountAtDelete(t *testing.T, f *fixture.Fixture, host string) (getRowCount func() string) {
	var result atomic.Value
	removeHook := f.Proxy.AddRequestHook(func(r proxy.Request) proxy.Fault {
		if proxy.MatchRequest("delete", "pods")(r) {
			rowCount, err := f.Query(t.Context(), host, "SELECT count() FROM "+quotedTable)
			result.Store(fmt.Sprint(rowCount, " ", err))
		}
		return proxy.NoFault
	})
	return func() string {
		removeHook()
		return strings.TrimSuffix(fmt.Sprint(result.Load()), " <nil>")
	}
}

func TestPeerWithStoppedFetchesBlocksTheRestartUnlessItsTableIsWaived(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	host, peer := installReplicaPair(f)
	f.MustQuery(peer, "SYSTEM STOP FETCHES")
	f.MustQuery(host, "INSERT INTO "+quotedTable+" VALUES (1)")
	getRowCount := captureRowCountAtDelete(t, f, peer)
	run := newFirstHostRestart(f, "--blocked-timeout=10m").Start()
	run.WaitOutput("--waive peer-behind=.*日志")
	assert.Contains(t, run.Output(), "no peer holds all its parts of table "+printedTableName)
	f.WaitInService(f.Installation)
	f.AssertRestarted()
	f.MustQuery(peer, "SYSTEM START FETCHES")
	run.ExpectExitCode(0)
	assert.Equal(t, "row count of the peer at the delete", getRowCount(), "1")

	f.MustQuery(peer, "SYSTEM STOP FETCHES")
	f.MustQuery(host, "INSERT INTO "+quotedTable+" VALUES (2)")
	f.WaitUntil("the lag to show in the plan", func() bool {
		result := newFirstHostRestart(f, "--max-lag=1s", "--dry-run").Run()
		return strings.Contains(result.Output, "--waive peer-behind="+printedTableName)
	})
	result := f.RunUntilProbesSucceed(2, newFirstHostRestart(f, "--dry-run", "--waive", "peer-behind=default.other"))
	assert.Contains(t, result.Output, "no such host or table")
	newFirstHostRestart(f, "--max-lag=1s", "--waive", "peer-behind="+printedTableName).ExpectExitCode(0)
	f.AssertRestarted(host)
	result = f.NewPluginCommand("rollout", "history", "events", "-o", "yaml").ExpectExitCode(0)
	assert.Contains(t, result.Output, "peer-behind")
}

func TestWatermarkWaitsForATableOnlyUntilItsSourceDropsIt(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	host, peer := installReplicaPair(f)
	var watermark probe.Watermark
	sourceServer, peerServer := connectToReplica(t, f, host), connectToReplica(t, f, peer)
	f.WaitUntil("a watermark", func() bool {
		var err error
		watermark, err = sourceServer.CaptureWatermark(t.Context(), func(string) bool { return false })
		return err == nil
	})
	syncTracker := watermark.NewSyncTracker()
	hasBacklog := func(entryCount int) func() bool {
		return func() bool {
			backlog, err := syncTracker.ReadBacklog(t.Context(), peerServer)
			return err == nil && backlog.Entries == entryCount
		}
	}
	f.MustQuery(peer, "DROP TABLE "+quotedTable)
	for range 2 { // the first read makes the tracker query the source
		f.WaitUntil("the table to be missing on the peer", hasBacklog(1))
	}
	f.MustQuery(host, "DROP TABLE "+quotedTable)
	f.WaitUntil("the table to leave the backlog", hasBacklog(0))
}

func TestReadOnlyOrEmptyReplicaIsNoPeer(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	_, peer := installReplicaPair(f)
	assertRestartBlocked := func(fault string) {
		t.Helper()
		f.ReplacePod(peer)
		f.WaitReady(peer)
		result := f.RunUntilProbesSucceed(4, newFirstHostRestart(f, "--blocked-timeout=2s"))
		assert.Contains(t, result.Output, "peer-behind", "table "+printedTableName+" "+fault)
		f.AssertRestarted()
		f.NewPluginCommand("rollout", "abort", "events").ExpectExitCode(0)
	}
	config := f.Behaviors.Resolve(peer, "", "").Config
	f.Behaviors.EditHost(peer, func(b *testenv.HostBehavior) { b.Config = "" })
	assertRestartBlocked("is read-only")

	// The read-only replica itself may be restarted, which is the usual fix.
	f.Behaviors.EditHost(peer, func(b *testenv.HostBehavior) { b.Config = config })
	f.NewFastRolloutCommand("restart", "events", "--host", peer).ExpectExitCode(0)
	f.AssertRestarted(peer)

	f.WipeData(peer)
	assertRestartBlocked("is missing")
}

func TestReplicaThatRestartsEmptyGetsNoTrafficAndItsPeerIsNotStopped(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	host, peer := installReplicaPair(f)
	f.WipeData(host)
	f.AllowLeftOutOfService(host)
	run := f.NewFastRolloutCommand("restart", "events").Start()
	run.WaitOutput("日志.* is missing")
	assert.Equal(t, "hosts in service", f.ListHostsInService(f.Installation), []string{peer})
	f.AssertRestarted(host)
}

func TestQueryDrainWaitsForAQueryAndFlushesBufferedRowsToThePeer(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	host, peer := installReplicaPair(f)
	buffer := quotedDatabase + ".`buf\\`fer`"
	f.MustQuery(host, "CREATE TABLE "+buffer+" (n UInt64) "+
		"ENGINE = Buffer('it\\'s a.b', '日志 `x` \"y\"', 1, 1000, 1000, 1000, 1000, 1000000, 1000000)")
	f.MustQuery(host, "INSERT INTO "+buffer+" VALUES (1), (2), (3)")

	// The query reads from the test's HTTP server, so it runs until release is closed.
	queryStarted, release := make(chan struct{}, 1), make(chan struct{})
	source := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		queryStarted <- struct{}{}
		select {
		case <-release:
		case <-t.Context().Done():
		}
		_, _ = io.WriteString(w, "42\n")
	}))
	t.Cleanup(source.Close)
	queryResult := make(chan string, 1)
	go func() {
		rows, err := f.Query(t.Context(), host, fmt.Sprintf("SELECT n FROM url('%s', CSV, 'n UInt8')", source.URL))
		queryResult <- fmt.Sprint(rows, " ", err)
	}()
	select {
	case <-queryStarted:
	case actual := <-queryResult:
		t.Fatalf("the query ended before it sent its HTTP request: %s", actual)
	}

	getRowCount := captureRowCountAtDelete(t, f, peer)
	run := newFirstHostRestart(f).Start()
	run.WaitOutput("waiting for its running queries")
	f.WaitUntil(host+" to be excluded from its Services", func() bool {
		return slices.Equal(f.ListHostsInService(f.Installation), []string{peer})
	})
	f.AssertRestarted()
	close(release)
	run.ExpectExitCode(0)
	assert.Equal(t, "result and error of the query", <-queryResult, "42 <nil>")
	assert.Equal(t, "row count of the peer at the delete", getRowCount(), "3")
}

func TestMemoryRowsAndCheckSQLBlockARestart(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	host, _ := installReplicaPair(f)
	scratch := quotedDatabase + ".`scr atch`"
	f.MustQuery(host, "CREATE TABLE "+scratch+" (n UInt64) ENGINE = Memory")
	f.MustQuery(host, "CREATE TABLE default.local (n UInt64) ENGINE = MergeTree ORDER BY n")
	result := f.RunUntilProbesSucceed(0, f.NewPluginCommand("check", "events"))
	assert.Contains(t, result.Output, "not-replicated", "default.local")
	f.MustQuery(host, "INSERT INTO "+scratch+" VALUES (1)")
	result = f.RunUntilProbesSucceed(3, f.NewPluginCommand("check", "events"))
	assert.Contains(t, result.Output, "volatile-data", "it's a.b.scr atch")
	assert.Contains(t, f.RunUntilProbesSucceed(3, newFirstHostRestart(f, "--dry-run")).Output, "refused by volatile-data")

	waiver := "--waive=volatile-data=it's a.b.scr atch"
	for _, query := range []string{"SELEKT 1", "DROP TABLE default.local"} {
		assert.Contains(t, newFirstHostRestart(f, waiver, "--check-sql", query).ExpectExitCode(2).Output, "--check-sql")
	}
	f.AssertNoWrites()

	run := newFirstHostRestart(f, waiver, "--check-sql", "SELECT reason FROM gate;").Start()
	run.WaitOutput("held by --check-sql: .*default.gate")
	f.MustQuery(host,
		"CREATE VIEW default.gate AS SELECT 'too soon' AS reason WHERE (SELECT count() FROM default.local) = 0")
	run.WaitOutput("held by --check-sql: it returned a row: too soon")
	if slices.Contains(f.ListHostsInService(f.Installation), host) {
		t.Errorf("%s is in its Services before --check-sql has passed", host)
	}
	f.MustQuery(host, "INSERT INTO default.local VALUES (1)")
	run.ExpectExitCode(0)
	f.AssertRestarted(host)
}

// This test is not parallel, because the insert load uses most of the CPU of a small machine.
func TestUpgradeUnderFiftyInsertsASecondLosesNoRow(t *testing.T) {
	f := fixture.NewEmpty(t)
	installReplicaPair(f)
	traffic := f.StartLoad(f.Installation, 50)
	f.WaitUntil("some inserts", func() bool { return traffic.Report().Acknowledged > 50 })
	result := f.NewUpgradeCommand("--blocked-timeout=2m").ExpectExitCode(0)
	report, err := traffic.Verify(t.Context(), f.Timeout)
	f.RequireNoError(err)
	assert.NotContains(t, result.Output, "--drain-timeout")
	f.AssertRestarted(f.Hosts()...)
	t.Logf("took %s: %+v", result.Duration, report)
}
