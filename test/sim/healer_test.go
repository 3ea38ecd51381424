package sim

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func (s *scenario) setReadOnly(isReadOnly bool, names ...string) *scenario {
	return s.injectFault("its tables change their read-only state", func(h *host) { h.readOnly = isReadOnly }, names...)
}

func (s *scenario) silenceHost(name string) *scenario {
	s.record.Healing.Silences = map[string]record.Silence{name: {Host: name, EndTime: s.now.Add(24 * time.Hour)}}
	return s
}

func TestHealerRestartsAReadOnlyReplicaOnce(t *testing.T) {
	s := newCHIScenario(t, 2, 2).setReadOnly(true, "s0r1").startHealer()
	s.advanceTime(4 * time.Minute).assertRestarted()
	s.waitForDeletes(1).setReadOnly(false, "s0r1").advanceTime(20 * time.Minute).assertRestarted("s0r1")
	assert.Equal(t, "s0r1 is in service", s.hostsByName["s0r1"].isInService(), true)
}

func TestHealerRestartsNoReplicaOfAReadOnlyShard(t *testing.T) {
	s := newCHIScenario(t, 2, 2).setReadOnly(true, "s0r0", "s0r1").startHealer()
	s.advanceTime(20 * time.Minute).assertRestarted()
}

func TestRepairOfAnotherHostLeavesASilencedHostExcluded(t *testing.T) {
	s := newCHIScenario(t, 2, 2).allowExcluded("s1r0").silenceHost("s1r0")
	s.hostsByName["s1r0"].pod.excluded = true
	s.setReadiness("s0r1", false).startHealer().waitForDeletes(1).advanceTime(10 * time.Minute).assertRestarted("s0r1")
	assert.Equal(t, "s1r0 is excluded", s.hostsByName["s1r0"].pod.excluded, true)
}

func TestFinishOfAKilledRolloutLeavesItsSilencedHostExcluded(t *testing.T) {
	s := newCHIScenario(t, 2, 2).allowExcluded("s0r0").silenceHost("s0r0")
	s.startWithBlockedCanary("restart").kill()
	s.hostsByName["s1r0"].pod.excluded = true
	s.unblockStartup("s0r0").startHealer().advanceTime(10 * time.Minute)
	assert.Equal(t, "s1r0 is in service", s.hostsByName["s1r0"].isInService(), true)
	assert.Equal(t, "s0r0 is excluded", s.hostsByName["s0r0"].pod.excluded, true)
}
