package safety

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// checkSessions prevents a second member restart while replicas are still read-only after the first.
func checkSessions(r *DisruptionRequest) RuleResult {
	if !r.Host.IsMember || r.isMemberDown() {
		return allowedResult
	}
	return r.Policy.checkClientSessions(r.Installation, r.Host.Name)
}

// checkClientSessions checks that the replicas that use the installation's ensemble can write to every table that
// they could write to earlier. It skips the installation's host skippedHost, whose restart needs no session of its own.
func (p Policy) checkClientSessions(installation *Installation, skippedHost string) RuleResult {
	clients := installation.Clients
	if installation.HasEmbeddedEnsemble() {
		clients = append(slices.Clip(clients), installation)
	}
	result := allowedResult
	for _, client := range clients {
		for _, h := range client.Hosts() {
			if client == installation && h.Name == skippedHost {
				continue
			}
			if status, found := p.findNewReadOnlyTable(h); found {
				result = newReadOnlyClient(client, h, status)
			} else if h.Health.State == Unknown && result.Decision == Allowed {
				result = newUnknownHost(h)
				result.Fix += ", or pass --waive sessions"
			}
		}
	}
	return result.withRule(Sessions)
}

func newReadOnlyClient(client *Installation, h *Host, status ReplicaStatus) RuleResult {
	condition := "is not writable again"
	if status.SessionExpired {
		condition = "has no Keeper session yet"
	}
	return newDenied("%s of %s %s, for %s", h.Name, client.Ref, condition, describeScope(status.Table)).
		withReason("session-expired", h.Name).
		withFix(fmt.Sprintf("%s, or pass --waive %s", client.FormatDescribeFix(h.Name), Waiver{Sessions, status.Table}))
}

func (p Policy) findNewReadOnlyTable(h *Host) (ReplicaStatus, bool) {
	for _, status := range listReadOnlyTables(h) {
		if !h.History.NeverWritable.Has(status.Table) && !p.WaivesTable(Sessions, status.Table) {
			return status, true
		}
	}
	return ReplicaStatus{}, false
}

// listReadOnlyTables includes the read-only Replicated databases.
func listReadOnlyTables(h *Host) []ReplicaStatus {
	if !h.ProbeSucceeded() {
		return nil
	}
	var statuses []ReplicaStatus
	for _, status := range h.ProbeResult.ReplicaStatuses {
		if status.ReadOnly || status.SessionExpired {
			statuses = append(statuses, status)
		}
	}
	for _, log := range h.ProbeResult.DDLLogs {
		if log.ReadOnly {
			statuses = append(statuses, ReplicaStatus{Table: log.Scope, ReadOnly: true})
		}
	}
	return statuses
}

// recordReadOnlyTables updates NeverWritable. If no table has a session at the first probe, the set is empty: Keeper
// is then the likely cause, and the tables can be expected to recover.
func (history *CrossPodHistory) recordReadOnlyTables(h *Host) {
	if !h.hasLoadedTables() {
		return
	}
	isFirstProbe := !history.WasProbed
	history.WasProbed = true
	if !isFirstProbe && history.NeverWritable == nil {
		return
	}
	var neverWritable []string
	expiredCount := 0
	for _, status := range listReadOnlyTables(h) {
		if isFirstProbe || history.NeverWritable.Has(status.Table) {
			neverWritable = append(neverWritable, status.Table)
		}
		if status.SessionExpired {
			expiredCount++
		}
	}
	hasNoSession := expiredCount > 0 && expiredCount >= len(h.ProbeResult.ReplicatedTables.All())
	if len(neverWritable) == 0 || isFirstProbe && hasNoSession {
		history.NeverWritable = nil
		return
	}
	history.NeverWritable = sets.New(neverWritable...) // a new set, because earlier snapshots share the old one
}
