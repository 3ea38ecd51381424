package safety

import (
	"cmp"
	"fmt"
	"time"
)

// Plan is what a rollout fixed when it was planned. Each of its restarts is checked against it.
type Plan struct {
	Policy
	Operation  Operation
	Generation int64      // of the spec that the rollout follows
	SpecHash   string     // of the spec that a change applies; empty for a restart
	NodeDrain  *NodeDrain // nil unless the rollout drains nodes
	// QuorumRecovery restricts a Keeper rollout that began without a quorum to the members that are down.
	QuorumRecovery bool
	// IsRepair restricts the healer's rollout to the hosts that are still down or read-only.
	IsRepair bool
}

// NewRequest returns the request to stop a host. Its Host is nil if the installation has no such host.
func (p Plan) NewRequest(installation *Installation, hostName string, desired []Container) DisruptionRequest {
	shard, h := installation.FindHost(hostName)
	return DisruptionRequest{
		Policy: p.Policy, Installation: installation, Shard: shard, Host: h,
		Operation: p.Operation, DesiredContainers: desired,
	}
}

// CheckRestart evaluates every rule for a host, and returns the most severe result that blocks it, if any does.
// It also prevents a restart for a spec that has changed since the plan was made.
func (p Plan) CheckRestart(
	installation *Installation, hostName string, desired []Container, inFlight map[string]bool,
) RuleResult {
	request := p.NewRequest(installation, hostName, desired)
	request.InFlight = inFlight
	h := request.Host
	switch {
	case h == nil:
		return NewHostRemoved()
	case installation.Generation != p.Generation:
		return newUnknown("the spec is not the one that was planned on").withRule(OperatorBusy)
	}
	if result := p.checkSpecUnchanged(installation); desired != nil && !result.IsPermitted() {
		return result
	}
	// This runs for each host at each step, so the results that allow are not stored.
	results := request.appendResults(append(make(RuleResults, 0, 4), allowedResult), false)
	if result, isBlocked := results.FindBlockingResult(); isBlocked {
		return result
	}
	if p.IsRepair && !p.IsDown(h, installation.Now) && !h.IsReadOnly() {
		return newUnknown("it is no longer down or read-only").withRule(LastReplica).asPermanent("")
	}
	if p.QuorumRecovery && (!p.IsDown(h, installation.Now) || h.ProbeSucceeded()) {
		return newDenied("it is no longer down, and this rollout replaces only members that are").withRule(QuorumRule).
			asPermanent("abort it and start another")
	}
	return p.NodeDrain.checkHost(installation, h)
}

// CheckedHost is a host as it was when its restart began.
type CheckedHost struct {
	ContainerID string // the server container whose queries were drained; empty if the host was down
	WasDown     bool
	WasLeader   bool
	// IsRevertingImage is set while the host returns to its previous server image, since the new one never ran.
	IsRevertingImage bool
	FlushError       string
	// WasUnresponsive is set if the query drain was skipped. See Policy.WaivesQueryDrain.
	WasUnresponsive bool
}

// CheckUnchanged is the last check before a delete. It prevents
// stopping a host that is no longer the one that was drained and flushed.
func (c CheckedHost) CheckUnchanged(policy Policy, h *Host, desired *DesiredState, now time.Time) RuleResult {
	newRetry := func(rule Rule, evidence string) RuleResult {
		return newUnknown("%s", evidence).withRule(rule).asTransientIf(true)
	}
	switch statefulSet := h.StatefulSet; {
	case c.IsRevertingImage && h.Pod.HasServerStarted():
		return newRetry(Downgrade, "the new version has started on it since the revert began")
	case desired != nil && (statefulSet == nil || statefulSet.Revision == "" || !statefulSet.HasTemplate(desired)):
		return newRetry(OperatorBusy, "someone changed its StatefulSet")
	case c.WasDown && policy.IsDown(h, now):
		return allowedResult
	case c.WasDown || h.Pod.ServerContainer.ID != c.ContainerID:
		return newRetry(
			StartingRule,
			"its server started after the precondition check, and its queries have not been drained",
		)
	case c.WasUnresponsive && h.ProbeSucceeded():
		return newRetry(StartingRule, "its server responds again, and its queries have not been drained")
	case h.Role() == Leader && !c.WasLeader:
		return newRetry(QuorumRule, "it has become the leader, which goes last")
	case h.ProbeResult != nil && h.ProbeResult.BufferedRows > 0 && !policy.WaivesBuffers(h):
		cause := cmp.Or(c.FlushError, "they refill after a flush")
		return newDenied("its Buffer tables hold rows that a restart could lose: %s", cause).withRule(VolatileData).
			withFix("stop what writes to them directly, or pass --waive volatile-data")
	}
	return allowedResult
}

// NewHostRemoved blocks a planned host that the installation no longer has.
func NewHostRemoved() RuleResult {
	return newDenied("it is no longer part of the installation").withRule(CannotReturn).
		asPermanent("abort this rollout and start another")
}

// NewFailedPeer blocks the other hosts of a failed host's group. That
// host can appear healthy and still have lost parts, or be about to crash again.
func NewFailedPeer(kind GroupKind, failedHost string) RuleResult {
	rule := LastReplica
	if kind == EnsembleGroup {
		rule = QuorumRule
	}
	return newDenied("%s has failed, and cannot be relied on", failedHost).withRule(rule).
		asPermanent("run `describe " + failedHost + "`, apply its fix, then resume")
}

// NewPeerBacklog blocks a host whose watermark no peer has reached.
func NewPeerBacklog(backlog Backlog, isShrinking bool) RuleResult {
	return newDenied("no peer holds all its parts of table %s", backlog).withRule(PeerBehind).asTransientIf(isShrinking).
		withFix("run `describe` on its peer, or pass --waive " + Waiver{PeerBehind, backlog.Table}.String())
}

// NewProbeFailure blocks a host after a query to its shard failed.
func NewProbeFailure(cause string) RuleResult {
	return newUnknown("its shard could not be probed: %s", cause).withRule(PeerBehind).
		withFix("check that its hosts respond to SQL queries")
}

// NewTemplateNotApplied blocks a host whose next pod would not have the change.
func NewTemplateNotApplied() RuleResult {
	return newDenied("its StatefulSet does not apply the template change").withRule(CannotReturn).
		withFix("check the StatefulSet controller, and admission webhooks that rewrite images")
}

// NewStatefulSetMissing blocks a change to a host that has no StatefulSet to apply it to.
func NewStatefulSetMissing() RuleResult {
	return newDenied("it has no StatefulSet to apply the change to").withRule(CannotReturn).
		asPermanent("recreate its StatefulSet, then resume")
}

// NewOverduePod blocks the group of a host whose pod has outlived its grace period.
func NewOverduePod(termination Termination) RuleResult {
	result := newUnknown("%s", termination.Reason).withRule(Overdue)
	if termination.Status == BlockedByFinalizer {
		return result.withFix("have its owner remove the finalizer")
	}
	return result.withFix("once its process is confirmed stopped, resume with --force-delete")
}

// NewPhaseTimeout blocks a host that spent limit in one phase, waiting for waitReason.
func NewPhaseTimeout(phase string, limit time.Duration, waitReason string) RuleResult {
	return newUnknown("phase %s took over %s (%s)", phase, limit, waitReason).withRule(Timeout).
		withFix("check the API server and the StatefulSet controller, then resume")
}

// These name results that are no rule of their own, and cannot be waived.
const (
	Overdue    Rule = "overdue"
	Timeout    Rule = "timeout"
	Unfinished Rule = "unfinished"
)

func (r RuleResult) withRule(rule Rule) RuleResult {
	r.Rule = rule
	return r
}

// DescribeWithFix returns the rule, the evidence and the fix.
func (r RuleResult) DescribeWithFix() string {
	if r.Fix == "" {
		return r.String()
	}
	return r.String() + "; " + r.Fix
}

// DescribeBlock returns a sentence that names the blocked host, the rule and the fix.
func (r RuleResult) DescribeBlock(hostName string) string {
	return fmt.Sprintf("%s is blocked by %s", hostName, r.DescribeWithFix())
}

// String names the table, and the reason why its fetches fail.
func (b Backlog) String() string {
	if b.Cause == "" {
		return b.Table
	}
	return b.Table + ": " + b.Cause
}

// NewMissingPermission blocks a rollout that would be denied a request in its middle.
func NewMissingPermission(permission, namespace string) Finding {
	return Finding{
		Severity: Blocker, Name: "rbac", Message: fmt.Sprintf("you may not %s in namespace %s", permission, namespace),
		Fix: "have the kubectl-clickhouse-roll role bound to you",
	}
}
