package host

import (
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// minGracePeriod exceeds the operator's default of 30 s, which is too short for some releases.
	minGracePeriod = 2 * time.Minute
	// CheckTTL is how long an uncached check justifies the write that follows it.
	CheckTTL = 5 * time.Second
)

// predeleteState is the state of the phases up to the delete.
type predeleteState struct {
	safety.CheckedHost
	drain         queryDrainState
	deletedPodUID string
	faults        safety.FaultSet // that the host served with, before it was excluded
}

// guardBeforeDelete cancels the restart as soon as the run stops or a rule no longer allows it.
func (m *machine) guardBeforeDelete() event {
	h, checked := m.host, m.predelete
	// A revert is the reason for the run to stop, so an ordinary stop does not cancel it.
	continuesRevert := m.Progress.Reverted && m.Stop == WaitForHosts && !m.HasFatalError
	switch {
	case checked.deletedPodUID != "", !m.isStale() && m.isOldPodDeleted(h):
		return m.enterTerminating()
	case m.Stop != NotStopping && !continuesRevert && !m.isOldPodDeleted(h):
		return m.cancel()
	case checked.ContainerID != "" && h.Pod != nil && h.Pod.ServerContainer.ID != checked.ContainerID:
		return m.cancel() // the server restarted by itself, so the query drain is void
	case m.FailedPeer != nil && !m.Progress.Reverted:
		return m.cancelFor(*m.FailedPeer)
	case m.Phase == TransferringLeadership, m.Phase == WaitingForNewLeader:
		return noEvent // the quorum rule cannot pass during the election; deletePod checks it again
	}
	return m.cancelUnlessPermitted(m.checkRules(m.Installation))
}

func (m *machine) checkRules(installation *safety.Installation) safety.RuleResult {
	desired := m.To.GetContainers()
	if m.Progress.Reverted {
		desired = nil // reverting an image that never ran is no change of version
	}
	return m.Options.CheckRestart(installation, m.Name, desired, m.InFlight)
}

func (m *machine) cancelUnlessPermitted(result safety.RuleResult) event {
	if result.IsPermitted() {
		return noEvent
	}
	return m.cancelFor(result)
}

// query sends request, unless its result has arrived. It returns that result if it is a success.
// Otherwise it returns the event for the step to return: a failed query cancels the restart.
func (m *machine) query(request Request) (*Result, event) {
	switch {
	case m.result == nil:
		return nil, m.send(request)
	case m.result.Failure != NoFailure:
		return nil, m.cancelFor(safety.NewProbeFailure(m.result.Error))
	}
	return m.result, noEvent
}

// skipFailedQuery reports whether a query to the host itself has failed and a waiver lets the restart go on without it.
func (m *machine) skipFailedQuery(purpose string) bool {
	if m.result == nil || m.result.Failure == NoFailure || !m.Options.WaivesFailedQuery(m.host) {
		return false
	}
	m.notify(ReasonCaution, "%s failed, and %s is waived: %s", purpose, safety.PeerBehind, m.result.Error)
	return true
}

// checkPreconditions probes the shard before anything is modified, since the scheduler's snapshot can be a minute old.
func (m *machine) checkPreconditions() event {
	m.setWaitReason("checking preconditions")
	result, e := m.query(ProbeShard{})
	if result == nil {
		return e
	}
	if rules := m.checkRules(result.Installation); !rules.IsPermitted() {
		return m.cancelFor(rules)
	}
	_, h := result.Installation.FindHost(m.Name)
	m.predelete.WasLeader = h.Role() == safety.Leader
	m.predelete.WasDown = m.Options.IsDown(h, result.Installation.Now)
	switch {
	case m.predelete.WasDown:
		return hostDown
	case h.Pod == nil:
		return m.cancel()
	}
	m.predelete.ContainerID = h.Pod.ServerContainer.ID
	m.predelete.faults = safety.NewFaultSet(h)
	m.predelete.WasUnresponsive = m.Options.WaivesQueryDrain(h)
	m.predelete.drain.stopsListeners = h.ListenerControl() == safety.ListenersStoppable
	return completed
}

// recheckPeerSync avoids excluding the host again while no peer has reached the previous attempt's watermark.
func (m *machine) recheckPeerSync() event {
	switch {
	case m.PreviousBacklog == 0:
		return completed
	case m.result == nil:
		return m.send(ReadBacklogs{AnyReplica: true})
	case len(m.result.Backlogs) == 0: // also after an error, since a new watermark follows
		return completed
	}
	m.Backlog = m.result.Backlogs[0].Backlog
	return m.cancelFor(safety.NewPeerBacklog(m.Backlog, m.Backlog.Entries < m.PreviousBacklog))
}

func (m *machine) captureWatermark() event {
	var peers []*safety.Host
	for other := range m.shard.OtherHosts(m.host) {
		if m.Options.IsAvailablePeer(other, m.now) {
			peers = append(peers, other)
		}
	}
	if !m.needsReplicationCheck(m.host) || len(peers) == 0 { // only a waiver lets the rules pass with no peer
		return skipped
	}
	m.setWaitReason("waiting for a peer to hold all its parts")
	if result, e := m.query(CaptureWatermark{Replicas: peers}); result == nil {
		return e
	}
	return completed
}

// waitForPeerSync waits until one peer has everything up to the watermark.
func (m *machine) waitForPeerSync() event {
	result, e := m.query(ReadBacklogs{AnyReplica: true})
	if result == nil {
		return e
	}
	if len(result.Backlogs) == 0 {
		m.Backlog = safety.Backlog{}
		return completed
	}
	backlog := result.Backlogs[0].Backlog
	if m.Backlog.Entries == 0 || backlog.Entries < m.Backlog.Entries {
		m.phaseDuration = 0
		m.delayNextStep(pollInterval / 4)
	} else {
		backlog.Entries = m.Backlog.Entries // progress is measured against the minimum so far
		m.delayNextStep(pollInterval)
	}
	m.Backlog = backlog
	return noEvent
}

// transferLeadership avoids the election that stopping the leader would cause.
func (m *machine) transferLeadership() event {
	if m.result != nil && m.result.Failure == NoFailure {
		return completed
	}
	if m.result != nil || m.host.Role() != safety.Leader {
		return skipped
	}
	transferee := m.Installation.FindFollower(m.host)
	if transferee == nil {
		return skipped
	}
	m.setWaitReason("transferring the leadership")
	return m.send(TransferLeadership{Transferee: transferee})
}

func (m *machine) waitForNewLeader() event {
	if leader := m.Installation.Quorum().Leader; leader != "" && leader != m.Name {
		return completed
	}
	if m.result == nil {
		return m.send(ProbeShard{})
	}
	m.delayNextStep(pollInterval)
	return noEvent
}

// captureBaseline records what the host holds, for verifyBaseline to compare with.
func (m *machine) captureBaseline() event {
	m.setWaitReason("stopping")
	countsParts := m.host.IsReplica && !m.predelete.WasDown && !m.predelete.WasUnresponsive && m.canProbe()
	countsParts = countsParts && !m.skipFailedQuery("the count of broken parts")
	brokenPartCount := 0
	if countsParts {
		result, e := m.query(CountBrokenParts{})
		if result == nil {
			return e
		}
		brokenPartCount = result.BrokenPartCount
	}
	p := &m.Progress
	p.Baseline = safety.NewBaseline(m.Installation, m.host, brokenPartCount)
	p.Baseline.Faults = m.predelete.faults
	p.Baseline.Known = p.Baseline.Known && countsParts
	p.IsStopping, p.WasDown, p.Started, p.Message = true, m.predelete.WasDown, m.now, ""
	m.saveProgress()
	return completed
}

func (m *machine) waitForRecord() event {
	if !m.IsSaved {
		return noEvent
	}
	return completed
}

// stageTemplate completes once the StatefulSet controller has observed the
// change. A pod that is deleted sooner can come back unchanged.
func (m *machine) stageTemplate() event {
	if m.host.StatefulSet == nil && m.getDesiredState() != nil { // only a waiver of cannot-return gets here
		return m.cancelFor(safety.NewStatefulSetMissing())
	}
	e := m.completeOnceReconciled(m.host)
	if e == noEvent && !m.isWriting() {
		m.setWaitReason("waiting for its StatefulSet to apply the template change")
	}
	return e
}

// deletePod evaluates every rule again on an uncached read, and only then deletes the pod.
func (m *machine) deletePod() event {
	m.setWaitReason("checking again, and deleting its pod")
	if m.result == nil {
		// A conflict shows that the watch of the pod is behind.
		return m.send(ReadUncached{ForDelete: true, UseCachedPod: m.request.conflictCount == 0})
	}
	installation := m.result.Installation
	_, h := installation.FindHost(m.Name)
	if h != nil && m.isOldPodDeleted(h) { // perhaps by a delete of ours whose response was lost
		m.recordDelete(m.host.Pod.UID)
		return m.enterTerminating()
	}
	if rules := m.checkRules(installation); !rules.IsPermitted() {
		if m.Progress.Reverted && rules.Decision == safety.DecisionUnknown { // a canceled revert is not tried again
			m.result = nil
			m.delayNextStep(retryBackoff)
			return noEvent
		}
		return m.cancelFor(rules)
	}
	unchanged := m.predelete.CheckUnchanged(m.Options.Policy, h, m.getDesiredState(), installation.Now)
	if !unchanged.IsPermitted() {
		return m.cancelFor(unchanged)
	}
	m.refreshBaseline(installation, h)
	gracePeriod := m.Options.StopTimeout
	if gracePeriod == 0 {
		gracePeriod = max(h.Pod.GracePeriod, minGracePeriod)
	}
	return m.send(DeletePod{Pod: h.Pod, GracePeriod: gracePeriod, Expiry: installation.Now.Add(CheckTTL)})
}

// refreshBaseline accounts for the DDL that ran while the host waited for its queries.
func (m *machine) refreshBaseline(installation *safety.Installation, h *safety.Host) {
	previous := m.Progress.Baseline
	if !previous.Known || m.Progress.Reverted || !h.ProbeSucceeded() {
		return
	}
	if current := safety.NewBaseline(installation, h, previous.BrokenPartCount); current.Digest != previous.Digest {
		current.Faults = previous.Faults
		m.Progress.Baseline = current
	}
}

func (m *machine) recordDelete(podUID string) {
	m.predelete.deletedPodUID = podUID
	message := "deleted its pod"
	if desired := m.getDesiredState(); desired != nil {
		message += ", to run " + desired.ServerImage()
	}
	m.notify(ReasonStopped, "%s", message)
}

// enterTerminating records a delete by someone else as this host's restart.
func (m *machine) enterTerminating() event {
	if p := &m.Progress; !p.IsStopping {
		p.IsStopping, p.Started = true, m.now
		p.WasDown = m.predelete.WasDown || m.host.Health.State == safety.Missing
	}
	return podDeleted
}
