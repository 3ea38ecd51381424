package host

import (
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// cancel abandons this attempt through no fault of the host.
func (m *machine) cancel() event {
	m.Cause = nil
	return canceled
}

func (m *machine) cancelFor(cause safety.RuleResult) event {
	m.Cause = &cause
	return canceled
}

// guardRollback preempts nothing: a stop of the run needs the rollback too.
func (*machine) guardRollback() event { return noEvent }

// includeInServices also changes the pod's resourceVersion, so that a
// delete which is still in flight to the API server fails its precondition.
func (m *machine) includeInServices() event {
	if !m.reconcileOverrides(m.host) {
		m.setWaitReason("including it in its Services")
		return noEvent
	}
	if !m.Progress.IsStopping {
		return skipped
	}
	return completed
}

// resolveDeleteOutcome reads whether the pod was deleted after all. If it was not, it removes every override.
func (m *machine) resolveDeleteOutcome() event {
	m.setWaitReason("canceling its restart")
	h, isRead := m.readUncachedHost()
	switch {
	case !isRead:
		return noEvent
	case h == nil || m.isOldPodDeleted(h):
		m.delayNextStep(retryBackoff / 2) // for the watches to show the same
	case !m.reconcileUncached(h):
		return noEvent
	case m.Progress.Reverted: // the host keeps its new pod, which is then verified as usual
		m.Progress.Reverted = false
		m.predelete.deletedPodUID = ""
		m.startup.revertForbidden = m.startup.revertForbidden || m.Cause != nil
	default:
		p := &m.Progress
		p.IsStopping, p.Started, p.Baseline, p.WasDown = false, time.Time{}, safety.Baseline{}, false
		return completed
	}
	m.written.uncached = nil
	return podDeleted
}

// restoreTraffic leaves a host whose verification cannot finish to a later run.
func (m *machine) restoreTraffic() event {
	m.setWaitReason("including it in its Services")
	return m.completeOnceReconciled(m.host)
}

// cleanUpOverrides removes what a killed process or a failed restart has left on a host.
func (m *machine) cleanUpOverrides() event {
	m.setWaitReason("restoring its Service membership and update strategy")
	h, isRead := m.readUncachedHost()
	if !isRead || h != nil && !m.reconcileUncached(h) {
		return noEvent
	}
	if m.written.exclusion == included || m.written.listeners.podUID != "" {
		m.notify(ReasonCleanedUp, "put back in its Services")
	}
	return completed
}

// readUncachedHost reads once, and again after each failed write. It returns nil and true for a removed host.
func (m *machine) readUncachedHost() (*safety.Host, bool) {
	if m.result != nil {
		m.written = writtenOverrides{uncached: m.result.Installation}
	}
	if m.written.uncached == nil {
		m.send(ReadUncached{})
		return nil, false
	}
	_, h := m.written.uncached.FindHost(m.Name)
	return h, true
}

// reconcileUncached is reconcileOverrides for a host that no watch updates: a wait needs another read.
func (m *machine) reconcileUncached(h *safety.Host) bool {
	isReconciled := m.reconcileOverrides(h)
	if !isReconciled && !m.isWriting() {
		m.setWaitReason("waiting for the StatefulSet controller to observe its StatefulSet")
		m.written.uncached = nil
		m.delayNextStep(retryBackoff)
	}
	return isReconciled
}
