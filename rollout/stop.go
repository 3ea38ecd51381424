package rollout

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// RequestStop stores a pause or an abort for the runner of the unfinished rollout, and returns that rollout.
func RequestStop(ctx context.Context, store record.Store, abort bool, reason string) (*record.Rollout, error) {
	reader := record.StatusReader{Store: store}
	rollout, err := reader.ReadCurrent(ctx)
	if err != nil {
		return nil, err
	}
	if !rollout.IsResumable() {
		refusal := newRefusedError("%s has no unfinished rollout", store.Ref)
		if rollout == nil {
			return nil, NoRecordError{refusal}
		}
		return nil, refusal
	}
	runner := reader.Record.Runner
	if earlier := reader.Record.StopRequest; earlier.Runner == runner && earlier.Abort {
		return rollout, nil // a pause must not replace an abort
	}
	// The request is written even if the runner seems to have exited, because it may only be partitioned.
	request := record.StopRequest{Abort: abort, Runner: runner, Actor: GetActorName(ctx, store.Client), Reason: reason}
	return rollout, store.RequestStop(ctx, request)
}

// AbortRollout aborts an unfinished rollout that no live process runs, and removes its overrides.
func (s *Session) AbortRollout(ctx context.Context, beforeStep func(*Run)) error {
	if err := s.Lock(ctx); err != nil {
		return err
	}
	rollout := s.Record.Current
	if !rollout.IsResumable() {
		return nil
	}
	defer s.cleanUpPullPods(ctx, rollout)
	rollout.AuditLog = rollout.AuditLog.Append(newRequestEntry(s.getAbortRequest(), s.client.Now()))
	if isPrepared(rollout) {
		return s.abortPreparation(ctx)
	}
	s.setObserverPolicy(rollout.Settings)
	s.Observer.StartProbing()
	err := s.RunRollout(ctx, rollout, func(run *Run) {
		run.Abort(formatAbortReason(s.actor, s.Observer.Installation(s.Ref)))
		beforeStep(run)
	})
	if stopped, ok := errors.AsType[*StoppedError](err); ok && stopped.State == record.Aborted {
		return nil
	}
	return err
}

func formatAbortReason(actor string, installation *safety.Installation) string {
	reason := "by " + actor
	if installation != nil && installation.Operator.SuspendedByPlugin {
		reason += fmt.Sprintf("; the operator stays suspended, or it would roll the remaining hosts unguarded: "+
			"run `rollout undo %s` to revert, or `rollout %[1]s` to continue", installation.Ref)
	}
	return reason
}

// applyStopSignals passes the state of the credential, the lock, the watches and the stop request to the run.
func (s *Session) applyStopSignals(ctx context.Context, run *Run, installation *safety.Installation) {
	run.failures.credentialErr = s.client.CheckCredential()
	if err := run.failures.credentialErr; err != nil {
		installation.Stale = err.Error()
	}
	err := s.lock.Check()
	if err == nil && !run.isStopping() {
		err = s.recheckLinkedLocks(ctx, installation)
	}
	if _, isHeld := errors.AsType[*record.HeldError](err); isHeld || errors.Is(err, record.ErrLost) {
		run.Fail(err)
	} else if err != nil && installation.Stale == "" {
		installation.Stale = err.Error()
	}
	if err := s.Observer.CheckWatchPermissions(); err != nil {
		run.Fail(err)
		run.Interrupt() // no host can be verified without the watches
	}
	_, request := s.Observer.RecordMetadata(s.Ref)
	if request.Runner != s.runner {
		return
	}
	run.auditStopRequest(request, installation.Now)
	if request.Abort {
		run.Abort(formatAbortReason(request.Actor, installation))
		return
	}
	run.Pause("by " + request.Actor)
}
