package safety_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestLongLoadIsNeverDownAndNeverStoppable(t *testing.T) {
	for name, c := range map[string]struct{ atStart, atEnd []Change }{
		"startup probe": {
			[]Change{SetRestartProbe("startup", time.Hour)}, []Change{PassStartupProbe, MarkReady},
		},
		"readiness probe only":            {nil, []Change{MarkReady}},
		"no probes, so Ready at once":     {[]Change{MarkReady}, nil},
		"Ready while loading lazily":      {[]Change{PassStartupProbe, MarkReady, SetLoadJobs(900)}, nil},
		"NotReady, and reports load jobs": {[]Change{SetLoadJobs(900)}, []Change{MarkReady}},
		"cannot be reached":               {[]Change{BreakTunnel}, []Change{MarkReady}},
	} {
		t.Run(name, func(t *testing.T) {
			builder := NewCHI(2).With("a", StartNewPod).With("a", c.atStart...)
			for range 25 * 6 {
				builder.AssertState(t, "a", Starting).AssertDown(t, "a", false)
				result := builder.NewRequest("a").EvaluateRule(StartingRule)
				expectDenied(Transient, "let it finish loading").assertMatches(t, StartingRule, result)
				builder.Advance(10 * time.Second)
			}
			builder.With("a", RespondToProbe).With("a", c.atEnd...).AssertState(t, "a", Healthy)
		})
	}
}

func TestUnreachableHostCountsAsLoadedOnlyAfterMaxLoadTime(t *testing.T) {
	for name, proof := range map[string]Change{"an earlier Ready": MarkReady, "a passed startup probe": PassStartupProbe} {
		t.Run(name, func(t *testing.T) {
			NewCHI(2).With("a", StartNewPod, proof).Advance(time.Minute).With("a", MarkNotReady).
				Advance(59*time.Minute-time.Second).AssertState(t, "a", Starting).
				Advance(time.Second).AssertState(t, "a", Sick)
		})
	}
	t.Run("no proof at all", func(t *testing.T) {
		NewCHI(2).With("a", StartNewPod).Advance(26*time.Hour).AssertState(t, "a", Starting)
	})
	t.Run("the hour runs from the last sign of loading", func(t *testing.T) {
		NewCHI(2).With("a", StartNewPod, MarkReady, SetLoadJobs(9)).Advance(50*time.Minute).Advance(0).
			With("a", MarkNotReady, ClosePort).
			Advance(59*time.Minute).AssertState(t, "a", Starting).
			Advance(time.Minute).AssertState(t, "a", Sick)
	})
	t.Run("one successful probe is sufficient", func(t *testing.T) {
		NewCHI(2).With("a", StartNewPod, MarkReady, RespondToProbe).Advance(time.Minute).With("a", MarkNotReady, ClosePort).
			AssertState(t, "a", Sick)
	})
	t.Run("proof does not outlive its container", func(t *testing.T) {
		NewCHI(2).Advance(0).With("a", ExitContainer(137, "OOMKilled"), StartContainer).Advance(2*time.Hour).
			AssertState(t, "a", Starting)
	})
}

func TestSickSinceStartsAtTheReadyTransitionTime(t *testing.T) {
	builder := NewCHI(1).With("a", MarkNotReady, ClosePort)
	notReadyTime := builder.Installation.Now
	builder.Installation.Now = notReadyTime.Add(26 * time.Hour)
	assert.Equal(t, "StateSince", builder.AssertDown(t, "a", true).Host("a").StateSince(), notReadyTime)
}

func TestSickHostIsDownAtTheThreshold(t *testing.T) {
	NewCHI(1).With("a", MarkNotReady).
		Advance(5*time.Minute-time.Second).AssertDown(t, "a", false).
		Advance(time.Second).AssertDown(t, "a", true)
}

func TestSickSinceIsResetOnlyAfterTheStabilityWindow(t *testing.T) {
	for name, c := range map[string]struct {
		readyFor time.Duration
		change   Change
		down     bool
	}{
		"three seconds":                 {3 * time.Second, RespondToProbe, true},
		"just under a minute":           {59 * time.Second, RespondToProbe, true},
		"a minute":                      {time.Minute, RespondToProbe, false},
		"a minute, but Degraded":        {time.Minute, MarkReadOnly, false},
		"a minute, but transport error": {time.Minute, BreakTunnel, false},
	} {
		t.Run(name, func(t *testing.T) {
			NewCHI(2).With("a", MarkNotReady).Advance(4*time.Minute).
				With("a", MarkReady, c.change).AssertDown(t, "a", false).Advance(c.readyFor).
				With("a", MarkNotReady).Advance(time.Minute).AssertDown(t, "a", c.down)
		})
	}
}

func TestFailedProbesNeverMakeAHostDown(t *testing.T) {
	for _, failure := range []Change{BreakTunnel, ClosePort, DenyAccess, ClearProbeResult} {
		builder := NewCHI(2).With("a", failure).Advance(24*time.Hour).AssertState(t, "a", Unknown).AssertDown(t, "a", false)
		assert.Equal(t, "IsAvailablePeer with reason "+builder.Host("a").Health.Reason, builder.IsAvailablePeer("a"), false)
	}
}

func TestPeerIsAvailableOnlyAfterMinReadyTime(t *testing.T) {
	for name, builder := range map[string]*Builder{
		"after a restart": NewCHI(2).Advance(0).With("a", StartNewPod).Advance(time.Minute).
			With("a", RespondToProbe, MarkReady),
		"after an unobserved restart": NewCHI(2).Advance(time.Minute).With("a", StartNewPod, RespondToProbe, MarkReady),
		"after being Degraded":        NewCHI(2).With("a", MarkReadOnly).Advance(time.Minute).With("a", RespondToProbe),

		"after a failed probe": NewCHI(2).Advance(0).With("a", BreakTunnel).Advance(time.Minute).With("a", RespondToProbe),

		"newly Ready when found": NewCHI(2).With("a", StartNewPod, RespondToProbe, MarkReady),
	} {
		builder.AssertState(t, "a", Healthy)
		assert.Equal(t, name+": IsAvailablePeer at 14s", builder.Advance(14*time.Second).IsAvailablePeer("a"), false)
		assert.Equal(t, name+": IsAvailablePeer at 15s", builder.Advance(time.Second).IsAvailablePeer("a"), true)
	}
	firstProbe := NewCHI(2).With("a", ClearProbeResult).Advance(time.Second).With("a", RespondToProbe)
	assert.Equal(t, "IsAvailablePeer at the first probe, after hours of Ready", firstProbe.IsAvailablePeer("a"), true)
	excluded := NewCHI(2).With("b", ExcludeFromServices)
	assert.Equal(t, "IsAvailablePeer while excluded from the Services", excluded.IsAvailablePeer("b"), false)
}

func TestCrashLoopIsDetectedByRestartCount(t *testing.T) {
	// A 1.34 kubelet restarts immediately, then after about 10, 20, 40 and 80 s. The status reports Error for a while
	// before it reports CrashLoopBackOff.
	crash := ExitContainer(70, "Error")
	builder := NewCHI(2).With("a", StartNewPod).Advance(2*time.Second).With("a", crash).AssertState(t, "a", Starting)
	for _, backOff := range []int{16, 28, 52, 81} {
		// With no readiness probe, every attempt turns Ready.
		builder.With("a", StartContainer, MarkReady).AssertState(t, "a", Starting).Advance(2 * time.Second)
		builder.With("a", crash).AssertState(t, "a", Crashing).AssertDown(t, "a", true).Advance(12 * time.Second)
		builder.With("a", EnterBackOff).AssertState(t, "a", Crashing).Advance(time.Duration(backOff-12) * time.Second)
	}
}

func TestExitAfterALongRunIsNoCrashLoop(t *testing.T) {
	NewCHI(2).With("a", EnterCrashLoop, StartContainer, RespondToProbe, MarkReady).Advance(time.Hour).
		With("a", ExitContainer(137, "OOMKilled")).AssertState(t, "a", Starting).AssertDown(t, "a", false)
}

func TestRepeatedKubeletProbeKillsAreDetected(t *testing.T) {
	for name, c := range map[string]struct {
		runDuration time.Duration
		exit        Change
		killed      bool
	}{
		"exits cleanly on SIGTERM": {90 * time.Second, ExitContainer(0, "Completed"), true},
		"terminated by SIGTERM":    {90 * time.Second, ExitContainer(143, "Error"), true},
		"ignores SIGTERM":          {120 * time.Second, ExitContainer(137, "Error"), true},
		"runs out of memory":       {90 * time.Second, ExitContainer(137, "OOMKilled"), false},
		"crashes":                  {90 * time.Second, ExitContainer(70, "Error"), false},
		"ends far too early":       {10 * time.Second, ExitContainer(0, "Completed"), false},
		"ends far too late":        {5 * time.Minute, ExitContainer(0, "Completed"), false},
	} {
		t.Run(name, func(t *testing.T) {
			builder := NewCHI(2).With("a", SetRestartProbe("liveness", 90*time.Second), StartNewPod).
				Advance(c.runDuration).With("a", c.exit, StartContainer)
			assert.Equal(t, "KilledByKubeletProbe after one exit", builder.EvaluateHealth("a").KilledByKubeletProbe, false)
			exited := builder.Advance(c.runDuration).With("a", c.exit).AssertState(t, "a", Crashing).EvaluateHealth("a")
			restarted := builder.With("a", StartContainer).AssertState(t, "a", Starting).EvaluateHealth("a")
			for _, health := range []Health{exited, restarted} {
				assert.Equal(t, "KilledByKubeletProbe while "+string(health.State), health.KilledByKubeletProbe, c.killed)
				namesProbe := strings.Contains(health.Reason, "liveness probe keeps killing it after 1m30s")
				assert.Equal(t, "probe named in "+health.Reason, namesProbe, c.killed)
			}
			if c.killed && builder.Host("a").IsRecovering(builder.Installation.Now) {
				t.Error("IsRecovering = true, so a rollout would wait indefinitely")
			}
		})
	}
}

func TestOnlyANewBacklogMinimumIsProgress(t *testing.T) {
	builder := NewCHI(2)
	for i, step := range []struct {
		queueSize uint64
		expected  bool
	}{{100, false}, {100, false}, {90, true}, {95, false}, {92, false}, {89, true}} {
		actual := builder.Advance(time.Minute).With("a", SetLag(time.Hour, step.queueSize)).Evaluate().
			Host("a").IsCatchingUp(builder.Installation.Now)
		if actual != step.expected {
			t.Errorf("step %d, queue size %d: IsCatchingUp = %t, expected %t", i, step.queueSize, actual, step.expected)
		}
	}
}

func TestKillAtTheEndOfTheGracePeriodIsRecorded(t *testing.T) {
	for code, expected := range map[int32]string{137: "a", 0: ""} {
		builder := NewCHI(2).With("a", DeletePod).Advance(30*time.Second).With("a", ExitContainer(code, "Error")).
			Advance(time.Second).
			With("a", RemovePod).Advance(0).With("a", StartNewPod).Evaluate()
		assert.Equal(t, fmt.Sprint("KilledPodUID after exit code ", code), builder.Host("a").History.KilledPodUID, expected)
	}
}

func TestMemberSickSinceIsResetBetweenElections(t *testing.T) {
	// The pod stays Ready throughout, and health is not evaluated during the week.
	NewCHK(3).With("b", SetRole("")).Advance(time.Second).With("b", SetRole(Follower)).Advance(7*24*time.Hour).
		With("b", SetRole("")).AssertState(t, "b", Sick).AssertDown(t, "b", false)
}

func TestEmptyReplicaStaysDegradedWhileItsPeerIsDown(t *testing.T) {
	builder := NewCHI(2).With("a", SetTables()).Advance(time.Second).With("b", EnterCrashLoop)
	for range 2 {
		actual := builder.Advance(time.Hour).EvaluateHealth("a")
		if actual.State != Degraded || !actual.MissingTables {
			t.Fatalf("health = %+v, expected Degraded with MissingTables", actual)
		}
		// A restart does not clear the fault.
		builder.With("a", StartNewPod).Advance(time.Minute).With("a", RespondToProbe, SetTables(), MarkReady)
	}
	builder.With("a", SetTables("events")).AssertState(t, "a", Healthy)
}
