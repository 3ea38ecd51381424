package sim

import (
	"testing"
	"time"
)

// Each test in this file compares a scenario's transcript with a file in testdata.

const upgradeCommand = "upgrade --image=" + upgradedImage

func TestTranscriptOfRestart(t *testing.T) {
	s := newCHIScenario(t, 3, 2)
	s.startCommand("restart --max-unavailable=2 --settle=5s").assertDone()
	s.assertAllRestarted().assertTranscript("restart")
}

func TestTranscriptOfUpgrade(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.startCommand(upgradeCommand + " --soak=30s --check-sql=query").assertDone()
	s.assertAllRestarted().assertOperatorResumed().assertTranscript("upgrade")
}

func TestTranscriptOfKeeperRestart(t *testing.T) {
	s := newKeeperScenario(t, 3, "s0r1")
	s.startCommand("restart").assertDone()
	s.assertAllRestarted().assertTranscript("keeper-restart")
}

func TestTranscriptOfKeeperQuorumRecovery(t *testing.T) {
	s := newKeeperScenario(t, 3, "s0r0").startCrashLoop("s0r1", "s0r2")
	s.startCommand("restart --not-ready-for=0s").assertDone()
	s.assertRestarted("s0r1", "s0r2").assertTranscript("keeper-quorum-recovery")
}

func TestTranscriptOfRevertAfterFailedImagePull(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.missingImage = upgradedImage
	s.startCommand(upgradeCommand).assertStopped("cannot pull").assertOutput("serving again on " + initialImage)
	s.assertRunning(initialImage, s.listHosts()...).assertTranscript("revert")
}

func TestTranscriptOfForceDelete(t *testing.T) {
	s := newCHIScenario(t, 1, 2).
		injectFault("hangs on stop", func(h *host) { h.hangsOnStop = true }, "s0r0").
		injectFault("pod remains after exit", func(h *host) { h.remainsAfterExit = true }, "s0r1")
	s.startCommand("restart --stop-timeout=10s").assertStopped("s0r0 is blocked by overdue")
	s.injectFault("exits, and the kubelet does not report it", func(h *host) { h.pod.running = false }, "s0r0")
	s.startCommand("resume --force-delete").assertDone()
	s.assertAllRestarted().assertTranscript("force-delete")
}

func TestTranscriptOfKillAndResume(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	afterDelete := s.startCommand(upgradeCommand)
	s.waitForDeletes(1)
	afterDelete.kill()
	beforeDelete := s.advanceTime(leaseDuration).startCommand("resume")
	s.waitUntil("s0r1 to be staged", func() bool { return s.hosts[1].previousImage != "" })
	beforeDelete.kill()
	s.advanceTime(leaseDuration).startCommand("resume").assertDone()
	s.assertAllRestarted().assertOperatorResumed().assertTranscript("kill-and-resume")
}

func TestTranscriptOfPause(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.startCommand("restart").waitForOutput("s0r0: starting").pause().assertStopped("rollout Paused")
	s.assertRestarted("s0r0").startCommand("resume").assertDone()
	s.assertAllRestarted().assertTranscript("pause")
}

func TestTranscriptOfInterrupt(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	beforeDelete := s.startCommand("restart")
	s.waitForPod("s0r0", "to be excluded", func(p *pod) bool { return p.excluded })
	beforeDelete.interrupt().assertStopped("interrupted")
	s.assertRestarted().startWithBlockedCanary("resume").interrupt().assertStopped("interrupted")
	s.unblockStartup("s0r0").startCommand("resume").assertDone()
	s.assertAllRestarted().assertTranscript("interrupt")
}

func TestTranscriptOfAbort(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	upgrade := s.startCommand(upgradeCommand)
	s.waitUntil("s0r1 to be staged", func() bool { return s.hosts[1].previousImage != "" })
	upgrade.abort().assertStopped("rollout Aborted")
	s.assertRestarted("s0r0").assertTranscript("abort")
}

func TestTranscriptOfAbortAfterKill(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.startWithBlockedCanary(upgradeCommand).kill()
	s.unblockStartup("s0r0").advanceTime(leaseDuration).startAbort().assertStopped("rollout Aborted")
	s.assertRestarted("s0r0").assertTranscript("abort-after-kill")
}

func TestTranscriptOfUndo(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.startCommand(upgradeCommand + " --pause-after-canary").assertStopped("rollout Paused")
	s.resetRestarts().startCommand("undo").assertDone()
	s.assertRestarted("s0r0").assertRunning(initialImage, s.listHosts()...).assertOperatorResumed()
	s.assertTranscript("undo")
}

func TestTranscriptOfRepair(t *testing.T) {
	s := newCHIScenario(t, 1, 2).setReadiness("s0r1", false).startHealer().waitForDeletes(1)
	s.waitUntil("the healer to release the lock", func() bool { return !s.locked })
	s.assertRestarted("s0r1").assertTranscript("repair")
}

func TestTranscriptOfRepairAfterKill(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.startWithBlockedCanary("restart").kill()
	s.unblockStartup("s0r0").startHealer()
	s.waitUntil("the healer to finish s0r0", func() bool { return !s.locked && s.hosts[0].isInService() })
	s.assertRestarted("s0r0").assertTranscript("repair-after-kill")
}

func TestTranscriptOfPeerBacklog(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.injectFault("fetches stall", func(h *host) { h.fetchesStalledSince = s.now }, "s0r1")
	restart := s.startCommand("restart --host=s0r0").waitForOutput("blocked by peer-behind")
	s.advanceTime(5 * time.Second).assertRestarted()
	s.injectFault("fetches resume", func(h *host) { h.fetchesStalledSince = time.Time{} }, "s0r1")
	restart.assertDone()
	s.assertRestarted("s0r0").assertTranscript("peer-backlog")
}

func TestTranscriptOfFailedVerification(t *testing.T) {
	s := newCHIScenario(t, 1, 2).allowExcluded("s0r0")
	s.injectFault("breaks a part on start", func(h *host) { h.breaksPartOnStart = true }, "s0r0")
	s.startCommand("restart").assertStopped("s0r0 failed")
	s.assertRestarted("s0r0").assertTranscript("failed-verification")
}

func TestTranscriptOfAPIOutage(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	restart := s.startCommand("restart --host=s0r0")
	s.waitForDeletes(1).logf("", faultLine, "API outage for 2m")
	s.startAPIOutage(2 * time.Minute)
	restart.assertDone()
	s.assertRestarted("s0r0").assertTranscript("api-outage")
}

func TestTranscriptOfHostRestartedByAnotherClient(t *testing.T) {
	s := newCHIScenario(t, 2, 2)
	restart := s.startCommand("restart --replica=0").waitForOutput("s0r0: starting")
	s.replacePod("s1r0")
	restart.assertDone()
	s.assertRestarted("s0r0").assertTranscript("restarted-by-another-client")
}
