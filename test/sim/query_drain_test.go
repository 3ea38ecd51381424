package sim

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func (s *scenario) waitForStoppedListeners(name string) *scenario {
	s.t.Helper()
	return s.waitForPod(name, "to stop its listeners", (*pod).areListenersStopped)
}

func TestListenersThatAReloadHasStartedAreStoppedAgain(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	restart := s.startCommand("restart")
	s.waitForStoppedListeners("s0r0").injectFault("configuration reload", s.reloadConfiguration, "s0r0")
	restart.assertDone()
	s.assertAllRestarted()
}

func TestListenersStayOpenUntilAPeerHoldsEveryPart(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.injectFault("fetches stall", func(h *host) { h.fetchesStalledSince = s.now }, "s0r1")
	restart := s.startCommand("restart --replica=0").waitForOutput("waiting for a peer")
	assert.Equal(t, "listeners are stopped", s.advanceTime(5 * time.Second).hosts[0].pod.areListenersStopped(), false)
	s.injectFault("fetches resume", func(h *host) { h.fetchesStalledSince = time.Time{} }, "s0r1")
	restart.assertDone()
}

func TestHostIsRestartedOnlyAfterItsBufferWriterHasDisconnected(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.injectFault("client writes to a Buffer table", s.startBufferWriter, "s0r0")
	restart := s.startCommand("restart --replica=0").waitForOutput("volatile-data: .*clients still write")
	s.assertRestarted()
	s.injectFault("client disconnects", func(h *host) { h.hasBufferWriter = false }, "s0r0")
	restart.assertDone()
}

func TestHealerStartsTheListenersOfAKilledRunAndRestartsNothing(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	restart := s.startCommand("restart")
	s.waitForStoppedListeners("s0r0")
	restart.kill()
	s.startHealer().waitForPod("s0r0", "to have no record", func(p *pod) bool { return !p.hasListenerRecord })
	s.assertRestarted()
}

func TestRestartWithoutTheListenGrantWaitsForAMomentWithNoQuery(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	s.lacksListenGrant = true
	s.startCommand("restart").assertDone()
	assert.NotContains(t, s.transcript.String(), "StopListeners", "SetListenerRecord")
	assert.Contains(t, s.transcript.String(), "waiting for its running queries")
}
