package safety

import (
	"fmt"
	"maps"
	"slices"
)

// ShardState is the availability of a shard or an ensemble.
type ShardState string

// The shard states.
const (
	ShardFull    ShardState = "Full"
	ShardReduced ShardState = "Reduced"
	ShardDown    ShardState = "Down"
	ShardUnknown ShardState = "Unknown" // no host is known to serve, and some could not be probed
	ShardStopped ShardState = "Stopped"
	// ShardReadOnly is returned only by DisplayState. JSON and metrics report such a shard as Reduced.
	ShardReadOnly ShardState = "ReadOnly"
)

// ShardStates lists every ShardState, in descending order of severity.
var ShardStates = []ShardState{ShardDown, ShardReadOnly, ShardUnknown, ShardReduced, ShardStopped, ShardFull}

// ShardStatus summarizes a shard or an ensemble.
type ShardStatus struct {
	State              ShardState
	HealthyCount       int
	HostCount          int
	DisruptionsAllowed int  // how many more hosts may be unavailable before the group is
	IsReadOnly         bool // replicas serve, and none of them can write to some replicated table
}

// DisplayState is State, except that it distinguishes a shard that rejects inserts from one that has lost a replica.
func (status ShardStatus) DisplayState() ShardState {
	if status.IsReadOnly {
		return ShardReadOnly
	}
	return status.State
}

// SummarizeShard summarizes one element of Shards: as a shard if it has replicas, and otherwise as the ensemble.
func (installation *Installation) SummarizeShard(s *Shard) ShardStatus {
	if s.HasReplicas() {
		return installation.SummarizeGroup(s.toGroup())
	}
	return installation.SummarizeGroup(installation.Ensemble())
}

// SummarizeGroup summarizes one of the installation's groups.
func (installation *Installation) SummarizeGroup(g Group) ShardStatus {
	var status ShardStatus
	available, unknown := false, false
	for _, h := range g.Hosts {
		if h.Undeclared {
			continue
		}
		status.HostCount++
		switch {
		case h.Health.State == Healthy && (h.IsServing() || g.Kind == EnsembleGroup):
			status.HealthyCount++
			available = true
		case h.Health.State == Degraded && h.IsServing():
			available = true
		case h.Health.State == Unknown:
			unknown = true
		}
	}
	status.DisruptionsAllowed = max(0, status.HealthyCount-1)
	if g.Kind == EnsembleGroup {
		quorum := installation.Quorum()
		status.DisruptionsAllowed = quorum.DisruptionsAllowed
		available, unknown = quorum.Status == Allowed, quorum.Status == DecisionUnknown
	}
	switch {
	case installation.StoppedBy != "":
		status.State = ShardStopped
	case available && status.HealthyCount == status.HostCount:
		status.State = ShardFull
	case available:
		status.State = ShardReduced
		status.IsReadOnly = g.Kind == ShardGroup && isReadOnlyOnAllServingHosts(g.Hosts)
	case unknown:
		status.State = ShardUnknown
	default:
		status.State = ShardDown
	}
	return status
}

// isReadOnlyOnAllServingHosts reports whether the serving hosts have a read-only table in common.
func isReadOnlyOnAllServingHosts(hosts []*Host) bool {
	servingCount, hostCountByTable := 0, make(map[string]int)
	for _, h := range hosts {
		if !h.IsServing() {
			continue
		}
		servingCount++
		for _, status := range h.ReplicaStatuses() {
			if status.isReadOnly() {
				hostCountByTable[status.Table]++
			}
		}
	}
	return slices.Contains(slices.Collect(maps.Values(hostCountByTable)), servingCount)
}

// SharedCause is one reason for the health state of several hosts.
type SharedCause struct {
	Reason string
	Hosts  []string
}

// FindSharedCauses groups unhealthy hosts by cause, and returns the causes that affect at least two. A Keeper outage is
// returned even if it affects no host yet.
func (installation *Installation) FindSharedCauses() []SharedCause {
	keeperKey := newReasonKey("keeper-unavailable")
	keeperOutage := installation.describeKeeperOutage()

	var keys []ReasonKey // in order of first occurrence
	causeByKey := make(map[ReasonKey]*SharedCause)
	addCause := func(key ReasonKey, reason string, hosts ...string) {
		if causeByKey[key] == nil {
			causeByKey[key] = &SharedCause{Reason: reason}
			keys = append(keys, key)
		}
		causeByKey[key].Hosts = append(causeByKey[key].Hosts, hosts...)
	}
	for _, h := range installation.Hosts() {
		state := h.Health.State
		switch {
		case state != Healthy && h.Node.Unreachable:
			addCause(newReasonKey("node-not-ready", h.Pod.Node), "node "+h.Pod.Node+" is not ready", h.Name)
		case state == Degraded && keeperOutage != "" && len(h.ReplicaStatuses()) > 0:
			addCause(keeperKey, keeperOutage, h.Name)
		case state == Stopped:
			addCause(newReasonKey("stopped"), h.Health.Reason, h.Name)
		case state == Unknown && h.ProbeResult == nil:
			addCause(newReasonKey("not-probed"), h.Health.Reason, h.Name)
		case state == Unknown:
			addCause(newReasonKey("probe-failed", h.ProbeResult.Error), h.Health.Reason, h.Name)
		}
	}
	if keeperOutage != "" {
		addCause(keeperKey, keeperOutage)
	}

	var causes []SharedCause
	for _, key := range keys {
		if len(causeByKey[key].Hosts) >= 2 || key == keeperKey {
			causes = append(causes, *causeByKey[key])
		}
	}
	return causes
}

// describeKeeperOutage returns why the replicas cannot use Keeper, or "" if no outage is known.
func (installation *Installation) describeKeeperOutage() string {
	keepers, description := installation.listKeepers(), ""
	for _, keeper := range keepers {
		quorum := keeper.Quorum()
		if quorum.Status == Denied {
			description = fmt.Sprintf("%s has no quorum (%s), so replicated tables are read-only", keeper.Ref, quorum.Reason)
		}
	}
	if len(keepers) > 0 {
		return description
	}
	var hosts []*Host
	for _, h := range installation.Hosts() {
		hosts = append(hosts, h)
	}
	if areAllSessionsExpired(hosts) {
		return "every server has lost its session with " + installation.describeZooKeeper() +
			", so replicated tables are read-only"
	}
	return ""
}
