package safety

import (
	"strings"
	"time"
)

// killReportDelay is how long after DeletionTimestamp the kubelet may take to report the kill and remove the pod.
const killReportDelay = 10 * time.Second

// TerminationStatus classifies a terminating pod. A pod is overdue once DeletionTimestamp + killReportDelay has passed.
type TerminationStatus int

const (
	// InGracePeriod means that the pod is not overdue.
	InGracePeriod TerminationStatus = iota
	// StopConfirmed means that the pod is overdue and known to have stopped, so a forced deletion cannot result in two
	// processes for one host.
	StopConfirmed
	// StopUnconfirmed means that the pod is overdue and may still be running. A forced deletion would remove only the
	// API object.
	StopUnconfirmed
	// BlockedByFinalizer means that the pod is overdue and has a finalizer, which a forced deletion does not override.
	BlockedByFinalizer
)

// Termination is a TerminationStatus and the evidence for it.
type Termination struct {
	Status TerminationStatus
	Reason string
}

// ClassifyTermination classifies the terminating pod of h.
func ClassifyTermination(h *Host, now time.Time) Termination {
	pod := h.Pod
	switch {
	case now.Before(pod.DeletionTimestamp.Add(killReportDelay)):
		return Termination{InGracePeriod, "shutting down"}
	case len(pod.Finalizers) > 0:
		return Termination{BlockedByFinalizer, "its pod is held by finalizer " + strings.Join(pod.Finalizers, ", ")}
	case pod.Finished:
		return Termination{StopConfirmed, "its pod is overdue, and its containers have ended"}
	case h.Node.OutOfService:
		return Termination{StopConfirmed, "its pod is overdue, and node " + pod.Node + " is tainted out-of-service"}
	case h.Node.Unreachable:
		return Termination{StopUnconfirmed, "its pod is overdue, and may still run on unreachable node " + pod.Node}
	}
	return Termination{StopUnconfirmed, "its pod is overdue, and may still be running on node " + pod.Node}
}
