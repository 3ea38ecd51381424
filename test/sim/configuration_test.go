package sim

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func (s *scenario) assertSetting(expected string) *scenario {
	s.t.Helper()
	for _, h := range s.hosts {
		assert.Equal(s.t, "setting of "+h.name, h.pod.setting, expected)
	}
	return s
}

func TestTranscriptOfASettingChange(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.editSetting("new")
	s.startCommand("upgrade").assertDone()
	s.assertAllRestarted().assertSetting("new").assertOperatorResumed().assertTranscript("setting")
}

func TestPodThatStartedBeforeTheFilesWereWrittenIsRestarted(t *testing.T) {
	s := newCHIScenario(t, 2, 2)
	s.editSetting("new")
	s.startCommand("upgrade").kill()
	s.replacePod("s1r1").waitForPod("s1r1", "to be replaced", func(p *pod) bool { return p.ready && !p.isTerminating() })
	s.waitUntil("the lock to expire", func() bool { return !s.locked })
	s.startCommand("resume").assertDone()
	s.assertSetting("new")
}

func TestInvalidSettingCostsOnlyTheCanaryWhichServesAgain(t *testing.T) {
	s := newCHIScenario(t, 2, 2)
	s.editSetting(invalidSetting)
	s.startCommand("upgrade").assertStopped("s0r0", "was reverted").assertOutput("restored the previous configuration")
	assert.Equal(t, "published setting", s.publishedSetting, "")
	assert.Equal(t, "the canary is in service", s.hostsByName["s0r0"].isInService(), true)
	s.assertSetting("").assertRestarted("s0r0", "s0r0")

	s.resetRestarts().editSetting("corrected")
	s.startCommand("upgrade").assertDone()
	s.assertAllRestarted().assertSetting("corrected")
}

func TestInvalidSettingWithANewImageRestoresOnlyTheFiles(t *testing.T) {
	s := newCHIScenario(t, 2, 2).allowExcluded("s0r0")
	s.editSetting(invalidSetting)
	s.startCommand(upgradeCommand).assertStopped("s0r0 failed")
	assert.Equal(t, "published setting", s.publishedSetting, "")
	s.assertRestarted("s0r0")
	assert.Equal(t, "image of the canary", s.hostsByName["s0r0"].pod.image, upgradedImage)
}

func TestNewPlanRestartsTheHostsThatLackTheFilesOfAnEarlierRollout(t *testing.T) {
	for name, command := range map[string]string{"aborted": "upgrade --pause-after-canary", "partial": "upgrade --shard=0"} {
		t.Run(name, func(t *testing.T) {
			s := newCHIScenario(t, 2, 2)
			s.editSetting("new")
			if s.startCommand(command).waitForExit() != nil {
				s.startAbort().assertStopped()
			}
			assert.Equal(t, "spec.suspend", s.suspended, true)
			s.startCommand("upgrade").assertDone()
			s.assertAllRestarted().assertSetting("new").assertOperatorResumed()
		})
	}
}

func TestSettingIsRolledShardByShardWithOneRestartAHost(t *testing.T) {
	s := newCHIScenario(t, 3, 2)
	s.editSetting("new")
	for _, shard := range []string{"0", "1", "2"} {
		s.startCommand("upgrade --shard=" + shard).assertDone()
	}
	s.assertAllRestarted().assertSetting("new").assertOperatorResumed()
}

func TestResumePublishesTheFilesAgainIfTheyWereRestored(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.editSetting("new")
	upgrade := s.startCommand("upgrade").waitForOutput("wrote the configuration files")
	s.advanceTime(time.Second)
	s.publishedSetting = "" // as after a restore that the record does not show
	upgrade.kill()
	s.waitUntil("the lock to expire", func() bool { return !s.locked })
	s.startCommand("resume").assertDone()
	s.assertSetting("new")
}
