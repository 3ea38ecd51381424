package sim

import (
	"slices"
	"time"
)

func (h *host) isRaftParticipant() bool {
	p := h.pod
	return p != nil && p.running && p.loaded && !p.failsReadinessProbe && !p.isTerminating() &&
		!h.outOfQuorum && !p.neverJoins
}

func (f *fleet) hasMajority() bool {
	participantCount := 0
	for _, h := range f.hosts {
		if h.isRaftParticipant() {
			participantCount++
		}
	}
	return participantCount*2 > len(f.hosts)
}

// zxid returns the ensemble's last committed transaction. The log grows by ten entries a second.
func (f *fleet) zxid() uint64 { return 100_000 + 10*uint64(f.elapsed/time.Second) }

// electLeader removes a leader that has stopped or lost its majority, and starts an election if one can succeed.
func (f *fleet) electLeader() {
	if !f.isKeeper {
		return
	}
	if f.leader != nil && (!f.leader.isRaftParticipant() || !f.hasMajority()) {
		f.leader = nil
	}
	if f.leader != nil || f.electing || !f.hasMajority() {
		return
	}
	f.electing = true
	f.scheduleAfter(f.drawDuration(200*time.Millisecond, 2*time.Second), func() {
		candidate := f.chooseCandidate()
		if candidate.isRaftParticipant() && f.hasMajority() {
			f.logf(candidate.name, fleetLine, "elected leader")
			f.leader = candidate
		}
		f.electing = false
		f.publishServerChange(f.hosts[0])
	})
}

// chooseCandidate returns a random member. In a scenario it returns the transferee, or else the first participant.
func (f *fleet) chooseCandidate() *host {
	switch {
	case f.random != nil:
		return f.hosts[f.random.IntN(len(f.hosts))]
	case f.transferee != nil && f.transferee.isRaftParticipant():
		return f.transferee
	}
	return f.hosts[max(0, slices.IndexFunc(f.hosts, (*host).isRaftParticipant))]
}

// expireClientSessions disconnects the clients of a CHK for up to 40s, after half of its members' stops.
func (f *fleet) expireClientSessions() {
	if f.isKeeper && f.drawChance(50) {
		f.startLinkedOutage(f.drawDuration(time.Second, 40*time.Second))
	}
}

// startLinkedOutage sets linkedDown for duration. It supersedes any outage in progress.
func (f *fleet) startLinkedOutage(duration time.Duration) {
	f.logf("", fleetLine, "the linked installation is down for %s", duration)
	f.linkedDown = true
	f.linkedOutageCount++
	outageNumber := f.linkedOutageCount
	f.scheduleAfter(duration, func() {
		if f.linkedOutageCount == outageNumber {
			f.linkedDown = false
			f.publishResourceChange()
		}
	})
}
