package host

import (
	"fmt"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// minStepTimeout exceeds the retries of one request, however short --blocked-timeout is.
	minStepTimeout = 30 * time.Second
	// maxStagingTime is how long the StatefulSet controller may take to observe a template change.
	maxStagingTime = time.Minute
	// initialPeerSyncTimeout is how long the first attempt waits for a peer whose backlog does not shrink.
	initialPeerSyncTimeout = 10 * time.Second
	// maxElectionTime is how long a Keeper leader gets to transfer its leadership.
	maxElectionTime = 5 * time.Second
	// minProgressDeadline leaves a good host the time to get a pod and be probed.
	minProgressDeadline = 10 * time.Second
	maxProgressDeadline = 5 * time.Minute
	// imagePullTimeout covers two pull attempts of the kubelet.
	imagePullTimeout = 15 * time.Second
)

// timeout bounds a phase.
type timeout struct {
	description string
	// check returns an event once the timeout has expired. It is nil if the state machine enforces none.
	check func(*machine) event
}

var (
	stepTimeout = timeout{"--blocked-timeout, at least 30 s", func(m *machine) event {
		return m.timeOutAfter(m.Options.getStepTimeout())
	}}
	terminationTimeout = timeout{"the grace period, then --blocked-timeout", stepTimeout.check}
	// A wait for queries ends by itself at --drain-timeout, and the restart continues.
	drainTimeout = timeout{"--drain-timeout plus --blocked-timeout", func(m *machine) event {
		return m.timeOutAfter(m.Options.DrainTimeout + m.Options.getStepTimeout())
	}}
	writersTimeout = timeout{"--drain-timeout plus keep_alive_timeout", func(m *machine) event {
		return m.timeOutAfter(2*m.Options.getQuietPeriodLimit() + m.Options.getStepTimeout())
	}}
	peerSyncTimeout  = timeout{"10 s without progress, doubled at each attempt", (*machine).checkPeerSyncTimeout}
	electionTimeout  = timeout{"5 s", (*machine).checkElectionTimeout}
	stagingTimeout   = timeout{"1 min, or --blocked-timeout if less", (*machine).checkStagingTimeout}
	progressDeadline = timeout{"5 min without progress, or --blocked-timeout if less", (*machine).checkProgressDeadline}
	schedulerTimeout = timeout{description: "--blocked-timeout, once no other host can proceed"}
	noTimeout        = timeout{description: "none"}
)

func (o Options) getStepTimeout() time.Duration { return max(o.BlockedTimeout, minStepTimeout) }

// ProgressDeadline returns how long a restarted host may stay unhealthy without progress.
func (o Options) ProgressDeadline() time.Duration {
	return min(max(o.BlockedTimeout, minProgressDeadline), maxProgressDeadline)
}

func (m *machine) advanceClocks() {
	m.phaseDuration += m.Elapsed
	m.predelete.drain.advanceClocks(m.Phase, m.Elapsed)
	if m.Phase == Terminating && m.host.Health.State == safety.Terminating && m.host.IsRecovering(m.now) {
		m.phaseDuration = 0 // the pod is in its grace period
	}
	if m.request.failure.Reason != "" {
		m.request.failureDuration += m.Elapsed
	}
	if m.startup.unknownReason != "" {
		m.startup.unknownDuration += m.Elapsed
	}
	if m.host.IsCatchingUp(m.now) {
		m.startup.unhealthyDuration = 0
	}
	if m.Phase.IsAfterDelete() && !m.isWriting() && m.isProgressClockRunning() {
		m.startup.unhealthyDuration += m.Elapsed
		if m.host.Pod != nil && m.host.Pod.ImagePullFailed {
			m.startup.imagePullFailureDuration += m.Elapsed
		}
	}
}

func (m *machine) isProgressClockRunning() bool {
	isObserved := !m.isStale() && m.request.failure.Reason == "" // no step runs while a request keeps failing
	return m.startup.unhealthyReason != "" && isObserved && !m.Installation.IsWaitingForQuorum(m.host)
}

// checkTimeouts enforces the phase's timeout, and in every phase bounds the retries of a failing request.
func (m *machine) checkTimeouts(t timeout) event {
	if limit := m.Options.getStepTimeout(); m.request.failureDuration >= limit {
		return m.timeOut(limit)
	}
	if t.check == nil {
		return noEvent
	}
	return t.check(m)
}

func (m *machine) timeOutAfter(limit time.Duration) event {
	if m.phaseDuration < limit {
		return noEvent
	}
	return m.timeOut(limit)
}

// timeOut cancels a restart that can still be canceled. Otherwise it halts the run. It never fails the host.
func (m *machine) timeOut(limit time.Duration) event {
	m.Cause = new(safety.NewPhaseTimeout(string(m.Phase), limit, m.Wait().Reason))
	if m.Phase.isIn(startup, verification, rollback) {
		m.halt(m.Cause.DescribeBlock(m.Name))
	}
	return timedOut
}

// checkPeerSyncTimeout doubles the timeout for each earlier attempt, up to --drain-timeout. With a fixed
// timeout, a peer that needs longer to fetch one large part would never reach the watermark in time.
func (m *machine) checkPeerSyncTimeout() event {
	limit := min(initialPeerSyncTimeout<<min(m.Attempts, 8), m.Options.DrainTimeout)
	if m.Backlog.Entries == 0 || m.phaseDuration < limit || m.result != nil || m.request.pending != nil {
		return noEvent
	}
	return m.cancelFor(safety.NewPeerBacklog(m.Backlog, false))
}

// checkElectionTimeout lets the restart continue: stopping the leader then forces the election.
func (m *machine) checkElectionTimeout() event {
	if m.phaseDuration < maxElectionTime {
		return noEvent
	}
	return completed
}

func (m *machine) checkStagingTimeout() event {
	if m.phaseDuration < min(maxStagingTime, m.Options.getStepTimeout()) || m.request.failure.Reason != "" {
		return noEvent
	}
	return m.cancelFor(safety.NewTemplateNotApplied())
}

// checkProgressDeadline reverts or fails a host that has been unhealthy for too long.
// If its health has been unknown for too long, it halts the run instead.
func (m *machine) checkProgressDeadline() event {
	s := &m.startup
	limit := m.Options.getStepTimeout()
	if m.host.Health.Permanent { // a login or a permission, which only a person can fix
		limit = minStepTimeout
	}
	if s.unknownReason != "" && s.unknownDuration >= limit {
		m.halt(fmt.Sprintf("%s could not be verified in %s: %s; fix that, then resume", m.Name, limit, s.unknownReason))
		return timedOut
	}
	expired := s.unhealthyDuration >= m.Options.ProgressDeadline() || s.imagePullFailureDuration >= imagePullTimeout
	switch {
	case !expired || !m.isProgressClockRunning():
		return noEvent
	case m.Phase == WaitingForHealth && m.canRevert():
		return m.revertHost()
	}
	return m.fail(s.unhealthyReason)
}
