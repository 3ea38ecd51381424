package host

import (
	"fmt"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// maxStartupExits is how often a new pod's server may exit before it has loaded.
const maxStartupExits = 3

// startupState is the state of the phases after the delete.
type startupState struct {
	adopted         bool // someone else replaced the pod
	revertForbidden bool

	forceDeletedPodUID string
	overduePodUID      string // the last pod that was reported as blocking its shard

	unhealthyReason          string // the progress clock runs while this is set
	unhealthyDuration        time.Duration
	imagePullFailureDuration time.Duration
	// unknownReason is set while the host's health cannot be observed, which is no fault of the host.
	unknownReason   string
	unknownDuration time.Duration
}

// guardAfterDelete handles a stop of the run, invalidates the verification of
// a container that has changed, and keeps the overrides as desired.
func (m *machine) guardAfterDelete() event {
	h, verifiedID := m.host, m.verification.containerID
	isReplaced := m.isPodReplaced(h)
	if isReplaced && m.To != nil && !m.Progress.Reverted && h.Pod.HasServerStarted() {
		m.Progress.NewVersionRan = true
	}
	switch {
	case m.Stop == RestoreTrafficAndExit:
		return interrupted
	case h.Health.State == safety.Stopped:
		m.halt(m.Name + " cannot be verified: " + h.Health.Reason)
		return interrupted
	case m.Stop == ExitImmediately, m.Stop == WaitForHosts && m.Phase == TerminationBlocked:
		return released
	case m.isStale():
		return noEvent
	case verifiedID != "" && (!isReplaced || h.Pod.ServerContainer.ID != verifiedID || !m.Progress.Baseline.Accepts(h)):
		m.verification = verificationState{baselineFailed: m.verification.baselineFailed}
		return unhealthy
	case m.Phase != RemovingOverrides:
		m.reconcileOverrides(h)
	}
	return noEvent
}

// waitForPod derives the phase from the host's objects, which is what makes a run resumable.
func (m *machine) waitForPod() event {
	h, deletedPodUID := m.host, m.predelete.deletedPodUID
	m.Cause, m.startup.unhealthyReason, m.startup.unknownReason = nil, "", ""
	if deletedPodUID != "" && h.History.KilledPodUID == deletedPodUID && !m.Progress.WasDown && m.Progress.Message == "" {
		m.Progress.Message = "killed at the end of its grace period"
		m.notify(ReasonKilled, "did not shut down in time, and was killed; consider a longer --stop-timeout")
	}
	switch {
	case h.StatefulSet == nil || h.StatefulSet.Replicas == 0:
		return m.setUnhealthy(h.Health.Reason)
	case h.Pod == nil:
		return m.setUnhealthy(h.StartFailure.AppendTo("waiting for its StatefulSet to create a pod"))
	case h.Pod.IsTerminating():
		return m.waitForTermination()
	case m.isPodReplaced(h):
		return m.waitForHealth()
	case h.StatefulSet.Revision == "" || h.Pod.UID == deletedPodUID: // the watches are behind
		m.setWaitReason("shutting down")
		return podDeleted
	}
	m.predelete.deletedPodUID = ""
	return m.cancel() // the pod was never deleted, or restarted unchanged
}

// setUnhealthy starts the progress clock.
func (m *machine) setUnhealthy(reason string) event {
	m.startup.unhealthyReason, m.startup.unknownReason = reason, ""
	m.setWaitReason(reason)
	return unhealthy
}

// setUnknown stops the progress clock, and starts one that halts the run without failing the host.
func (m *machine) setUnknown(reason string) event {
	m.startup.unhealthyReason, m.startup.unknownReason = "", reason
	m.setWaitReason(reason)
	return unhealthy
}

func (m *machine) waitForTermination() event {
	termination, podUID := safety.ClassifyTermination(m.host, m.now), m.host.Pod.UID
	m.setWaitReason(termination.Reason)
	switch {
	case termination.Status == safety.InGracePeriod, podUID == m.startup.forceDeletedPodUID:
		return podDeleted
	case m.canForceDelete(termination):
		return forceDeletable
	}
	m.Cause = new(safety.NewOverduePod(termination))
	if m.startup.overduePodUID != podUID {
		m.startup.overduePodUID = podUID
		m.notify(ReasonCaution, "blocking its shard: %s; %s", m.Cause.Evidence, m.Cause.Fix)
	}
	return terminationBlocked
}

// canForceDelete is false wherever a force delete could give the host two processes, unless the user accepts that.
func (m *machine) canForceDelete(termination safety.Termination) bool {
	status := termination.Status
	return status == safety.StopConfirmed || status == safety.StopUnconfirmed && m.Options.ForceDelete
}

// forceDeletePod classifies the termination again on an uncached read.
func (m *machine) forceDeletePod() event {
	pod := m.host.Pod
	if pod == nil || !pod.IsTerminating() || pod.UID == m.startup.forceDeletedPodUID {
		return podDeleted
	}
	if m.result == nil {
		return m.send(ReadUncached{})
	}
	if _, h := m.result.Installation.FindHost(m.Name); h != nil && h.Pod != nil && h.Pod.UID == pod.UID {
		if termination := safety.ClassifyTermination(h, m.result.Installation.Now); m.canForceDelete(termination) {
			return m.send(ForceDeletePod{Pod: h.Pod, Reason: termination.Reason})
		}
	}
	m.delayNextStep(retryBackoff)
	return podDeleted
}

func (m *machine) waitForHealth() event {
	h, health, server := m.host, m.host.Health, m.host.Pod.ServerContainer
	exitCount := server.RestartCount - m.Progress.RestartCount
	switch {
	case health.State == safety.Crashing && m.canRevert():
		return m.revertHost()
	case health.KilledByKubeletProbe, health.State == safety.Crashing:
		return m.fail(health.Reason)
	case m.Options.QuorumRecovery && (health.State == safety.Healthy || h.ProbeSucceeded()):
		return skipped // it cannot join a quorum until the other members have started too
	case m.Progress.Baseline.Accepts(h) && h.Pod.IsReadyIfIncluded():
		m.verification.containerID = server.ID
		return healthy
	case health.State == safety.Healthy:
		return m.setUnhealthy("in the quorum, and not yet Ready")
	case health.State == safety.Starting && exitCount >= maxStartupExits && server.LastExit != nil:
		// The kubelet resets its backoff after a run of ten minutes, so such a host is never Crashing.
		return m.fail(fmt.Sprintf("has exited %d times, last with code %d (%s)",
			server.RestartCount, server.LastExit.Code, server.LastExit.Reason))
	case health.State == safety.Starting && h.IsRecovering(m.now):
		m.setWaitReason("starting: " + health.Reason)
		return loading
	case health.State == safety.Starting && h.Node.Unreachable:
		return m.setUnknown("its node " + h.Pod.Node + " is not ready")
	case health.State == safety.Starting, health.State == safety.Unknown:
		return m.setUnknown(string(health.State) + ": " + health.Reason)
	}
	return m.setUnhealthy(string(health.State) + ": " + health.Reason)
}

func (m *machine) fail(reason string) event {
	m.Progress.Message = reason
	return failed
}

// canRevert reports whether restoring the previous state is no downgrade: either the new pod never started,
// or it is a canary that is down on the server image that it had before.
func (m *machine) canRevert() bool {
	h, p := m.host, m.Progress
	if m.To == nil || h.StatefulSet == nil || p.Reverted || p.WasDown {
		return false
	}
	hasNeverStarted := !p.NewVersionRan && (h.Pod == nil || h.Health.State == safety.Stuck && !h.Pod.HasServerStarted())
	isFailedCanary := m.IsCanary && !m.changesServerImage() && m.Options.IsDown(h, m.now)
	isPossible := !m.startup.revertForbidden && !m.HasFatalError // a fatal error would cancel it
	return isPossible && (hasNeverStarted || isFailedCanary)
}

func (m *machine) changesServerImage() bool {
	return !safety.IsSameImage(m.From.ServerImage(), m.To.ServerImage())
}

// revertHost restarts the host a second time, with Input.From as its desired state.
func (m *machine) revertHost() event {
	cause := m.host.Health.Reason
	m.Progress.Reverted, m.Progress.Message = true, cause
	if m.host.Pod == nil {
		cause = m.host.StartFailure.AppendTo("got no pod from the new template")
	} else {
		m.Progress.OldPodUID = m.host.Pod.UID
	}
	m.halt(fmt.Sprintf("%s %s, and was reverted to its previous template", m.Name, cause))
	m.notify(ReasonReverted, "%s; reverting to %s", m.Progress.Message, m.From.ServerImage())
	m.saveProgress()
	m.Stop = max(m.Stop, WaitForHosts)
	m.predelete = predeleteState{WasDown: true, IsRevertingImage: m.changesServerImage()}
	m.startup, m.verification = startupState{}, verificationState{}
	return reverted
}
