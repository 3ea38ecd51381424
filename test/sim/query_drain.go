package sim

// This file simulates a host's clients and native listeners, and holds the oracle's checks of the query drain.

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// A Distributed query arrives at each host every queryInterval, unless its listeners are stopped.
const (
	queryInterval    = 2 * time.Second
	queryDuration    = time.Second
	keepAliveTimeout = 10 * time.Second
)

// clients is the state of a container's listeners and clients. It is reset when the container starts.
type clients struct {
	listenersStopTime time.Time // zero while they are open
	bufferFlushCount  uint64
	// hasChangedSinceRead is set by a fault, until the product next reads the activity. No client can prevent that race.
	hasChangedSinceRead bool
	hasJustStopped      bool // the product has stopped the listeners since it last read the activity
}

func (c *clients) areListenersStopped() bool { return !c.listenersStopTime.IsZero() }

// findRunningQuery returns the ID of the Distributed query that runs on p, or "".
func (f *fleet) findRunningQuery(p *pod) string {
	sinceArrival := f.elapsed % queryInterval
	wasRefused := p.areListenersStopped() && p.listenersStopTime.Before(f.now.Add(-sinceArrival))
	if sinceArrival >= queryDuration || wasRefused {
		return ""
	}
	return strconv.Itoa(int(f.elapsed / queryInterval))
}

func (f *fleet) getListenerControl() safety.ListenerControl {
	if f.lacksListenGrant {
		return safety.ListenGrantMissing
	}
	return safety.ListenersStoppable
}

// reloadConfiguration starts the listeners of h, as a reload of a server's configuration does.
func (f *fleet) reloadConfiguration(h *host) {
	if h.pod != nil {
		h.pod.listenersStopTime, h.pod.hasChangedSinceRead = time.Time{}, true
	}
}

// startBufferWriter connects a client over HTTP, which writes to a Buffer table of h continuously.
func (f *fleet) startBufferWriter(h *host) {
	h.hasBufferWriter = true
	if h.pod != nil {
		h.pod.hasChangedSinceRead = true
	}
}

func (p *process) ReadActivity(_ context.Context, h *safety.Host) (safety.Activity, error) {
	activity := safety.Activity{KeepAliveTimeout: keepAliveTimeout}
	if err := p.checkSQLConnection(h); err != nil {
		return activity, p.logCall(h.Name, readLine, "ReadActivity", err)
	}
	actual := p.hostsByName[h.Name]
	if queryID := p.findRunningQuery(actual.pod); queryID != "" {
		activity.QueryIDs = []string{queryID}
	}
	if actual.hasBufferWriter {
		actual.pod.bufferFlushCount++
	}
	activity.Writes.BufferFlushes = actual.pod.bufferFlushCount
	// Listeners that started after the product's last stop were not covered by this read either.
	actual.pod.hasChangedSinceRead = actual.pod.hasChangedSinceRead && !actual.pod.areListenersStopped() &&
		actual.pod.hasJustStopped
	actual.pod.hasJustStopped = false
	return activity, p.logCall(h.Name, readLine, fmt.Sprintf("ReadActivity: %d queries", len(activity.QueryIDs)), nil)
}

func (p *process) SetListenerRecord(_ context.Context, pod *safety.Pod, isRecorded, withMembership bool) error {
	call := fmt.Sprintf("SetListenerRecord %t withMembership=%t", isRecorded, withMembership)
	return p.applyWrite(pod.Name, call, func() error {
		h := p.findHostByPod(pod)
		if h == nil && isRecorded {
			return errConflict
		}
		if h == nil {
			return nil
		}
		h.pod.hasListenerRecord = isRecorded
		p.oracle.checkListenerRecord(h)
		if withMembership {
			p.setServiceMembership(h, !isRecorded)
		}
		p.publishHostChange(h)
		return nil
	})
}

// StopListeners reaches whichever container runs under the pod's name, as a tunnel does.
func (p *process) StopListeners(_ context.Context, h *safety.Host, minUptime time.Duration) error {
	return p.applyWrite(h.Name, "StopListeners", func() error {
		actual := p.hostsByName[h.Name]
		if !actual.respondsToProbes() || p.now.Sub(actual.pod.startTime) < minUptime {
			return errNoResponse
		}
		if !actual.pod.areListenersStopped() {
			actual.pod.listenersStopTime = p.now
		}
		actual.pod.hasJustStopped = true
		p.oracle.checkListenerRecord(actual)
		return nil
	})
}

func (p *process) StartListeners(_ context.Context, h *safety.Host) error {
	return p.applyWrite(h.Name, "StartListeners", func() error {
		actual := p.hostsByName[h.Name]
		if actual.pod == nil || actual.unreachable {
			return errNoResponse
		}
		actual.pod.listenersStopTime = time.Time{}
		return nil
	})
}

// checkListenerRecord checks that a later process could find the listeners of h, if they are stopped.
func (o *oracle) checkListenerRecord(h *host) {
	if p := h.pod; p.running && p.areListenersStopped() && !p.hasListenerRecord {
		o.reportViolation(3, "the listeners of %s are stopped, and its pod has no record of that", h.name)
	}
}

// checkQueryDrain checks the delete of a serving replica.
func (o *oracle) checkQueryDrain(h *host) {
	switch p := h.pod; {
	case p.hasChangedSinceRead:
		return
	case h.hasBufferWriter:
		o.reportViolation(3, "stopped %s while a client wrote to its Buffer table", h.name)
	case !o.lacksListenGrant && (!p.areListenersStopped() || o.findRunningQuery(p) != ""):
		o.reportViolation(1, "stopped %s while Distributed queries could reach it", h.name)
	}
}
