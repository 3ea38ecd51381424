package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestPartialUpgradeKeepsTheOperatorSuspendedUntilAllHostsAreUpgraded(t *testing.T) {
	s := newCHIScenario(t, 2, 2)
	s.startCommand(upgradeCommand + " --shard=1").assertDone().assertOutput("2 other hosts still lack the change")
	s.assertRestarted("s1r0", "s1r1")
	assert.Equal(t, "spec.suspend", s.suspended, true)
	s.startCommand("upgrade").assertDone()
	s.assertAllRestarted().assertOperatorResumed()
}

func TestPartialUpgradeWaitsForAnAlreadyUpgradedHostThatCrashes(t *testing.T) {
	s := newCHIScenario(t, 2, 2)
	s.startCommand(upgradeCommand + " --host=s0r0").assertDone()
	upgrade := s.blockStartup("s1r0").startCommand("upgrade --replica=0")
	s.waitForDeletes(2).startCrashLoop("s0r0").unblockStartup("s1r0")
	upgrade.waitForOutput("waiting: s0r0 is Crashing")
	s.advanceTime(time.Minute).assertRestarted("s0r0", "s1r0").replacePod("s0r0")
	upgrade.assertDone()
}

func TestOperatorIsNotResumedWhileAnUpgradedHostIsNotReady(t *testing.T) {
	s := newCHIScenario(t, 2, 2)
	s.startCommand(upgradeCommand + " --shard=0").assertDone()
	upgrade := s.setReadiness("s0r0", false).startCommand("upgrade --shard=1").
		waitForOutput(`hosts are done and healthy(?s:.*)waiting: s0r0`)
	s.advanceTime(time.Minute)
	assert.Equal(t, "spec.suspend", s.suspended, true)
	s.setReadiness("s0r0", true)
	upgrade.assertDone()
	s.assertAllRestarted()
}

func TestUpgradeHaltsWhenAnotherClientRevertsTheResource(t *testing.T) {
	s := newCHIScenario(t, 2, 2).blockStartup("s0r0")
	upgrade := s.startCommand(upgradeCommand).waitForOutput("deleted its pod")
	s.setResourceImage(initialImage)
	upgrade.waitForOutput("someone changed the spec")
	s.unblockStartup("s0r0")
	upgrade.assertStopped()
	s.assertRestarted("s0r0").assertRunning(upgradedImage, "s0r0")

	s.startCommand("resume").assertRefused("the spec has changed")
	s.startCommand("upgrade").assertRefused("refused by downgrade")
	s.startCommand("undo").assertDone()
	s.assertRunning(initialImage, s.listHosts()...).assertOperatorResumed()
}

func TestImageThatCrashesAfterTheSoakHaltsWithEveryShardServing(t *testing.T) {
	s := newCHIScenario(t, 3, 2)
	upgrade := s.startCommand(upgradeCommand + " --soak=1s --settle=1h --blocked-timeout=10m")
	s.waitForDeletes(2)
	s.crashingImage, s.maxImageRunTime = upgradedImage, time.Second
	s.startCrashLoop("s0r0")
	upgrade.assertStopped("failed", "exited")

	for i, shard := range s.shards {
		isServed := slices.ContainsFunc(shard, (*host).isInService)
		assert.Equal(t, fmt.Sprintf("shard %d has a host in service", i), isServed, true)
	}
	for _, name := range s.listRestartedHosts() {
		assert.Equal(t, "template image of "+name, s.hostsByName[name].image, upgradedImage)
	}

	s.startCommand("undo").assertDone()
	s.assertRunning(initialImage, s.listHosts()...).assertOperatorResumed()
}

func TestUpgradeCanBeResumedOrAbortedAfterAKillAtAnyWrite(t *testing.T) {
	writeCount := newCHIScenario(t, 1, 2).startCommand(upgradeCommand).assertDone().process.writeCount
	if writeCount < 12 {
		t.Fatalf("an upgrade of two hosts made %d writes, expected at least 12", writeCount)
	}
	// Write 0 is that of the plan, which precedes the run.
	for lastWrite := range writeCount + 1 {
		for _, delay := range []time.Duration{0, leaseDuration} {
			startAndKill := func(t *testing.T) *scenario {
				s := newCHIScenario(t, 1, 2)
				upgrade := s.startCommand(upgradeCommand)
				upgrade.process.killAtWrite = lastWrite
				if lastWrite == 0 {
					upgrade.kill()
				}
				return s.waitUntil("the kill", func() bool { return upgrade.process.exited }).advanceTime(delay)
			}
			// The final write records the end of the rollout, and leaves nothing to resume or abort.
			isFinalWrite := lastWrite == writeCount
			t.Run(fmt.Sprintf("resume %s after write %d", delay, lastWrite), func(t *testing.T) {
				s := startAndKill(t)
				resume := s.startCommand("resume")
				if isFinalWrite {
					resume.assertRefused("has no rollout to resume")
				} else {
					resume.assertDone()
				}
				s.assertAllRestarted().assertRunning(upgradedImage, s.listHosts()...).assertOperatorResumed()
			})
			t.Run(fmt.Sprintf("abort %s after write %d", delay, lastWrite), func(t *testing.T) {
				s := startAndKill(t)
				assert.Equal(t, "the rollout is unfinished", s.record.Current.IsResumable(), !isFinalWrite)
				if !isFinalWrite {
					s.startAbort().assertStopped("rollout Aborted")
				}
			})
		}
	}
}

func TestUndoOfAFinishedUpgradeRevertsEveryHost(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.startCommand("undo").assertRefused("no recorded change")
	s.startCommand(upgradeCommand).assertDone()
	s.resetRestarts().startCommand("undo").assertDone()
	s.assertAllRestarted().assertRunning(initialImage, s.listHosts()...).assertOperatorResumed()
}
