package observe

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// eventTTL is how long one list of a namespace's Warning Events is reused for all hosts.
	eventTTL = 5 * time.Second
	// eventListTimeout is short, because the list delays the results of a probe.
	eventListTimeout = 2 * time.Second
)

var startFailureReasons = []string{"FailedCreate", "FailedScheduling", "FailedMount", "FailedAttachVolume"}

// warningEvent is the latest Event of one object with a reason in startFailureReasons.
type warningEvent struct {
	reason, message string
	time            time.Time
}

// fetchWarningEvents returns the Events of namespace by the UID of their object.
// They only add detail to a message, so an error yields no Events and is not retried before eventTTL.
func (c *watchCache) fetchWarningEvents(ctx context.Context, namespace string) (map[string]warningEvent, error) {
	ctx, cancel := context.WithTimeout(ctx, eventListTimeout)
	defer cancel()
	events := make(map[string]warningEvent)
	list, err := c.client.Core.Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning"})
	if err == nil {
		for i := range list.Items {
			event := &list.Items[i]
			uid, eventTime := string(event.InvolvedObject.UID), getLastEventTime(event)
			if slices.Contains(startFailureReasons, event.Reason) && !eventTime.Before(events[uid].time) {
				events[uid] = warningEvent{event.Reason, event.Message, eventTime}
			}
		}
	}
	return events, nil
}

// getLastEventTime also covers the scheduler's Events, which have eventTime and series instead of lastTimestamp.
func getLastEventTime(event *corev1.Event) time.Time {
	switch {
	case event.Series != nil:
		return event.Series.LastObservedTime.Time
	case event.LastTimestamp.IsZero():
		return event.EventTime.Time
	}
	return event.LastTimestamp.Time
}

// getBlockedObjectUID returns the UID of the StatefulSet that has no pod, or of the pod that has started no container.
// It returns "" if there is neither.
func getBlockedObjectUID(h *safety.Host) string {
	switch {
	case h.StatefulSet == nil || h.StatefulSet.Replicas == 0:
		return ""
	case h.Pod == nil:
		return h.StatefulSet.UID
	case h.Pod.IsTerminating() || h.Pod.Initializing || h.Pod.ImagePullFailed || h.Pod.HasServerStarted():
		return ""
	}
	return h.Pod.UID
}

// refreshEvents lists the Warning Events of namespace if one of hosts has no pod, or one that is slow to start.
func (c *watchCache) refreshEvents(ctx context.Context, namespace string, hosts []*safety.Host) {
	for _, h := range hosts {
		if getBlockedObjectUID(h) != "" && (h.Pod == nil || c.client.Now().Sub(h.Pod.ReadyTransitionTime) >= eventTTL) {
			_, _ = c.events.getOrFetch(ctx, namespace)
			return
		}
	}
}

// getStartFailure returns the Event that explains why h has no running pod. It sends no request.
func (c *watchCache) getStartFailure(namespace string, h *safety.Host) safety.StartFailure {
	failure := safety.StartFailure{NotBefore: h.StartFailure.NotBefore}
	if h.Pod != nil {
		failure.NotBefore = h.Pod.ReadyTransitionTime
	}
	uid := getBlockedObjectUID(h)
	if uid == "" {
		return failure
	}
	result, _ := c.events.getLastResult(namespace)
	event := result.value[uid]
	isResolved := h.Pod == nil && event.time.Before(failure.NotBefore) ||
		h.Pod != nil && h.Pod.Node != "" && event.reason == "FailedScheduling"
	if !isResolved {
		failure.Reason, failure.Message = event.reason, event.message
	}
	return failure
}
