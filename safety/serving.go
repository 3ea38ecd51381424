package safety

import (
	"fmt"
	"time"
)

// This file covers the faults of a running replica that system.replicas does not show: a full disk, a missing DNS
// name, and a hung server.

const fullDiskReason = "its data disk is full, so it cannot take writes"

func (h *Host) hasFullDisk() bool { return h.ProbeSucceeded() && h.ProbeResult.DiskFull }

func describeMissingService(h *Host) string {
	return "its Service " + h.StatefulSet.Service + " is gone, so it has no DNS name"
}

// lacksDNSName reports whether the Service of the named host is missing. Such a member votes over the connections that
// it has, but no member can connect to it for an election.
func (installation *Installation) lacksDNSName(hostName string) bool {
	_, h := installation.FindHost(hostName)
	return h != nil && h.ServiceMissing
}

// checkServingAfterRestart is the part of cannot-return for the faults that a new pod would inherit. A server may not
// start on a full disk, and its peers cannot fetch from a host that has no DNS name.
func checkServingAfterRestart(r *DisruptionRequest) RuleResult {
	switch h := r.Host; {
	case h.hasFullDisk():
		return newDenied("its data disk is full, so it may not start again").withReason("disk-full").
			withFix("free some space, or expand its volume")
	case h.ServiceMissing && !r.isHostDown():
		return newDenied("%s", describeMissingService(h)).withReason("service-missing", h.Name).
			withFix("restore that Service; the operator's next reconcile also creates it")
	}
	return allowedResult
}

// WaivesQueryDrain reports whether h may be stopped without a query drain and a watermark. Both need queries to h, so
// for a host that does not respond they would block with the rule peer-behind although it is waived.
func (p Policy) WaivesQueryDrain(h *Host) bool {
	// After a transport error, or a failure of only an embedded Keeper, the server may still be taking writes.
	isUnresponsive := h.ProbeResult != nil && h.ProbeResult.Failure == NoResponse && (!h.IsReplica || !h.IsMember)
	return isUnresponsive && p.WaivesHost(PeerBehind, h.Name)
}

// WaivesFailedQuery reports whether h may be stopped although a query that prepares its stop has failed. That failure
// blocks with the rule peer-behind. The waiver does not cover a host that the probes cannot reach.
func (p Policy) WaivesFailedQuery(h *Host) bool {
	return p.WaivesQueryDrain(h) || h.ProbeSucceeded() && p.WaivesHost(PeerBehind, h.Name)
}

// MayBeHung reports whether a Starting replica was Ready and has stopped responding. It still counts as Starting,
// because a server that loads its tables asynchronously can behave the same way.
func (h *Host) MayBeHung() bool { return h.Health.State == Starting && h.hasStoppedResponding() }

func (h *Host) hasStoppedResponding() bool {
	return h.IsReplica && h.History.WasReady && !h.Pod.Ready && h.ProbeResult != nil && h.ProbeResult.Failure == NoResponse
}

func describeUnresponsiveServer(h *Host) string {
	return fmt.Sprintf("was Ready until %s, and does not respond; if it is hung and not loading, "+
		"restart it with --host %s --waive starting --waive peer-behind",
		h.ReadyTransitionTime().UTC().Format(time.RFC3339), h.Name)
}
