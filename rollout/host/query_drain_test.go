package host

import (
	"slices"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func newStoppableFixture(t *testing.T, changes ...safetytest.Change) *fixture {
	builder := safetytest.NewCHI(2).With("a", changes...)
	builder.Host("a").ProbeResult.ListenerControl = safety.ListenersStoppable
	return newFixture(t, builder)
}

// setActivity makes the result of each ReadActivity the current value of activity.
func (f *fixture) setActivity(activity *safety.Activity) {
	f.respondTo[ReadActivity](func() *Result { return &Result{Activity: *activity} })
}

func newBufferActivity() *safety.Activity {
	return &safety.Activity{Writes: safety.VolatileWrites{BufferFlushes: 1}, KeepAliveTimeout: 10 * time.Second}
}

func TestListenersAreRecordedStoppedBetweenTwoWatermarksAndStoppedAgainBeforeTheDelete(t *testing.T) {
	f := newStoppableFixture(t)
	f.runUntil(Deleting)
	assert.Equal(t, "requests", f.requests, []string{
		"ProbeShard", "SetListenerRecord", "CaptureWatermark", "ReadBacklogs",
		"StopListeners", "ReadActivity", "Flush", "CaptureWatermark", "ReadBacklogs", "CountBrokenParts",
		"StopListeners", "ReadActivity", "ReadUncached",
	})
	assert.Equal(t, "InServices", f.Host("a").Pod.InServices, false)
}

func TestCanceledRestartStartsTheListenersBeforeItRestoresTraffic(t *testing.T) {
	for phase, expected := range map[Phase][]string{
		WaitingForFirstSync: {"SetListenerRecord"},
		Flushing:            {"StartListeners", "SetListenerRecord"},
	} {
		f := newStoppableFixture(t)
		f.runUntil(phase)
		f.input.Stop, f.requests = WaitForHosts, nil
		f.runUntil(Deferred)
		assert.Equal(t, "requests after "+string(phase), f.requests, expected)
		assert.Equal(t, "HasOverrides", HasOverrides(f.Host("a")), false)
	}
}

func TestFailedStopCancelsTheRestartAndStartsTheListeners(t *testing.T) {
	f := newStoppableFixture(t)
	f.respondTo[StopListeners](func() *Result { return &Result{Failure: Transient, Error: "EOF"} })
	f.runUntil(Deferred)
	assert.Equal(t, "StartListeners count", len(f.findActions[StartListeners]()), 1)
}

func TestRefusedStopFallsBackToWaitingWithACaution(t *testing.T) {
	f := newStoppableFixture(t)
	f.respondTo[StopListeners](func() *Result { return &Result{Failure: Fatal, Error: "Not enough privileges"} })
	f.runUntil(Verified)
	assert.Equal(t, "StopListeners count", len(f.findActions[StopListeners]()), 1)
	assert.Contains(t, f.findActions[Notify]()[0].Message, "stay open", "Not enough privileges")
}

func TestRefusedStartHaltsTheRunAndKeepsTheRecord(t *testing.T) {
	f := newStoppableFixture(t, safetytest.ExcludeFromServices)
	f.Host("a").Pod.HasListenerRecord, f.state = true, NewCleanup("a")
	f.respondTo[StartListeners](func() *Result { return &Result{Failure: Fatal, Error: "Not enough privileges"} })
	f.runUntil(Released)
	assert.Contains(t, f.findActions[Halt]()[0].Reason, "cannot be started", "SYSTEM LISTEN")
	assert.Equal(t, "HasListenerRecord", f.Host("a").Pod.HasListenerRecord, true)
}

func TestListenersOfAHostThatSomeoneElseExcludedAreRecordedWithoutItsLabel(t *testing.T) {
	f := newStoppableFixture(t, safetytest.RemoveReadyLabel)
	f.runUntil(Flushing)
	f.input.Stop = WaitForHosts
	f.runUntil(Deferred)
	for _, write := range f.findActions[SetListenerRecord]() {
		assert.Equal(t, "WithMembership", write.WithMembership, false)
	}
	assert.Equal(t, "SetListenerRecord count", len(f.findActions[SetListenerRecord]()), 2)
}

func TestDeleteWaitsForAMomentWithNoQueryWithinOneDrainTimeout(t *testing.T) {
	f, activity := newFixture(t, safetytest.NewCHI(2)), &safety.Activity{QueryIDs: []string{"first"}}
	f.setActivity(activity)
	f.runFor(time.Minute)
	activity.QueryIDs = []string{"second"}
	f.runFor(50 * time.Second)
	assert.Equal(t, "phase", f.state.Phase, WaitingForIdle)
	f.runFor(20 * time.Second)
	assert.Equal(t, "delete count", len(f.findActions[DeletePod]()), 1)
	assert.Contains(t, f.findActions[Notify]()[0].Message, "1 queries still run after --drain-timeout")
}

func TestVolatileWriteRestartsTheQuietPeriodAndIsFlushed(t *testing.T) {
	f, activity := newStoppableFixture(t), newBufferActivity()
	f.setActivity(activity)
	f.runUntil(WaitingForWriters)
	f.runFor(9 * time.Second)
	activity.Writes.BufferedRows = 1
	start := f.Installation.Now
	f.runUntil(Flushing)
	assert.Equal(t, "quiet period", f.Installation.Now.Sub(start).Truncate(time.Second), 11*time.Second)
	activity.Writes = safety.VolatileWrites{BufferFlushes: 2}
	f.runUntil(Verified)
}

func TestHostIsNotDeletedWhileAcknowledgedRowsAreAtRisk(t *testing.T) {
	for expected, edit := range map[string]func(*fixture, *safety.Activity){
		"clients still write":                func(_ *fixture, a *safety.Activity) { a.Writes.BufferFlushes++ },
		"async inserts: clients still write": func(_ *fixture, a *safety.Activity) { a.Writes.AsyncInserts++ },
		"still write to them": func(f *fixture, a *safety.Activity) {
			if slices.Contains(f.requests, "CountBrokenParts") {
				a.Writes.BufferFlushes = 2
			}
		},
		"async inserts are pending":   func(_ *fixture, a *safety.Activity) { a.Writes.PendingAsyncInserts = 1 },
		"may stay idle for 1h0m0s":    func(_ *fixture, a *safety.Activity) { a.KeepAliveTimeout = time.Hour },
		"native connections are open": func(_ *fixture, a *safety.Activity) { a.OtherNativeConnections = 1 },
	} {
		for waiver, finalPhase := range map[safety.Rule]Phase{safety.Backup: Deferred, safety.VolatileData: Verified} {
			f, activity := newFixture(t, safetytest.NewCHI(2).WithWaiver(waiver, "a")), newBufferActivity()
			f.respondTo[ReadActivity](func() *Result {
				edit(f, activity)
				return &Result{Activity: *activity}
			})
			f.runUntil(finalPhase)
			if finalPhase == Deferred {
				assert.Contains(t, f.state.Cause.String(), string(safety.VolatileData), expected)
			}
		}
	}
}
