package sim

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestProgressDeadlineDoesNotApplyWhileAHostLoads(t *testing.T) {
	s := newCHIScenario(t, 2, 2)
	restart := s.startWithBlockedCanary("restart --blocked-timeout=2s --not-ready-for=1s")
	s.advanceTime(20 * time.Minute)
	restart.assertRunning()

	// `rollout status` prints the recorded waits, each with its age.
	stored := s.record.Current
	assert.ErrorContains(t, rollout.GetOutcomeError(stored), "Running")
	assert.Equal(t, "host of the recorded wait", stored.Waits[0].Host, "s0r0")
	assert.Matches(t, stored.Waits[0].Reason, "^starting: ")
	assert.Equal(t, "the recorded wait has a start time", stored.Waits[0].Since.After(epoch), true)
	restart.interrupt().assertStopped()

	resume := s.startCommand("resume --blocked-timeout=1m").waitForOutput("s0r0: starting")
	s.advanceTime(5 * time.Minute).assertRestarted("s0r0").unblockStartup("s0r0")
	resume.assertDone()
	s.assertAllRestarted()
}

func TestRestartHaltsOnceMaxFailuresIsExceeded(t *testing.T) {
	s := newCHIScenario(t, 4, 2).crashNewPods("s0r0", "s2r0").allowExcluded("s0r0", "s2r0")
	s.startCommand("restart --max-unavailable=1").assertStopped("s0r0 failed: exited .* code 70")
	s.assertRestarted("s0r0").startCommand("resume --max-failures=1").assertStopped("s2r0 failed")
	s.assertRestarted("s0r0", "s1r0", "s2r0")
}

func TestVerifiedHostThatCrashesHaltsTheRestart(t *testing.T) {
	s := newCHIScenario(t, 2, 2).blockStartup("s1r0")
	restart := s.startCommand("restart")
	s.waitForDeletes(2).startCrashLoop("s0r0")
	restart.waitForOutput("starting no more hosts")
	s.unblockStartup("s1r0")
	restart.assertStopped("s0r0 failed: exited")
	s.assertRestarted("s0r0", "s1r0")
}

func TestTimeoutStartsNoNewHostAndWaitsForTheHostInFlight(t *testing.T) {
	s := newCHIScenario(t, 1, 2)
	restart := s.startWithBlockedCanary("restart --timeout=12s").waitForOutput("--timeout of 12s has passed")
	s.unblockStartup("s0r0")
	restart.assertStopped()
	s.assertRestarted("s0r0").startCommand("resume").assertDone()
	s.assertAllRestarted()
}

func TestPauseAfterCanaryPausesAfterTheSoak(t *testing.T) {
	s := newCHIScenario(t, 2, 2)
	s.startCommand("restart --soak=6s --pause-after-canary").
		assertStopped("rollout Paused: canary s0r0 is done").assertOutput("stayed healthy for 6s")
	s.assertRestarted("s0r0")
	if soakTime := s.now.Sub(s.oracle.restarts[0].readyTime); soakTime < 6*time.Second {
		t.Errorf("the run paused %s after the canary turned Ready, expected at least 6s", soakTime)
	}
	s.startCommand("resume").assertDone()
	s.assertAllRestarted()
}

func TestCanaryThatCrashesDuringTheSoakHaltsTheRestart(t *testing.T) {
	s := newCHIScenario(t, 2, 2)
	restart := s.startCommand("restart --soak=1h").waitForOutput("soaking canary")
	s.startCrashLoop("s0r0")
	restart.assertStopped("s0r0 failed")
	s.assertRestarted("s0r0")
}
