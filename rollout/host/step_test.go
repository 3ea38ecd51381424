package host

import (
	"slices"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestUpgradeSendsItsRequestsInOrder(t *testing.T) {
	f := newUpgradeFixture(t)
	f.runUntil(Verified)
	assert.Equal(t, "requests", f.requests, []string{
		"ProbeShard", "SetServiceMembership", "ReadActivity", "Flush", "CaptureWatermark", "ReadBacklogs",
		"CountBrokenParts", "StageTemplate", "ReadActivity", "ReadUncached", "DeletePod",
		"SetServiceMembership", "ProbeShard", "CountBrokenParts", "CaptureWatermark", "ReadBacklogs",
		"RestoreRollingUpdate", "SetServiceMembership", "CaptureWatermark", "ReadBacklogs",
	})
	assert.Equal(t, "HasOverrides", HasOverrides(f.Host("a")), false)
	assert.Equal(t, "NewVersionRan", f.state.Progress.NewVersionRan, true)
}

func TestHostInAShardAndAnEnsembleIsDrainedAndTransfersItsLeadership(t *testing.T) {
	f := newFixture(t, safetytest.NewCHI(2, 2, 2).WithEnsemble("ace"))
	f.runUntil(Deleting)
	assert.Equal(t, "requests", slices.Compact(f.requests), []string{
		"ProbeShard", "SetServiceMembership", "ReadActivity", "Flush", "CaptureWatermark", "ReadBacklogs",
		"TransferLeadership", "ProbeShard", "CountBrokenParts", "ReadActivity", "ReadUncached",
	})
	assert.Equal(t, "transferee", f.findActions[TransferLeadership]()[0].Transferee.Name, "c")
}

func TestPodIsNotDeletedBeforeTheRecordIsSaved(t *testing.T) {
	f := newFixture(t, safetytest.NewCHI(2))
	f.input.IsSaved = false
	f.runFor(time.Minute)
	assert.Equal(t, "phase", f.state.Phase, RecordingStop)
	assert.Equal(t, "IsStopping", f.state.Progress.IsStopping, true)
	assert.Empty(t, "deletes", f.findActions[DeletePod]())
}

func TestDeleteExpiresWithTheReadThatAllowedIt(t *testing.T) {
	f := newFixture(t, safetytest.NewCHI(2))
	var readTime time.Time
	f.respondTo[ReadUncached](func() *Result {
		readTime = f.Installation.Now
		return &Result{Installation: new(*f.Installation)}
	})
	f.runUntil(Verified)
	assert.Equal(t, "expiry", f.findActions[DeletePod]()[0].Expiry, readTime.Add(5*time.Second))
}

func TestUncachedReadOverridesTheSnapshotBeforeTheDelete(t *testing.T) {
	f := newUpgradeFixture(t)
	f.runUntil(StagingTemplate)
	f.respondTo[ReadUncached](func() *Result {
		uncached := safetytest.NewCHI(2).With("b", safetytest.DeletePod).With("a", safetytest.StageImageTag(newTag))
		uncached.Host("a").DesiredContainers = f.input.To.Containers
		return &Result{Installation: uncached.Evaluate().Installation}
	})
	f.runUntil(Deferred)
	assert.Equal(t, "rule", f.state.Cause.Rule, safety.LastReplica)
	assert.Empty(t, "deletes", f.findActions[DeletePod]())
	assert.Equal(t, "HasOverrides", HasOverrides(f.Host("a")), false)
	assert.Equal(t, "progress", f.state.Progress, Progress{OldPodUID: "a"})
}

func TestDeleteWithALostResponseIsNotRepeated(t *testing.T) {
	f := newFixture(t, safetytest.NewCHI(2))
	f.respondTo[DeletePod](func() *Result {
		f.applyRequest(DeletePod{})
		return &Result{Failure: Transient, Error: "connection reset"}
	})
	f.runUntil(Verified)
	assert.Equal(t, "delete count", len(f.findActions[DeletePod]()), 1)
}

func TestQueryDrainIgnoresNewQueriesAndEndsAtItsTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		laterQueryIDs []string
		expected      time.Duration
	}{
		"new queries only": {[]string{"new"}, 0},
		"one long query":   {[]string{"long", "new"}, 2 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			f, queryIDs := newFixture(t, safetytest.NewCHI(2)), []string{"long"}
			f.respondTo[ReadActivity](func() *Result {
				result := &Result{Activity: safety.Activity{QueryIDs: queryIDs}}
				queryIDs = c.laterQueryIDs
				return result
			})
			f.runUntil(DrainingQueries)
			start := f.Installation.Now
			f.runUntil(Flushing)
			assert.Equal(t, "duration", f.Installation.Now.Sub(start).Truncate(2*time.Second), c.expected)
		})
	}
}

func TestPeerThatMakesNoProgressCancelsTheRestartAfterADoublingTimeout(t *testing.T) {
	for attempts, expected := range []time.Duration{10 * time.Second, 20 * time.Second, 40 * time.Second} {
		f := newFixture(t, safetytest.NewCHI(2))
		f.input.Attempts = attempts
		f.respondTo[ReadBacklogs](func() *Result {
			return &Result{Backlogs: []ReplicaBacklog{{Entries: 3, Table: "db.events"}}}
		})
		f.runUntil(WaitingForPeerSync)
		start := f.Installation.Now
		f.runUntil(Deferred)
		assert.Equal(t, "duration", f.Installation.Now.Sub(start).Truncate(2*time.Second), expected)
		assert.Equal(t, "rule", f.state.Cause.Rule, safety.PeerBehind)
		assert.Equal(t, "InServices", f.Host("a").Pod.InServices, true)
	}
}

func TestEveryRequestThatKeepsFailingEndsTheStateMachine(t *testing.T) {
	succeeding := newUpgradeFixture(t)
	succeeding.runUntil(Verified)
	for failFrom, name := range succeeding.requests {
		f := newUpgradeFixture(t)
		f.input.Options.BlockedTimeout = time.Minute
		f.intercept = func(Request) *Result {
			if len(f.requests) > failFrom {
				return &Result{Failure: Transient, Error: "injected"}
			}
			return nil
		}
		for range 5 * time.Minute / stepInterval {
			if !f.state.Phase.IsFinal() {
				f.step()
			}
		}
		if !f.state.Phase.IsFinal() || f.state.Phase == Verified {
			t.Errorf("with errors from request %d (%s) on, the phase is %s after 5 minutes", failFrom, name, f.state.Phase)
		}
	}
}

func TestStalledStatefulSetControllerHaltsTheRunAndRestoresTraffic(t *testing.T) {
	f := newUpgradeFixture(t)
	f.respondTo[StageTemplate](func() *Result {
		f.With("a", safetytest.StageImageTag(newTag)).Host("a").StatefulSet.Revision = ""
		return &Result{}
	})
	f.runUntil(Released)
	assert.Contains(t, f.findActions[Halt]()[0].Reason, "ResolvingDelete took over 10m0s", "StatefulSet controller")
	assert.Equal(t, "InServices", f.Host("a").Pod.InServices, true)
	assert.Empty(t, "deletes", f.findActions[DeletePod]())
}

func TestLoadingOutlastsEveryTimeout(t *testing.T) {
	f := newFixture(t, safetytest.NewCHI(2))
	f.newPod = []safetytest.Change{safetytest.StartNewPod, safetytest.SetLoadJobs(5)}
	f.runFor(90 * time.Minute)
	assert.Equal(t, "phase", f.state.Phase, Loading)
	assert.Equal(t, "InServices", f.Host("a").Pod.InServices, false)
	f.With("a", safetytest.RespondToProbe, safetytest.MarkReady)
	f.runUntil(Verified)
}

func TestImageThatCannotBePulledIsRevertedOnlyByTheProcessThatDeletedThePod(t *testing.T) {
	for _, isResumed := range []bool{false, true} {
		f := newUpgradeFixture(t)
		healthyPod := f.newPod
		f.newPod = []safetytest.Change{safetytest.FailImagePull}
		f.runUntil(WaitingForHealth)
		f.newPod = healthyPod
		expectedTag := safetytest.InitialTag
		if isResumed {
			f.state, f.input.Result, expectedTag = NewResumed("a", f.state.Progress), nil, newTag
		}
		f.runUntil(Failed)
		assert.Equal(t, "Reverted", f.state.Progress.Reverted, !isResumed)
		assert.Equal(t, "tag", safety.GetImageTag(f.Host("a").Image()), expectedTag)
	}
}

func TestOverduePodIsForceDeletedOnlyOnceItsStopIsConfirmed(t *testing.T) {
	f := newFixture(t, safetytest.NewCHI(2))
	f.newPod = []safetytest.Change{safetytest.DeletePod}
	f.runUntil(TerminationBlocked)
	f.runFor(time.Minute)
	assert.Empty(t, "force deletes", f.findActions[ForceDeletePod]())
	f.With("a", safetytest.FinishPod)
	f.runFor(time.Minute)
	assert.Equal(t, "force delete count", len(f.findActions[ForceDeletePod]()), 1)
}

func TestStopModeDecidesWhatHappensToALoadingHost(t *testing.T) {
	type outcome struct {
		Phase      Phase
		InServices bool
	}
	for mode, expected := range map[StopMode]outcome{
		WaitForHosts: {Loading, false}, RestoreTrafficAndExit: {Released, true}, ExitImmediately: {Released, false},
	} {
		f := newFixture(t, safetytest.NewCHI(2))
		f.newPod = []safetytest.Change{safetytest.StartNewPod}
		f.runFor(10 * time.Second)
		f.input.Stop = mode
		f.runFor(time.Second)
		assert.Equal(t, "outcome", outcome{f.state.Phase, f.Host("a").Pod.InServices}, expected)
	}
}

func TestExclusionBySomeoneElseIsNotUndone(t *testing.T) {
	f := newFixture(t, safetytest.NewCHI(2).With("a", safetytest.RemoveReadyLabel))
	f.runUntil(Flushing)
	f.input.Stop = WaitForHosts
	f.runUntil(Deferred)
	assert.Empty(t, "label writes", f.findActions[SetServiceMembership]())
}

func TestHostIsNotRevertedAfterAFatalError(t *testing.T) {
	f := newUpgradeFixture(t)
	f.newPod = []safetytest.Change{safetytest.FailImagePull}
	f.runUntil(WaitingForHealth)
	f.input.Stop, f.input.HasFatalError = WaitForHosts, true
	f.runUntil(Failed)
	assert.Empty(t, "halts", f.findActions[Halt]())
}

func TestSlowBacklogReadDoesNotCancelTheRestart(t *testing.T) {
	f := newFixture(t, safetytest.NewCHI(2))
	f.respondTo[ReadBacklogs](func() *Result { return &Result{Backlogs: []ReplicaBacklog{{Entries: 1}}} })
	f.runUntil(WaitingForPeerSync)
	f.step()
	f.step()
	f.input.Result = nil // the second read is still pending
	f.runFor(time.Minute)
	f.input.Result = &Result{}
	f.runUntil(RecordingStop)
}

func TestLongStepDuringTheGracePeriodIsNoTimeout(t *testing.T) {
	f := newFixture(t, safetytest.NewCHI(2))
	f.newPod, f.input.Options.BlockedTimeout = []safetytest.Change{safetytest.DeletePod}, time.Minute
	f.runUntil(Terminating)
	f.input.Elapsed = time.Minute
	f.step()
	assert.Equal(t, "phase", f.state.Phase, Terminating)
}

func TestLoadOnANodeThatIsNotReadyHaltsTheRunAndNamesTheNode(t *testing.T) {
	f := newFixture(t, safetytest.NewCHI(2))
	f.newPod = []safetytest.Change{safetytest.StartNewPod}
	f.runUntil(Loading)
	start := f.With("a", safetytest.MarkNodeUnreachable).Installation.Now
	f.runUntil(Released)
	assert.Equal(t, "duration", f.Installation.Now.Sub(start).Truncate(time.Minute), 10*time.Minute)
	assert.Contains(t, f.findActions[Halt]()[0].Reason, "its node node-a is not ready")
}

func TestChangeToAHostWithNoStatefulSetIsBlockedEvenIfCannotReturnIsWaived(t *testing.T) {
	f := newUpgradeFixture(t)
	f.input.Options.Waivers = []safety.Waiver{{Rule: safety.CannotReturn}}
	f.runUntil(RecordingStop)
	f.With("a", safetytest.RemoveStatefulSet)
	f.runUntil(Deferred)
	assert.Equal(t, "persistence", f.state.Cause.Persistence, safety.Permanent)
	assert.Equal(t, "InServices", f.Host("a").Pod.InServices, true)
}

func TestTableThatIsDroppedJustBeforeTheDeleteIsNotLost(t *testing.T) {
	f := newFixture(t, safetytest.NewCHI(2).With("a", safetytest.AddTable("staging", "MergeTree")))
	f.runUntil(Deleting)
	f.With("a", safetytest.RespondToProbe)
	f.runUntil(Verified)
}

func TestRevertIsRetriedAfterAnInconclusiveDryRun(t *testing.T) {
	f := newUpgradeFixture(t)
	healthyPod := f.newPod
	f.newPod = []safetytest.Change{safetytest.FailImagePull}
	f.runUntil(WaitingForHealth)
	f.newPod = healthyPod
	f.respondTo[ReadUncached](func() *Result {
		f.intercept = func(Request) *Result { return nil }
		uncached, h := *f.Installation, *f.Host("a")
		h.Admission = &safety.Admission{Outcome: safety.AdmissionFailed, Message: "the webhook timed out"}
		uncached.Shards = []*safety.Shard{{Hosts: []*safety.Host{&h, f.Host("b")}}}
		return &Result{Installation: &uncached}
	})
	f.runUntil(Failed)
	assert.Equal(t, "tag", safety.GetImageTag(f.Host("a").Image()), safetytest.InitialTag)
}
