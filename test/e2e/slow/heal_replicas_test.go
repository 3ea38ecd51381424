//go:build slow

package slow

import (
	"fmt"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
)

// waitForReadOnlyCount waits until host has expected read-only tables that satisfy condition.
func waitForReadOnlyCount(t *testing.T, f *fixture.Fixture, host, condition, expected string) {
	t.Helper()
	f.WaitUntil(fmt.Sprintf("%s read-only tables on %s", expected, host), func() bool {
		count, err := f.Query(t.Context(), host, "SELECT count() FROM system.replicas WHERE is_readonly AND "+condition)
		return err == nil && count == expected
	})
}

// makeReadOnly starts host once without ZooKeeper in its configuration. It is then Ready, and read-only until a restart.
func makeReadOnly(t *testing.T, f *fixture.Fixture, host string) {
	t.Helper()
	config := f.Behaviors.Resolve(host, "", "").Config
	f.Behaviors.EditHost(host, func(b *testenv.HostBehavior) { b.Config = "" })
	f.ReplacePod(host)
	f.WaitReady(host)
	f.Behaviors.EditHost(host, func(b *testenv.HostBehavior) { b.Config = config })
	waitForReadOnlyCount(t, f, host, "1", "1")
}

func TestHealerRestartsAReadOnlyReplicaOnceAndReportsAMissingTable(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	f.InstallHealer()
	host, peer := installReplicaPair(f)
	makeReadOnly(t, f, host)
	healer := f.StartHealer("events", "--probe-interval=1s", "--settle=0s", "--not-ready-for=5s")
	f.WaitForMetric(healer, `shard_headroom\{.*\} 0`)
	healer.WaitOutput(`"recovered"`)
	f.WaitInService(f.Installation)
	f.MustQuery(host, "INSERT INTO "+quotedTable+" VALUES (1)")
	f.WaitForMetric(healer, `shard_headroom\{.*\} 1`)

	// No object changes, so only the periodic probe can show this fault.
	f.MustQuery(peer, "DROP TABLE "+quotedTable)
	healer.WaitOutput(`"cause":"missing-tables".*SHOW CREATE TABLE`)
	f.WaitForMetric(healer, `unrepaired_faults\{cause="missing-tables".*\} 1`)
	f.AssertRepairEvents(healer.Output(), f.Installation, "restart "+host, "missing-tables "+printedTableName)
	f.AssertRestarted(host)
}

func TestHealOnceObservesAReadOnlyReplicaAndThenRestartsIt(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	f.InstallHealer()
	host, _ := installReplicaPair(f)
	makeReadOnly(t, f, host)
	result := f.RunUntilProbesSucceed(4, f.NewPluginCommand("heal", "events", "--dry-run"))
	assert.Contains(t, result.Stderr, "is read-only", "a restart is due in")
	assert.Contains(t, f.NewHealCommand("events", "--settle=0s").ExpectExitCode(0).Stdout, "stays read-only", `"recovered"`)
	f.AssertRestarted(host)
}

func TestHealRestartsNoServerWhileZooKeeperIsDownOrEmpty(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	installReplicaPair(f)
	const member = "chk-keeper-main-0-0"
	// The operator does not manage a ZooKeeper at an IP address, so only the servers' sessions show its state.
	f.Patch(f.Installation, fmt.Sprintf(`spec: {suspend: "yes", configuration: {zookeeper: {nodes: [{host: %s}]}}}`,
		f.IP(member)))
	newHealCommand := func() *testenv.Command {
		return f.NewPluginCommand("heal", "events", "--not-ready-for=0s", "--settle=0s", "--output=json")
	}
	unblockStartup := f.BlockStartup(member)
	f.WipeData(member)
	f.ReplacePod(member)
	for _, host := range f.Hosts() {
		waitForReadOnlyCount(t, f, host, "is_session_expired", "1")
	}
	result := f.RunUntilProbesSucceed(4, newHealCommand())
	assert.Contains(t, result.Stderr, "ZooKeeper at "+f.IP(member)+":2181")
	f.AssertRepairEvents(result.Stdout, f.Installation, "keeper-down")

	unblockStartup()
	for _, host := range f.Hosts() {
		waitForReadOnlyCount(t, f, host, "NOT is_session_expired", "1")
	}
	result = f.RunUntilProbesSucceed(4, newHealCommand())
	assert.Contains(t, result.Stderr, "Keeper has no metadata for table "+printedTableName, "SYSTEM RESTORE REPLICA")
	f.AssertRestarted()
}
