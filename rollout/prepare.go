package rollout

import (
	"context"
	"fmt"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

func isPrepared(rollout *record.Rollout) bool {
	return rollout != nil && rollout.State == record.Prepared
}

// checkStillPrepared refuses a request of kind that cannot continue a prepared rollout.
func checkStillPrepared(installation *safety.Installation, kind record.Kind) error {
	if kind == record.Undo {
		return newRefusedError("a rollout of %s is prepared; run `rollout abort %[1]s` first", installation.Ref)
	}
	if result := installation.CheckPreparedSuspend(); !result.IsPermitted() {
		return newRefusedError("refused by %s", result.DescribeWithFix())
	}
	return nil
}

// Prepare suspends the operator, so that it does not roll the user's next edit, and records that. It is idempotent.
func (s *Session) Prepare(ctx context.Context, dryRun bool, reason string) error {
	if !dryRun {
		if err := s.Lock(ctx); err != nil {
			return err
		}
	}
	installation, spec := s.Observer.Installation(s.Ref), s.Observer.EffectiveSpec(s.Ref)
	if installation == nil || spec == nil {
		return observe.NewDeletedError(s.Ref)
	}
	installation.Operator.IsReconcileCancelable = canCancelReconcile(installation, findLastChange(s.Record))
	if err := checkPreparable(installation, spec, s.Record.Current); err != nil {
		return err
	}
	if installation.Operator.SuspendedByPlugin {
		return nil // an unfinished rollout, or an earlier call, holds the operator already
	}
	if _, err := s.Editor().DryRunSuspend(ctx, installation.Generation, nil); kube.IsFatal(err) {
		return &RefusedError{err.Error()}
	}
	if dryRun {
		return nil
	}
	if err := s.recordPreparation(ctx, installation, spec, reason); err != nil {
		return err
	}
	err := kube.RetryUntilCanceled(ctx, func() (err error) {
		if installation.Operator.IsReconcileCancelable {
			_, err = s.newCluster().CancelReconcile(ctx, installation.Generation)
		} else {
			_, err = s.Editor().SuspendOperator(ctx, installation.Generation, nil)
		}
		return err
	})
	if err == nil {
		s.recordEvent(Event{
			Time: s.client.Now(), Reason: OperatorSuspended,
			Message: "set spec.suspend for " + s.actor + "; the operator may report Aborted until it is resumed",
		})
	}
	return err
}

func checkPreparable(installation *safety.Installation, spec *altinity.EffectiveSpec, current *record.Rollout) error {
	if installation.Unsupported != "" {
		return newRefusedError("%s %s", installation.Ref, installation.Unsupported)
	}
	if err := spec.CheckSuspendSurvivesEdit(); err != nil {
		return &RefusedError{err.Error()}
	}
	if current.IsResumable() && !isPrepared(current) && !installation.Operator.SuspendedByPlugin {
		return newRefusedError("%s %d of %s is unfinished; run `rollout resume` or `rollout abort` first",
			current.Kind, current.Number, installation.Ref)
	}
	if result := installation.CheckSuspendable(); !result.IsPermitted() {
		return newRefusedError("refused by %s", result.DescribeWithFix())
	}
	return nil
}

// recordPreparation precedes the write of spec.suspend, so that no suspension is left without a record.
func (s *Session) recordPreparation(
	ctx context.Context, installation *safety.Installation, spec *altinity.EffectiveSpec, reason string,
) error {
	rollout := &record.Rollout{
		Number: s.Record.NextNumber(), Kind: record.Upgrade, State: record.Prepared, Actors: []string{s.actor},
		Reason:  fmt.Sprintf("make the edit, then run `rollout %s`", s.Ref),
		Started: s.client.Now(), Generation: installation.Generation, Settings: record.DefaultSettings(),
		SpecChange: record.SpecChange{PreviousSpecHash: spec.Hash()},
	}
	if isPrepared(s.Record.Current) {
		rollout.Number, rollout.AuditLog = s.Record.Current.Number, s.Record.Current.AuditLog
	}
	rollout.AuditLog = rollout.AuditLog.Append(
		record.AuditEntry{Time: rollout.Started, Action: record.ActionPrepare, Actor: s.actor, Reason: reason})
	saved, err := s.store.LoadChanges(ctx)
	if err != nil {
		return err
	}
	current := record.SavedChange{Generation: installation.Generation, Previous: spec.Resource.Manifest()}
	if err := s.saveChange(ctx, rollout.Number, &changeContent{saved: saved, current: current}); err != nil {
		return err
	}
	_, err = s.store.Claim(ctx, s.runner, rollout)
	return err
}

// HasPreparedEdit reports whether the spec was edited since the current rollout was prepared.
func (s *Session) HasPreparedEdit() bool {
	installation := s.Observer.Installation(s.Ref)
	return installation != nil && installation.Operator.SuspendedByPlugin && isPrepared(s.Record.Current) &&
		installation.Operator.SpecHash != s.Record.Current.SpecChange.PreviousSpecHash
}

// abortPreparation resumes the operator, which then applies any edit by itself. The lock must be held.
func (s *Session) abortPreparation(ctx context.Context) error {
	rollout := s.Record.Current
	installation, err := s.Observer.ReadUncached(ctx, s.Ref, "")
	if err != nil {
		return err
	}
	if installation.Operator.SuspendedByPlugin {
		if result := installation.CanTriggerReconcile(); !result.IsPermitted() {
			return newRefusedError("the operator cannot be resumed: %s", result.DescribeWithFix())
		}
		last := findLastChange(s.Record) // its reconcile may have been canceled
		request := altinity.ReconcileRequest{
			Generation:    installation.Generation,
			IsSpecApplied: hasAppliedSpec(installation, last),
		}
		if !installation.Operator.HasForeignTaskID {
			request.TaskID = formatTaskID(rollout.Number, installation.Now)
		}
		if _, err := s.newCluster().TriggerReconcile(ctx, request); err != nil {
			s.cleanUpSuppression(ctx)
			return err
		}
		s.recordEvent(Event{Time: s.client.Now(), Reason: OperatorResumed, Message: "removed spec.suspend"})
	}
	rollout.State, rollout.Reason, rollout.Ended = record.Aborted, "by "+s.actor, s.client.Now()
	rollout.StopReason = record.StopAbortRequested
	_, err = s.store.Claim(ctx, s.runner, rollout)
	return err
}

// canCancelReconcile reports whether the operator is in the reconcile that lastChange triggered, and can be stopped.
func canCancelReconcile(installation *safety.Installation, lastChange *record.Rollout) bool {
	operator := installation.Operator
	isRunning := operator.Status == safety.InProgress || operator.Status == safety.Aborted // it has yet to begin
	return isRunning && lastChange != nil && hasResumedOperator(installation, lastChange) &&
		rollsWholeSpec(installation, lastChange) && !operator.Suspended && installation.CanCancelReconcile()
}

func rollsWholeSpec(installation *safety.Installation, change *record.Rollout) bool {
	return change.SpecChange.SpecHash == installation.Operator.SpecHash && !change.SpecChange.IsPartial
}

// hasAppliedSpec reports whether change, which may be nil, has given every host the whole present spec.
func hasAppliedSpec(installation *safety.Installation, change *record.Rollout) bool {
	return change != nil && hasReachedAllHosts(change) && rollsWholeSpec(installation, change)
}
