package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestRestartStartsWithOneCanaryAndDoublesUpToMaxUnavailable(t *testing.T) {
	s := newCHIScenario(t, 12, 2)
	var pending []string
	for shardIndex := range 12 {
		pending = append(pending, fmt.Sprintf("s%dr0", shardIndex))
	}
	restart := s.blockStartup(pending...).startCommand("restart --replica=0 --max-unavailable=42%")
	expectedDeleteCount := 0
	for _, batchSize := range []int{1, 2, 4, 5} {
		batch := pending[:batchSize]
		for _, name := range batch {
			restart.waitForOutput(name + ": starting")
		}
		s.advanceTime(time.Minute) // a larger batch would start within this time
		expectedDeleteCount += batchSize
		assert.Equal(t, "delete count", len(s.oracle.restarts), expectedDeleteCount)
		s.unblockStartup(batch...)
		pending = pending[batchSize:]
	}
	restart.assertDone()
	assert.Equal(t, "maximum of hosts in flight", s.oracle.maxInFlightCount, 5)
}

func TestRestartDeletesOneReplicaOfEveryShardBeforeTheNext(t *testing.T) {
	s := newCHIScenario(t, 2, 3)
	s.startCommand("restart").assertDone()
	assert.Equal(t, "order of deletes", s.listRestartedHosts(), []string{"s0r0", "s1r0", "s0r1", "s1r1", "s0r2", "s1r2"})
}

func TestRestartWaitsForThePeersMinReadyTime(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.startCommand("restart --settle=5s").assertDone().assertOutput("last-replica: s0r0 is settling for 5s")
	restarts := s.oracle.restarts
	if gap := restarts[1].deleteTime.Sub(restarts[0].readyTime); gap < 5*time.Second {
		t.Errorf("s0r1 was deleted %s after s0r0 turned Ready, expected at least 5s", gap)
	}
}

func TestRestartStartsWithAHostThatIsDown(t *testing.T) {
	s := newCHIScenario(t, 2, 2).startCrashLoop("s1r1")
	first := s.startCommand("restart").assertDone().plan.Entries[0]
	assert.Equal(t, "first plan entry",
		[]string{first.Host, first.Shard, string(first.State), first.Reason},
		[]string{"s1r1", "main/1", string(safety.Crashing), "restart; down, so it goes first"})
	assert.Equal(t, "first restarted host", s.listRestartedHosts()[0], "s1r1")
	s.assertAllRestarted()
}

func TestRestartNeverDeletesALoadingHost(t *testing.T) {
	s := newCHIScenario(t, 2, 2).blockStartup("s0r0").replacePod("s0r0")
	restart := s.startCommand("restart --not-ready-for=1s --blocked-timeout=7s").
		waitForOutput(`\(2 of 4\)`).waitForOutput("blocked by starting: s0r0 is Starting")
	// Neither timeout may expire for a host that is loading.
	s.advanceTime(20*time.Minute).assertRestarted("s1r0", "s1r1")
	restart.assertRunning()
	s.unblockStartup("s0r0")
	restart.assertDone()
	s.assertAllRestarted()
}

func TestOverduePodIsForceDeletedOnceItsStopIsConfirmed(t *testing.T) {
	s := newCHIScenario(t, 1, 2).injectFault("pod remains after exit", func(h *host) { h.remainsAfterExit = true }, "s0r0")
	s.startCommand("restart --stop-timeout=1s").assertDone().
		assertOutput("force-deleted: its pod is overdue, and its containers have ended")
	s.assertAllRestarted()
}
