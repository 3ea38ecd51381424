package safety

import "time"

// NodeClock corrects the timestamps in a pod's status, which come from its node's clock. Without it, a clock that is
// 6 minutes behind would make a pod count as down as soon as it turns NotReady.
type NodeClock struct {
	IsObserving     bool // the host was evaluated before, so a changed timestamp describes a recent event
	ReadyTransition CorrectedTimestamp
	ContainerStart  CorrectedTimestamp
}

// CorrectedTimestamp is a timestamp as the node reported it, and the offset that converts it to the plugin's clock.
type CorrectedTimestamp struct {
	Reported time.Time
	Offset   time.Duration
}

// recordTimestamps updates the offsets.
func (clock *NodeClock) recordTimestamps(h *Host, now time.Time) {
	if h.Pod != nil {
		clock.ReadyTransition.recordValue(h.Pod.ReadyTransitionTime, h.Node.ClockOffset, now, clock.IsObserving)
		clock.ContainerStart.recordValue(h.Pod.ServerContainer.StartedAt, h.Node.ClockOffset, now, clock.IsObserving)
	}
	clock.IsObserving = true
}

// recordValue bounds a new value by the observation: no event is in the future, and one that happens while isObserving
// is set is at most kubeletStatusDelay old. For an event before the first observation, it uses nodeOffset.
func (t *CorrectedTimestamp) recordValue(
	reported time.Time, nodeOffset time.Duration, now time.Time, isObserving bool,
) {
	if reported.Equal(t.Reported) {
		return
	}
	*t = CorrectedTimestamp{Reported: reported}
	switch age := now.Sub(reported); {
	case reported.IsZero():
		return
	case !isObserving:
		t.Offset = min(nodeOffset, age)
	case age < 0:
		t.Offset = age
	case age > kubeletStatusDelay:
		t.Offset = age - kubeletStatusDelay
	}
}

// ReadyTransitionTime returns Pod.ReadyTransitionTime by the plugin's clock.
func (h *Host) ReadyTransitionTime() time.Time {
	return h.Pod.ReadyTransitionTime.Add(h.History.Clock.ReadyTransition.Offset)
}

// ContainerStartTime returns the server container's StartedAt by the plugin's clock.
func (h *Host) ContainerStartTime() time.Time {
	return h.Pod.ServerContainer.StartedAt.Add(h.History.Clock.ContainerStart.Offset)
}
