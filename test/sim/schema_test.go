package sim

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func (s *scenario) makeReadOnly(name string) *scenario {
	return s.injectFault("a table is read-only", func(h *host) { h.readOnly = true }, name)
}

func TestHostThatKeepsAnExistingFaultIsVerifiedAndServes(t *testing.T) {
	s := newCHIScenario(t, 2, 2).makeReadOnly("s0r0")
	s.startCommand("restart --soak=10s --blocked-timeout=6m").assertStopped("s0r0 is Degraded")
	s.assertRestarted("s0r0", "s1r0", "s1r1")
	assert.Equal(t, "phase", s.record.Current.Hosts[0].Phase, record.Verified)
	assert.Equal(t, "s0r0 is in service", s.hostsByName["s0r0"].isInService(), true)
}

func TestAbortAfterAKillIncludesAHostWithAnExistingFault(t *testing.T) {
	s := newCHIScenario(t, 1, 2).makeReadOnly("s0r0")
	restart := s.startWithBlockedCanary("restart")
	s.waitForPod("s0r0", "to be excluded", func(p *pod) bool { return p.excluded })
	restart.kill()
	s.unblockStartup("s0r0").waitForPod("s0r0", "to be Ready", func(p *pod) bool { return p.ready })
	assert.ErrorContains(t, s.startAbort().waitForExit(), "Aborted")
	assert.Equal(t, "s0r0 is in service", s.hostsByName["s0r0"].isInService(), true)
}

func TestHostThatGainsAFaultStillFails(t *testing.T) {
	s := newCHIScenario(t, 1, 2).allowExcluded("s0r0")
	restart := s.startWithBlockedCanary("restart")
	s.makeReadOnly("s0r0").unblockStartup("s0r0")
	restart.assertStopped("s0r0 failed: .*read-only")
}

func TestLagThatWaitsForAStoppedHostDoesNotFailItsPeer(t *testing.T) {
	s := newCHIScenario(t, 1, 2).blockStartup("s0r1")
	restart := s.startCommand("restart")
	s.waitForDeletes(2).
		injectFault("waits for a part of s0r1", func(h *host) { h.fetchesStalledSince = s.now }, "s0r0").
		advanceTime(15*time.Minute).
		injectFault("fetches the part", func(h *host) { h.fetchesStalledSince = time.Time{} }, "s0r0").
		unblockStartup("s0r1")
	restart.assertDone()
	s.assertAllRestarted()
}

func TestBackupInAnotherShardDelaysTheRestart(t *testing.T) {
	s := newCHIScenario(t, 2, 2).injectFault("a backup starts", func(h *host) { h.backupRunning = true }, "s1r1")
	restart := s.startCommand("restart --blocked-timeout=10m")
	s.advanceTime(5*time.Minute).assertRestarted().
		injectFault("the backup ends", func(h *host) { h.backupRunning = false }, "s1r1")
	restart.assertDone()
	s.assertAllRestarted()
}

func TestKeeperMemberMayReplayItsLogForLongerThanTheProgressDeadline(t *testing.T) {
	s := newKeeperScenario(t, 3, "s0r2").
		injectFault("new pods replay their log", func(h *host) { h.newPodFaults.zxidLag = 50_000 }, "s0r0")
	restart := s.startCommand("restart")
	s.waitForDeletes(1).advanceTime(time.Minute)
	for range 10 {
		s.injectFault("replays 5,000 entries", func(h *host) { h.pod.zxidLag -= 5_000 }, "s0r0").advanceTime(time.Minute)
	}
	restart.assertDone()
	s.assertAllRestarted()
}

func TestRecordKeepsTableNamesOnlyForHostsInFlight(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	restart := s.startWithBlockedCanary("restart")
	assert.Equal(t, "names in flight", s.record.Current.Hosts[0].Baseline.Tables.Len(), 1)
	s.unblockStartup("s0r0")
	restart.assertDone()
	assert.Equal(t, "names when done", s.record.Current.Hosts[0].Baseline.Tables.Len(), 0)
}
