package host

import (
	"cmp"
	"fmt"
	"reflect"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// pollInterval separates two queries for something that no watch reports.
	pollInterval = 200 * time.Millisecond
	// retryBackoff follows a failed request.
	retryBackoff = time.Second
)

// machine is the working memory of one Step.
type machine struct {
	State
	Input
	now     time.Time
	shard   *safety.Shard
	host    *safety.Host
	result  *Result // of a completed read, until the phase changes
	actions []Action
}

// requestState tracks the one request that a host can have pending.
type requestState struct {
	pending       Request
	retryTime     time.Time
	conflictCount int

	failure         Wait // the latest error, while its request is being retried
	failedType      reflect.Type
	failureDuration time.Duration
}

// Step advances a host as far as input allows. It does not modify its arguments.
func Step(state State, input Input) (State, []Action) {
	m := machine{State: state, Input: input, now: input.Installation.Now}
	m.shard, m.host = input.Installation.FindHost(state.Name)
	if m.host == nil {
		m.Phase = Released
		return m.State, []Action{Halt{Reason: safety.NewHostRemoved().DescribeBlock(m.Name)}}
	}
	m.advanceClocks()
	m.receiveResult()
	for hasTransitioned := true; hasTransitioned && !m.Phase.IsFinal() && !m.isWriting(); {
		hasTransitioned = m.transitionOn(m.getNextEvent())
	}
	if m.request.pending == nil && m.canRetry() && !m.isStale() {
		m.clearFailure() // the request that failed is no longer needed
	}
	return m.State, m.actions
}

// getNextEvent runs the current phase's guard, timeout and step, in that order of precedence.
func (m *machine) getNextEvent() event {
	spec := table[m.Phase]
	interruption := spec.stage.guard(m)
	if interruption == noEvent && !m.isWriting() {
		interruption = m.checkTimeouts(spec.timeout)
	}
	if interruption != noEvent {
		m.notBefore = time.Time{}
		return interruption
	}
	// A rollback does not wait for the watches: restoring traffic is safe on any snapshot.
	needsWatches := m.isStale() && spec.stage.name != rollback
	if needsWatches || m.request.pending != nil || !m.canRetry() || m.now.Before(m.notBefore) {
		return noEvent
	}
	return spec.step(m)
}

// transitionOn applies the table, and reports whether the phase changed.
func (m *machine) transitionOn(e event) bool {
	if e == noEvent {
		return false
	}
	spec := table[m.Phase]
	next := cmp.Or(spec.next[e], spec.stage.next[e])
	if next == "" {
		panic(fmt.Sprintf("phase %s has no transition for event %q", m.Phase, e))
	}
	if next == m.Phase {
		return false
	}
	m.Phase, m.phaseDuration, m.result = next, 0, nil
	m.request = requestState{conflictCount: m.request.conflictCount}
	m.WasModified = m.WasModified || next.isIn(draining)
	return true
}

// send makes request the pending one. It returns noEvent, for the convenience of steps.
func (m *machine) send(request Request) event {
	m.request.pending, m.result = request, nil
	m.actions = append(m.actions, request)
	return noEvent
}

// receiveResult completes the pending request. The result of a read is left in m.result for the step.
func (m *machine) receiveResult() {
	request, result := m.request.pending, m.Result
	if request == nil || result == nil {
		return
	}
	m.request.pending = nil
	if request.Kind() == ServerQuery {
		m.result = result
		return
	}
	if m.handleListenerFailure(request, result) {
		return
	}
	switch result.Failure {
	case NoFailure:
		if reflect.TypeOf(request) == m.request.failedType {
			m.clearFailure()
		}
		if request.Kind() == APIRead {
			m.result = result
			return
		}
		m.recordWrite(request)
		return
	case Conflict: // the watch is about to deliver the newer object
		m.request.retryTime = m.now.Add(min(pollInterval/4<<min(m.request.conflictCount, 8), retryBackoff))
		m.request.conflictCount++
	case Transient:
		m.request.retryTime, m.request.failedType = m.now.Add(retryBackoff), reflect.TypeOf(request)
		m.request.failure.set("retrying: "+result.Error, m.now)
	case Fatal:
		if m.Phase.isIn(startup, verification, rollback) {
			m.transitionOn(interrupted)
		}
	}
	m.written.uncached = nil
}

// recordWrite remembers a write that succeeded, because the watches can show the old object for a while.
func (m *machine) recordWrite(request Request) {
	switch request := request.(type) {
	case SetServiceMembership:
		m.written.exclusion = excluded
		if request.Included {
			m.written.exclusion = included
		}
	case SetListenerRecord, StopListeners, StartListeners:
		m.recordListenerWrite(request)
	case StageTemplate:
		m.written.staging, m.written.stagedOverVersion = apply, request.Host.StatefulSet.ResourceVersion
	case RestoreRollingUpdate:
		m.written.staging = remove
	case DeletePod:
		m.recordDelete(request.Pod.UID)
	case ForceDeletePod:
		m.startup.forceDeletedPodUID = request.Pod.UID
		m.Progress.Message = "force-deleted: " + request.Reason
		m.notify(ReasonForceDeleted, "%s", m.Progress.Message)
	}
}

func (m *machine) clearFailure() { m.request.failure, m.request.failureDuration = Wait{}, 0 }

func (m *machine) canRetry() bool { return !m.now.Before(m.request.retryTime) }

func (m *machine) isWriting() bool {
	pending := m.request.pending
	return pending != nil && (pending.Kind() == APIWrite || pending.Kind() == ServerWrite)
}

func (m *machine) isStale() bool { return m.Installation.Stale != "" }

func (m *machine) delayNextStep(delay time.Duration) { m.notBefore = m.now.Add(delay) }

func (m *machine) setWaitReason(reason string) { m.wait.set(reason, m.now) }

func (w *Wait) set(reason string, now time.Time) {
	if w.Reason != reason {
		*w = Wait{reason, now}
	}
}

func (m *machine) notify(reason Reason, format string, args ...any) {
	m.actions = append(m.actions, Notify{Reason: reason, Message: fmt.Sprintf(format, args...)})
}

func (m *machine) halt(reason string) { m.actions = append(m.actions, Halt{Reason: reason}) }

func (m *machine) saveProgress() {
	m.IsSaved = false
	m.actions = append(m.actions, SaveProgress{})
}

// getDesiredState returns nil for a plain restart.
func (m *machine) getDesiredState() *safety.DesiredState {
	if m.Progress.Reverted {
		return m.From
	}
	return m.To
}

func (m *machine) isPodReplaced(h *safety.Host) bool {
	// After RestoreRollingUpdate the revision is unknown for a moment, which must not repeat the verification.
	if m.written.staging == remove && h.StatefulSet != nil && h.StatefulSet.Revision == "" && h.Pod != nil {
		return !h.Pod.IsTerminating() && h.Pod.ServerContainer.ID == m.verification.containerID
	}
	return m.Progress.IsPodReplaced(h, m.getDesiredState())
}

func (m *machine) isOldPodDeleted(h *safety.Host) bool {
	return h.Pod == nil || h.Pod.IsTerminating() || m.isPodReplaced(h)
}

// canProbe is false under --probe pod.
func (m *machine) canProbe() bool { return m.Installation.HealthSource != safety.FromPodStatus }

// needsReplicationCheck reports whether h has replicated tables, and no waiver of peer-behind.
func (m *machine) needsReplicationCheck(h *safety.Host) bool {
	return h.ProbeResult != nil && len(h.ProbeResult.ReplicatedTables.All()) > 0 &&
		!m.Options.WaivesHost(safety.PeerBehind, h.Name)
}
