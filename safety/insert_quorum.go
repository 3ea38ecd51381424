package safety

import "slices"

// InsertQuorum is a value of the setting insert_quorum that clients use.
type InsertQuorum struct {
	ReplicaCount int    // zero for "auto", which is a majority
	Source       string // where it was found, such as "profile writers"
}

func (q InsertQuorum) countRequiredReplicas(replicaCount int) int {
	if q.ReplicaCount == 0 {
		return getMajority(replicaCount)
	}
	return q.ReplicaCount
}

// checkInsertQuorum prevents a restart during which every insert with insert_quorum fails, because too few replicas
// remain to acknowledge it. Clients may send such inserts to any replica, so the rule reads all of them.
func checkInsertQuorum(r *DisruptionRequest) RuleResult {
	if !r.Host.IsReplica || r.isHostDown() {
		return allowedResult
	}
	replicaCount, writableCount := 1, 0
	for peer := range r.Shard.OtherHosts(r.Host) {
		replicaCount++
		if !slices.ContainsFunc(peer.Health.Faults, preventsAcknowledgment) { // last-replica covers a peer that is down
			writableCount++
		}
	}
	result := allowedResult
	for _, h := range r.Shard.Hosts {
		if !h.ProbeSucceeded() || len(h.ProbeResult.ReplicatedTables.All()) == 0 {
			continue
		}
		for _, quorum := range h.ProbeResult.InsertQuorums {
			// A quorum of one is disabled, and one above replicaCount is meant for another cluster.
			required := quorum.countRequiredReplicas(replicaCount)
			if required < 2 || required > replicaCount || required <= writableCount {
				continue
			}
			result = newDenied("insert_quorum in %s needs %d replicas, and %d would remain writable",
				quorum.Source, required, writableCount).withReason("insert-quorum", quorum.Source)
			if required == replicaCount {
				return result.asPermanent("add a replica, lower insert_quorum, or pass --waive insert-quorum")
			}
			result = result.withFix("run `describe` on each unhealthy replica, or pass --waive insert-quorum")
		}
	}
	return result
}

// preventsAcknowledgment reports whether fault keeps a replica from fetching new parts promptly.
func preventsAcknowledgment(fault Fault) bool {
	return !slices.Contains([]FaultKind{DDLFault, ExclusionFault, KeeperFault}, fault.Kind)
}
