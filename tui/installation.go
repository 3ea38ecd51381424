package tui

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// installationView is an installation with the counts and the filtered hosts that rendering needs.
type installationView struct {
	*safety.Installation
	shardCounts             map[safety.ShardState]int
	healthyCount, hostCount int
	unprobedCount           int
	oldestProbeTime         time.Time // the oldest of the hosts' latest probe results

	// Hosts are grouped by image tag. A tag is mutable, so if all have the same one and the servers report
	// different versions, byTag is false and they are grouped by reported version.
	byTag              bool
	versions           []string
	hostCountByVersion map[string]int

	shards    []shardCell // the shards with a host that matches the filter
	hostCells []hostCell  // the hosts that match the filter, in layout order
}

type shardCell struct {
	*safety.Shard
	state     safety.ShardState
	hostCells []hostCell
}

// hostCell is a host that the cursor can select.
type hostCell struct {
	*safety.Host
	shard      *safety.Shard
	shardState safety.ShardState
}

func newInstallationView(installation *safety.Installation, filter string) *installationView {
	v := &installationView{
		Installation: installation,
		shardCounts:  make(map[safety.ShardState]int),
		hostCells:    make([]hostCell, 0, len(installation.ShardIndexByHost)),
	}
	words := strings.Fields(strings.ToLower(filter))
	tags, reported := make(map[string]int), make(map[string]int)
	for _, s := range installation.Shards {
		status := installation.SummarizeShard(s)
		state := status.DisplayState()
		v.shardCounts[state]++
		v.healthyCount += status.HealthyCount
		v.hostCount += status.HostCount
		first := len(v.hostCells)
		for _, h := range s.Hosts {
			tags[safety.GetImageTag(h.Image())]++
			if isUnprobed(h) {
				v.unprobedCount++
			} else if h.ProbeResult != nil {
				reported[h.ProbeResult.Version]++
				if v.oldestProbeTime.IsZero() || h.ProbeResult.Time.Before(v.oldestProbeTime) {
					v.oldestProbeTime = h.ProbeResult.Time
				}
			}
			if len(words) == 0 || matchesHost(words, s, h) {
				v.hostCells = append(v.hostCells, hostCell{h, s, state})
			}
		}
		if len(v.hostCells) > first {
			v.shards = append(v.shards, shardCell{s, state, v.hostCells[first:]})
		}
	}
	delete(tags, "")
	delete(reported, "")
	v.byTag = len(reported) < 2 || len(tags) > 1
	v.hostCountByVersion = reported
	if v.byTag {
		v.hostCountByVersion = tags
	}
	v.versions = slices.Sorted(maps.Keys(v.hostCountByVersion))
	return v
}

func matchesHost(words []string, s *safety.Shard, h *safety.Host) bool {
	return matchesAllWords(words, h.Name, s.String(), string(h.Health.State), h.Health.Reason, getNodeName(h),
		h.Version(), safety.GetImageTag(h.Image()), string(s.RoleOf(h)))
}

// matchesAllWords reports whether each of the lowercase words is a substring of one of fields.
func matchesAllWords(words []string, fields ...string) bool {
	searchText := strings.ToLower(strings.Join(fields, " "))
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(searchText, word) })
}

func getNodeName(h *safety.Host) string {
	if h.Pod == nil {
		return ""
	}
	return h.Pod.Node
}

// getVersion returns h's key in hostCountByVersion.
func (v *installationView) getVersion(h *safety.Host) string {
	if v.byTag {
		return safety.GetImageTag(h.Image())
	}
	return h.Version()
}

// getWorstState returns the state of the worst shard.
func (v *installationView) getWorstState() safety.ShardState {
	for _, state := range safety.ShardStates {
		if v.shardCounts[state] > 0 {
			return state
		}
	}
	return safety.ShardUnknown
}

// sortWorstFirst returns the hosts ordered by their state, and then by their shard's state.
func (v *installationView) sortWorstFirst() []hostCell {
	type rank struct {
		state      safety.State
		shardState safety.ShardState
	}
	ranks := make(map[rank][]hostCell)
	for _, s := range v.hostCells {
		r := rank{s.Health.State, s.shardState}
		ranks[r] = append(ranks[r], s)
	}
	sorted := make([]hostCell, 0, len(v.hostCells))
	for _, state := range safety.States {
		for _, shardState := range safety.ShardStates {
			sorted = append(sorted, ranks[rank{state, shardState}]...)
		}
	}
	return sorted
}

func (s hostCell) getRole() string { return string(s.shard.RoleOf(s.Host)) }

// isNominal reports whether the host needs no attention. A host that a killed run left excluded from its Services
// is Healthy, but not nominal.
func (s hostCell) isNominal() bool {
	return s.Health.State == safety.Healthy && !s.Pod.ExcludedByPlugin || s.Health.State == safety.Stopped
}

// isUnprobed reports whether h is Unknown only because it has not been probed yet.
func isUnprobed(h *safety.Host) bool {
	return h.Health.State == safety.Unknown && h.ProbeResult == nil
}

// findHostIndex returns the index of the named host in cells, or 0 if it is absent.
func findHostIndex(cells []hostCell, name string) int {
	return max(0, slices.IndexFunc(cells, func(s hostCell) bool { return s.Name == name }))
}
