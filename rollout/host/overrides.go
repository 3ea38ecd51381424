package host

import "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"

// overrides is the desired state of the three changes that a restart makes to a host.
type overrides struct {
	exclusion goal // the pod's ready label, which selects it for its Services
	staging   goal // the StatefulSet's new template and OnDelete strategy
	listeners goal // the stop of the server's native listeners, and its record on the pod
}

type goal int

const (
	keep goal = iota
	apply
	remove
	recordOnly // for the listeners: write the record, and do not stop them yet
)

// exclusionStatus is what is known about one pod's ready label.
type exclusionStatus int

const (
	notExcluded    exclusionStatus = iota // by the plugin; someone else may have
	foundExcluded                         // the snapshot shows the plugin's exclusion, and this State did not write it
	writeAttempted                        // a write may or may not have taken effect
	excluded
	included
)

// writtenOverrides holds this State's own writes, which take precedence over a snapshot that may predate them.
type writtenOverrides struct {
	podUID            string
	exclusion         exclusionStatus
	listeners         writtenListeners
	staging           goal
	stagedOverVersion string               // the StatefulSet's resourceVersion before StageTemplate
	uncached          *safety.Installation // the read that a rollback's writes are based on
}

func (m *machine) getExclusionStatus(pod *safety.Pod) exclusionStatus {
	switch {
	case pod == nil:
		return notExcluded
	case pod.UID == m.written.podUID:
		return m.written.exclusion
	case pod.ExcludedByPlugin:
		return foundExcluded
	}
	return notExcluded
}

// getDesiredOverrides returns the overrides that h should have in the current phase.
func (m *machine) getDesiredOverrides(h *safety.Host) overrides {
	switch m.Phase {
	case Releasing:
		isUnfit := m.verification.baselineFailed || hasNewFault(h, m.Progress.Baseline.Faults)
		return overrides{exclusion: goalIf(remove, !isUnfit || isOnlyAvailableReplica(m.shard, h)), listeners: remove}
	case ExcludingFromServices:
		return overrides{exclusion: apply, listeners: goalIf(recordOnly, m.predelete.drain.stopsListeners)}
	case StoppingListeners, WaitingForIdle:
		return overrides{listeners: goalIf(apply, m.predelete.drain.stopsListeners)}
	case StagingTemplate:
		return overrides{staging: apply}
	case RemovingOverrides:
		return overrides{exclusion: remove, staging: remove, listeners: remove}
	case Canceling: // the snapshot may be stale, so only this State's own writes are certain
		return overrides{
			exclusion: goalIf(remove, !m.Progress.Reverted && m.getExclusionStatus(h.Pod) != foundExcluded),
			listeners: goalIf(remove, m.getListenerStatus(h.Pod) != foundRecorded),
		}
	case ResolvingDelete:
		return overrides{exclusion: goalIf(remove, !m.Progress.Reverted), staging: remove, listeners: remove}
	case CleaningUp:
		shard, _ := m.written.uncached.FindHost(m.Name)
		return m.Cleanup.getDesiredOverrides(m.written.uncached, shard, h)
	}
	switch {
	case h.Pod == nil || h.Pod.IsTerminating():
		// If someone else deleted the pod, its replacement can already have the change.
		hasReplicas := h.StatefulSet != nil && h.StatefulSet.Replicas > 0
		return overrides{staging: goalIf(apply, hasReplicas && (m.Stop == NotStopping || m.Progress.Reverted))}
	case m.isPodReplaced(h) && !m.IsServing:
		return overrides{exclusion: m.getNewPodExclusion(h)}
	}
	return overrides{}
}

// getNewPodExclusion keeps an unverified pod out of its Services for as long as its shard can do without it.
func (m *machine) getNewPodExclusion(h *safety.Host) goal {
	switch status := m.getExclusionStatus(h.Pod); {
	case status == notExcluded:
		return goalIf(apply, m.canExcludeNewPod(h))
	case isOnlyAvailableReplica(m.shard, h) && !m.verification.baselineFailed:
		return remove
	default:
		return goalIf(apply, status == writeAttempted)
	}
}

// canExcludeNewPod requires an available peer if the pod is already Ready, because the snapshot may be behind.
func (m *machine) canExcludeNewPod(h *safety.Host) bool {
	if !h.Pod.InServices || m.Options.QuorumRecovery || m.startup.adopted || h.Health.State == safety.Crashing {
		return false
	}
	return m.shard.HasOtherHost(h, func(other *safety.Host) bool {
		return other.IsServing() && (!h.Pod.Ready || m.Options.IsAvailablePeer(other, m.now))
	})
}

// isOnlyAvailableReplica reports whether h must take traffic even
// unverified, because no other host of its shard does. A replica that lacks tables never must.
func isOnlyAvailableReplica(shard *safety.Shard, h *safety.Host) bool {
	return !h.Health.MissingTables && !shard.HasOtherHost(h, (*safety.Host).IsServing)
}

func hasNewFault(h *safety.Host, existing safety.FaultSet) bool {
	return h.Health.State == safety.Degraded && !existing.Explains(h)
}

func goalIf(g goal, condition bool) goal {
	if condition {
		return g
	}
	return keep
}

// reconcileOverrides sends the next write that h needs, and reports whether it has the desired overrides.
func (m *machine) reconcileOverrides(h *safety.Host) bool {
	desired := m.getDesiredOverrides(h)
	write, isStagingDone := m.getStagingWrite(h, desired.staging)
	// A rollback restores traffic first, so that a StatefulSet write that keeps failing cannot delay it.
	podWrite := m.getPodWrite(h, desired)
	if podWrite != nil && (write == nil || m.Phase.isIn(rollback)) {
		write = podWrite
	}
	if write == nil {
		return isStagingDone
	}
	if m.canRetry() {
		m.recordAttempt(h.Pod, write)
		m.send(write)
	}
	return false
}

// getPodWrite puts the listeners before the ready label, so that no Service routes to a closed port.
func (m *machine) getPodWrite(h *safety.Host, desired overrides) Request {
	labelWrite := m.getExclusionWrite(h.Pod, desired.exclusion)
	if write := m.getListenerWrite(h, desired.listeners, labelWrite != nil); write != nil {
		return write
	}
	return labelWrite
}

// recordAttempt runs before write is sent, since it may take effect although it fails.
func (m *machine) recordAttempt(pod *safety.Pod, write Request) {
	switch write := write.(type) {
	case SetServiceMembership:
		m.written.podUID, m.written.exclusion = pod.UID, writeAttempted
	case SetListenerRecord:
		m.recordListenerAttempt(pod, write)
		if write.WithMembership {
			m.recordAttempt(pod, SetServiceMembership{})
		}
	case StopListeners, StartListeners:
		m.recordListenerAttempt(pod, write)
	}
}

func (m *machine) completeOnceReconciled(h *safety.Host) event {
	if !m.reconcileOverrides(h) {
		return noEvent
	}
	return completed
}

func (m *machine) getExclusionWrite(pod *safety.Pod, g goal) Request {
	status := m.getExclusionStatus(pod)
	// An exclusion by someone else is neither adopted nor undone.
	isForeign := pod == nil || status == notExcluded && !pod.InServices
	switch {
	case g == apply && status != excluded && !isForeign:
		return SetServiceMembership{Pod: pod}
	case g == remove && status != notExcluded && status != included:
		return SetServiceMembership{Pod: pod, Included: true}
	}
	return nil
}

// getStagingWrite returns nil and false while it waits for a watch or for the StatefulSet controller.
func (m *machine) getStagingWrite(h *safety.Host, g goal) (write Request, isDone bool) {
	statefulSet, desired := h.StatefulSet, m.getDesiredState()
	switch {
	case g == keep, g == apply && desired == nil:
		return nil, true
	case statefulSet == nil:
		return nil, g == remove
	case g == apply && statefulSet.HasTemplate(desired):
		return nil, statefulSet.Revision != ""
	case g == apply && statefulSet.ResourceVersion != m.written.stagedOverVersion:
		return StageTemplate{Host: h, Desired: desired}, false
	case g == remove && (statefulSet.PreviousContainers == nil || m.written.staging == remove):
		return nil, true
	case g == remove && statefulSet.Revision != "": // without the revision, it is unknown which template the pod has
		return RestoreRollingUpdate{Host: h}, false
	}
	return nil, false
}

// CleanupPolicy decides which overrides to remove from a host that is not being restarted.
type CleanupPolicy struct {
	NeverStopped bool // the host still has the pod that took traffic before the rollout
	Failed       bool
	Aborting     bool // no run will resume this rollout
	// ExistingFaults are those that the host served with before its restart.
	ExistingFaults safety.FaultSet
}

// HasOverrides reports whether h is excluded from its Services by the plugin, has the record of stopped
// listeners, or has a staged template.
func HasOverrides(h *safety.Host) bool {
	return h.Pod != nil && (h.Pod.ExcludedByPlugin || h.Pod.HasListenerRecord) ||
		h.StatefulSet != nil && h.StatefulSet.PreviousContainers != nil
}

// NeedsCleanup reports whether h has an override that can be removed now.
func (p CleanupPolicy) NeedsCleanup(installation *safety.Installation, shard *safety.Shard, h *safety.Host) bool {
	return p.getDesiredOverrides(installation, shard, h) != overrides{}
}

func (p CleanupPolicy) getDesiredOverrides(
	installation *safety.Installation, shard *safety.Shard, h *safety.Host,
) overrides {
	var desired overrides
	isAlive := h.Pod != nil && !h.Pod.IsTerminating()
	// During a pod's grace period, the controller may create the next pod from either template.
	isStuck := h.Pod == nil || !isAlive && safety.ClassifyTermination(h, installation.Now).Status != safety.InGracePeriod
	if h.StatefulSet != nil && h.StatefulSet.PreviousContainers != nil {
		desired.staging = goalIf(remove, isAlive || p.Aborting && isStuck)
	}
	desired.listeners = goalIf(remove, canStartListeners(h) && h.Pod.HasListenerRecord)
	if isAlive && h.Pod.ExcludedByPlugin {
		isFit := (h.Health.State == safety.Healthy || p.ExistingFaults.Explains(h)) && (!p.Failed || p.Aborting)
		// A NotReady pod gets no traffic anyway, and after an abort the label would exclude it permanently.
		isReleasedByAbort := p.Aborting && !hasNewFault(h, p.ExistingFaults)
		desired.exclusion = goalIf(remove, p.NeverStopped || isFit || isReleasedByAbort || isOnlyAvailableReplica(shard, h))
	}
	return desired
}
