package heal_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestSingleReplicaIsRestartedAtTheThreshold(t *testing.T) {
	getFlappingState := func(age time.Duration) serverState {
		return behaveUntil(110*time.Second, unresponsive, healthy)(age % (2 * time.Minute))
	}
	for name, behavior := range map[string]serverBehavior{
		"responds": notReady, "unresponsive": unresponsive, "flapping": getFlappingState,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1, 1)
			f.setBehavior(behavior, "0-0")
			f.advanceTime(time.Hour)
			f.assertRepairs([]string{"restart 0-0 at 5m0s"})
		})
	}
}

func TestSickDurationResetsAfterRecovery(t *testing.T) {
	f := newFixture(t, 1, 1)
	for range 5 {
		f.setBehavior(behaveUntil(4*time.Minute, unresponsive, healthy), "0-0")
		f.advanceTime(5*time.Minute + time.Second)
	}
	f.assertRepairs(nil)
}

func TestHostThatLoadsFor25MinutesIsNeverRestarted(t *testing.T) {
	const loadTime = 25 * time.Minute
	portsClosed := behaveUntil(loadTime, unresponsive, healthy)
	for name, behavior := range map[string]serverBehavior{
		"ports closed":             portsClosed,
		"responds, NotReady":       behaveUntil(loadTime, notReadyAndLoading, healthy),
		"Ready, then unresponsive": behaveUntil(time.Minute, readyAndLoading, portsClosed),
		"Ready, never responded":   behaveUntil(time.Minute, readyNoResponse, portsClosed),
	} {
		for _, hasStartupProbe := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, startup probe %t", name, hasStartupProbe), func(t *testing.T) {
				f := newFixture(t, 1, 1)
				f.hasStartupProbe = hasStartupProbe
				f.startPod("0-0", behavior)
				f.advanceTime(12 * time.Minute)
				f.restartHealer()
				f.advanceTime(time.Hour)
				f.assertRepairs(nil)
			})
		}
	}
}

func TestPersistentFaultGetsThreeAttemptsWithBackoff(t *testing.T) {
	f := newFixture(t, 1, 2)
	f.nextBehavior = behaveUntil(10*time.Second, unresponsive, notReady)
	f.setBehavior(notReady, "0-0")
	f.advanceTime(18 * time.Minute)
	f.restartHealer()
	f.advanceTime(3 * time.Hour)
	f.restartHealer()
	f.advanceTime(3 * time.Hour)
	// The second attempt waits until the new pod has been Sick for 5m, and the third for a backoff of 10m.
	f.assertRepairs([]string{"restart 0-0 at 5m0s", "restart 0-0 at 11m0s", "restart 0-0 at 23m0s"}, "gave-up")
}

func TestBackoffDoubles(t *testing.T) {
	f := newFixture(t, 1, 1)
	f.With("0-0", safetytest.ScaleToZero)
	f.advanceTime(time.Hour)
	f.assertRepairs([]string{"scale-up 0-0 at 0s", "scale-up 0-0 at 5m0s", "scale-up 0-0 at 15m0s"}, "gave-up")
}

func TestAttemptsResetOnlyAfterAnHourOfHealth(t *testing.T) {
	t.Run("healthy", func(t *testing.T) {
		f := newFixture(t, 1, 1)
		f.nextBehavior = behaveUntil(115*time.Minute, healthy, notReady)
		f.setBehavior(notReady, "0-0")
		f.advanceTime(7 * time.Hour)
		f.assertRepairs([]string{
			"restart 0-0 at 5m0s", "restart 0-0 at 2h5m0s", "restart 0-0 at 4h5m0s", "restart 0-0 at 6h5m0s",
		})
	})
	t.Run("loading", func(t *testing.T) {
		f := newFixture(t, 1, 1)
		f.nextBehavior = behaveUntil(115*time.Minute, readyAndLoading, notReady)
		f.setBehavior(notReady, "0-0")
		f.advanceTime(7 * time.Hour)
		f.assertRepairs([]string{"restart 0-0 at 5m0s", "restart 0-0 at 2h5m0s", "restart 0-0 at 4h5m0s"}, "gave-up")
	})
}

func TestShardIsHealedOneHostAtATime(t *testing.T) {
	f := newFixture(t, 10, 2)
	f.nextBehavior = behaveUntil(25*time.Minute, unresponsive, healthy)
	f.setBehavior(notReady, "0-0", "0-1", "1-0")
	f.advanceTime(time.Hour)
	f.assertRepairs([]string{"restart 0-0 at 5m0s", "restart 1-0 at 5m0s", "restart 0-1 at 30m0s"})
}

func TestWidespreadMeansOverAFifthAndAtLeastThree(t *testing.T) {
	for _, c := range []struct{ hostCount, sickCount, expectedRestartCount int }{
		{2, 2, 2}, {15, 3, 3}, {14, 3, 0}, {387, 129, 0},
	} {
		f := newFixture(t, c.hostCount, 1)
		for i := range c.sickCount {
			f.setBehavior(unresponsive, fmt.Sprintf("%d-0", i))
		}
		f.advanceTime(6 * time.Minute)
		name := fmt.Sprintf("restart count with %d of %d hosts Sick", c.sickCount, c.hostCount)
		assert.Equal(t, name, len(f.repairs), c.expectedRestartCount)
		if c.expectedRestartCount == 0 {
			f.assertRepairs(nil, "widespread")
		}
	}
}

func TestRestartOfSickHostIsSkipped(t *testing.T) {
	for name, c := range map[string]struct {
		injectFault    func(*fixture)
		expectedCauses []string
	}{
		"no quorum": {
			func(f *fixture) { f.WithKeeper(safetytest.NewCHK(3).WithAll(safetytest.RemovePod)) }, []string{"keeper-down"},
		},
		"node down": {func(f *fixture) { f.With("0-0", safetytest.MarkNodeUnreachable) }, []string{"node-down"}},
		"stuck": {
			func(f *fixture) { f.Host("0-0").Pod.StuckReason = "unschedulable" }, []string{"restart-cannot-help"},
		},
		"no volume":     {func(f *fixture) { f.With("0-0", safetytest.RemoveVolumes) }, []string{"cannot-return"}},
		"operator busy": {func(f *fixture) { f.startReconcile("") }, []string{"operator-busy"}},
		"aborted":       {func(f *fixture) { f.abortReconcile("") }, []string{"operator-armed"}},
		"silenced":      {func(f *fixture) { f.setSilence("0-0", time.Hour) }, []string{"silenced"}},
		"stopped":       {func(f *fixture) { f.Installation.StoppedBy = "spec.stop" }, nil},
		"stale view":    {func(f *fixture) { f.Installation.Stale = "the API server does not respond" }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1, 2)
			f.setBehavior(notReady, "0-0")
			c.injectFault(f)
			f.advanceTime(9 * time.Minute)
			f.assertRepairs(nil, c.expectedCauses...)
		})
	}
}

func TestMemberThatMayStillBeJoiningIsNotRestartedForAnHour(t *testing.T) {
	f := newFixtureOfKind(t, safety.CHK, 3)
	follower := behaveAlways(serverState{ready: true, responds: true, role: safety.Follower})
	f.setBehavior(behaveAlways(serverState{ready: true, responds: true, role: safety.Leader}), "0-0")
	f.setBehavior(follower, "0-1")
	f.startPod("0-2", notReady)
	f.nextBehavior = follower
	f.advanceTime(2 * time.Hour)
	f.assertRepairs([]string{"restart 0-2 at 1h0m0s"}, "starting")
}

func TestSilenceExpires(t *testing.T) {
	f := newFixture(t, 1, 1)
	f.setSilence("", 20*time.Minute)
	f.setBehavior(notReady, "0-0")
	f.advanceTime(time.Hour)
	f.assertRepairs([]string{"restart 0-0 at 20m0s"}, "silenced")
}

func TestOnlyAReconcilingOperatorBlocksAScaleUp(t *testing.T) {
	f := newFixture(t, 4, 1)
	f.setBehavior(unresponsive, "0-0", "1-0", "2-0")
	f.With("3-0", safetytest.ScaleToZero)
	f.startReconcile("")
	f.advanceTime(11 * time.Minute)
	f.assertRepairs([]string{"scale-up 3-0 at 10m0s"}, "operator-busy", "widespread", "operator-armed")
}

func TestReconcileIsTriggeredOnlyWhenSafe(t *testing.T) {
	for name, c := range map[string]struct {
		statefulSetMissing              bool
		injectFault                     func(*fixture)
		expectedRepairs, expectedCauses []string
	}{
		"missing": {true, func(*fixture) {}, []string{"recreate 0-0 at 0s"}, nil},
		"API error": {
			false, func(f *fixture) { f.abortReconcile("dial tcp: connection refused") }, []string{"requeue at 0s"}, nil,
		},
		"other error": {false, func(f *fixture) { f.abortReconcile("invalid storage class") }, nil, nil},
		"peer is loading": {
			true,
			func(f *fixture) { f.startPod("0-1", behaveUntil(3*time.Minute, unresponsive, healthy)) },
			[]string{"recreate 0-0 at 3m0s"},
			nil,
		},
		"user's reconcile":   {true, func(f *fixture) { f.startReconcile("manual") }, nil, []string{"operator-busy"}},
		"healer's reconcile": {true, func(f *fixture) { f.startReconcile("kubectl-clickhouse-heal-1") }, nil, nil},
		"suspended": {
			true, func(f *fixture) { f.Installation.Operator.Suspended = true }, nil, []string{"suspended"},
		},
		"spec.restart": {
			true, func(f *fixture) { f.Installation.Operator.RestartRequested = true }, nil, []string{"operator-armed"},
		},
		"pending edits": {
			true,
			func(f *fixture) { f.Installation.Operator.PendingEdits = []string{"settings"} },
			nil,
			[]string{"pending-edits"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1, 2)
			if c.statefulSetMissing {
				f.With("0-0", safetytest.RemoveStatefulSet, safetytest.RemovePod)
			}
			c.injectFault(f)
			f.advanceTime(4 * time.Minute)
			f.assertRepairs(c.expectedRepairs, c.expectedCauses...)
		})
	}
}
