package safety

import "time"

const (
	// operatorProgressTimeout is how long a reconcile may show no progress before it counts as stalled.
	operatorProgressTimeout = 10 * time.Minute
	// statefulSetStatusDelay bounds how long a StatefulSet's status takes to count a pod that became Ready.
	statefulSetStatusDelay = time.Minute
)

// controller describes the operator's controller for one kind of custom resource.
type controller struct {
	resumesAbortedSince    version // from this release, a pod that becomes Ready resumes an aborted reconcile
	cancelsOnSuspendSince  version // from this release, spec.suspend cancels a running reconcile
	honorsSuppressionSince version // nil if every supported release does
	reconcilesOnPodChange  bool
	bugs                   []operatorBug
}

// operatorBug affects rollouts in the operator releases [introduced, fixed).
type operatorBug struct {
	introduced, fixed version
	effect            string
}

var controllers = map[Kind]controller{
	CHI: {resumesAbortedSince: version{0, 27}, cancelsOnSuspendSince: version{0, 26}, bugs: []operatorBug{
		{version{0, 25, 6}, version{0, 27, 3}, "does not drain hosts when it changes an image itself"},
		{version{0, 24, 3}, version{0, 26, 0}, "continues a running reconcile after spec.suspend is set"},
	}},
	CHK: {honorsSuppressionSince: version{0, 27}, reconcilesOnPodChange: true, bugs: []operatorBug{
		{version{0, 24, 2}, version{0, 27, 4}, "rolls Keeper members itself without regard to quorum"},
	}},
}

// IsReconciling reports whether the operator is deleting the installation, or is in a reconcile that has not stalled.
func (op Operator) IsReconciling(now time.Time) bool {
	return op.Status == Deleting || op.Status == InProgress && now.Sub(op.LastProgressTime) < operatorProgressTimeout
}

// HasDrift reports whether the spec describes pods that differ from the StatefulSets' templates.
func (installation *Installation) HasDrift() bool {
	if len(installation.Operator.PendingEdits) > 0 {
		return true
	}
	for _, h := range installation.Hosts() {
		if h.StatefulSet != nil && !ContainersSatisfy(h.StatefulSet.Containers, h.DesiredContainers) {
			return true
		}
	}
	return false
}

// checkOperatorBusy prevents the plugin and the operator from each stopping a replica of one shard. The operator has no
// lock, and its status remains Completed for a while after the edit that triggers a reconcile.
func checkOperatorBusy(r *DisruptionRequest) RuleResult {
	const fix = "wait for the operator to finish"
	op := r.Installation.Operator
	switch {
	case op.Status == Deleting:
		return newDenied("the installation is being deleted").withReason("deleting").asPermanent("")
	case op.IsReconcileCancelable && r.Operation != Restart:
		return allowedResult
	case op.IsReconciling(r.Installation.Now):
		return newDenied("the operator is reconciling it").withReason("reconciling").asPermanent(fix)
	case op.Status == InProgress:
		return newDenied("the operator's reconcile has made no progress for %s", operatorProgressTimeout).
			withReason("reconcile-stalled").
			asPermanent("check the operator, then run `heal " + r.Installation.String() + "` to requeue the reconcile")
	case op.Status != Aborted && op.HasUnreconciledGeneration && !op.Suspended && r.Installation.HasDrift():
		return newDenied("the spec has an edit that the operator is about to apply").withReason("reconcile-pending").
			asPermanent(fix)
	}
	return allowedResult
}

// checkOperatorArmed prevents a restart from triggering a reconcile, in which the operator deletes the StatefulSets
// that are not Ready, including those that are loading.
func checkOperatorArmed(r *DisruptionRequest) RuleResult {
	op := r.Installation.Operator
	if op.Suspended || r.Operation != Restart {
		return allowedResult // an upgrade suspends the operator first
	}
	fix := "run `rollout " + r.Installation.String() + "` to finish its work first"
	behavior := controllers[r.Installation.Kind]
	// An unknown operator version compares as equal, so it counts as affected.
	resumes := behavior.resumesAbortedSince != nil && parseVersion(op.Version).compare(behavior.resumesAbortedSince) >= 0
	switch {
	case op.IsSpecRejected:
		return newDenied("the operator rejected the spec: %s", op.Error).withReason("spec-rejected").
			asPermanent("correct the spec first")
	case op.Status == Aborted && resumes:
		return newDenied("the operator would resume its aborted reconcile as soon as a pod turns Ready").
			withReason("reconcile-aborted").asPermanent(fix)
	case behavior.reconcilesOnPodChange && r.Installation.HasDrift():
		return newDenied("the operator would roll its pending change as soon as a pod restarts").
			withReason("reconcile-pending").asPermanent(fix)
	}
	return allowedResult
}

// CanTriggerReconcile is the precondition of every write that triggers a reconcile. A reconcile deletes and recreates a
// changed StatefulSet that is not Ready.
func (installation *Installation) CanTriggerReconcile() RuleResult {
	result := installation.checkReconcilePreconditions()
	result.Rule = OperatorArmed
	return result
}

func (installation *Installation) checkReconcilePreconditions() RuleResult {
	op, request := installation.Operator, &DisruptionRequest{Installation: installation}
	switch {
	case installation.Stale != "":
		return checkStaleView(request)
	case installation.StoppedBy != "":
		return checkStopped(request)
	case op.Suspended && !op.SuspendedByPlugin:
		return newDenied("someone else set spec.suspend").withReason("suspended-externally").
			asPermanent("remove it where it was set")
	case op.RestartRequested:
		return newDenied("spec.restart is set, so a reconcile would restart every host").withReason("restart-requested").
			asPermanent("remove spec.restart")
	}
	for _, h := range installation.Hosts() {
		if h.StatefulSet == nil {
			continue
		}
		switch {
		case h.Health.State == Unknown:
			return newUnknownHost(h)
		case h.Health.State == Starting || h.Pod == nil || !h.Pod.Ready || h.Pod.IsTerminating():
			return newDenied("a reconcile could recreate a host that is not Ready: %s", describeHost(h)).
				withReason("host-not-ready", h.Name).
				asTransientIf(h.IsRecovering(installation.Now)).withFix(installation.FormatDescribeFix(h.Name))
		case h.StatefulSet.Unready: // the operator reads the StatefulSet's status, not the pod's
			return newDenied("a reconcile could recreate %s, whose StatefulSet does not count its pod as Ready", h.Name).
				withReason("statefulset-not-ready", h.Name).withFix("check the StatefulSet controller").
				asTransientIf(installation.Now.Sub(h.Pod.ReadyTransitionTime) < statefulSetStatusDelay)
		}
	}
	return allowedResult
}

// CheckSuspendable prevents `rollout prepare` from canceling a reconcile that may have a host stopped.
func (installation *Installation) CheckSuspendable() RuleResult {
	return checkOperatorBusy(&DisruptionRequest{Installation: installation, Operation: Upgrade}).withRule(OperatorBusy)
}

// CheckPreparedSuspend reports a prepared rollout whose spec.suspend has disappeared, as after `kubectl replace`.
func (installation *Installation) CheckPreparedSuspend() RuleResult {
	if installation.Operator.Suspended {
		return allowedResult
	}
	return newDenied("the spec.suspend that `rollout prepare` set is gone, so the operator applies any edit itself").
		withRule(OperatorBusy).withReason("suspend-removed").
		asPermanent("run `rollout prepare " + installation.String() + "` again before the edit, or `rollout abort " +
			installation.String() + "`")
}
