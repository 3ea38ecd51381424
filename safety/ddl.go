package safety

import (
	"fmt"
	"slices"
	"time"
)

// DDLLog is a server's position in the log of one Replicated database, or in the queue of ON CLUSTER statements.
type DDLLog struct {
	Scope    string
	ReadOnly bool
	Applied  uint64 // the last entry that the server has executed; zero if it is unknown
	End      uint64 // the last entry of the log; zero if only the other replicas show it
}

// DDLBacklog is a DDL log in which a host is behind.
type DDLBacklog struct {
	Scope            string
	Applied, Entries uint64
	Since            time.Time // the first probe that showed the host behind at Applied
}

func (b DDLBacklog) toFault() Fault {
	return Fault{Kind: DDLFault, Scope: b.Scope, Detail: fmt.Sprintf("has %d DDL entries left to apply", b.Entries)}
}

// recordDDLBacklogs compares the DDL logs of h with their ends, and with those of the other hosts of s.
func (history *HealthHistory) recordDDLBacklogs(s *Shard, h *Host) {
	if !h.hasLoadedTables() {
		return
	}
	var backlogs []DDLBacklog
	for _, log := range h.ProbeResult.DDLLogs {
		end := findDDLLogEnd(s, log)
		if log.Applied == 0 || log.Applied >= end {
			continue
		}
		backlog := DDLBacklog{Scope: log.Scope, Applied: log.Applied, Entries: end - log.Applied, Since: h.ProbeResult.Time}
		for _, previous := range history.DDLBacklogs {
			if previous.Scope == log.Scope && previous.Applied == log.Applied {
				backlog.Since = previous.Since
			}
		}
		backlogs = append(backlogs, backlog)
	}
	history.DDLBacklogs = backlogs
}

func findDDLLogEnd(s *Shard, log DDLLog) uint64 {
	if log.End > 0 {
		return log.End
	}
	var end uint64
	for _, h := range s.Hosts {
		if !h.hasLoadedTables() || h.Undeclared {
			continue
		}
		for _, other := range h.ProbeResult.DDLLogs {
			if other.Scope == log.Scope {
				end = max(end, other.Applied)
			}
		}
	}
	return end
}

// listDDLFaults returns the read-only databases, and the logs in which h has made no progress for MaxLag.
// Every statement leaves some replica behind for a moment, which is no fault.
func (p Policy) listDDLFaults(h *Host) []Fault {
	var faults []Fault
	for _, log := range h.ProbeResult.DDLLogs {
		if log.ReadOnly {
			faults = append(faults, Fault{Kind: ReadOnlyFault, Scope: log.Scope, Detail: "is read-only"})
		}
	}
	for _, backlog := range p.listDDLBacklogs(h) {
		if h.ProbeResult.Time.Sub(backlog.Since) > p.MaxLag && !p.WaivesHost(PeerBehind, h.Name) {
			faults = append(faults, backlog.toFault())
		}
	}
	return faults
}

// listDDLBacklogs returns the backlogs of h whose scopes are not waived.
func (p Policy) listDDLBacklogs(h *Host) []DDLBacklog {
	return slices.DeleteFunc(slices.Clone(h.History.DDLBacklogs), func(backlog DDLBacklog) bool {
		return p.WaivesTable(PeerBehind, backlog.Scope)
	})
}

// checkPeerDDL is the part of peer-behind that prevents a shard from being served only with an outdated schema.
func checkPeerDDL(r *DisruptionRequest) RuleResult {
	result := allowedResult
	for peer := range r.Shard.OtherHosts(r.Host) {
		if !r.Policy.IsAvailablePeer(peer, r.Installation.Now) {
			continue
		}
		backlogs := r.Policy.listDDLBacklogs(peer)
		if len(backlogs) == 0 {
			return allowedResult
		}
		result = newDenied("on %s, %s", peer.Name, backlogs[0].toFault()).withReason("peer-ddl-backlog", peer.Name).
			asTransientIf(true)
	}
	return result
}

// FindDDLBacklog returns the number of DDL entries that a restarted host has yet to apply, and a description of them.
// It skips the logs in which the host was already stalled.
func (b Baseline) FindDDLBacklog(policy Policy, h *Host) (entryCount int, description string) {
	for _, backlog := range policy.listDDLBacklogs(h) {
		if fault := backlog.toFault(); !b.Faults.containsAll(fault) && !policy.WaivesHost(PeerBehind, h.Name) {
			entryCount += int(backlog.Entries)
			description = fault.String()
		}
	}
	return entryCount, description
}
