package safety

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// These name the results that prevent a repair by the healer. They are not rules, and cannot be waived.
const (
	Widespread        Rule = "widespread"
	NodeDown          Rule = "node-down"
	RestartCannotHelp Rule = "restart-cannot-help"
	CrashingSidecar   Rule = "crashing-sidecar"
	MissingTables     Rule = "missing-tables"
	DiskFull          Rule = "disk-full"
	MetadataLost      Rule = "metadata-lost"
	NoHealthyPeer     Rule = "no-healthy-peer"
	DegradedCause     Rule = "degraded"
	ProbeFailed       Rule = "probe-failed"
	SuspendedCause    Rule = "suspended"
	DeletingCause     Rule = "deleting"
	UnsupportedCause  Rule = "unsupported"
)

// ListRepairBlockers returns every name that a result which prevents a repair can have.
func ListRepairBlockers() []Rule {
	names := []Rule{
		Widespread, NodeDown, RestartCannotHelp, CrashingSidecar, MissingTables, DiskFull, MetadataLost, NoHealthyPeer,
		DegradedCause, ProbeFailed, SuspendedCause, DeletingCause, UnsupportedCause, Overdue, Hooks,
	}
	for _, rule := range rules {
		names = append(names, rule.name)
	}
	return names
}

// A fault is widespread if it affects at least minWidespreadCount hosts, and over widespreadPercent of all hosts.
const (
	minWidespreadCount = 3
	widespreadPercent  = 20
)

// RepairCheck decides whether a restart can repair the hosts of one installation.
// Results with the same Rule and Reason.Subject describe one cause, which several hosts can share.
type RepairCheck struct {
	installation *Installation
	policy       Policy

	keeperOutage, widespreadSickness, widespreadReadOnly RuleResult
}

// NewRepairCheck evaluates the causes that the hosts of installation can share.
func NewRepairCheck(installation *Installation, policy Policy) *RepairCheck {
	return &RepairCheck{
		installation: installation, policy: policy,
		keeperOutage:       installation.checkKeeperOutage(policy),
		widespreadSickness: installation.checkWidespread("sick", isSickOnReadyNode),
		widespreadReadOnly: installation.checkWidespread("read-only", (*Host).IsReadOnly),
	}
}

// CheckHost prevents a restart that would not repair h, or that would extend an outage.
// It is Allowed for a host that has no fault, or that is expected to recover by itself.
func (c *RepairCheck) CheckHost(s *Shard, h *Host) RuleResult {
	switch state := h.Health.State; {
	case state == Healthy:
		return allowedResult
	case h.Node.Unreachable:
		return newDenied("node %s is not ready, and its pods may still be running", h.Pod.Node).
			withCause(NodeDown, h.Pod.Node).asPermanent("bring the node back, or taint it out-of-service once it is off")
	case state == Terminating && ClassifyTermination(h, c.installation.Now).Status != InGracePeriod:
		return newDenied("%s", h.Health.Reason).withCause(Overdue, h.Name).asPermanent("check its kubelet and finalizers")
	case state == Crashing || h.Health.KilledByKubeletProbe:
		return newCannotHelp(h).asPermanent(c.formatLogCommand(h, &h.Pod.ServerContainer))
	case state == Stuck:
		return newCannotHelp(h).asPermanent("see the events of its pod")
	case state == Missing && !c.installation.Operator.IsReconciling(c.installation.Now):
		return newCannotHelp(h).withFix("see the events of its StatefulSet")
	case state == Unknown && (h.ProbeResult != nil || h.Health.Permanent):
		result := newUnknownHost(h).withCause(ProbeFailed, "")
		result.Evidence = "the probe failed: " + h.Health.Reason
		return result
	case state == Sick:
		return c.checkSickHost(h)
	case state == Degraded:
		return c.checkDegradedHost(s, h)
	}
	return allowedResult
}

func newCannotHelp(h *Host) RuleResult {
	return newDenied("%s: %s", h.Health.State, h.Health.Reason).withCause(RestartCannotHelp, h.Name)
}

// checkSickHost prevents deleting a working server whose sidecar would crash in the next pod too.
func (c *RepairCheck) checkSickHost(h *Host) RuleResult {
	if sidecar := h.findUnreadySidecar(); sidecar != nil && sidecar.isFailing() {
		return newDenied("the server is ready, and %s", describeSidecar(sidecar)).
			withCause(CrashingSidecar, sidecar.Name).withFix(c.formatLogCommand(h, sidecar))
	}
	return findFirstBlocking(c.keeperOutage, c.widespreadSickness)
}

// checkDegradedHost allows only a replica that is read-only by a fault of its own process.
func (c *RepairCheck) checkDegradedHost(s *Shard, h *Host) RuleResult {
	switch {
	case h.Health.MissingTables:
		return newDenied("%s", h.Health.Reason).withCause(MissingTables, h.Health.Table).
			withFix("run SHOW CREATE TABLE on a peer, and create the table with that statement")
	case h.hasFault(DiskFault):
		return newDenied("%s", describeFullDisk(h)).withCause(DiskFull, h.Name).
			withFix("free some space, or expand its volume")
	case h.IsReadOnly() && !h.hasFault(ExclusionFault) && !h.hasFault(LoadFault):
		return findFirstBlocking(
			c.keeperOutage, checkKeeperMetadata(h), c.widespreadSickness, c.widespreadReadOnly, c.checkHealthyPeer(s, h))
	case !h.IsReadOnly() && (h.ServiceMissing || h.IsRecovering(c.installation.Now)): // a reconcile creates the Service
		return allowedResult
	}
	return newDenied("%s", h.Health.Reason).withCause(DegradedCause, h.Name).
		withFix("see `status " + c.installation.String() + "`")
}

// checkKeeperMetadata prevents restarting a replica that would be read-only again, because Keeper has lost its data.
func checkKeeperMetadata(h *Host) RuleResult {
	table := h.ProbeResult.TableWithoutMetadata
	if table == "" {
		return allowedResult
	}
	return newDenied("Keeper has no metadata for table %s, so it is read-only", table).withCause(MetadataLost, "").
		withFix("restore Keeper's data; or list the tables with `SELECT database, table FROM system.replicas WHERE " +
			"is_readonly`, and on each replica run `SYSTEM RESTART REPLICA db.table`, " +
			"then `SYSTEM RESTORE REPLICA db.table`")
}

// checkHealthyPeer requires evidence that a replica of the shard can use Keeper.
func (c *RepairCheck) checkHealthyPeer(s *Shard, h *Host) RuleResult {
	if s.HasOtherHost(h, func(peer *Host) bool { return peer.Health.State == Healthy }) {
		return allowedResult
	}
	return newDenied("%s, and its shard has no Healthy replica", h.Health.Reason).withCause(NoHealthyPeer, s.String()).
		withFix("check its connection to Keeper, then run `rollout restart " + c.installation.String() + " --host HOST`")
}

func (c *RepairCheck) formatLogCommand(h *Host, container *ContainerStatus) string {
	args := h.Pod.Name + " -c " + container.Name
	if container.RestartCount > 0 {
		args += " --previous"
	}
	return "run " + c.installation.formatKubectlCommand("logs %s", args)
}

// checkKeeperOutage prevents a restart while the installation's Keeper is unavailable, which would extend the outage.
func (installation *Installation) checkKeeperOutage(policy Policy) RuleResult {
	result := allowedResult
	if installation.haveAllReplicasLostSessions() {
		result = newDenied("no replica has a session with %s, so replicated tables are read-only",
			installation.describeZooKeeper()).withFix(installation.formatZooKeeperFix())
	}
	for _, keeper := range append([]*Installation{installation}, installation.Keepers...) {
		if quorum := keeper.Quorum(); keeper.HasEnsemble() && quorum.Status == Denied {
			result = newDenied("%s%s has no quorum: %s", keeper.Ref, installation.formatZooKeeperLocation(),
				quorum.Reason).withFix("run " + keeper.FormatCommand("status %s", keeper.Ref))
		}
	}
	result.Waived = policy.WaivesScope(KeeperDown, "")
	return result.withCause(KeeperDown, "")
}

// haveAllReplicasLostSessions does not blame ZooKeeper for one expired session while other replicas cannot be probed.
func (installation *Installation) haveAllReplicasLostSessions() bool {
	var hosts []*Host
	expiredCount, isAnyUnknown := 0, false
	for _, h := range installation.Hosts() {
		hosts = append(hosts, h)
		isAnyUnknown = isAnyUnknown || h.Health.State == Unknown
		if h.hasExpiredSession() {
			expiredCount++
		}
	}
	return areAllSessionsExpired(hosts) && (expiredCount > 1 || !isAnyUnknown)
}

// checkWidespread prevents restarts for a condition that too many hosts have for it to be a fault of each.
func (installation *Installation) checkWidespread(condition string, isAffected func(*Host) bool) RuleResult {
	hostCount, affectedCount := 0, 0
	for _, h := range installation.Hosts() {
		hostCount++
		if isAffected(h) {
			affectedCount++
		}
	}
	if affectedCount < minWidespreadCount || affectedCount*100 <= hostCount*widespreadPercent {
		return allowedResult
	}
	return newDenied("%d of %d hosts are %s at once, so the cause is not in any one of them",
		affectedCount, hostCount, condition).withCause(Widespread, "")
}

func isSickOnReadyNode(h *Host) bool {
	// A container that does not respond is Starting, not Sick, for its first hour, but has the same fault.
	hasLostReadiness := h.Health.State == Starting && h.History.WasReady && !h.Pod.Ready
	return !h.Node.Unreachable && (h.Health.State == Sick || hasLostReadiness)
}

// CheckRepairable prevents every repair of an installation that is unsupported, or that is being deleted.
func (installation *Installation) CheckRepairable() RuleResult {
	switch {
	case installation.Unsupported != "":
		return newUnknown("%s was not checked: it %s", installation.Ref, installation.Unsupported).
			withCause(UnsupportedCause, "").asPermanent("")
	case installation.Operator.Status == Deleting:
		return newDenied("%s is being deleted", installation.Ref).withCause(DeletingCause, "").
			withFix("if that does not finish, check that the operator runs, and the resource's metadata.finalizers")
	}
	return allowedResult
}

// CheckRepairReconcile prevents a reconcile for a repair that cannot run, or that would restart other hosts.
// isRequeue is set if the operator had already begun to apply the pending edits.
func (installation *Installation) CheckRepairReconcile(isRequeue bool) RuleResult {
	switch {
	case installation.Operator.Suspended:
		return newDenied("only the operator can recreate its objects, and spec.suspend is set").
			withCause(SuspendedCause, "")
	case !isRequeue && installation.HasDrift():
		return newDenied("a reconcile would also restart hosts, for edits that are not applied yet").
			withCause(PendingEdits, "")
	}
	result := installation.CanTriggerReconcile()
	return result.withCause(result.Rule, "")
}

// CheckRepair returns the result that blocks the healer's restart of r.Host, or an Allowed one.
func (r DisruptionRequest) CheckRepair() RuleResult {
	result, isBlocked := append(r.EvaluateRules(), checkHooks(r)).FindBlockingResult()
	if !isBlocked {
		return allowedResult
	}
	return result.withCause(result.Rule, r.Host.Name)
}

// IsReadOnly reports whether h is a Degraded replica with a read-only table.
func (h *Host) IsReadOnly() bool { return h.Health.State == Degraded && h.hasFault(ReadOnlyFault) }

func (h *Host) hasFault(kind FaultKind) bool {
	return slices.ContainsFunc(h.Health.Faults, func(fault Fault) bool { return fault.Kind == kind })
}

// FaultSince returns the start of the period that --not-ready-for is compared with.
// It is zero unless h is Sick, Degraded, Unknown or Missing.
func (h *Host) FaultSince() time.Time {
	switch {
	case h.Health.State == Sick:
		return h.History.SickSince
	case h.IsReadOnly():
		return h.History.ReadOnlySince
	}
	return h.History.FaultSince
}

// GetRestartTime returns when the healer's restart of the Sick or read-only host h is due. Read-only time counts only
// while a peer is Healthy, because the replicas regain their sessions one by one after a Keeper outage.
func (p Policy) GetRestartTime(s *Shard, h *Host) time.Time {
	var peerHealthySince time.Time
	for peer := range s.OtherHosts(h) {
		since := peer.History.HealthySince
		if h.IsReadOnly() && !since.IsZero() && (peerHealthySince.IsZero() || since.Before(peerHealthySince)) {
			peerHealthySince = since
		}
	}
	return maxTime(h.FaultSince(), peerHealthySince).Add(p.NotReadyTimeout)
}

// updateFaultTimers updates FaultSince and ReadOnlySince from h.Health.
func (history *HealthHistory) updateFaultTimers(h *Host, now time.Time) {
	// A missing pod is a fault of its own only from when its StatefulSet should have one.
	expectsPod := h.StatefulSet != nil && h.StatefulSet.Replicas > 0
	if state := h.Health.State; state == Degraded || state == Unknown || state == Missing && expectsPod {
		history.FaultSince = cmp.Or(history.FaultSince, now)
	} else {
		history.FaultSince = time.Time{}
	}
	if h.IsReadOnly() {
		// A server that is still attaching its tables has fewer read-only ones at each probe.
		readOnlyCount := len(slices.DeleteFunc(slices.Clone(h.Health.Faults), func(f Fault) bool {
			return f.Kind != ReadOnlyFault
		}))
		if history.ReadOnlySince.IsZero() || readOnlyCount < history.ReadOnlyCount {
			history.ReadOnlySince = now
		}
		history.ReadOnlyCount = readOnlyCount
	} else if h.Health.State != Unknown { // a failed probe is no evidence that the tables are writable
		history.ReadOnlySince = time.Time{}
	}
}

// findUnreadySidecar returns the container that keeps the pod NotReady although the server is ready, or nil.
func (h *Host) findUnreadySidecar() *ContainerStatus {
	if !h.Pod.ServerContainer.Ready {
		return nil
	}
	return h.Pod.UnreadyContainer
}

// isFailing reports whether an unready container has exited or cannot start.
func (c *ContainerStatus) isFailing() bool { return !c.Running || c.RestartCount > 0 }

func describeSidecar(sidecar *ContainerStatus) string {
	switch exit := sidecar.LastExit; {
	case exit != nil:
		return fmt.Sprintf("sidecar %s keeps exiting, last with code %d (%s)", sidecar.Name, exit.Code, exit.Reason)
	case !sidecar.Running:
		return "sidecar " + sidecar.Name + " does not start"
	}
	return "sidecar " + sidecar.Name + " is not ready"
}

func findFirstBlocking(results ...RuleResult) RuleResult {
	for _, result := range results {
		if !result.IsPermitted() {
			return result
		}
	}
	return allowedResult
}

// withCause names r, and sets the host, node, table or container that it is about. An empty subject is the installation.
func (r RuleResult) withCause(name Rule, subject string) RuleResult {
	return r.withRule(name).withReason(string(name), subject)
}
