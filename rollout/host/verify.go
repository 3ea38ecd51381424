package host

import (
	"fmt"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// trafficDelay is how long a host takes writes before its peers must show that they can fetch them.
const trafficDelay = 2 * time.Second

// verificationState is the state of the checks on one container of the new pod.
type verificationState struct {
	containerID    string
	probed         *safety.Installation // while the broken parts are being counted
	baselineFailed bool                 // the host restarted with less data than it had
	leaderZxid     uint64               // what a Keeper member has to reach
	lastBacklog    int
}

// retryVerification repeats the checks after a backoff, with the progress clock running.
func (m *machine) retryVerification(reason string) event {
	m.setUnhealthy(reason)
	m.delayNextStep(retryBackoff)
	return retried
}

// retryAfterError is retryVerification for a query that failed, which proves nothing about the host.
func (m *machine) retryAfterError(cause string) event {
	m.setUnknown("cannot be verified: " + cause)
	m.delayNextStep(retryBackoff)
	return retried
}

// queryNewPod is like query, but a failed query retries the verification.
func (m *machine) queryNewPod(request Request) (*Result, event) {
	if m.result != nil && m.result.Failure != NoFailure {
		return nil, m.retryAfterError(m.result.Error)
	}
	return m.query(request)
}

// probeNewPod returns a snapshot in which the container under verification has just responded with no new fault.
func (m *machine) probeNewPod() (*safety.Installation, event) {
	result, e := m.queryNewPod(ProbeShard{})
	if result == nil {
		return nil, e
	}
	_, h := result.Installation.FindHost(m.Name)
	if h == nil || !m.Progress.Baseline.Accepts(h) || h.ProbeResult == nil ||
		h.ProbeResult.ContainerID != m.verification.containerID {
		return nil, m.retryAfterError("it is no longer healthy")
	}
	m.result = nil
	return result.Installation, noEvent
}

// verifyBaseline compares the host's tables, broken parts and zxid with those before the restart.
func (m *machine) verifyBaseline() event {
	if !m.canProbe() {
		return skipped
	}
	if m.startup.unhealthyReason == "" && m.startup.unknownReason == "" {
		m.setWaitReason("verifying")
	}
	installation, e := m.verification.probed, noEvent
	m.verification.probed = nil
	if installation == nil || m.result == nil {
		installation, e = m.probeNewPod()
	}
	if installation == nil {
		return e
	}
	brokenPartCount := 0
	if m.host.IsReplica {
		result, e := m.queryNewPod(CountBrokenParts{})
		if result == nil {
			if e == noEvent {
				m.verification.probed = installation
			}
			return e
		}
		brokenPartCount = result.BrokenPartCount
	}
	_, h := installation.FindHost(m.Name)
	return m.compareWithBaseline(installation, h, brokenPartCount)
}

func (m *machine) compareWithBaseline(installation *safety.Installation, h *safety.Host, brokenPartCount int) event {
	baseline := m.Progress.Baseline
	// Pending DDL can create or drop tables, so the tables are compared after it.
	if entryCount, reason := baseline.FindDDLBacklog(m.Options.Policy, h); entryCount > 0 {
		return m.waitForBacklog(entryCount, reason)
	}
	intact := baseline.CheckIntact(installation, h, brokenPartCount)
	m.verification.baselineFailed = !intact.IsPermitted() && !m.Options.WaivesHost(safety.Intact, m.Name)
	switch {
	case !m.verification.baselineFailed:
		return completed
	case intact.Persistence == safety.Transient:
		return m.waitForBacklog(int(baseline.Zxid-h.ProbeResult.Zxid), intact.Evidence)
	}
	return m.retryVerification(intact.DescribeWithFix())
}

// waitForZxid waits for a Keeper member to reach the zxid that the
// leader had when it rejoined. A follower starts to serve before that.
func (m *machine) waitForZxid() event {
	if !m.host.IsMember {
		return completed
	}
	installation, e := m.probeNewPod()
	if installation == nil {
		return e
	}
	quorum := installation.Quorum()
	_, leader := installation.FindHost(quorum.Leader)
	if leader == nil {
		return m.retryVerification("its ensemble has no confirmed quorum: " + quorum.Reason)
	}
	if m.verification.leaderZxid == 0 {
		m.verification.leaderZxid = leader.ProbeResult.Zxid
	}
	_, h := installation.FindHost(m.Name)
	if h.ProbeResult.Zxid >= m.verification.leaderZxid {
		return completed
	}
	return m.waitForBacklog(int(m.verification.leaderZxid-h.ProbeResult.Zxid), "catching up with the leader")
}

// waitForBacklog polls with the progress clock running, and resets that clock if the backlog has shrunk.
func (m *machine) waitForBacklog(entryCount int, reason string) event {
	if entryCount < m.verification.lastBacklog {
		m.startup.unhealthyDuration = 0
	}
	m.verification.lastBacklog = entryCount
	m.setUnhealthy(reason)
	m.delayNextStep(pollInterval)
	return noEvent
}

// captureShardWatermark sets one watermark for the host and its healthy peers.
// They share one log, so reaching it shows that each can fetch from the others.
func (m *machine) captureShardWatermark() event {
	replicas := []*safety.Host{m.host}
	for other := range m.shard.OtherHosts(m.host) {
		if other.Health.State == safety.Healthy && m.needsReplicationCheck(other) {
			replicas = append(replicas, other)
		}
	}
	if !m.needsReplicationCheck(m.host) || len(replicas) == 1 {
		return skipped
	}
	// The host's remaining faults predate its restart, and would keep it from ever reaching the watermark.
	request := CaptureWatermark{Replicas: replicas, SkippedScopes: m.host.ListFaultScopes()}
	if result, e := m.queryNewPod(request); result == nil {
		return e
	}
	m.verification.lastBacklog = 0
	return completed
}

func (m *machine) waitForShardSync() event {
	result, e := m.queryNewPod(ReadBacklogs{})
	if result == nil {
		return e
	}
	entryCount, reason := 0, ""
	for _, backlog := range result.Backlogs {
		entryCount += backlog.Entries
		reason = fmt.Sprintf("%s has yet to fetch parts of table %s", backlog.Replica, backlog.Backlog)
	}
	if entryCount == 0 {
		return completed
	}
	return m.waitForBacklog(entryCount, reason)
}

// runCheckQuery runs --check-sql. A row, an error and a timeout all keep the host out of its Services.
func (m *machine) runCheckQuery() event {
	switch {
	case m.IsServing:
		return m.finishVerification()
	case m.Options.CheckSQL == "" || m.Progress.Reverted:
		return completed
	case m.result == nil:
		return m.send(RunCheckQuery{Query: m.Options.CheckSQL})
	case m.result.Failure != NoFailure:
		return m.retryVerification("held by --check-sql: " + m.result.Error)
	}
	return completed
}

func (m *machine) removeOverrides() event {
	m.startup.unhealthyReason, m.startup.unknownReason = "", ""
	m.setWaitReason("including it in its Services")
	switch {
	case !m.isPodReplaced(m.host):
		return unhealthy
	case !m.reconcileOverrides(m.host):
		return noEvent
	case m.host.Pod.WaitsForReadinessGate:
		m.delayNextStep(pollInterval)
		return m.setUnhealthy("waiting for its readiness gate")
	case !m.needsReplicationCheck(m.host) || len(m.shard.Hosts) == 1:
		return m.finishVerification()
	}
	// Only a replica that has taken writes can show that its peers reach its new address.
	m.IsServing = true
	m.setWaitReason("checking that its peers can fetch from it")
	m.delayNextStep(trafficDelay)
	return trafficRestored
}

func (m *machine) finishVerification() event {
	if m.Progress.Reverted {
		return m.fail(m.Progress.Message + "; it is serving again on " + m.host.Image())
	}
	return verified
}
