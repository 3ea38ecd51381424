package sim

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestHostThatCannotBeProbedHaltsTheRunWithoutFailingAndKeepsItsTraffic(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	restart := s.startWithBlockedCanary("restart --blocked-timeout=10m")
	s.injectFault("probes are forbidden", func(h *host) { h.deniesProbes = true }, "s0r0").unblockStartup("s0r0")
	restart.assertStopped("s0r0 could not be verified in 30s: Unknown: forbidden")
	assert.Equal(t, "recorded phase", s.record.Current.Hosts[0].Phase, record.Stopping)
	assert.Equal(t, "s0r0 is in service", s.hosts[0].isInService(), true)

	s.injectFault("probes are allowed", func(h *host) { h.deniesProbes = false }, "s0r0")
	s.startCommand("resume").assertDone()
	s.assertAllRestarted()
}

func TestStoppingFieldThatIsSetDuringARestartHaltsItAndRestoresTraffic(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	restart := s.startWithBlockedCanary("restart")
	s.troubleshoot = true
	s.setResourceImage(initialImage)
	restart.assertStopped("changed the spec")
	assert.Equal(t, "recorded phase", s.record.Current.Hosts[0].Phase, record.Stopping)
}

func TestShortSeriesOf403IsRetriedAndALongOneIsFatal(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	restart := s.startCommand("restart").waitForOutput("s0r0: verifying")
	s.authorizationRecoveryTime = s.now.Add(8 * time.Second)
	restart.assertDone()
	s.assertAllRestarted()

	restart = s.startCommand("restart")
	s.authorizationRecoveryTime = s.now.Add(time.Hour)
	start := s.now
	assert.ErrorIs(t, restart.waitForExit(), errForbidden)
	assert.Equal(t, "exits within a minute", s.now.Sub(start) < time.Minute, true)
}

func TestAPIOutageEndsTheRunAfterTenMinutesAndTheRunCanBeResumed(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	restart := s.startWithBlockedCanary("restart")
	s.startAPIOutage(15 * time.Minute)
	s.advanceTime(9 * time.Minute)
	restart.assertRunning().assertStopped("could not be used for 10m0s", "the record is not up to date")
	s.advanceTime(6 * time.Minute).unblockStartup("s0r0").startCommand("resume").assertDone()
	s.assertAllRestarted()
}

func TestInterruptDuringAnAPIOutageEndsTheRunWithinSeconds(t *testing.T) {
	s := newCHIScenario(t, 1, 2).allowExcluded("s0r0")
	restart := s.startWithBlockedCanary("restart --blocked-timeout=10m")
	s.startAPIOutage(10 * time.Minute)
	start := s.now
	restart.interrupt().assertStopped("interrupted", "a host may be out of its Services")
	assert.Equal(t, "exits within 15 s", s.now.Sub(start) < 15*time.Second, true)
}

func TestStalledStatefulSetControllerEndsAnUpgradeWithEveryHostInService(t *testing.T) {
	s := newCHIScenario(t, 1, 2).injectFault("controller stalls", func(h *host) { h.controllerStalled = true }, "s0r0")
	s.startCommand("upgrade --image=" + upgradedImage).assertStopped("s0r0 .* StatefulSet controller")
	assert.Equal(t, "s0r0 is in service", s.hosts[0].isInService(), true)

	s.assertRestarted().injectFault("controller recovers", func(h *host) { h.controllerStalled = false }, "s0r0")
	s.startCommand("resume").assertDone()
	s.assertAllRestarted()
}

func TestAbortKeepsTheNewImageOfAHostThatRanItAndHasNoPod(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.startWithBlockedCanary("upgrade --image=" + upgradedImage).kill()
	s.injectFault("pod deleted, and not recreated", func(h *host) {
		h.controllerStalled = true
		s.terminatePod(h, defaultGracePeriod)
	}, "s0r0")
	s.waitUntil("no pod", func() bool { return s.hosts[0].pod == nil }).startAbort().assertStopped("Aborted")
	s.injectFault("controller recovers", func(h *host) { h.controllerStalled = false }, "s0r0").unblockStartup("s0r0")
	s.assertRunning(upgradedImage, "s0r0")
}

func TestReadinessGateThatNeedsTheServiceDoesNotFailTheHost(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.hasReadinessGate = true
	s.startCommand("restart").assertDone()
	s.assertAllRestarted()
}

func TestRolloutIsNotDoneIfAHostBreaksAfterTheOperatorWasResumed(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	// Without the waiver, the run halts as soon as the host is NotReady.
	upgrade := s.startCommand("upgrade --waive=pending-edits --image=" + upgradedImage).
		waitForOutput("waiting for the operator to complete")
	s.setReadiness("s0r1", false).advanceTime(2 * time.Second)
	upgrade.interrupt().assertStopped("Paused: interrupted")

	s.waitUntil("the reconcile", func() bool { return s.operatorStatus == safety.Completed })
	s.startCommand("resume --no-wait").assertStopped("s0r1 is")
}

func TestHostThatTurnsNotReadyDuringTheReconcileSuspendsTheOperator(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	upgrade := s.startCommand("upgrade --image=" + upgradedImage).waitForOutput("waiting for the operator to complete")
	s.setReadiness("s0r1", false)
	upgrade.assertStopped("NotReady during the operator's reconcile: s0r1; the operator is suspended again")

	s.setReadiness("s0r1", true).advanceTime(time.Minute)
	s.startCommand("resume").assertDone()
	s.assertAllRestarted()
}

func TestUndoThatIsKilledBeforeItsFirstWriteCanBeRepeated(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.startCommand("upgrade --pause-after-canary --image=" + upgradedImage).assertStopped("Paused")
	s.startCommand("undo").kill()
	s.startCommand("undo").assertDone()
	s.assertRunning(initialImage, "s0r0", "s0r1").assertOperatorResumed()
}

func TestWaitForAStalledStatefulSetControllerEndsOnASignalOrAnAbort(t *testing.T) {
	for name, c := range map[string]struct {
		stopRun  func(*rollout.Run)
		expected string
	}{
		"SIGINT": {(*rollout.Run).Interrupt, "interrupted"},
		// An abort is not complete until the controller lets it restore RollingUpdate.
		"abort": {func(run *rollout.Run) { run.Abort("by the user") }, "Halted: .* check .* the StatefulSet controller"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newCHIScenario(t, 1, 2).injectFault("controller stalls", func(h *host) { h.controllerStalled = true }, "s0r0")
			upgrade := s.startCommand("upgrade --blocked-timeout=2m --image=" + upgradedImage).
				waitForOutput("waiting for its StatefulSet")
			upgrade.signal(name, c.stopRun)
			s.advanceTime(3 * time.Second)
			assert.Equal(t, "s0r0 is in service after 3 s", s.hosts[0].isInService(), true)
			upgrade.assertStopped(c.expected)

			s.assertRestarted().injectFault("controller recovers", func(h *host) { h.controllerStalled = false }, "s0r0")
			s.advanceTime(time.Minute).startCommand("upgrade --image=" + upgradedImage).assertDone()
		})
	}
}
