package rollout

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/host"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const backgroundReconcileRemark = "the operator's reconcile continues in the background"

// checkOperatorActivity halts the run if the spec changes or the operator starts a reconcile.
func (r *Run) checkOperatorActivity() {
	if r.isOperatorResumed() || r.finalizer.isTaskActive {
		return
	}
	switch operator := r.installation.Operator; {
	case r.installation.Generation != r.progress.Generation:
		r.halt(record.StopSpecChanged, "someone changed the spec of "+r.installation.Ref.String())
	case operator.IsReconciling(r.now) && !operator.Suspended && !r.progress.Settings.WaivesScope(safety.OperatorBusy, ""):
		r.halt(record.StopOperatorBusy, "the operator has started a reconcile")
	}
}

func (r *Run) isOperatorResumed() bool { return hasResumedOperator(r.installation, r.Rollout()) }

// hasResumedOperator reports whether the resource shows the write that ends the rollout's suspension.
func hasResumedOperator(installation *safety.Installation, rollout *record.Rollout) bool {
	switch {
	case rollout.TaskID == "":
		return false
	case rollout.SpecChange.KeepsTaskID:
		return !installation.Operator.Suspended && installation.Generation >= rollout.Generation
	}
	return installation.Operator.TaskID == rollout.TaskID
}

func formatTaskID(rolloutNumber int, now time.Time) string {
	return fmt.Sprintf("%s-%d-%d", kube.ComponentName, rolloutNumber, now.UnixMilli())
}

// finishChange ends a change whose selected hosts are all done.
func (r *Run) finishChange() {
	change, operator := &r.progress.SpecChange, r.installation.Operator
	switch {
	case change.OutdatedHostCount > 0:
		r.verifyAllHosts(fmt.Sprintf(
			"%d other hosts still lack the change, so the operator stays suspended; run `rollout %s` for them",
			change.OutdatedHostCount, r.installation.Ref))
	case !operator.Suspended || operator.SuspendedByPlugin:
		r.resumeOperator()
	case r.finalizer.isSuppressionSet:
		r.verifyAllHosts("it left spec.suspend to whoever set it; if that is still set, remove it there, with no other edit")
	default:
		generation, isSpecApplied := r.progress.Generation, !change.IsPartial
		suppress := func(ctx context.Context) (struct{}, error) {
			return struct{}{}, r.cluster.SuppressRestarts(ctx, generation, isSpecApplied)
		}
		r.startRunTask(suppress, func(struct{}) { r.finalizer.isSuppressionSet = true })
	}
}

// resumeOperator clears spec.suspend and sets a task ID, once the operator would find nothing to restart.
func (r *Run) resumeOperator() {
	p, f := r.progress, &r.finalizer
	if r.waitIfBlocked(checkOperatorResume(r.installation, p.Rollout)) {
		return
	}
	r.setWaitReason("resuming the operator")
	if f.taskIDRevision == 0 { // recorded first, so that a later run can detect whether the write happened
		p.TaskID, p.SpecChange.KeepsTaskID = formatTaskID(p.Number, r.now), r.installation.Operator.HasForeignTaskID
		f.taskIDRevision = r.requestSave()
	}
	if r.saver.savedRevision < f.taskIDRevision || r.installation.Generation != p.Generation || f.isTaskActive {
		return
	}
	snapshot := p.Clone()
	resume := func(ctx context.Context) (resumeResult, error) {
		return checkAndResumeOperator(ctx, r.cluster, snapshot)
	}
	r.startRunTask(resume, func(result resumeResult) {
		if result.generation == 0 {
			r.waitIfBlocked(result.blockedBy)
			r.delayRunTask()
			return
		}
		p.Generation = result.generation
		p.markDirty()
	})
}

// resumeResult holds the generation after the operator was resumed, or else the reason why it was not.
type resumeResult struct {
	generation int64
	blockedBy  safety.RuleResult
}

func checkAndResumeOperator(ctx context.Context, cluster Cluster, rollout *record.Rollout) (resumeResult, error) {
	installation, err := cluster.ReadUncached(ctx, "")
	if err != nil {
		return resumeResult{}, err
	}
	isResumed := hasResumedOperator(installation, rollout) // the response to an earlier write was lost
	if result := checkOperatorResume(installation, rollout); !result.IsPermitted() && !isResumed {
		return resumeResult{blockedBy: result}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, host.CheckTTL)
	defer cancel()
	request := altinity.ReconcileRequest{Generation: rollout.Generation, IsSpecApplied: !rollout.SpecChange.IsPartial}
	if !rollout.SpecChange.KeepsTaskID {
		request.TaskID = rollout.TaskID
	}
	generation, err := cluster.TriggerReconcile(ctx, request)
	return resumeResult{generation: generation}, err
}

func checkOperatorResume(installation *safety.Installation, rollout *record.Rollout) safety.RuleResult {
	if result := checkRolloutComplete(installation, rollout); !result.IsPermitted() {
		return result
	}
	return newSafetyPlan(rollout).CheckOperatorResume(installation, rollout.OperatorVersion, rollout.SpecChange.TemplatesDigest)
}

// waitForReconcile waits for the reconcile that resumeOperator triggered. The operator
// also lists an aborted reconcile among the completed task IDs, so the status must say Completed.
func (r *Run) waitForReconcile() {
	operator, p, m := r.installation.Operator, r.progress, &r.finalizer.reconcile
	if m.baseline == nil {
		m.baseline, m.generation, m.startTime = safety.NewReconcileBaseline(r.installation), r.installation.Generation, r.now
		r.emitEvent(OperatorResumed, "",
			"the operator now runs a reconcile that restarts nothing; it is safe to interrupt this wait")
	}
	r.setWaitReason("waiting for the operator to complete its reconcile")
	hasEnded, duration := r.hasReconcileEnded(), r.now.Sub(m.startTime)
	if r.handleReconcileDisruption(hasEnded) {
		return
	}
	switch {
	case p.Settings.NoWait:
		if !r.waitIfBlocked(checkRolloutComplete(r.installation, p.Rollout)) {
			r.Stop(record.Done, backgroundReconcileRemark)
		}
	case hasEnded && operator.Status == safety.Completed:
		r.reportOperatorRestarts()
		if !r.waitIfBlocked(checkRolloutComplete(r.installation, p.Rollout)) {
			r.Stop(record.Done, "the operator's reconcile took "+duration.Round(time.Second).String())
		}
	case hasEnded && operator.Status == safety.Aborted:
		p.TaskID = "" // so that a resume triggers another reconcile
		r.halt(record.StopOperatorFailed, "the hosts are done, but the operator aborted its reconcile: "+operator.Error)
	case min(r.now.Sub(operator.LastProgressTime), duration) >= p.Settings.BlockedTimeout:
		r.halt(record.StopOperatorFailed,
			"the hosts are done, but the operator's reconcile makes no progress; check the operator")
	}
}

func (r *Run) hasReconcileEnded() bool {
	operator, m := r.installation.Operator, &r.finalizer.reconcile
	if !r.progress.SpecChange.KeepsTaskID {
		return slices.Contains(operator.CompletedTaskIDs, r.progress.TaskID)
	}
	// Until the reconcile begins, the status is the one from before it.
	m.hasBegun = m.hasBegun || operator.Status == safety.InProgress
	return operator.Status == safety.Completed && !operator.HasUnreconciledGeneration ||
		operator.Status != safety.InProgress && m.hasBegun
}

// reportOperatorRestarts reports the restarts that the user has accepted, or has caused with an edit.
func (r *Run) reportOperatorRestarts() {
	m := &r.finalizer.reconcile
	restarted, _ := m.baseline.FindDisruptedHosts(r.installation)
	clear(m.baseline) // the reconcile has ended, so it causes no later restart
	if len(restarted) > 0 {
		r.emitEvent(Caution, "", "restarted during the operator's reconcile: %s", safety.FormatTruncatedList(restarted))
	}
}
