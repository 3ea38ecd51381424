package rollout

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// reconcileMonitor is the state of the wait for the reconcile that the run triggered.
type reconcileMonitor struct {
	baseline   safety.ReconcileBaseline // nil until the operator is resumed
	generation int64
	startTime  time.Time
	hasBegun   bool
	disruption string // the first one; it is kept even if the host recovers
}

// handleReconcileDisruption halts the run if a host is disrupted during the reconcile, and cancels that reconcile
// where it can. It reports whether the caller must not evaluate the reconcile's result.
func (r *Run) handleReconcileDisruption(hasEnded bool) bool {
	m, operator := &r.finalizer.reconcile, r.installation.Operator
	if r.finalizer.isTaskActive {
		return true
	}
	if operator.SuspendedByPlugin && m.disruption == "" { // an earlier run canceled it, and did not record that
		m.disruption = "a host was disrupted during the operator's reconcile"
	}
	if m.disruption == "" {
		// The recorded generation is one too low if the process was killed as it resumed the operator.
		generation := r.installation.Generation
		isUsersReconcile := generation != m.generation || generation > r.progress.Generation+1
		if isUsersReconcile || r.isSpecEdited() {
			return r.haltIfEditIsSuppressed()
		}
		m.disruption = r.describeDisruption(hasEnded)
	}
	switch {
	case m.disruption == "":
		return false
	case operator.SuspendedByPlugin:
		r.cancelReconcile()
	case hasEnded || !r.installation.CanCancelReconcile():
		r.halt(record.StopOperatorFailed, m.disruption+"; find the cause in the operator's log, then resume")
	case len(r.installation.ListHostsWithoutStatefulSet()) > 0:
		// A suspended operator would not create the StatefulSet that it has deleted.
		r.setWaitReason("waiting for the operator to recreate a StatefulSet: " + m.disruption)
		if r.addBlockedTime() {
			r.halt(record.StopOperatorFailed, m.disruption+", and a StatefulSet is missing; check the operator")
		}
	default:
		r.cancelReconcile()
	}
	return true
}

// isSpecEdited is also true if the rollout has left edits to the operator.
func (r *Run) isSpecEdited() bool {
	change, operator := r.progress.SpecChange, r.installation.Operator
	if change.SpecHash == "" || change.IsPartial {
		return len(operator.PendingEdits) > 0
	}
	return operator.SpecHash != change.SpecHash
}

// describeDisruption returns "" if no host is disrupted, or if the user has accepted the operator's restarts.
func (r *Run) describeDisruption(hasEnded bool) string {
	restarted, notReady := r.finalizer.reconcile.baseline.FindDisruptedHosts(r.installation)
	switch {
	case r.progress.Settings.WaivesScope(safety.PendingEdits, ""):
		return ""
	case len(restarted) > 0:
		return "restarted during the operator's reconcile: " + safety.FormatTruncatedList(restarted)
	case len(notReady) > 0 && !hasEnded:
		return "NotReady during the operator's reconcile: " + safety.FormatTruncatedList(notReady)
	}
	return ""
}

// haltIfEditIsSuppressed halts the run if the operator may have read the restart suppression for a user's edit.
func (r *Run) haltIfEditIsSuppressed() bool {
	operator := r.installation.Operator
	if operator.Suppression == safety.SuppressionNotSet || !r.isSpecEdited() || len(operator.PendingEdits) == 0 {
		return false
	}
	r.halt(record.StopSpecChanged, fmt.Sprintf("the spec was edited under restart suppression, so the operator may restart no "+
		"host for: %s; once it is Completed, run `rollout resume %s`, then `rollout restart %[2]s`",
		strings.Join(operator.PendingEdits, "; "), r.installation.Ref))
	return true
}

// cancelReconcile is one task, so that a signal cannot end the run between the suspend and the restoration of hosts.
func (r *Run) cancelReconcile() {
	p, m := r.progress, &r.finalizer.reconcile
	r.setWaitReason("suspending the operator: " + m.disruption)
	generation := m.generation
	cancel := func(ctx context.Context) (*safety.Installation, error) {
		return r.cluster.CancelReconcile(ctx, generation)
	}
	r.startRunTask(cancel, func(installation *safety.Installation) {
		p.Generation, p.SuspendedOperator = installation.Generation, true
		p.TaskID = "" // so that a resume triggers another reconcile
		fix := "find the cause in the operator's log, then resume"
		if missing := installation.ListHostsWithoutStatefulSet(); len(missing) > 0 {
			fix = "remove spec.suspend, so that it recreates " + safety.FormatTruncatedList(missing)
		}
		reason := m.disruption + "; the operator is suspended again: " + fix
		if excluded := listExcludedHosts(installation); len(excluded) > 0 {
			reason += "; resume or `heal` returns the traffic of these hosts once they are healthy: " +
				safety.FormatTruncatedList(excluded)
		}
		r.halt(record.StopOperatorFailed, reason)
	})
}

func listExcludedHosts(installation *safety.Installation) []string {
	var names []string
	for _, h := range installation.Hosts() {
		if h.Pod != nil && h.Pod.ExcludedByPlugin {
			names = append(names, h.Name)
		}
	}
	return names
}
