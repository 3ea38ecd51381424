package keeper

import (
	"fmt"
	"slices"
	"strings"
)

// Release selects the response format of a member.
type Release int

// The formats follow src/Coordination/FourLetterCommand.cpp in ClickHouse.
const (
	// Release25 counts disconnected followers as synced, as every release before 26.3 does.
	Release25 Release = iota
	// Release23 counts followers like Release25. It prints a decimal Zxid and "Sent :", and has no ydld.
	Release23
	// Release26 counts only connected followers, and reports learners.
	Release26
)

// OperatorWhitelist is the list that operator 0.27 configures. It has no lgif, rqld or ydld.
var OperatorWhitelist = strings.Split("conf,cons,crst,envi,ruok,srst,srvr,stat,wchs,dirs,mntr,isro", ",")

const notServingResponse = "This instance is not currently serving requests"

var versions = map[Release]string{
	Release23: "v23.8.16.40-lts-0000000000000000000000000000000000000000",
	Release25: "v25.3.6.56-lts-0000000000000000000000000000000000000000",
	Release26: "v26.3.1.100-lts-0000000000000000000000000000000000000000",
}

// executeCommand returns the response to a four-letter command, or "" if it is unknown or not in Whitelist.
func (m *Member) executeCommand(command string) string {
	e := m.ensemble
	defer e.lock()()
	list := m.behavior.Whitelist
	if list != nil && !slices.Contains(list, command) {
		return ""
	}
	switch command {
	case "ruok":
		return "imok"
	case "isro":
		if m.isLearner() {
			return "ro"
		}
		return "rw"
	case "srvr":
		return m.formatSrvr()
	case "mntr":
		return m.formatMntr()
	case "lgif":
		return m.formatLgif()
	case "rqld":
		if e.getMemberState(m.host) != Joined || m.isLearner() {
			return "Failed to send leadership request to leader."
		}
		e.transferLeadership(m.host)
		return "Sent leadership request to leader."
	case "ydld":
		if m.behavior.Release == Release23 {
			return ""
		}
		others := slices.DeleteFunc(e.listCandidates(), func(host string) bool { return host == m.host })
		if e.leader == m.host && len(others) > 0 {
			e.transferLeadership(others[0])
		}
		return "Sent yield leadership request to leader."
	}
	return ""
}

func (m *Member) isLearner() bool {
	return slices.ContainsFunc(m.ensemble.peers, func(p Peer) bool { return p.Host == m.host && p.Learner })
}

func (m *Member) reportsLeader() bool { return m.ensemble.leader == m.host || m.behavior.ClaimsLeader }

func (m *Member) isServing() bool {
	return m.reportsLeader() || m.ensemble.getMemberState(m.host) == Joined
}

func (m *Member) logIndex() int64 { return max(0, m.ensemble.logIndexByHost[m.host]-m.behavior.LogLag) }

// countFollowers counts the other members as a leader of the member's release does.
func (m *Member) countFollowers() (all, learners int) {
	for _, peer := range m.ensemble.peers {
		if peer.Host == m.host || m.behavior.Release == Release26 && m.ensemble.getMemberState(peer.Host) != Joined {
			continue
		}
		all++
		if peer.Learner {
			learners++
		}
	}
	return all, learners
}

// getRole returns the reported mode. As in Keeper, a learner and a leader without followers report "standalone".
func (m *Member) getRole() string {
	followers, _ := m.countFollowers()
	switch {
	case m.reportsLeader() && followers > 0:
		return "leader"
	case m.reportsLeader() || m.isLearner():
		return "standalone"
	}
	return "follower"
}

func (m *Member) formatSrvr() string {
	if !m.isServing() {
		return notServingResponse
	}
	sent, zxid := "Sent", fmt.Sprintf("0x%x", m.logIndex())
	if m.behavior.Release == Release23 {
		sent, zxid = "Sent ", fmt.Sprint(m.logIndex())
	}
	return fmt.Sprintf("ClickHouse Keeper version: %s\nLatency min/avg/max: 0/0/0\nReceived: 0\n%s: 0\n"+
		"Connections: 0\nOutstanding: 0\nZxid: %s\nMode: %s\nNode count: 4\n",
		versions[m.behavior.Release], sent, zxid, m.getRole())
}

func (m *Member) formatMntr() string {
	if !m.isServing() {
		return notServingResponse
	}
	var response strings.Builder
	writeMetrics := func(value any, keys ...string) {
		for _, key := range keys {
			fmt.Fprintf(&response, "zk_%s\t%v\n", key, value)
		}
	}
	writeMetrics(versions[m.behavior.Release], "version")
	writeMetrics(0, "avg_latency", "max_latency", "min_latency", "packets_received", "packets_sent",
		"num_alive_connections", "outstanding_requests")
	writeMetrics(m.getRole(), "server_state")
	writeMetrics(4, "znode_count")
	writeMetrics(0, "watch_count", "ephemerals_count", "approximate_data_size", "key_arena_size", "latest_snapshot_size")
	writeMetrics(40, "open_file_descriptor_count")
	writeMetrics("18446744073709551615", "max_file_descriptor_count")
	if m.reportsLeader() {
		all, learners := m.countFollowers()
		if m.behavior.Release == Release26 {
			writeMetrics(learners, "learners", "synced_non_voting_followers")
			all -= learners
		}
		writeMetrics(all, "followers", "synced_followers")
	}
	return response.String()
}

func (m *Member) formatLgif() string {
	index, leaderIndex := m.logIndex(), int64(0)
	if m.isServing() {
		leaderIndex = m.ensemble.index
	}
	return fmt.Sprintf("first_log_idx\t1\nfirst_log_term\t1\nlast_log_idx\t%[1]d\nlast_log_term\t%[2]d\n"+
		"last_committed_log_idx\t%[1]d\nleader_committed_log_idx\t%[3]d\ntarget_committed_log_idx\t%[1]d\n"+
		"last_snapshot_idx\t0\n", index, m.ensemble.term, leaderIndex)
}
