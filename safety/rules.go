package safety

import (
	"slices"
	"time"
)

// Rule is a rule's stable name, as printed and as given to --waive.
type Rule string

// The rules.
const (
	StaleView        Rule = "stale-view"
	StoppedRule      Rule = "stopped"
	OperatorBusy     Rule = "operator-busy"
	OperatorArmed    Rule = "operator-armed"
	KeeperDown       Rule = "keeper-down"
	StartingRule     Rule = "starting"
	LastReplica      Rule = "last-replica"
	PeerBehind       Rule = "peer-behind"
	InsertQuorumRule Rule = "insert-quorum"
	QuorumRule       Rule = "quorum"
	Sessions         Rule = "sessions"
	CannotReturn     Rule = "cannot-return"
	VolatileData     Rule = "volatile-data"
	Backup           Rule = "backup"
	BudgetRule       Rule = "disruption-budget"
	Downgrade        Rule = "downgrade"
	VersionSkew      Rule = "version-skew"
	PendingEdits     Rule = "pending-edits"
	// Intact is evaluated after a restart. See Baseline.
	Intact Rule = "intact"
)

var rules = []struct {
	name  Rule
	check func(*DisruptionRequest) RuleResult
}{
	{StaleView, checkStaleView},
	{StoppedRule, checkStopped},
	{OperatorBusy, checkOperatorBusy},
	{OperatorArmed, checkOperatorArmed},
	{KeeperDown, checkKeeperDown},
	{StartingRule, checkStarting},
	{LastReplica, checkLastReplica},
	{PeerBehind, checkPeerBehind},
	{InsertQuorumRule, checkInsertQuorum},
	{QuorumRule, checkQuorum},
	{Sessions, checkSessions},
	{CannotReturn, checkCannotReturn},
	{VolatileData, checkVolatileData},
	{Backup, checkBackup},
	{BudgetRule, checkDisruptionBudget},
	{Downgrade, checkDowngrade},
	{VersionSkew, checkVersionSkew},
	{PendingEdits, checkPendingEdits},
}

// ListWaivableRules returns the sorted names of the rules that --waive accepts.
func ListWaivableRules() []string {
	names := []string{string(Intact), string(Hooks)}
	for _, rule := range rules {
		if rule.name != StaleView && rule.name != StoppedRule {
			names = append(names, string(rule.name))
		}
	}
	slices.Sort(names)
	return names
}

// checkStaleView prevents decisions based on objects that were cached before an API server outage.
func checkStaleView(r *DisruptionRequest) RuleResult {
	if r.Installation.Stale != "" {
		return newUnknown("%s", r.Installation.Stale).withReason("stale-cache").asTransientIf(true)
	}
	return allowedResult
}

// checkStopped prevents restarting a host that an administrator has stopped or is debugging.
func checkStopped(r *DisruptionRequest) RuleResult {
	if r.Installation.StoppedBy != "" {
		return newDenied("%s is set", r.Installation.StoppedBy).withReason("stopped").asPermanent("clear it first")
	}
	return allowedResult
}

// checkStarting prevents a restart loop in which a host that needs 25 minutes to load its tables never finishes.
// A Ready host that cannot be probed may also be loading.
func checkStarting(r *DisruptionRequest) RuleResult {
	h, now := r.Host, r.Installation.Now
	switch {
	case h.MayBeHung(): // the reason names the fix
		return newDeniedByHost(h).asTransientIf(h.IsRecovering(now))
	case h.Health.State == Starting:
		return newDeniedByHost(h).asTransientIf(h.IsRecovering(now)).withFix("let it finish loading")
	case h.Health.Joining:
		return newDenied("%s, and may still be catching up", describeHost(h)).withReason("member-joining", h.Name).
			asTransientIf(h.IsRecovering(now)).withFix("let it join, or pass --waive " + Waiver{StartingRule, h.Name}.String())
	case h.Health.State == Unknown:
		return newUnknownHost(h)
	}
	return allowedResult
}

// checkLastReplica prevents a shard outage. The usual cause is restarting the second replica while the first is still
// terminating, loading or absent from DNS.
func checkLastReplica(r *DisruptionRequest) RuleResult {
	if !r.Host.IsReplica || r.isHostDown() {
		return allowedResult
	}
	now := r.Installation.Now
	if !r.Shard.HasOtherHost(r.Host, func(*Host) bool { return true }) {
		if r.Policy.AllowDowntime {
			return allowedResult
		}
		return newDenied("it is the only replica of its shard").withReason("only-replica").
			asPermanent("pass --allow-downtime, or add a replica")
	}
	for peer := range r.Shard.OtherHosts(r.Host) {
		switch {
		case r.InFlight[peer.Name]:
			return newDenied("%s is being restarted", peer.Name).withReason("peer-in-flight", peer.Name).asTransientIf(true)
		case r.Policy.IsDown(peer, now), peer.Health.State == Terminating, peer.Health.State == Starting:
			return newDeniedByHost(peer).asTransientIf(peer.IsRecovering(now)).
				withFix(r.Installation.FormatDescribeFix(peer.Name))
		}
	}
	// One serving peer is sufficient. Otherwise prefer a Transient result, since that peer will become available.
	var result RuleResult
	for peer := range r.Shard.OtherHosts(r.Host) {
		state := peer.Health.State
		switch {
		case r.Policy.IsAvailablePeer(peer, now), state == Degraded && peer.IsServing(): // see checkPeerBehind
			return allowedResult
		case state == Healthy && peer.IsServing():
			result = newDenied("%s is settling for %s", peer.Name, r.Policy.MinReadyTime).
				withReason("peer-min-ready-time", peer.Name).asTransientIf(true)
		case result.Persistence != Transient && state == Unknown:
			result = newUnknownHost(peer)
		case result.Persistence != Transient:
			result = newDeniedByHost(peer).withFix(r.Installation.FormatDescribeFix(peer.Name))
		}
	}
	return result
}

// checkPeerBehind prevents a shard from being served only by a replica that is Ready but empty, read-only or lagging.
// A rollout also verifies with the log watermark that a peer has every part of the host.
func checkPeerBehind(r *DisruptionRequest) RuleResult {
	h, now := r.Host, r.Installation.Now
	if !h.IsReplica || r.isHostDown() {
		return allowedResult
	}
	if h.Health.State == Sick && r.Installation.HealthSource != FromPodStatus && !h.ProbeSucceeded() {
		remaining := (r.Policy.NotReadyTimeout - now.Sub(h.History.SickSince)).Round(time.Second)
		return newUnknown("it cannot be probed for unreplicated parts, and counts as down in %s", remaining).
			withReason("not-ready-timeout-pending", h.Name).asTransientIf(true)
	}
	if r.Shard.HasOtherHost(h, func(peer *Host) bool { return r.Policy.IsAvailablePeer(peer, now) }) {
		return checkPeerDDL(r)
	}
	for peer := range r.Shard.OtherHosts(h) {
		if peer.Health.State != Degraded || !peer.IsServing() {
			continue
		}
		fix := r.Installation.FormatDescribeFix(peer.Name)
		if peer.Health.Table != "" {
			fix += ", or pass --waive " + Waiver{PeerBehind, peer.Health.Table}.String()
		}
		// A restart may fix a load error, which has no Table, but it cannot recover a lost part.
		if peer.Health.Permanent && peer.Health.Table != "" {
			return newDeniedByHost(peer).asPermanent(fix)
		}
		return newDeniedByHost(peer).asTransientIf(peer.IsCatchingUp(now)).withFix(fix)
	}
	return allowedResult
}

// checkKeeperDown prevents restarting a replica while Keeper is unavailable: the server would start read-only, and the
// replication state cannot be read. A member's own ensemble is left to checkQuorum, which lets a member that is down be
// replaced to restore the quorum.
func checkKeeperDown(r *DisruptionRequest) RuleResult {
	if !r.Host.IsReplica {
		return allowedResult
	}
	keepers := r.Installation.Keepers
	if !r.Host.IsMember {
		keepers = r.Installation.listKeepers()
	}
	for _, keeper := range keepers {
		quorum := keeper.Quorum()
		if quorum.Status == Denied {
			return newDenied("%s has no quorum: %s", keeper.Ref, quorum.Reason).
				withReason("no-quorum", keeper.Namespace, keeper.Name).withFix(keeper.formatQuorumFix())
		}
		if keeper.Unreadable != "" {
			return newUnknown("the quorum of %s is unknown: %s", keeper.Ref, keeper.Unreadable).
				withReason("keeper-unreadable", keeper.Namespace, keeper.Name).
				asPermanent("grant that permission, or pass --waive keeper-down")
		}
		if quorum.Status == DecisionUnknown {
			return newUnknown("the quorum of %s is unknown: %s", keeper.Ref, quorum.Reason).
				withReason("quorum-unknown", keeper.Namespace, keeper.Name).withFix(keeper.formatQuorumFix())
		}
	}
	if len(keepers) == 0 && areAllSessionsExpired(r.Shard.Hosts) && (!r.Host.IsMember || !r.isMemberDown()) {
		return newDenied("every replica that responds has lost its session with %s", r.Installation.describeZooKeeper()).
			withReason("all-sessions-expired").withFix(r.Installation.formatZooKeeperFix())
	}
	return allowedResult
}

// areAllSessionsExpired reports whether a host has an expired session and no probed host has an active one.
func areAllSessionsExpired(hosts []*Host) bool {
	expired := false
	for _, h := range hosts {
		if h.hasExpiredSession() {
			expired = true
		} else if h.ProbeSucceeded() && len(h.ProbeResult.ReplicatedTables.All()) > 0 {
			return false
		}
	}
	return expired
}

// checkCannotReturn prevents stopping a host whose next pod would not start, or would start without its data.
func checkCannotReturn(r *DisruptionRequest) RuleResult {
	h := r.Host
	switch {
	case h.StatefulSet == nil:
		return newDeniedByHost(h).withFix(r.Installation.getRecreateFix())
	case h.StatefulSet.Replicas == 0:
		return newDeniedByHost(h).withFix("run " + r.Installation.FormatCommand("heal %s", r.Installation.Ref))
	case r.Operation == Restart && (h.Health.State == Missing || h.Health.State == Stuck):
		return newDenied("%s, which a restart does not fix", describeHost(h)).withReason("pod-cannot-start", h.Name).
			withFix(r.Installation.FormatDescribeFix(h.Name))
	}
	for _, check := range nextPodChecks {
		if result := check(r); result.Decision != Allowed {
			return result
		}
	}
	if result := checkLazyTables(r); result.Decision != Allowed {
		return result
	}
	return checkServingAfterRestart(r)
}

// checkVolatileData prevents the loss of rows that exist only in the server's memory. A rollout also flushes Buffer
// tables, and blocks if they refill.
func checkVolatileData(r *DisruptionRequest) RuleResult {
	if !r.Host.ProbeSucceeded() || r.isHostDown() {
		return allowedResult
	}
	for _, table := range r.Host.ProbeResult.NonEmptyMemoryTables {
		if !r.Policy.WaivesTable(VolatileData, table) {
			return newDenied("Memory table %s holds rows that a restart would lose", table).withReason("memory-table", table).
				asPermanent("empty it, or pass --waive " + Waiver{VolatileData, table}.String())
		}
	}
	return allowedResult
}

// checkBackup prevents aborting a BACKUP or RESTORE, which can run for hours. One that runs ON CLUSTER is listed only
// by its initiator, and fails if any other host stops, so a backup on any host blocks every replica that is up.
func checkBackup(r *DisruptionRequest) RuleResult {
	newResult := func(h *Host) RuleResult {
		return newDenied("a BACKUP or RESTORE is running on %s", h.Name).withReason("backup-running", h.Name).
			withFix("let it finish, or pass --waive backup")
	}
	if r.Host.hasRunningBackup() {
		return newResult(r.Host)
	}
	if !r.Host.IsReplica || r.isHostDown() {
		return allowedResult
	}
	for _, h := range r.Installation.Hosts() {
		if h.hasRunningBackup() {
			return newResult(h)
		}
	}
	return allowedResult
}

func (h *Host) hasRunningBackup() bool { return h.ProbeSucceeded() && h.ProbeResult.RunningBackups > 0 }

// checkDisruptionBudget prevents a pod deletion, which is not an eviction, from bypassing the user's
// PodDisruptionBudget. The budget's status can stay stale when the operator's budget selects the same pod, so the rule
// counts unavailable hosts itself, and uses DisruptionsAllowed only if the budget also selects other pods.
func checkDisruptionBudget(r *DisruptionRequest) RuleResult {
	if r.Host.Pod == nil || !r.Host.Pod.Ready {
		return allowedResult
	}
	for _, budget := range r.Installation.Budgets {
		if !slices.Contains(r.Host.Budgets, budget.Name) {
			continue
		}
		selectedCount, unavailableCount, anyInFlight := 0, 0, false
		for _, h := range r.Installation.Hosts() {
			if !slices.Contains(h.Budgets, budget.Name) {
				continue
			}
			selectedCount++
			inFlight := r.InFlight[h.Name]
			if h != r.Host && (inFlight || h.Pod == nil || !h.Pod.Ready || h.Pod.IsTerminating()) {
				unavailableCount++
				anyInFlight = anyInFlight || inFlight
			}
		}
		switch {
		case budget.MaxUnavailable <= 0:
			return newDenied("PodDisruptionBudget %s allows no disruption", budget.Name).
				withReason("budget-zero", budget.Name).asPermanent("raise it, or pass --waive disruption-budget")
		case unavailableCount >= budget.MaxUnavailable || budget.DisruptionsAllowed <= 0 && budget.PodCount > selectedCount:
			return newDenied("PodDisruptionBudget %s is used up", budget.Name).withReason("budget-exhausted", budget.Name).
				asTransientIf(anyInFlight).
				withFix("wait until its pods are Ready, or raise it with " +
					r.Installation.formatKubectlCommand("edit poddisruptionbudget %s", budget.Name))
		}
	}
	return allowedResult
}

// checkDowngrade prevents starting an older server on data that it may be unable to read. An Undo is an explicit
// downgrade, so it is denied only across a known breaking change.
func checkDowngrade(r *DisruptionRequest) RuleResult {
	from, to, ok := r.getVersionChange()
	if !ok || to.compare(from) >= 0 || r.hasImageNeverRun() {
		return allowedResult
	}
	result := newDenied("%s to %s is a downgrade", from, to).withReason("downgrade", from.String(), to.String()).
		asPermanent("read the changelogs in between, then pass --waive downgrade")
	changes := findBreakingChanges(r.Host, from, to)
	if len(changes) > 0 {
		result.Evidence += ": " + changes[0].String()
	} else if r.Operation == Undo {
		return allowedResult
	}
	return result
}

// checkVersionSkew prevents mixing releases more than 12 months apart, which are not guaranteed to be compatible.
func checkVersionSkew(r *DisruptionRequest) RuleResult {
	from, to, ok := r.getVersionChange()
	if ok && to.countMonths()-from.countMonths() > 12 && !r.hasImageNeverRun() {
		return newDenied("%s to %s spans more than a year", from, to).withReason("version-skew", from.String(), to.String()).
			asPermanent("go through a release in between, or pass --waive version-skew")
	}
	return allowedResult
}

// hasImageNeverRun reports whether the host's image could not be pulled, so that its tag does not describe the data.
func (r *DisruptionRequest) hasImageNeverRun() bool {
	return r.Host.Pod != nil && r.Host.Pod.ImagePullFailed && !r.Host.Pod.HasServerStarted()
}

// checkPendingEdits prevents a second restart, with no query drain and no rules, when the operator is resumed.
func checkPendingEdits(r *DisruptionRequest) RuleResult {
	if r.Operation != Restart && r.Installation.Operator.RestartRequested {
		return newDenied("spec.restart is set, so the operator would restart every host again").
			withReason("restart-requested").asPermanent("remove spec.restart")
	}
	return allowedResult
}
