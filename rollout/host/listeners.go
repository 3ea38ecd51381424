package host

import (
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// listenerStatus is what is known about one pod's native listeners and about the record of them on that pod. The
// record is written before they are stopped, and removed after they are started.
type listenerStatus int

const (
	notRecorded   listenerStatus = iota
	maybeRecorded                // they are open
	foundRecorded                // the snapshot shows a record that this State did not write, so they may be stopped
	recorded                     // by this State; they are open
	maybeStopped                 // recorded by this State
	stopped
)

// writtenListeners is the part of writtenOverrides that covers the listeners.
type writtenListeners struct {
	podUID     string
	status     listenerStatus
	recordTime time.Time // when the latest write of the record was sent
}

func (m *machine) getListenerStatus(pod *safety.Pod) listenerStatus {
	switch {
	case pod == nil:
		return notRecorded
	case pod.UID == m.written.listeners.podUID:
		return m.written.listeners.status
	case pod.HasListenerRecord:
		return foundRecorded
	}
	return notRecorded
}

// canStartListeners is false for a server that is hung or gone. Its record stays, for a cleanup once it responds.
func canStartListeners(h *safety.Host) bool {
	return h.Pod != nil && !h.Pod.IsTerminating() && !h.Node.Unreachable && (h.Pod.Ready || h.ProbeSucceeded())
}

// getListenerWrite returns the next write toward g, or nil. With withMembership, a write of the record also sets the
// ready label, which saves an API request.
func (m *machine) getListenerWrite(h *safety.Host, g goal, withMembership bool) Request {
	status := m.getListenerStatus(h.Pod)
	switch {
	case g == keep, h.Pod == nil:
		return nil
	case g == remove && (status == notRecorded || !canStartListeners(h) || h.Pod.UID == m.predelete.deletedPodUID):
		return nil
	case g == remove && (status == foundRecorded || status >= maybeStopped):
		return StartListeners{Host: h}
	case g == remove:
		return SetListenerRecord{Pod: h.Pod, WithMembership: withMembership}
	case status < recorded:
		return SetListenerRecord{Pod: h.Pod, Recorded: true, WithMembership: withMembership}
	case g == apply && status != stopped:
		return StopListeners{MinUptime: m.now.Sub(m.written.listeners.recordTime)}
	}
	return nil
}

// recordListenerAttempt runs before write is sent to pod, since it may take effect although it fails.
func (m *machine) recordListenerAttempt(pod *safety.Pod, write Request) {
	written := m.written.listeners
	written.podUID, written.status = pod.UID, m.getListenerStatus(pod)
	switch write.(type) {
	case SetListenerRecord:
		written.recordTime = m.now
		if written.status != foundRecorded {
			written.status = maybeRecorded
		}
	case StopListeners:
		written.status = maybeStopped
	}
	m.written.listeners = written
}

// recordListenerWrite remembers a write that succeeded.
func (m *machine) recordListenerWrite(write Request) {
	status := &m.written.listeners.status
	switch write := write.(type) {
	case StopListeners:
		*status = stopped
	case StartListeners:
		*status = maybeRecorded
	case SetListenerRecord:
		switch {
		case !write.Recorded:
			*status = notRecorded
		case *status == foundRecorded:
			*status = maybeStopped
		default:
			*status = recorded
		}
		if write.WithMembership {
			m.recordWrite(SetServiceMembership{Pod: write.Pod, Included: !write.Recorded})
		}
	}
}

// handleListenerFailure reports whether it has dealt with a failed request, which is then not retried.
func (m *machine) handleListenerFailure(request Request, result *Result) bool {
	_, isStop := request.(StopListeners)
	switch {
	case request.Kind() != ServerWrite, result.Failure == NoFailure:
		return false
	case isStop && (result.Failure == Fatal || m.Options.WaivesFailedQuery(m.host)):
		m.predelete.drain.stopsListeners = false
		m.notify(ReasonCaution, "its native listeners stay open, so Distributed queries can fail: %s", result.Error)
	case isStop:
		m.transitionOn(m.cancelFor(safety.NewProbeFailure(result.Error)))
	case result.Failure == Fatal:
		m.Cause = new(safety.NewListenersLeftStopped(result.Error))
		m.halt(m.Cause.DescribeBlock(m.Name))
		m.Phase = Released
	default:
		return false
	}
	return true
}
