//go:build slow

package slow

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

// createReplicatedTable creates a table whose replicas send no Keeper requests while they are idle.
func createReplicatedTable(f *fixture.Fixture, name string, hosts ...string) {
	for _, host := range hosts {
		f.MustQuery(host, fmt.Sprintf("CREATE TABLE %s (n UInt64) ENGINE = ReplicatedMergeTree('/%[1]s', '{replica}') "+
			"ORDER BY n SETTINGS replicated_can_become_leader = 0, cleanup_delay_period = 86400", name))
	}
}

func TestHostWithAnExistingFaultIsVerifiedDespiteDDLDuringItsRestart(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	host, peer := installReplicaPair(f)
	createReplicatedTable(f, "only_on_peer", peer)
	createReplicatedTable(f, "dropped", host, peer)
	createReplicatedTable(f, "staging", host, peer)
	runDDL := sync.OnceFunc(func() {
		for _, replica := range f.Hosts() {
			for _, statement := range []string{"DROP TABLE dropped", "RENAME TABLE staging TO model"} {
				if _, err := f.Query(t.Context(), replica, statement); err != nil {
					t.Errorf("%s: %s: %v", replica, statement, err)
				}
			}
		}
	})
	f.Proxy.AddRequestHook(func(r proxy.Request) proxy.Fault {
		if proxy.MatchRequest("delete", "pods")(r) {
			runDDL()
		}
		return proxy.NoFault
	})
	run := newFirstHostRestart(f, "--blocked-timeout=10m").Start()
	run.WaitOutput(`\(1 of 1\)`)
	assert.Contains(t, run.Output(), "already-degraded", "table default.only_on_peer is missing")
	f.WaitInService(f.Installation)
	createReplicatedTable(f, "only_on_peer", host)
	run.ExpectExitCode(0)
	f.AssertRestarted(host)
}

// The test server predates both system tables, so the test creates them.
func TestReplicatedDatabasesAndQuorumInsertsAreRead(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	host, peer := installReplicaPair(f)
	setDatabaseStatus := func(replica string, isReadOnly, logPointer int) {
		f.MustQuery(replica, "DROP TABLE IF EXISTS system.database_replicas")
		f.MustQuery(replica, fmt.Sprintf("CREATE TABLE system.database_replicas ENGINE = Memory AS SELECT "+
			"'shop' AS database, %d AS is_readonly, toInt32(%d) AS log_ptr, toInt32(9) AS max_log_ptr", isReadOnly, logPointer))
	}
	waitForFinding := func(expected string) {
		t.Helper()
		f.WaitUntil(expected, func() bool {
			return strings.Contains(f.NewPluginCommand("check", "events", "--settle=0s", "-o", "json").Run().Stdout, expected)
		})
	}
	setDatabaseStatus(host, 0, 9)
	setDatabaseStatus(peer, 0, 7)
	waitForFinding("on " + peer + ", database shop has 2 DDL entries left to apply")
	setDatabaseStatus(peer, 1, 9)
	waitForFinding("database shop is read-only")

	setDatabaseStatus(peer, 0, 9)
	for _, replica := range f.Hosts() {
		f.MustQuery(replica, "CREATE TABLE system.settings_profile_elements ENGINE = Memory AS SELECT "+
			"toNullable('writers') AS profile_name, toNullable('') AS user_name, toNullable('') AS role_name, "+
			"'insert_quorum' AS setting_name, toNullable('2') AS value")
	}
	result := f.RunUntilProbesSucceed(3, newFirstHostRestart(f, "--dry-run"))
	assert.Contains(t, result.Output, "refused by insert-quorum", "profile writers needs 2 replicas")
}

func TestWatermarkReadsKeeperOnlyForTablesThatAreBehind(t *testing.T) {
	t.Parallel()
	const tableCount = 20
	f := fixture.NewEmpty(t)
	host, peer := installReplicaPair(f)
	for _, replica := range f.Hosts() {
		f.MustQuery(replica, "DROP TABLE "+quotedTable) // it sends requests while idle
	}
	for index := range tableCount {
		createReplicatedTable(f, fmt.Sprint("t", index), host, peer)
	}
	f.MustQuery(host, "INSERT INTO t0 VALUES (1)")
	f.MustQuery(peer, "SYSTEM SYNC REPLICA default.t0")
	f.MustQuery(peer, "SYSTEM STOP FETCHES")
	f.MustQuery(host, "INSERT INTO t1 VALUES (1)")

	// system.replicas sends one such request for each replica of each table that it reads from Keeper.
	countExistsRequests := func(replica string) int {
		count, err := strconv.Atoi(f.MustQuery(replica, "SELECT value FROM system.events WHERE event = 'ZooKeeperExists'"))
		assert.NoError(t, err)
		return count
	}
	assertFewRequests := func(replica string, countBefore int) {
		t.Helper()
		if count := countExistsRequests(replica) - countBefore; count >= tableCount {
			t.Errorf("%s sent %d Exists requests, expected fewer than %d", replica, count, tableCount)
		}
	}
	source, replica := connectToReplica(t, f, host), connectToReplica(t, f, peer)
	skipNone := func(string) bool { return false }
	readBacklog := func(tracker *probe.SyncTracker) safety.Backlog {
		backlog, err := tracker.ReadBacklog(t.Context(), replica)
		assert.NoError(t, err)
		return backlog
	}

	countBefore := countExistsRequests(host)
	watermark, err := source.CaptureWatermark(t.Context(), skipNone, replica)
	assert.NoError(t, err)
	assertFewRequests(host, countBefore)
	tracker := watermark.NewSyncTracker()
	assert.Equal(t, "table in the backlog", readBacklog(tracker).Table, "default.t1")
	f.MustQuery(peer, "SYSTEM START FETCHES")
	f.WaitUntil("an empty backlog", func() bool { return readBacklog(tracker).Entries == 0 })

	// Without the replicas the watermark has every table, and only the first poll reads them all.
	createReplicatedTable(f, "only_on_source", host)
	watermark, err = source.CaptureWatermark(t.Context(), skipNone)
	assert.NoError(t, err)
	tracker = watermark.NewSyncTracker()
	readBacklog(tracker)
	countBefore = countExistsRequests(peer)
	assert.Equal(t, "table in the backlog", readBacklog(tracker).Table, "default.only_on_source")
	assertFewRequests(peer, countBefore)
}

func connectToReplica(t *testing.T, f *fixture.Fixture, host string) *probe.Server {
	address := probe.Address{Pod: host, IP: f.IP(host), Port: 9000}
	server := probe.NewServer(probe.DialDirect, address, probe.Credentials{User: "default"}, probe.NewSchemaCache())
	t.Cleanup(server.Close)
	return server
}
