package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// The reference is a count: a member may be stopped if more than half of the ensemble would still be up.
func TestQuorumRuleMatchesAMajorityCountAtEverySize(t *testing.T) {
	t.Parallel()
	for size := 1; size <= 7; size++ {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			s := newKeeperScenario(t, size, "s0r0")
			for upCount := size; upCount > 0; upCount-- {
				expected := 0
				for 2*(upCount-expected-1) > size {
					expected++
				}
				o := s.newObserver(safety.DefaultPolicy())
				installation := o.takeSnapshot()
				o.close()
				actual := installation.SummarizeShard(installation.Shards[0]).DisruptionsAllowed
				assert.Equal(t, fmt.Sprintf("disruptions allowed with %d up", upCount), actual, expected)

				plan := s.planCommand("restart --host=s0r0")
				if expected == 0 {
					assert.Matches(t, plan.Entries[0].BlockedBy, "^quorum: ")
				} else {
					assert.Equal(t, fmt.Sprintf("blocking rule with %d up", upCount), plan.Entries[0].BlockedBy, "")
					assert.NoError(t, rollout.CheckBlockers(plan.Findings))
				}
				if 2*upCount <= size {
					break
				}
				s.failImagePull(s.hosts[upCount-1].name)
			}
		})
	}
}

func TestKeeperWithOneOfThreeCrashingHaltsAndNamesTheFix(t *testing.T) {
	s := newKeeperScenario(t, 3, "s0r0").crashNewPods("s0r2").startCrashLoop("s0r2").allowExcluded("s0r2")
	s.startCommand("restart --blocked-timeout=2s").
		assertStopped("quorum: .*s0r2 is Crashing.*describe s0r2.*or remove that member from the ensemble")
	s.assertRestarted("s0r2")
}

func TestKeeperWithOneOfFiveStuckRestartsTheOthers(t *testing.T) {
	s := newKeeperScenario(t, 5, "s0r0").failImagePull("s0r2")
	s.startCommand("restart --blocked-timeout=8s").assertStopped("s0r2")
	s.assertRestarted(s.listHosts("s0r2")...)
}

func TestKeeperMembersWithConflictingStateHaltTheRestart(t *testing.T) {
	t.Parallel()
	for expected, faults := range map[string]podFaults{
		"each claim to lead": {claimsLeader: true},
		"its zxid regressed": {zxidLag: 50_000},
	} {
		t.Run(expected, func(t *testing.T) {
			s := newKeeperScenario(t, 5, "s0r4").allowExcluded("s0r0")
			restart := s.startWithBlockedCanary("restart --blocked-timeout=6s")
			s.injectFault(expected, func(h *host) { h.pod.podFaults = faults }, "s0r3").unblockStartup("s0r0")
			restart.assertStopped(expected)
			s.assertRestarted("s0r0")
		})
	}
}

func TestKeeperMemberThatStallsBelowItsEarlierZxidHaltsTheRestart(t *testing.T) {
	s := newKeeperScenario(t, 3, "s0r2").allowExcluded("s0r0").
		injectFault("new pods stop replaying their log", func(h *host) { h.newPodFaults.frozenZxid = 7 }, "s0r0")
	s.startCommand("restart --blocked-timeout=4s").assertStopped("s0r0 failed: .*has replayed its log to zxid")
	s.startCommand("resume").assertStopped("s0r0 failed: .*has replayed its log to zxid")
	s.assertRestarted("s0r0")
}

func TestKeeperMemberThatNeverRejoinsHaltsTheRestart(t *testing.T) {
	s := newKeeperScenario(t, 3, "s0r2").allowExcluded("s0r0").
		injectFault("new pods never join", func(h *host) { h.newPodFaults.neverJoins = true }, "s0r0")
	const failure = "s0r0 failed: .*not part of a quorum"
	s.startCommand("restart --soak=1s --blocked-timeout=4s").assertStopped(failure)
	s.startCommand("resume").assertStopped(failure)
	s.startCommand("resume --max-failures=1 --not-ready-for=1s").assertStopped("blocked by quorum")
	s.assertRestarted("s0r0")
}

func TestKeeperMemberCatchesUpBeforeTheNextIsDeleted(t *testing.T) {
	s := newKeeperScenario(t, 3, "s0r2")
	restart := s.startWithBlockedCanary("restart")
	// The log grows by 50 entries in 5s, so the member is behind the leader and ahead of its own previous zxid.
	s.advanceTime(5*time.Second).
		injectFault("40 entries behind", func(h *host) { h.pod.zxidLag = 40 }, "s0r0").unblockStartup("s0r0")
	restart.assertDone().assertOutput("(?s)s0r0: catching up with the leader.*s0r1: deleted")
	s.assertAllRestarted()
}

func TestKeeperRestartThatLosesTheQuorumIsNotResumedAsARecovery(t *testing.T) {
	s := newKeeperScenario(t, 5, "s0r4")
	restart := s.startWithBlockedCanary("restart --not-ready-for=0s")
	s.startCrashLoop("s0r1", "s0r2").advanceTime(3 * time.Second) // with the canary, three of five are down
	restart.assertRunning().kill()

	resume := s.startCommand("resume").waitForOutput("s0r0: starting")
	s.advanceTime(5 * time.Minute).assertRestarted("s0r0").unblockStartup("s0r0")
	assert.Equal(t, "QuorumRecovery", resume.assertDone().plan.Rollout.QuorumRecovery, false)
	s.assertAllRestarted()
	assert.Equal(t, "maximum of hosts in flight", s.oracle.maxInFlightCount, 1)
}

func TestNextMemberIsDeletedWithinSecondsOfThePreviousOneRejoining(t *testing.T) {
	s := newKeeperScenario(t, 3, "s0r1")
	restart := s.startCommand("restart --settle=1h")
	for deleteCount := 1; deleteCount < 3; deleteCount++ {
		s.waitForDeletes(deleteCount).waitUntil("every member to be in the quorum", func() bool {
			return !slices.ContainsFunc(s.hosts, func(h *host) bool { return !h.isRaftParticipant() || h.pod.isTerminating() })
		})
		rejoinTime := s.now
		s.waitForDeletes(deleteCount + 1)
		assert.Equal(t, "the next delete follows within 5 s", s.now.Sub(rejoinTime) <= 5*time.Second, true)
	}
	restart.assertDone()
}
