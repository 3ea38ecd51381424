package safety_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// parseMembers returns a membership with one member for each letter. Uppercase letters are learners.
func parseMembers(names string) []Member {
	var members []Member
	for name := range strings.SplitSeq(names, "") {
		members = append(members, Member{Host: strings.ToLower(name), Learner: name != strings.ToLower(name)})
	}
	return members
}

func setRecordedMembers(names string) func(*Installation) {
	return func(installation *Installation) { installation.RecordedMembers = strings.Split(names, "") }
}

func TestMajorityIsKept(t *testing.T) {
	setStaticMembership := func(h *Host, _ time.Time) { h.ProbeResult.StaticMembership = true }
	assertRule(t, "quorum", []ruleCase{
		{"three of three", NewCHK(3), allowed},
		{"two of three", NewCHK(3).With("c", EnterCrashLoop), expectDenied(Indeterminate, "c is Crashing")},
		{
			"two of three, downtime allowed", NewCHK(3).With("c", EnterCrashLoop).WithDowntimeAllowed(),
			expectDenied(Indeterminate, "only 1 of 3"),
		},
		{"four of five", NewCHK(5).With("e", EnterCrashLoop), allowed},
		{"three of four", NewCHK(4).With("d", EnterCrashLoop), expectDenied(Indeterminate, "3 are needed")},
		{"the last one is still starting", NewCHK(3).With("c", StartNewPod), expectDenied(Transient, "c is Starting")},
		{
			"the last one is Ready and has not rejoined", NewCHK(3).With("c", SetRole("")),
			expectDenied(Indeterminate, "not part of a quorum"),
		},
		{"the last one is terminating", NewCHK(3).With("c", DeletePod), expectDenied(Transient, "c is Terminating")},
		{"the last one is in flight", NewCHK(3).WithInFlight("c"), expectDenied(Transient, "only 1 of 3")},
		{"a voter is out of its Services", NewCHK(3).With("c", RemoveReadyLabel), allowed},
		{"a voter cannot be probed", NewCHK(3).With("c", BreakTunnel), expectUnknown(Indeterminate, "c is Unknown")},
		{"nobody can be probed", NewCHK(3).WithAll(BreakTunnel).Advance(time.Hour), expectUnknown(Indeterminate, "Unknown")},
		{
			"no leader", NewCHK(3).With("a", SetRole(Follower)),
			expectUnknown(Indeterminate, "no member reports the leader role"),
		},
		{"two leaders", NewCHK(5).With("b", SetRole(Leader)), expectDenied(Indeterminate, "a and b each claim to lead")},
		{
			"two leaders, and the member is down", NewCHK(5).With("a", EnterCrashLoop).With("bc", SetRole(Leader)),
			expectDenied(Indeterminate, "each claim to lead"),
		},
		{
			"a zxid regressed", NewCHK(5).Advance(0).With("e", SetZxid(1)),
			expectDenied(Indeterminate, "which member holds the data"),
		},
		{"one member", NewCHK(1), expectDenied(Permanent, "--allow-downtime")},
		{"two members", NewCHK(2), expectDenied(Permanent, "cannot spare a member")},
		{"one member, downtime allowed", NewCHK(1).WithDowntimeAllowed(), allowed},
		{"two members, downtime allowed", NewCHK(2).WithDowntimeAllowed(), allowed},
		{
			"two members, the other in flight", NewCHK(2).WithDowntimeAllowed().WithInFlight("b"),
			expectDenied(Transient, "only 0 of 2"),
		},
		{
			"a learner is no voter", NewCHK(3).With("c", SetRole(Observer)).WithLiveMembers(parseMembers("abC")...),
			expectDenied(Permanent, "an ensemble of 2"),
		},
		{
			"a learner may always be stopped",
			NewCHK(3).With("a", SetRole(Observer)).With("b", SetRole(Leader)).WithLiveMembers(parseMembers("Abc")...), allowed,
		},
		{
			"a voter that is not a host of the installation", NewCHK(3).WithLiveMembers(parseMembers("abcz")...),
			expectDenied(Indeterminate, "z has no pod here"),
		},
		{"membership unread", NewCHK(3).WithLiveMembers(), expectUnknown(Indeterminate, "live membership")},
		{"membership unpublished", NewCHK(3).WithLiveMembers().With("a", setStaticMembership), allowed},
		{"five to three, undeclared voters up", NewCHK(5).With("de", MarkUndeclared), allowed},
		{
			"five to three, undeclared voters gone", NewCHK(5).With("de", MarkUndeclared, RemovePod),
			expectDenied(Indeterminate, "only 2 of 5 live"),
		},
		{
			"five to three, Raft ahead of the operator", NewCHK(3).WithInstallation(setRecordedMembers("abcde")),
			expectDenied(Indeterminate, "of 5 last recorded"),
		},
		{
			"three to five, new members not up", NewCHK(5).With("de", RemovePod).WithLiveMembers(parseMembers("abc")...),
			expectDenied(Indeterminate, "of 5 declared"),
		},
		{"down, with a quorum", NewCHK(3).With("a", EnterCrashLoop).With("b", SetRole(Leader)), allowed},
		{"down, without one", NewCHK(3).With("ab", EnterCrashLoop).With("c", SetRole("")), allowed},
		{
			"the old leader has exited", NewCHK(5).With("b", SetRole(Leader)).Advance(0).With("b", ExitContainer(70, "Error")),
			allowed,
		},
		{
			"unresponsive, and the leader may need it",
			NewCHK(3).With("a", ClosePort).With("b", SetRole(Leader)).With("c", EnterCrashLoop).Advance(time.Hour),
			expectUnknown(Indeterminate, ""),
		},
		{
			"unresponsive, and nobody leads",
			NewCHK(3).With("a", ClosePort, MarkNotReady).With("b", SetRole("")).With("c", EnterCrashLoop).Advance(time.Hour),
			allowed,
		},
		{
			"all are unresponsive to probes, and Ready", NewCHK(3).WithAll(ClosePort).Advance(time.Hour),
			expectUnknown(Indeterminate, "--connect direct"),
		},
		{
			"the only one is unresponsive to probes, and Ready", NewCHK(1).WithAll(ClosePort).Advance(time.Hour),
			expectUnknown(Indeterminate, "it is Ready"),
		},
		{
			"responds, without one", NewCHK(3).With("bc", EnterCrashLoop).With("a", SetRole("")).Advance(time.Hour),
			expectDenied(Indeterminate, "never stopped"),
		},
		{"ClickHouse has none", NewCHI(1), allowed},
	})
}

func TestDisruptionsAllowedByEnsembleSize(t *testing.T) {
	for size, disruptionsAllowed := range map[int]int{1: 0, 2: 0, 3: 1, 4: 1, 5: 2, 6: 2, 7: 3} {
		assert.Equal(t, "quorum", NewCHK(size).Evaluate().Installation.Quorum(), Quorum{
			Status: Allowed, Leader: "a", ServingCount: size, VoterCount: size, DisruptionsAllowed: disruptionsAllowed,
		})
	}
}

// ensembleModel is a naive reference implementation of the quorum arithmetic. Each string is a set of host names.
type ensembleModel struct {
	hosts, declared, recorded, live, learners string
	down, unknown, inFlight                   string
	leader                                    string
}

func subtractSet(set, others string) string {
	return strings.Map(func(name rune) rune {
		if strings.ContainsRune(others, name) {
			return -1
		}
		return name
	}, set)
}

// hasMajority reports whether a majority of the voters in members is not in lost.
func (m ensembleModel) hasMajority(members, lost string) bool {
	voters := subtractSet(members, m.learners)
	left := len(subtractSet(voters, lost))
	return left > len(voters)-left
}

func (m ensembleModel) canStop(name string) bool {
	lost := m.down + m.unknown
	if strings.Contains(m.down, name) {
		return true
	}
	for _, members := range []string{m.declared, m.recorded, m.live} {
		if strings.Contains(subtractSet(members, m.learners), name) && !m.hasMajority(members, lost+m.inFlight+name) {
			return false
		}
	}
	return m.hasMajority(m.live, lost)
}

func newRandomModel(random *rand.Rand, size int) ensembleModel {
	m := ensembleModel{hosts: "abcdefg"[:size]}
	m.leader = string(m.hosts[random.IntN(size)])
	sampleHosts := func(oneIn int, except string) string {
		return strings.Map(func(name rune) rune {
			if random.IntN(oneIn) > 0 {
				return -1
			}
			return name
		}, subtractSet(m.hosts, m.leader+except))
	}
	m.declared = subtractSet(m.hosts, sampleHosts(8, ""))
	m.recorded = subtractSet(m.hosts, sampleHosts(8, ""))
	m.live = subtractSet(m.hosts, sampleHosts(8, ""))
	m.learners = sampleHosts(6, subtractSet(m.hosts, m.live))
	m.down = sampleHosts(5, "")
	m.inFlight = sampleHosts(10, "")
	m.unknown = sampleHosts(10, m.down)
	return m
}

func (m ensembleModel) newBuilder() *Builder {
	live := subtractSet(m.live, m.learners) + strings.ToUpper(m.learners)
	return NewCHK(len(m.hosts)).WithAll(SetRole(Follower)).With(m.leader, SetRole(Leader)).
		With(m.learners, SetRole(Observer)).
		WithLiveMembers(parseMembers(live)...).WithInstallation(setRecordedMembers(m.recorded)).WithInFlight(m.inFlight).
		With(subtractSet(m.hosts, m.declared), MarkUndeclared).With(m.down, EnterCrashLoop).With(m.unknown, BreakTunnel)
}

func TestQuorumAgreesWithANaiveCount(t *testing.T) {
	for size := 1; size <= 7; size++ {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, uint64(size)))
			seen := make(map[bool]bool)
			for range 1000 {
				m := newRandomModel(random, size)
				builder, expectedStatus := m.newBuilder().Evaluate(), DecisionUnknown
				if m.hasMajority(m.live, m.down+m.unknown) {
					expectedStatus = Allowed
				} else if !m.hasMajority(m.live, m.down) {
					expectedStatus = Denied
				}
				quorum := builder.Installation.Quorum()
				if quorum.Status != expectedStatus {
					t.Fatalf("%+v: quorum = %+v, expected status %s", m, quorum, expectedStatus)
				}
				for name := range strings.SplitSeq(m.declared, "") {
					actual, expected := builder.NewRequest(name).EvaluateRule(QuorumRule), m.canStop(name)
					if actual.IsPermitted() != expected {
						t.Fatalf("%+v: stopping %s: result = %#v, expected IsPermitted = %t", m, name, actual, expected)
					}
					seen[expected] = true
				}
			}
			if size > 1 && len(seen) < 2 {
				t.Errorf("the random cases produced only one outcome: %v", seen)
			}
		})
	}
}

func TestMemberThatMayStillBeCatchingUpIsNeitherDownNorStopped(t *testing.T) {
	setBacklog := func(entries uint64) Change {
		return func(h *Host, _ time.Time) { h.ProbeResult.UnappliedEntries = entries }
	}
	assertDenied := func(builder *Builder, persistence Persistence) {
		t.Helper()
		result := builder.NewRequest("c").EvaluateRule(StartingRule)
		expectDenied(persistence, "may still be catching up").assertMatches(t, StartingRule, result)
	}
	restarted := NewCHK(3).With("c", StartNewPod, RespondToProbe).Advance(10 * time.Minute)
	assertDenied(restarted.AssertState(t, "c", Sick).AssertDown(t, "c", false), Indeterminate)
	restarted.Advance(MaxLoadTime).AssertDown(t, "c", true)

	noReadinessProbe := NewCHK(3).With("c", StartNewPod, RespondToProbe, MarkReady)
	noReadinessProbe.Advance(10*time.Minute).AssertDown(t, "c", false)
	noReadinessProbe.Advance(time.Second).With("c", MarkNotReady).Advance(10*time.Minute).AssertDown(t, "c", true)

	lagging := NewCHK(3).With("c", SetRole(""), setBacklog(900)).Advance(10*time.Minute).AssertDown(t, "c", true)
	assertDenied(lagging.With("c", setBacklog(800)).Advance(time.Second).AssertDown(t, "c", false), Transient)
	lagging.Advance(StabilityWindow).AssertDown(t, "c", true)
}
