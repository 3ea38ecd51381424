//go:build slow

package slow

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

// waitForZooKeeperLeader returns the leader's name, and its epoch: the high 32 bits of its zxid, which count elections.
func waitForZooKeeperLeader(f *fixture.Fixture) (host string, epoch uint64) {
	f.WaitUntil("a leader", func() bool {
		for _, host = range f.Hosts() {
			conn, err := net.Dial("tcp", f.IP(host)+":2181")
			f.RequireNoError(err)
			_, err = io.WriteString(conn, "srvr")
			f.RequireNoError(err)
			response, err := io.ReadAll(conn)
			f.RequireNoError(errors.Join(err, conn.Close()))
			_, rest, _ := strings.Cut(string(response), "Zxid: ")
			if strings.Contains(rest, "Mode: leader") {
				_, err = fmt.Sscan(rest, &epoch)
				f.RequireNoError(err)
				return true
			}
		}
		return false
	})
	return host, epoch >> 32
}

// This test is not parallel, because an ensemble that is short of CPU holds additional elections.
func TestKeeperRollOfRealZooKeeperLosesNoInsert(t *testing.T) {
	f := fixture.New(t, operator.NewCHK("keeper", 3).WithRealServers())
	chi := f.Install(operator.NewCHI("events", 1, 2).WithRealServers().WithKeeper(f.Installation))
	f.Timeout = 6 * time.Minute // a JVM starts slowly on a busy machine
	traffic := f.StartLoad(chi, 5)
	f.WaitUntil("inserts", func() bool { return traffic.Report().Acknowledged > 5 })
	leader, epochBefore := waitForZooKeeperLeader(f)

	f.NewRestartCommand("--blocked-timeout=3m").ExpectExitCode(0)
	assert.Equal(t, "order", f.Oracle.RestartOrder(), append(f.HostsExcept(leader), leader))
	_, epochAfter := waitForZooKeeperLeader(f)
	assert.Equal(t, "elections", epochAfter-epochBefore, 1)
	acknowledged := traffic.Report().Acknowledged
	f.WaitUntil("more inserts", func() bool { return traffic.Report().Acknowledged > acknowledged+5 })
	report, err := traffic.Verify(t.Context(), time.Minute)
	f.RequireNoError(err)
	assert.Equal(t, "missing inserts", report.Missing, 0)
	t.Logf("%d inserts acknowledged, %d refused", report.Acknowledged, report.FailedInserts)
}

func TestKeeperOutageIsOneCauseAndNotAListOfTables(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	chk := f.Install(operator.NewCHK("keeper", 1).WithRealServers())
	f.Installation = f.Install(operator.NewCHI("events", 1, 2).WithRealServers().WithKeeper(chk))
	f.StartLoad(f.Installation, 1).Stop()
	f.FailImagePull(chk.Host(0, 0))
	for _, host := range f.Hosts() {
		f.WaitUntil("a read-only table", func() bool {
			return f.MustQuery(host, "SELECT is_readonly FROM system.replicas") == "1"
		})
	}
	output := f.GetStatusOutput("events")
	assert.Matches(t, output,
		`^chi/events: chk/keeper has no quorum .* read-only \(chi-events-main-0-0, chi-events-main-0-1\)$`)
	assert.NotContains(t, output, "default.load")

	// The same servers, with a spec that names a ZooKeeper outside Kubernetes.
	f.Operator.Configure(func(s *operator.Settings) { s.Disabled = true })
	f.Patch(f.Installation, "spec: {configuration: {zookeeper: {nodes: [{host: zookeeper.example.com}]}}}")
	assert.Matches(t, f.GetStatusOutput("events"), "^chi/events: every server has lost its session with ZooKeeper")
	result := f.NewRolloutCommand("restart", "--dry-run").ExpectExitCode(3)
	assert.Matches(t, result.Stdout, "blocker +keeper-down: every replica .* lost its session with ZooKeeper")
}

func TestKeeperAndItsClientNeverRollTogether(t *testing.T) {
	t.Parallel()
	chk := fixture.New(t, operator.NewCHK("keeper", 3))
	chk.ElectLeader(2)
	chi := fixture.New(t, operator.NewCHI("events", 1, 2).WithKeeper(chk.Installation), testenv.WithClusterOf(chk.Env))
	for _, pair := range [][2]*fixture.Fixture{{chi, chk}, {chk, chi}} {
		first, second := pair[0], pair[1]
		second.Oracle.ResetRestarts()
		run, unblockStartup := first.StartRestartWithBlockedCanary()
		result := second.NewRestartCommand().ExpectExitCode(5)
		assert.Matches(t, result.Stderr, "never roll together: "+first.Target()+" is locked by")
		unblockStartup()
		run.ExpectExitCode(0)
		first.AssertAllRestartedAndInService()
		second.AssertRestarted()
	}
}
