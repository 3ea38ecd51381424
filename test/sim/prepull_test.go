package sim

import (
	"strings"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// modelImagePulls gives each host a node of its own, named after it, on which a pull takes 30s.
func (s *scenario) modelImagePulls() *scenario {
	s.imagePulls = imagePulls{
		pullDuration: 30 * time.Second, pullDurationByNode: make(map[string]time.Duration),
		pullEnds: make(map[nodeImage]time.Time), pullPods: make(map[string]nodeImage),
	}
	for _, h := range s.hosts {
		h.node = "node-" + h.name
	}
	return s
}

func (s *scenario) assertUnchanged() {
	s.t.Helper()
	s.assertRestarted()
	assert.Equal(s.t, "generation", s.generation, 1)
	assert.Equal(s.t, "a rollout is recorded", s.record.Current != nil, false)
}

func TestTranscriptOfAPrePull(t *testing.T) {
	s := newCHIScenario(t, 1, 2).modelImagePulls()
	s.startCommand(upgradeCommand).assertDone()
	s.assertAllRestarted().assertTranscript("pre-pull")
}

func TestPrePullHalvesTheDurationOfAnUpgrade(t *testing.T) {
	var with, without *scenario
	t.Run("measure", func(t *testing.T) { // returns when its parallel subtests have ended
		t.Run("with", func(t *testing.T) {
			with = newCHIScenario(t, 16, 2).modelImagePulls()
			with.startCommand(upgradeCommand + " --no-wait").assertDone()
			assert.Equal(t, "maximum of concurrent pulls", with.maxActivePullCount, 16)
		})
		t.Run("without", func(t *testing.T) {
			without = newCHIScenario(t, 16, 2).modelImagePulls()
			without.startCommand(upgradeCommand + " --no-wait --no-pre-pull").assertDone()
			assert.Equal(t, "created pre-pull pods", without.pullCreateCount, 0)
		})
	})
	if 2*with.elapsed > without.elapsed {
		t.Errorf("the upgrade took %s, expected at most half of the %s without pre-pull", with.elapsed, without.elapsed)
	}
}

func TestSlowPullDelaysOnlyItsOwnHost(t *testing.T) {
	s := newCHIScenario(t, 3, 2).modelImagePulls()
	s.pullDurationByNode["node-s1r0"] = 8 * time.Minute
	upgrade := s.startCommand(upgradeCommand)
	s.advanceTime(7 * time.Minute).assertRestarted(s.listHosts("s1r0")...)
	upgrade.assertRunning().assertOutput("s1r0: blocked by image-pull: pulling server:25.3 on node node-s1r0")
	upgrade.assertDone()
	s.assertAllRestarted()
	assert.Equal(t, "remaining pre-pull pods", len(s.pullPods), 0)
}

func TestStalledPullsDoNotExhaustTheLimitAndEndAtTheirTimeout(t *testing.T) {
	s := newCHIScenario(t, 3, 2).modelImagePulls()
	for _, name := range []string{"s1r0", "s2r0", "s0r1", "s1r1"} {
		s.pullDurationByNode["node-"+name] = 11 * time.Minute
	}
	upgrade := s.startCommand(upgradeCommand)
	s.advanceTime(5*time.Minute).assertRestarted("s0r0", "s2r1")
	upgrade.assertDone().assertOutput("the pre-pull on node node-s1r0 is skipped: the pull took over 10m")
}

func TestSlowPullOfAFollowerDelaysOnlyItAndTheLeader(t *testing.T) {
	s := newKeeperScenario(t, 5, "s0r0").modelImagePulls()
	s.pullDurationByNode["node-s0r2"] = 8 * time.Minute
	s.startCommand(upgradeCommand).assertDone()
	assert.Equal(t, "restart order", s.listRestartedHosts(), []string{"s0r1", "s0r3", "s0r4", "s0r2", "s0r0"})
}

func TestHostsOfOneNodeShareAPull(t *testing.T) {
	s := newCHIScenario(t, 3, 2).modelImagePulls()
	for _, h := range s.hosts {
		h.node = "node-" + h.name[len("s0"):]
	}
	upgrade := s.startCommand(upgradeCommand)
	s.waitForDeletes(len(s.hosts) - 1)
	_, hasPod := s.pullPods["s0r1"]
	assert.Equal(t, "the node of the last host has its pre-pull pod", hasPod, true)
	upgrade.assertDone()
	assert.Equal(t, "created pre-pull pods", s.pullCreateCount, 2)
}

func TestMissingImageIsRefusedBeforeAnyChange(t *testing.T) {
	s := newCHIScenario(t, 2, 2).modelImagePulls()
	s.missingImage = upgradedImage
	s.startCommand(upgradeCommand).assertRefused("image-pull: node node-s0r0 cannot pull server:25.3: ErrImagePull")
	s.assertUnchanged()
	assert.Equal(t, "created pre-pull pods", s.pullCreateCount, 1)
}

func TestInterruptDuringTheCanaryPullChangesNothing(t *testing.T) {
	s := newCHIScenario(t, 1, 2).modelImagePulls()
	s.startCommand(upgradeCommand).waitForOutput("before any change").interrupt().assertRefused("interrupted")
	s.assertUnchanged()
}

func TestReportedVersionIsCheckedForEveryHostBeforeAnyChange(t *testing.T) {
	for version, expected := range map[string]string{"24.3.1.1": "downgrade", "26.1.1.1": "version-skew"} {
		t.Run(expected, func(t *testing.T) {
			s := newCHIScenario(t, 1, 2).modelImagePulls()
			s.versionByImage = map[string]string{"server:latest": version}
			const command = "upgrade --image=server:latest --waive="
			s.startCommand(command + expected + "=s0r0").assertRefused("refused by " + expected + ": 24.8 to " + version)
			s.assertUnchanged()
			s.startCommand(command + expected).assertDone()
		})
	}
}

func TestPullErrorOnALaterNodeBlocksOnlyItsHost(t *testing.T) {
	s := newCHIScenario(t, 2, 2).modelImagePulls()
	s.offlineNode = "node-s1r0"
	s.startCommand(upgradeCommand).assertStopped("s1r0 is blocked by image-pull: node node-s1r0 cannot pull")
	s.assertRestarted(s.listHosts("s1r0")...)

	s.startCommand("resume").assertStopped("cannot pull")
	s.offlineNode = ""
	s.startCommand("resume").assertDone()
	s.assertAllRestarted()
}

func TestKubeletRetryClearsAPullError(t *testing.T) {
	s := newCHIScenario(t, 1, 2).modelImagePulls()
	s.offlineNode = "node-s0r1"
	upgrade := s.startCommand(upgradeCommand).waitForOutput("s0r1: blocked by image-pull: node node-s0r1 cannot pull")
	s.offlineNode = ""
	upgrade.assertDone()
}

func TestRejectedPrePullPodGivesOneWarning(t *testing.T) {
	s := newCHIScenario(t, 2, 2).modelImagePulls()
	s.pullRejection = errForbidden
	output := s.startCommand(upgradeCommand).assertDone().getOutput()
	s.assertAllRestarted()
	assert.Equal(t, "warnings", strings.Count(output, "no more images are pre-pulled"), 1)
	assert.Equal(t, "create requests", s.pullCreateCount, 1)
}

func TestPrePullSurvivesAnAPIOutage(t *testing.T) {
	s := newCHIScenario(t, 1, 2).modelImagePulls()
	upgrade := s.startCommand(upgradeCommand)
	s.startAPIOutage(3 * time.Minute)
	assert.NotContains(t, upgrade.assertDone().getOutput(), "skipped")
	assert.Equal(t, "created pre-pull pods", s.pullCreateCount, 2)
}
