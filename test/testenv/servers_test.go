package testenv_test

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/go-zookeeper/zk"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/keeper"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/load"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestFakeHostServesSQLOnlyAfterLoading(t *testing.T) {
	env, host := newSingleHostEnv(t)
	db := clickhouse.OpenDB(&clickhouse.Options{Addr: []string{env.IP(host) + ":9000"}})
	t.Cleanup(func() { _ = db.Close() })
	respondsToSQL := func() bool { return db.QueryRowContext(t.Context(), "SELECT 1").Scan(new(uint8)) == nil }
	assert.Equal(t, "responds", respondsToSQL(), true)

	env.Behaviors.EditHost(host, func(s *testenv.HostBehavior) { s.StartDuration = time.Hour })
	env.ReplacePod(host)
	assert.Equal(t, "responds while loading", respondsToSQL(), false)
	env.Behaviors.EditHost(host, func(s *testenv.HostBehavior) { s.StartDuration = 0 })
	env.WaitUntil("a response", respondsToSQL)
	env.Behaviors.EditHost(host, func(s *testenv.HostBehavior) { s.DropSQL = true })
	env.WaitUntil("SQL to be dropped", func() bool { return !respondsToSQL() })
}

func TestRealReplicasKeepEveryInsertAcrossRestarts(t *testing.T) {
	env := newEnv(t)
	chi := env.InstallWithKeeper(operator.NewCHI("events", 1, 2).WithRealServers(), 3)
	traffic := env.StartLoad(chi, 10)
	for _, host := range append(chi.Hosts(), chi.Keeper.Host(0, 0)) {
		before := traffic.Report().Acknowledged
		env.WaitUntil("more inserts", func() bool { return traffic.Report().Acknowledged > before+5 })
		old := env.Pod(host).UID
		deletePod(t, env, host, 30)
		env.WaitUntil(host+" to be replaced", func() bool { return env.Pod(host) != nil && env.Pod(host).UID != old })
		env.WaitReady(host)
	}
	report, err := traffic.Verify(t.Context(), env.Timeout)
	assert.NoError(t, err)
	assert.Equal(t, "missing inserts", report.Missing, 0)
	replicaCount := env.MustQuery(chi.Host(0, 0), "SELECT count() FROM system.clusters WHERE cluster = 'main'")
	assert.Equal(t, "replicas", replicaCount, "2")

	env.WipeData(chi.Host(0, 1))
	env.ReplacePod(chi.Host(0, 1))
	env.WaitReady(chi.Host(0, 1))
	assert.Equal(t, "tables after a wipe", env.MustQuery(chi.Host(0, 1), "SHOW TABLES"), "")
	env.MustQuery(chi.Host(0, 1), "CREATE TABLE "+load.Table+" (n UInt64) ENGINE = Memory")
	report, err = traffic.Verify(t.Context(), 0)
	assert.Equal(t, "Verify reports the missing rows", err != nil && report.Missing == report.Acknowledged, true)
}

func sendCommand(t *testing.T, env *testenv.Env, host, text string) string {
	conn, err := net.Dial("tcp", env.IP(host)+":2181")
	assert.NoError(t, err)
	defer func() { _ = conn.Close() }()
	_, err = io.WriteString(conn, text)
	assert.NoError(t, err)
	response, err := io.ReadAll(conn)
	assert.NoError(t, err)
	return string(response)
}

func TestFakeKeeperServesItsMembership(t *testing.T) {
	env := newEnv(t)
	chk := env.Install(operator.NewCHK("k", 2))
	env.Ensemble(chk).SetMembership(
		keeper.Peer{ID: 0, Host: chk.Host(0, 0)}, keeper.Peer{ID: 1, Host: chk.Host(0, 1), Learner: true})
	session, _, err := zk.Connect([]string{env.IP(chk.Host(0, 0))}, 10*time.Second, zk.WithLogInfo(false))
	assert.NoError(t, err)
	defer session.Close()
	config, _, err := session.Get("/keeper/config")
	assert.NoError(t, err)
	assert.Equal(t, "config", string(config),
		"server.0=chk-k-main-0-0:9444;participant;1\nserver.1=chk-k-main-0-1:9444;learner;1")
	_, _, err = session.Get("/zookeeper/config")
	assert.Equal(t, "error", err.Error(), zk.ErrNoNode.Error())
	assert.Equal(t, "a learner's isro", sendCommand(t, env, chk.Host(0, 1), "isro"), "ro")
	assert.Contains(t, sendCommand(t, env, chk.Host(0, 1), "srvr"), "Mode: standalone")
}

func TestFakeKeeperTransfersLeadershipAndLosesQuorum(t *testing.T) {
	env := newEnv(t)
	chk := env.Install(operator.NewCHK("k", 3))
	raft := env.Ensemble(chk)
	first := raft.Leader()
	assert.Contains(t, sendCommand(t, env, first, "ydld"), "Sent yield")
	env.WaitUntil("a new leader", func() bool { return raft.Leader() != "" && raft.Leader() != first })
	assert.Contains(t, sendCommand(t, env, first, "mntr"), "zk_server_state\tfollower")

	env.Behaviors.EditAll(func(s *testenv.HostBehavior) { s.Keeper.Whitelist = keeper.OperatorWhitelist })
	env.WaitUntil("lgif to get no response", func() bool { return sendCommand(t, env, first, "lgif") == "" })

	env.Behaviors.EditHost(first, func(s *testenv.HostBehavior) { s.Keeper.NeverRejoins = true })
	env.ReplacePod(first)
	leader := raft.Leader()
	assert.Contains(t, sendCommand(t, env, leader, "mntr"), "zk_synced_followers\t2") // includes the disconnected follower

	env.Behaviors.EditAll(func(s *testenv.HostBehavior) { s.Keeper.NeverRejoins = true })
	env.WaitUntil("the loss of quorum", func() bool { return raft.Leader() == "" })
	assert.Equal(t, "srvr", sendCommand(t, env, leader, "srvr"), "This instance is not currently serving requests")
	assert.Equal(t, "ruok", sendCommand(t, env, leader, "ruok"), "imok")
}

func TestModernServerKeepsItsDataAcrossPods(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	host := env.Install(operator.NewCHI("events", 1, 1).WithModernServers()).Host(0, 0)
	assert.Matches(t, env.MustQuery(host, "SELECT version()"), `^26\.7\.`)
	assert.Equal(t, "running queries", env.MustQuery(host, "SELECT count() FROM system.processes"), "1")
	env.MustQuery(host, "CREATE DATABASE db")
	env.MustQuery(host, "CREATE TABLE db.t ENGINE = MergeTree ORDER BY n AS SELECT 7 AS n")

	env.ReplacePod(host)
	env.WaitReady(host)
	assert.Equal(t, "rows", env.MustQuery(host, "SELECT n FROM db.t"), "7")
}
