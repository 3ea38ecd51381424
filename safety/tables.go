package safety

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// listTableFaults uses the system tables, because /ping returns Ok while a server is read-only, lagging or empty.
// It omits the faults that are waived.
func (p Policy) listTableFaults(s *Shard, h *Host) []Fault {
	var faults []Fault
	if cause := h.ProbeResult.LoadError; cause != "" {
		faults = append(faults, Fault{Kind: LoadFault, Detail: "failed to load: " + cause, Permanent: true})
	}
	faults = slices.Concat(faults,
		p.listMissingTables(s, h), listUnloadedTables(s, h), p.listReplicaFaults(s, h), p.listDDLFaults(h))
	return p.removeWaivedFaults(faults)
}

func (p Policy) removeWaivedFaults(faults []Fault) []Fault {
	return slices.DeleteFunc(faults, func(f Fault) bool { return f.Scope != "" && p.WaivesTable(PeerBehind, f.Scope) })
}

// listMissingTables returns the replicated tables that h lacks, compared with the first peer that has any such table.
func (p Policy) listMissingTables(s *Shard, h *Host) []Fault {
	result, isCompared := h.ProbeResult, false
	unloaded := sets.New(result.UnloadedTables...)
	for peer := range s.OtherHosts(h) {
		if !peer.hasLoadedTables() {
			continue
		}
		isCompared = true
		detail := "is missing, though " + peer.Name + " has it"
		var faults []Fault
		for _, table := range result.ReplicatedTables.FindMissingTables(peer.ProbeResult.ReplicatedTables) {
			if name := table.String(); !unloaded.Has(name) {
				faults = append(faults, Fault{Kind: MissingFault, Scope: name, Detail: detail})
			}
		}
		faults = p.removeWaivedFaults(faults)
		if len(faults) > 0 {
			return faults
		}
	}
	// With no peer to compare against, the last comparison applies until the host's tables change.
	if !isCompared && h.History.MissingTablesDigest == result.ReplicatedTables.digest() {
		return h.History.MissingTables
	}
	return nil
}

// listUnloadedTables returns the replicated tables that system.replicas omits. Nothing shows whether they have their
// peers' parts. The only replica of a shard has no peer, so it has nothing to show.
func listUnloadedTables(s *Shard, h *Host) []Fault {
	if len(s.Hosts) == 1 {
		return nil
	}
	var faults []Fault
	for _, table := range h.ProbeResult.UnloadedTables {
		faults = append(faults, Fault{
			Kind: UnloadedFault, Scope: table, Permanent: true,
			Detail: "is not in system.replicas, because its database has lazy_load_tables = 1",
		})
	}
	return faults
}

func (p Policy) listReplicaFaults(s *Shard, h *Host) []Fault {
	var faults []Fault
	for _, status := range h.ProbeResult.ReplicaStatuses {
		fault := Fault{Kind: ReadOnlyFault, Scope: status.Table}
		switch {
		case status.SessionExpired:
			fault.Detail = "is read-only: its Keeper session has expired"
		case status.ReadOnly:
			fault.Detail = "is read-only"
		case status.Uninitialized:
			fault.Detail = "has not initialized its replication queue"
		case status.Lag > p.MaxLag && !p.WaivesHost(PeerBehind, h.Name):
			fault.Kind, fault.Detail = LagFault, fmt.Sprintf("is %s behind", status.Lag)
			fault.Permanent = status.HasLostPart && !s.hasOfflinePeer(h) // that peer may have the part
			if status.FetchError != "" {
				fault.Detail += ": " + status.FetchError
			}
		default:
			continue
		}
		faults = append(faults, fault)
	}
	return faults
}

// checkLazyTables is the part of cannot-return for lazy_load_tables. After a restart, such a table does not replicate
// until a query reads it, and system.replicas omits it even then, so the host could not be verified.
func checkLazyTables(r *DisruptionRequest) RuleResult {
	h := r.Host
	if !h.ProbeSucceeded() || r.isHostDown() || len(r.Shard.Hosts) == 1 || len(h.ProbeResult.LazyDatabases) == 0 {
		return allowedResult
	}
	for _, table := range h.ProbeResult.ReplicatedTables.All() {
		if slices.Contains(h.ProbeResult.LazyDatabases, table.Database) && !r.Policy.WaivesTable(PeerBehind, table.String()) {
			waiver := Waiver{PeerBehind, NewDatabaseScope(table.Database)}
			return newDenied("table %s would not replicate after a restart: its database has lazy_load_tables = 1", table).
				withReason("lazy-load", table.Database).asPermanent("turn that setting off, or pass --waive " + waiver.String())
		}
	}
	return allowedResult
}
