package sim

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// setLoadTimes lengthens the loads of the hosts, in their order, by these numbers of seconds.
func (s *scenario) setLoadTimes(seconds ...int) *scenario {
	for i, h := range s.hosts {
		h.extraLoadTime = time.Duration(seconds[i%len(seconds)]) * time.Second
	}
	return s
}

func formatUntil(end time.Time) string { return " --until=" + end.Format(time.RFC3339) }

func (s *scenario) assertStopReason(expected record.StopReason) *scenario {
	s.t.Helper()
	assert.Equal(s.t, "stop reason", s.record.Current.StopReason, expected)
	return s
}

func (s *scenario) assertAllInService() *scenario {
	s.t.Helper()
	for _, h := range s.hosts {
		assert.Equal(s.t, h.name+" is in service", h.isInService(), true)
	}
	return s
}

func TestUpgradeStopsInsideItsWindowAndResumesAfterARestart(t *testing.T) {
	s := newCHIScenario(t, 2, 2).setLoadTimes(60)
	end := s.now.Add(200 * time.Second)
	upgrade := s.startCommand(upgradeCommand+formatUntil(end)).assertStopped("Paused", "end of the window")
	assert.Equal(t, "it ended inside the window", s.now.Before(end), true)
	s.assertStopReason(record.StopWindowEnded).assertAllInService().assertRestarted("s0r0", "s1r0").resetRestarts()

	s.startCommand("restart --shard=1").assertRefused("upgrade 1 .* is unfinished", "--host")
	s.startCommand("restart --host=s1r1 --host=s0r0").assertDone()
	s.assertRestarted("s1r1", "s0r0").assertRunning(initialImage, "s1r1").assertRunning(upgradedImage, "s0r0")
	s.assertStopReason(record.StopWindowEnded).resetRestarts()

	resume := s.startCommand("resume").assertDone()
	assert.Equal(t, "digest", rollout.DigestRollout(resume.plan.Rollout), rollout.DigestRollout(upgrade.plan.Rollout))
	s.assertRestarted("s0r1", "s1r1").assertRunning(upgradedImage, s.listHosts()...).assertOperatorResumed()
	s.assertStopReason("")
	assert.Empty(t, "earlier rollouts", s.record.History)
}

func TestWindowSkipsOnlyTheHostThatWouldNotFinish(t *testing.T) {
	s := newCHIScenario(t, 2, 2).setLoadTimes(600, 10, 10, 10)
	s.startCommand("restart").assertDone()
	s.resetRestarts().startCommand("restart" + formatUntil(s.now.Add(5*time.Minute))).assertStopped("Paused")
	s.assertStopReason(record.StopWindowEnded).assertRestarted("s0r1", "s1r0", "s1r1")
}

func TestWindowDoesNotLetTheLeaderGoBeforeASlowMember(t *testing.T) {
	s := newKeeperScenario(t, 3, "s0r0").setLoadTimes(0, 600, 0)
	s.startCommand("restart").assertDone()
	s.leader = s.hostsByName["s0r0"]
	s.resetRestarts().startCommand("restart" + formatUntil(s.now.Add(5*time.Minute))).assertStopped("Paused")
	s.assertRestarted("s0r2")
}

func TestWindowThatHasEndedLeavesTheResourceUnchanged(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.startCommand(upgradeCommand + formatUntil(s.now.Add(-time.Minute))).assertStopped("Paused")
	s.assertStopReason(record.StopWindowEnded).assertRestarted()
	assert.Equal(t, "spec.suspend", s.suspended, false)
	s.startCommand("resume").assertDone()
	s.assertAllRestarted()
}

func TestStopReasonTellsAFailureFromAPlannedStop(t *testing.T) {
	s := newCHIScenario(t, 2, 2).allowExcluded("s1r0").crashNewPods("s1r0")
	s.startCommand("restart --pause-after-canary").assertStopped()
	s.assertStopReason(record.StopCanaryDone).startCommand("resume").assertStopped()
	s.assertStopReason(record.StopHostFailed)
}

func TestHostThatIsRestartedOnPublishedFilesIsNotRestartedAgain(t *testing.T) {
	s := newCHIScenario(t, 2, 2)
	s.editSetting("new")
	s.startCommand("upgrade --pause-after-canary").assertStopped("Paused")
	restart := s.startCommand("restart --host=s1r1").assertDone()
	assert.Contains(t, formatFindingNames(restart.plan), "warning published-configuration")
	s.startCommand("resume").assertDone()
	s.assertAllRestarted().assertSetting("new").assertOperatorResumed()
}

func formatFindingNames(plan *rollout.Plan) (names string) {
	for _, finding := range plan.Findings {
		names += string(finding.Severity) + " " + finding.Name + "\n"
	}
	return names
}

func TestHealthyHostIsNotRestartedOnFilesThatNoHostHasStartedOn(t *testing.T) {
	s := newCHIScenario(t, 2, 2)
	s.editSetting(invalidSetting)
	s.startCommand("upgrade").waitForOutput("wrote the configuration files").pause().assertStopped("Paused")
	s.startCommand("restart --host=s1r1").assertRefused("published-configuration")
	s.assertRestarted()
}

func TestHostThatAChangeLeftInFlightIsNotRestarted(t *testing.T) {
	s := newCHIScenario(t, 2, 2)
	s.startWithBlockedCanary(upgradeCommand).interrupt().assertStopped()
	s.startCommand("restart --host=s0r0").assertRefused("unfinished", "has yet to finish it")
	s.unblockStartup("s0r0").startCommand("resume").assertDone()
}

func TestEstimateIsWithinTenPercentWithUnevenLoadTimes(t *testing.T) {
	for name, command := range map[string]string{
		"restart": "restart --settle=15s", "upgrade": upgradeCommand + " --settle=15s --soak=2m --max-unavailable=6",
	} {
		t.Run(name, func(t *testing.T) {
			s := newCHIScenario(t, 8, 3).setLoadTimes(5, 40, 0, 240, 10, 20, 90)
			first := s.startCommand("restart").assertDone()
			assert.Equal(t, "an estimate without history", first.plan.HasEstimate, false)
			startTime := s.advanceTime(time.Minute).now
			estimate := s.startCommand(command).assertDone().plan.Estimate
			actual := s.now.Sub(startTime)
			t.Logf("estimate %s, actual %s", estimate, actual)
			assert.Equal(t, "the error is under 10%", (estimate-actual).Abs() < actual/10, true)
		})
	}
}
