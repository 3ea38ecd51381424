package safety

import (
	"fmt"
	"slices"
	"strings"
)

// Quorum is the state of a Keeper ensemble.
type Quorum struct {
	// Status is Allowed if a majority is known to serve under one leader, and Denied if it is known not to.
	Status Decision
	Reason string // empty if Status is Allowed
	// Conflict is set for two leaders or a regressed zxid. An administrator must determine which member has the data.
	Conflict           bool
	Leader             string
	ServingCount       int
	VoterCount         int
	DisruptionsAllowed int // how many more voters may be unavailable
}

// membership is the list of voters according to one source. The sources differ during scaling, and a majority of each
// must remain, because the plugin cannot know which one Raft will use.
type membership struct {
	source string
	voters []string
}

func getMajority(voterCount int) int { return voterCount/2 + 1 }

// getLiveMembers returns the membership that the leader reports, or else the one that any member reports.
func getLiveMembers(ensemble []*Host) []Member {
	var members []Member
	for _, h := range ensemble {
		if h.ProbeSucceeded() && h.ProbeResult.Members != nil && (members == nil || h.Role() == Leader) {
			members = h.ProbeResult.Members
		}
	}
	return members
}

func isLearner(members []Member, hostName string) bool {
	return slices.Contains(members, Member{Host: hostName, Learner: true})
}

// countVoters counts the live voters, or the declared hosts if live is empty.
func countVoters(ensemble []*Host, live []Member) int {
	memberships := listMemberships(ensemble, nil, live)
	return len(memberships[len(memberships)-1].voters)
}

// listMemberships returns the recorded, declared and live memberships, in that order. Only the declared one is always
// present.
func listMemberships(ensemble []*Host, recorded []string, live []Member) []membership {
	var memberships []membership
	addMembership := func(source string, names []string) {
		names = slices.DeleteFunc(names, func(name string) bool { return isLearner(live, name) })
		memberships = append(memberships, membership{source, names})
	}
	if len(recorded) > 0 {
		addMembership("last recorded", slices.Clone(recorded))
	}
	var declaredNames, liveNames []string
	for _, h := range ensemble {
		if !h.Undeclared {
			declaredNames = append(declaredNames, h.Name)
		}
	}
	addMembership("declared", declaredNames)
	for _, member := range live {
		liveNames = append(liveNames, member.Host)
	}
	if len(liveNames) > 0 {
		addMembership("live", liveNames)
	}
	return memberships
}

func hasZxidRegressed(h *Host) bool {
	return h.Role() != "" && h.ProbeResult.Zxid < h.History.MaxZxid
}

func describeZxidRegression(from, to uint64) string {
	return fmt.Sprintf("its zxid regressed from %#x to %#x", from, to)
}

// isReplayingLog reports whether h has restarted, and has yet to apply entries that it had applied before. Raft
// restores them on a follower. A leader with such a zxid has lost them.
func isReplayingLog(h *Host, live []Member) bool {
	return hasZxidRegressed(h) && !h.History.HasReachedZxid && isFollowing(h, live)
}

func isFollowing(h *Host, live []Member) bool {
	return h.Role() == Follower || h.Role() == Observer || h.Role() == Standalone && isLearner(live, h.Name)
}

func describeLogReplay(previous, current uint64) string {
	return fmt.Sprintf("has replayed its log to zxid %#x of %#x", current, previous)
}

func isInQuorum(h *Host) bool {
	return h.Health.State != Terminating && (h.Role() == Leader || h.Role() == Follower)
}

// countServingVoters counts the voters of m that serve and those whose state is Unknown. It skips the names that
// exclude matches. A voter that matches no host counts as neither.
func (installation *Installation) countServingVoters(m membership, exclude func(string) bool) (serving, unknown int) {
	for _, name := range m.voters {
		_, h := installation.FindHost(name)
		if h == nil || exclude != nil && exclude(name) {
			continue
		}
		if h.Health.Voting {
			serving++
		} else if h.Health.State == Unknown {
			unknown++
		}
	}
	return serving, unknown
}

// Quorum evaluates the installation's ensemble, whose members can be in different shards. It uses each member's own
// probe result, because a leader continues to report stopped followers as synced.
func (installation *Installation) Quorum() Quorum {
	ensemble := installation.listMembers(nil)
	if len(ensemble) == 0 {
		return Quorum{Reason: "it has no members"}
	}
	if installation.Unreadable != "" {
		return Quorum{Reason: installation.Unreadable, VoterCount: len(ensemble)}
	}
	live := getLiveMembers(ensemble)
	q := Quorum{DisruptionsAllowed: len(ensemble)}
	unknownCount := 0
	for _, m := range listMemberships(ensemble, installation.RecordedMembers, live) {
		// The counts are those of the last membership, which is the most authoritative.
		q.ServingCount, unknownCount = installation.countServingVoters(m, nil)
		q.VoterCount = len(m.voters)
		reachableCount, _ := installation.countServingVoters(m, installation.lacksDNSName)
		q.DisruptionsAllowed = max(0, min(q.DisruptionsAllowed, reachableCount-getMajority(q.VoterCount)))
	}

	var leaders []string
	hasProbeResult := false
	for _, h := range ensemble {
		hasProbeResult = hasProbeResult || h.ProbeResult != nil
		if h.Health.State == Terminating {
			continue
		}
		if hasZxidRegressed(h) && !isReplayingLog(h, live) {
			return q.withConflict(h.Name + ": " + describeZxidRegression(h.History.MaxZxid, h.ProbeResult.Zxid))
		}
		if h.Role() == Leader || h.Role() == Standalone && !isLearner(live, h.Name) {
			leaders = append(leaders, h.Name)
		}
	}
	majority := getMajority(q.VoterCount)
	counts := fmt.Sprintf("%d of %d members serve, and %d are needed", q.ServingCount, q.VoterCount, majority)
	switch {
	case len(leaders) > 1:
		return q.withConflict(strings.Join(leaders, " and ") + " each claim to lead")
	case q.ServingCount+unknownCount < majority:
		q.Status, q.Reason = Denied, counts
	case q.ServingCount < majority:
		q.Reason = counts + "; the others could not be probed"
	case len(leaders) == 1:
		q.Status, q.Leader = Allowed, leaders[0]
	case !hasProbeResult && installation.HealthSource != FromProbes:
		q.Status = Allowed
	default:
		q.Reason, q.DisruptionsAllowed = "no member reports the leader role", 0
	}
	return q
}

func (q Quorum) withConflict(reason string) Quorum {
	q.Status, q.Conflict, q.Reason, q.DisruptionsAllowed = Denied, true, reason, 0
	return q
}

// checkQuorum prevents a loss of quorum, which makes every replicated table read-only. The usual cause is restarting
// a member before the previous one has rejoined.
func checkQuorum(r *DisruptionRequest) RuleResult {
	h := r.Host
	if !h.IsMember {
		return allowedResult
	}
	ensemble, quorum := r.Installation.Ensemble(), r.Installation.Quorum()
	down, hasQuorum := r.isMemberDown(), quorum.Status == Allowed
	switch {
	case quorum.Conflict:
		return newDenied("%s", quorum.Reason).withReason("raft-conflict").
			withFix("find out which member holds the data before any is restarted")
	case down && !hasQuorum && h.Pod != nil && h.Pod.ServerContainer.Running && ensemble.HasOtherHost(h, isInQuorum):
		return newUnknown("another member is in a quorum that may depend on this one, which does not respond to probes").
			withReason("quorum-may-depend-on-member")
	case down && !hasQuorum && h.Pod != nil && h.Pod.Ready && !h.ProbeSucceeded():
		return newUnknown("it is Ready, so it may serve on an address that the probe does not reach").
			withReason("member-ready-without-response").
			withFix("try --connect direct, or pass --waive " + Waiver{QuorumRule, h.Name}.String() + " if it hangs")
	case down && (hasQuorum || !h.ProbeSucceeded()):
		return allowedResult // it does not vote, and no election depends on it
	case quorum.Status == Denied:
		return newDenied("no quorum: %s, and a member that responds is never stopped", quorum.Reason).
			withReason("no-quorum").withFix(r.Installation.formatQuorumFix())
	case !hasQuorum:
		return newUnknownMembers(ensemble, quorum.Reason)
	}
	live := getLiveMembers(ensemble.Hosts)
	_, leader := r.Installation.FindHost(quorum.Leader)
	if live == nil && leader != nil && !leader.ProbeResult.StaticMembership {
		return newUnknown("the live membership could not be read").withReason("membership-unreadable")
	}
	for _, m := range listMemberships(ensemble.Hosts, r.Installation.RecordedMembers, live) {
		result := r.checkMajority(ensemble, m)
		if result.Decision != Allowed {
			return result
		}
	}
	return allowedResult
}

// checkMajority checks that a majority of m keeps serving without r.Host and the hosts in flight.
func (r *DisruptionRequest) checkMajority(ensemble Group, m membership) RuleResult {
	isExcluded := func(name string) bool {
		return name == r.Host.Name || r.InFlight[name] || r.Installation.lacksDNSName(name)
	}
	size, majority := len(m.voters), getMajority(len(m.voters))
	serving, unknown := r.Installation.countServingVoters(m, isExcluded)
	switch {
	case !slices.Contains(m.voters, r.Host.Name) || serving >= majority:
		return allowedResult
	case size-1 < majority && !r.Policy.AllowDowntime:
		return newDenied("an ensemble of %d (%s) cannot spare a member", size, m.source).
			withReason("ensemble-too-small", m.source).asPermanent("pass --allow-downtime, or grow it to three members")
	case size-1 < majority && serving == size-1:
		return allowedResult
	case serving+unknown >= min(majority, size-1):
		return newUnknownMembers(ensemble, "too few members could be probed")
	}

	var unavailable, descriptions []string
	transient := true
	for _, name := range m.voters {
		_, h := r.Installation.FindHost(name)
		switch {
		case h == nil:
			descriptions = append(descriptions, name+" has no pod here")
			transient = false
		case name != r.Host.Name && (!h.Health.Voting || isExcluded(name)):
			unavailable = append(unavailable, name)
			descriptions = append(descriptions, describeHost(h))
			transient = transient && (r.InFlight[name] || h.IsRecovering(r.Installation.Now))
		}
	}
	return newDenied("only %d of %d %s members would remain, and %d are needed: %s",
		serving, size, m.source, majority, strings.Join(descriptions, "; ")).
		withReason("too-few-voters", append(unavailable, m.source)...).
		asTransientIf(transient).withFix(r.Installation.formatQuorumFix() + ", or remove that member from the ensemble")
}

// newUnknownMembers returns the result for the first Unknown member, or one with the given evidence if there is none.
func newUnknownMembers(ensemble Group, evidence string) RuleResult {
	for _, h := range ensemble.Hosts {
		if h.Health.State == Unknown {
			return newUnknownHost(h)
		}
	}
	return newUnknown("%s", evidence).withReason("quorum-unknown")
}
