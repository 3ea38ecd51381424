package host

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// newHungHostFixture returns a fixture whose host stopped responding a minute after it started.
func newHungHostFixture(t *testing.T) *fixture {
	builder := safetytest.NewCHI(2).With("a", safetytest.StartNewPod, safetytest.MarkReady).Advance(time.Minute).
		With("a", safetytest.MarkNotReady).WithWaiver(safety.StartingRule, "").WithWaiver(safety.PeerBehind, "")
	f := newFixture(t, builder)
	f.state = New("a", Progress{OldPodUID: f.Host("a").Pod.UID})
	f.intercept = func(request Request) *Result {
		switch request.(type) {
		case ReadActivity, Flush, CountBrokenParts:
			if !f.Host("a").ProbeSucceeded() {
				return &Result{Failure: Transient, Error: "i/o timeout"}
			}
		}
		return nil
	}
	return f
}

func TestHungHostIsRestartedWithWaivers(t *testing.T) {
	f := newHungHostFixture(t)
	f.runUntil(Verified)
	assert.Equal(t, "delete count", len(f.findActions[DeletePod]()), 1)
}

func TestHungHostIsNotDeletedWithoutItsPeerOrAfterItResponds(t *testing.T) {
	for host, change := range map[string]safetytest.Change{"b": safetytest.ClosePort, "a": safetytest.RespondToProbe} {
		f := newHungHostFixture(t)
		f.input.IsSaved = false
		f.runUntil(RecordingStop)
		f.With(host, change)
		f.input.IsSaved = true
		f.runUntil(Deferred)
		assert.Empty(t, "deletes after a change of "+host, f.findActions[DeletePod]())
	}
}

func TestHostBehindABrokenTunnelIsNotDeletedWithoutAQueryDrain(t *testing.T) {
	f := newHungHostFixture(t)
	f.With("a", safetytest.BreakTunnel)
	f.respondTo[ReadActivity](func() *Result { return &Result{Failure: Transient, Error: "the tunnel broke"} })
	f.runUntil(Deferred)
	assert.Empty(t, "deletes", f.findActions[DeletePod]())
}

func TestFailedQueryAfterASuccessfulProbeBlocksOnlyWithoutTheWaiver(t *testing.T) {
	fail := func() *Result { return &Result{Failure: Transient, Error: "i/o timeout"} }
	for _, failQuery := range []func(*fixture){
		func(f *fixture) { f.respondTo[ReadActivity](fail) },
		func(f *fixture) { f.respondTo[CountBrokenParts](fail) },
	} {
		f := newFixture(t, safetytest.NewCHI(2))
		failQuery(f)
		f.runUntil(Deferred)
		assert.Equal(t, "blocking rule", f.state.Cause.Rule, safety.PeerBehind)

		f = newFixture(t, safetytest.NewCHI(2).WithWaiver(safety.PeerBehind, "a"))
		failQuery(f)
		f.runFor(time.Minute)
		assert.Equal(t, "delete count", len(f.findActions[DeletePod]()), 1)
		assert.Contains(t, f.findActions[Notify]()[0].Message, "peer-behind is waived: i/o timeout")
	}
}
