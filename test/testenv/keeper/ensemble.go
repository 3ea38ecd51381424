// Package keeper is a fake ClickHouse Keeper. It implements the four-letter commands, and enough of the ZooKeeper
// protocol to read the membership, on a small model of Raft.
package keeper

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/loopback"
)

const (
	electionDuration = 300 * time.Millisecond
	// The log gains one entry per entryInterval, to simulate the writes of ClickHouse servers.
	entryInterval = 100 * time.Millisecond
	firstIndex    = 100_000
)

// Peer is one entry of the current membership.
type Peer struct {
	ID      int
	Host    string
	Learner bool
}

// Behavior configures one member. The zero value is a healthy member of release 25.
type Behavior struct {
	Release Release
	// Whitelist lists the four-letter commands that get a response. Nil allows all commands of the release.
	Whitelist []string
	// RejoinDelay is the time from the start of a member, when it responds to ruok, until it joins Raft.
	RejoinDelay time.Duration
	// NeverRejoins keeps the member out of Raft, although it responds to commands.
	NeverRejoins bool
	// ClaimsLeader makes the member report itself as the leader, regardless of the actual leader.
	ClaimsLeader bool
	// LogLag is subtracted from the reported log index, to simulate a lagging member or a truncated log.
	LogLag int64
}

// MemberState is the actual Raft state of a member, which can differ from the state that it reports.
type MemberState int

// The states of a running member.
const (
	// Excluded means that the member has NeverRejoins set, or is not in the membership.
	Excluded MemberState = iota
	// Joining means that the member's RejoinDelay has not elapsed.
	Joining
	// Leaderless means that the member participates in Raft, and the ensemble has no leader.
	Leaderless
	// Joined means that the member is the leader or replicates from it.
	Joined
)

// Ensemble is the shared state of a set of members.
type Ensemble struct {
	mu               sync.Mutex
	peers            []Peer
	running          map[string]*Member
	logIndexByHost   map[string]int64 // persists across restarts of a member
	leader           string
	transferee       string // the preferred winner of the next election
	electionDeadline time.Time
	term             int
	index            int64
	lastAppendTime   time.Time
}

// NewEnsemble returns an ensemble in which every host is a voter and no member is running.
func NewEnsemble(hosts ...string) *Ensemble {
	e := &Ensemble{running: map[string]*Member{}, logIndexByHost: map[string]int64{}, index: firstIndex}
	for id, host := range hosts {
		e.peers = append(e.peers, Peer{ID: id, Host: host})
	}
	return e
}

// lock locks the mutex and advances the model to the current time. Every access calls lock, so the model needs no
// timer.
func (e *Ensemble) lock() (unlock func()) {
	e.mu.Lock()
	e.advanceModel()
	return func() {
		e.advanceModel()
		e.mu.Unlock()
	}
}

// SetMembership replaces the current membership, which may differ from the hosts that the CHK declares.
func (e *Ensemble) SetMembership(peers ...Peer) {
	defer e.lock()()
	e.peers = slices.Clone(peers)
}

// Membership returns the current membership.
func (e *Ensemble) Membership() []Peer {
	defer e.lock()()
	return slices.Clone(e.peers)
}

// Voters returns the hosts whose majority is a quorum.
func (e *Ensemble) Voters() []string {
	defer e.lock()()
	return e.listVoters()
}

// Leader returns the host of the leader, or "" if there is none.
func (e *Ensemble) Leader() string {
	defer e.lock()()
	return e.leader
}

// ElectionCount returns the number of completed elections.
func (e *Ensemble) ElectionCount() int {
	defer e.lock()()
	return e.term
}

// ElectLeader starts an election, which host wins if it is a candidate.
func (e *Ensemble) ElectLeader(host string) {
	defer e.lock()()
	e.transferLeadership(host)
}

func (e *Ensemble) transferLeadership(host string) {
	if host != e.leader {
		e.leader, e.transferee = "", host
	}
}

func (e *Ensemble) listVoters() []string {
	var hosts []string
	for _, peer := range e.peers {
		if !peer.Learner {
			hosts = append(hosts, peer.Host)
		}
	}
	return hosts
}

// listCandidates returns the voters that participate in Raft.
func (e *Ensemble) listCandidates() []string {
	return slices.DeleteFunc(e.listVoters(), func(host string) bool { return e.getMemberState(host) < Leaderless })
}

func (e *Ensemble) getMemberState(host string) MemberState {
	m := e.running[host]
	switch {
	case m == nil || m.behavior.NeverRejoins || !slices.ContainsFunc(e.peers, func(p Peer) bool { return p.Host == host }):
		return Excluded
	case time.Since(m.startTime) < m.behavior.RejoinDelay:
		return Joining
	case e.leader == "":
		return Leaderless
	}
	return Joined
}

func (e *Ensemble) advanceModel() {
	now, candidates := time.Now(), e.listCandidates()
	if len(candidates) <= len(e.listVoters())/2 {
		e.leader, e.electionDeadline = "", time.Time{}
		return
	}
	if !slices.Contains(candidates, e.leader) {
		e.leader = ""
		if e.electionDeadline.IsZero() {
			e.electionDeadline = now.Add(electionDuration)
		}
		if now.Before(e.electionDeadline) {
			return
		}
		e.leader = candidates[max(0, slices.Index(candidates, e.transferee))]
		e.transferee, e.electionDeadline, e.lastAppendTime = "", time.Time{}, now
		e.term++
	}
	elapsed := now.Sub(e.lastAppendTime).Truncate(entryInterval)
	e.index += int64(elapsed / entryInterval)
	e.lastAppendTime = e.lastAppendTime.Add(elapsed)
	for host := range e.running {
		if e.getMemberState(host) == Joined {
			e.logIndexByHost[host] = e.index
		}
	}
}

// formatConfig returns the content of /keeper/config.
func (e *Ensemble) formatConfig() string {
	lines := make([]string, len(e.peers))
	for i, peer := range e.peers {
		role := "participant"
		if peer.Learner {
			role = "learner"
		}
		lines[i] = fmt.Sprintf("server.%d=%s:9444;%s;1", peer.ID, peer.Host, role)
	}
	return strings.Join(lines, "\n")
}

// Member is one running server.
type Member struct {
	ensemble  *Ensemble
	host      string
	startTime time.Time
	listener  *loopback.Listener
	behavior  Behavior // guarded by the ensemble's mutex
}

// StartMember starts the member of host, listening on address.
func (e *Ensemble) StartMember(host, address string, behavior Behavior) (*Member, error) {
	listener, err := loopback.Listen(address)
	if err != nil {
		return nil, err
	}
	m := &Member{ensemble: e, host: host, startTime: time.Now(), listener: listener, behavior: behavior}
	defer e.lock()()
	e.running[host] = m
	go listener.Serve(m.serveConnection)
	return m, nil
}

// SetBehavior replaces the behavior of the member.
func (m *Member) SetBehavior(behavior Behavior) {
	defer m.ensemble.lock()()
	m.behavior = behavior
}

// State returns the actual Raft state of the member.
func (m *Member) State() MemberState {
	defer m.ensemble.lock()()
	return m.ensemble.getMemberState(m.host)
}

// Stop stops the member and closes its connections.
func (m *Member) Stop() {
	defer m.ensemble.lock()()
	delete(m.ensemble.running, m.host)
	_ = m.listener.Close()
}
