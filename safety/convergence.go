package safety

import "fmt"

// Convergence decides when an installation is healthy and runs its spec, whoever rolls it out.
// The zero value is ready to use.
type Convergence struct {
	// outdatedGeneration is the last generation at which a host was observed to be out of date.
	outdatedGeneration int64
}

// Check returns Allowed if every host is Healthy, in its Services and up to date. A Permanent result cannot change
// by waiting.
func (c *Convergence) Check(installation *Installation) RuleResult {
	ref, op := installation.Ref, installation.Operator
	showStatus := "run " + ref.FormatCommand("status %s", ref)
	if installation.Unsupported != "" {
		return newDenied("%s %s", ref, installation.Unsupported).asPermanent(showStatus)
	}
	if installation.Stale != "" {
		return newUnknown("%s", installation.Stale).withReason("stale-cache").withFix(showStatus)
	}
	if result := c.checkHosts(installation); result.Decision != Allowed {
		return result
	}
	// The operator restarts each host once in a reconcile. If it has replaced the outdated ones, the rest of the
	// reconcile restarts none. Otherwise it may be restarting hosts for a reason that their objects do not show.
	hasRolledOut := c.outdatedGeneration == installation.Generation && !op.RestartRequested
	isReconcileDue := op.Status == "" || op.HasUnreconciledGeneration && op.RestartRequested
	switch {
	case len(op.PendingEdits) > 0:
		return newDenied("the operator has not applied: %s", FormatTruncatedList(op.PendingEdits)).
			withReason("pending-edits").withFix(showStatus)
	case op.Status == Deleting:
		return newDenied("it is being deleted").asPermanent(showStatus)
	case !op.Suspended && (isReconcileDue || op.Status == InProgress && !hasRolledOut):
		return newDenied("the operator has not finished its reconcile").withReason("reconciling").withFix(showStatus)
	}
	return allowedResult
}

// checkHosts returns the result for the first unhealthy host, or else for the first outdated one.
func (c *Convergence) checkHosts(installation *Installation) RuleResult {
	var unhealthy, outdated []*Host
	for _, h := range installation.Hosts() {
		if h.Health.State == Unknown && h.Health.Permanent {
			return newUnknown("%s", describeHost(h)).asPermanent(installation.FormatDescribeFix(h.Name))
		}
		if h.Health.State != Healthy || !h.Pod.InServices {
			unhealthy = append(unhealthy, h)
		}
		if installation.isOutdated(h) {
			outdated = append(outdated, h)
		}
	}
	if len(outdated) > 0 {
		c.outdatedGeneration = installation.Generation
	}
	formatRest := func(hosts []*Host) string {
		if len(hosts) == 1 {
			return ""
		}
		return fmt.Sprintf(", and %d more", len(hosts)-1)
	}
	switch {
	case len(unhealthy) > 0:
		h := unhealthy[0]
		return newDenied("%s%s", describeHost(h), formatRest(unhealthy)).
			withReason("host-state", h.Name, string(h.Health.State)).withFix(installation.FormatDescribeFix(h.Name))
	case len(outdated) > 0:
		return newDenied("%s is out of date%s", outdated[0].Name, formatRest(outdated)).
			withReason("host-outdated", outdated[0].Name).
			withFix("run " + installation.FormatCommand("rollout %s --dry-run", installation.Ref))
	}
	return allowedResult
}
