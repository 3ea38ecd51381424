package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/host"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// finalizer is the state of the steps that concern the installation as a whole.
type finalizer struct {
	isTaskActive bool
	retryTime    time.Time
	err          error // of the last task, while it is being retried

	// The revisions of the record that hold the task ID and the final state. Zero until they are requested.
	taskIDRevision, finalRevision int

	reconcile        reconcileMonitor
	isSuppressionSet bool
	cleanupVerified  bool
}

// startRunTask starts call, unless another such task is active or has just failed.
// The caller repeats it until onSuccess runs.
func (r *Run) startRunTask[T any](call func(context.Context) (T, error), onSuccess func(T)) {
	f := &r.finalizer
	if f.isTaskActive || r.now.Before(f.retryTime) {
		return
	}
	f.isTaskActive = true
	r.queueTask(call, func(result T, err error) {
		f.isTaskActive, f.err = false, nil
		switch {
		case err == nil:
			onSuccess(result)
		case errors.Is(err, altinity.ErrSpecChanged):
			r.halt(record.StopSpecChanged, err.Error())
		case !r.failIfFatal(err):
			f.err = err
			r.delayRunTask()
		}
	})
}

func (r *Run) delayRunTask() { r.finalizer.retryTime = r.now.Add(retryBackoff) }

func (r *Run) readAllHosts(ctx context.Context) (*safety.Installation, error) {
	return r.cluster.ReadUncached(ctx, "")
}

// finalizeRollout ends a rollout that has no host left to start.
func (r *Run) finalizeRollout() {
	p := r.progress
	switch {
	case r.isOperatorResumed():
		r.waitForReconcile()
	case p.counts[record.Failed] > 0:
		failed := p.Hosts[slices.IndexFunc(p.Hosts, func(h record.Host) bool { return h.Phase == record.Failed })]
		r.halt(record.StopHostFailed, failed.Name+" failed: "+failed.Message)
	case r.repair != nil:
		r.Stop(record.Done, "")
	case r.waitIfBlocked(checkRolloutComplete(r.installation, p.Rollout)):
		return
	case p.Kind != record.Restart:
		r.recordHostsDone()
		r.finishChange()
	case p.QuorumRecovery:
		r.verifyAllHosts("only the members that were down were replaced; run the command again to restart the others")
	default:
		r.verifyAllHosts("")
	}
}

func (r *Run) recordHostsDone() {
	p := r.progress
	if !p.HostsDone.IsZero() {
		return
	}
	duration := r.now.Sub(p.Started).Round(time.Second)
	r.emitEvent(HostsDone, "", "the selected hosts are done and healthy, after %s", duration)
	p.HostsDone = r.now
	p.markDirty()
	r.blockedDuration = 0
}

// verifyAllHosts ends the run as Done once an uncached read shows every selected host complete.
func (r *Run) verifyAllHosts(remark string) {
	r.setWaitReason("running the final health check of every host")
	r.startRunTask(r.readAllHosts, func(installation *safety.Installation) {
		if r.waitIfBlocked(checkRolloutComplete(installation, r.Rollout())) {
			r.delayRunTask()
			return
		}
		r.Stop(record.Done, remark)
	})
}

func checkRolloutComplete(installation *safety.Installation, rollout *record.Rollout) safety.RuleResult {
	restarted := func(yield func(string, bool) bool) {
		for i := range rollout.Hosts {
			entry := &rollout.Hosts[i]
			if _, h := installation.FindHost(entry.Name); !yield(entry.Name, h != nil && isPodReplaced(rollout, entry, h)) {
				return
			}
		}
	}
	skipped, selectsAll := sets.New(rollout.Skipped...), rollout.Selection == "" && !rollout.QuorumRecovery
	isSelected := func(h *safety.Host) bool { return selectsAll || skipped.Has(h.Name) }
	return newSafetyPlan(rollout).CheckRolloutComplete(installation, restarted, isSelected)
}

// finishIfStopped stores the final state of a stopping run once nothing is in flight, and then ends it.
func (r *Run) finishIfStopped() {
	f, isCleanupPending := &r.finalizer, r.monitor.isCleanupPending
	r.monitor.isCleanupPending = false
	if !r.isStopping() || len(r.hostRuns) > 0 || f.isTaskActive || isCleanupPending {
		return
	}
	switch {
	case f.finalRevision != 0:
		r.finishIfSaved()
	case r.canCleanUp() && r.installation.Stale != "":
		return // the snapshot may not show every override
	case r.canCleanUp() && r.isAborting() && !f.cleanupVerified:
		r.verifyCleanup()
	default:
		r.saveFinalState()
	}
}

// verifyCleanup confirms with an uncached read that an abort leaves no removable override.
func (r *Run) verifyCleanup() {
	r.setWaitReason("checking that no host is left out of its Services or on OnDelete")
	r.startRunTask(r.readAllHosts, func(installation *safety.Installation) {
		for shard, h := range installation.Hosts() {
			if newCleanupPolicy(r.progress.entries[h.Name], true).NeedsCleanup(installation, shard, h) {
				r.delayRunTask()
				return
			}
		}
		r.finalizer.cleanupVerified = true
	})
}

func (r *Run) saveFinalState() {
	// Only the operator's reconcile was left to wait for.
	isInterrupted := r.stop.mode == host.RestoreTrafficAndExit && r.stop.state == record.Paused
	if isInterrupted && r.installation.Stale == "" && r.isOperatorResumed() &&
		checkRolloutComplete(r.installation, r.Rollout()).IsPermitted() {
		r.stop.state, r.stop.code, r.stop.reason = record.Done, "", backgroundReconcileRemark
	}
	p := r.progress
	if r.stop.state != record.Done && r.stop.reason != p.Reason { // the healer restores the reason of an earlier stop
		p.AuditLog = p.AuditLog.Append(record.AuditEntry{
			Time: r.now, Action: record.ActionStop, StopReason: r.stop.code, Message: r.stop.reason,
		})
	}
	p.StopReason = r.stop.code
	p.State, p.Reason, p.Ended, p.Waits = r.stop.state, r.stop.reason, r.now, nil
	r.finalizer.finalRevision = r.requestSave()
}

func (r *Run) finishIfSaved() {
	if r.saver.savedRevision < r.finalizer.finalRevision && !r.saver.hasFatalError {
		return
	}
	r.isFinished = true
	if r.Err() != nil {
		r.emitEvent(RolloutStopped, "", "%s: %s", r.stop.state, r.stop.reason)
		return
	}
	p := r.progress
	summary := fmt.Sprintf("%d of %[1]d hosts done in %s", len(p.Hosts), r.now.Sub(p.Started).Round(time.Second))
	if p.Reason != "" {
		summary += "; " + p.Reason
	}
	r.emitEvent(RolloutDone, "", "%s", summary)
}
