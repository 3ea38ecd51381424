package safety_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// newEmbeddedKeeper returns a CHI with the shards ab, cd and ef, in which a, c and e are also Keeper members. c leads.
func newEmbeddedKeeper() *Builder { return NewCHI(2, 2, 2).WithEnsemble("cae") }

func TestGroupsOfAHost(t *testing.T) {
	for name, c := range map[string]struct {
		given    *Builder
		host     string
		expected []string
	}{
		"replica":            {NewCHI(2, 2), "c", []string{"main/1: cd"}},
		"member":             {NewCHK(3), "b", []string{"ensemble: abc"}},
		"replica and member": {newEmbeddedKeeper(), "c", []string{"main/1: cd", "ensemble: ace"}},
		"peer of a member":   {newEmbeddedKeeper(), "d", []string{"main/1: cd"}},
		"undeclared member":  {newEmbeddedKeeper().With("e", MarkUndeclared), "a", []string{"main/0: ab", "ensemble: ace"}},
	} {
		installation, h := c.given.Installation, c.given.Host(c.host)
		var actual []string
		var ids []GroupID
		for _, group := range installation.Groups(h) {
			description := group.ID.String() + ": "
			for _, member := range group.Hosts {
				description += member.Name
			}
			actual, ids = append(actual, description), append(ids, group.ID)
			assert.Equal(t, name+": Kind", group.Kind, group.ID.Kind)
		}
		assert.Equal(t, name, actual, c.expected)
		assert.Equal(t, name+": GroupIDs", installation.GroupIDs(h), ids)
	}
}

func TestQuorumCountsMembersInEveryShard(t *testing.T) {
	assert.Equal(t, "quorum", newEmbeddedKeeper().With("bdf", RemovePod).Evaluate().Installation.Quorum(),
		Quorum{Status: Allowed, Leader: "c", ServingCount: 3, VoterCount: 3, DisruptionsAllowed: 1})
}

func TestEmbeddedMemberIsSubjectToQuorum(t *testing.T) {
	newBuilderWith := func(names string, changes ...Change) *Builder { return newEmbeddedKeeper().With(names, changes...) }
	assertRule(t, "quorum", []ruleCase{
		{"all serve", newEmbeddedKeeper(), allowed},
		{"member of another shard in flight", newEmbeddedKeeper().WithInFlight("e"), expectDenied(Transient, "only 1 of 3")},
		{"non-member in flight", newEmbeddedKeeper().WithInFlight("f"), allowed},
		{"member of another shard down", newBuilderWith("e", EnterCrashLoop), expectDenied(Indeterminate, "e is Crashing")},
		{"member outside the quorum", newBuilderWith("e", SetRole("")), expectDenied(Indeterminate, "not part of a quorum")},
		{"member cannot be probed", newBuilderWith("e", BreakTunnel), expectUnknown(Indeterminate, "e is Unknown")},
		{"voter with a read-only table", newBuilderWith("e", MarkReadOnly), allowed},
		{"voter that is NotReady", newBuilderWith("e", MarkNotReady), allowed},
		{"host is down and does not vote", newBuilderWith("a", EnterCrashLoop).WithInFlight("e"), allowed},
		{
			"host is down as a replica and still votes",
			newBuilderWith("a", MarkNotReady).With("e", RemovePod).Advance(time.Hour).AssertDown(t, "a", true),
			expectDenied(Indeterminate, "only 1 of 3"),
		},
		{
			"zxid regressed on a Degraded replica",
			newEmbeddedKeeper().Advance(0).With("e", SetZxid(1), MarkReadOnly),
			expectDenied(Indeterminate, "e: its zxid regressed"),
		},
		{"host is not a member", NewCHI(2, 2, 2).WithEnsemble("bdf").WithInFlight("d"), allowed},
	})
}

func TestEmbeddedMemberIsSubjectToLastReplica(t *testing.T) {
	assertRule(t, "last-replica", []ruleCase{
		{"healthy peer", newEmbeddedKeeper(), allowed},
		{"peer in flight", newEmbeddedKeeper().WithInFlight("b"), expectDenied(Transient, "b is being restarted")},
		{"peer down", newEmbeddedKeeper().With("b", RemovePod), expectDenied(Indeterminate, "b is Missing")},
		{"only replica", NewCHI(1, 1, 1).WithEnsemble("abc"), expectDenied(Permanent, "only replica")},
		{
			"host is outside the quorum and still serves its shard",
			newEmbeddedKeeper().With("a", SetRole("")).With("b", RemovePod).Advance(time.Hour),
			expectDenied(Indeterminate, "b is Missing"),
		},
	})
}

func TestLastReplicaAndQuorumBlockTheSameHost(t *testing.T) {
	var blocking []Rule
	for _, result := range newEmbeddedKeeper().WithInFlight("be").NewRequest("a").EvaluateRules() {
		if !result.IsPermitted() {
			blocking = append(blocking, result.Rule)
		}
	}
	assert.Equal(t, "blocking rules", blocking, []Rule{LastReplica, QuorumRule})
}

func TestEmbeddedMemberHealthCombinesTablesAndRaft(t *testing.T) {
	a := func(changes ...Change) *Builder { return newEmbeddedKeeper().With("a", changes...) }
	assertHealth(t, "a", []healthCase{
		{"no fault", a(), Healthy, ""},
		{"read-only table", a(MarkReadOnly), Degraded, "db.events is read-only"},
		{"missing table", a(SetTables()), Degraded, "db.events is missing"},
		{"outside the quorum", a(SetRole("")), Degraded, "not part of a quorum"},
		{"standalone, with the other members in other shards", a(SetRole(Standalone)), Degraded, "runs standalone"},
		{"zxid regressed", a().Advance(0).With("a", SetZxid(7)), Degraded, "from 0x64 to 0x7"},
		{"both faults", a(SetRole(""), ExpireSession), Degraded, "session has expired"},
		{"loading", a(SetLoadJobs(3)), Starting, "3 jobs left"},
		{"NotReady", a(MarkNotReady), Sick, "NotReady"},
		{"NotReady, port closed", a(MarkNotReady, ClosePort), Sick, "NotReady"},
		{"Ready, port closed, so the replica may serve", a(ClosePort), Unknown, "port is closed"},
		{"NotReady, transport error, so the member may vote", a(MarkNotReady, BreakTunnel), Unknown, "tunnel"},
	})
}

func TestHealthOfACopiedShardUsesItsOwnProbeResults(t *testing.T) {
	builder := newEmbeddedKeeper().WithLiveMembers().Evaluate()
	h := *builder.Host("a")
	h.ProbeResult = new(*h.ProbeResult)
	h.ProbeResult.Role, h.ProbeResult.Members = Standalone, parseMembers("Ace") // only the copy shows that a is a learner
	s := &Shard{Cluster: "main", Name: "0", Hosts: []*Host{&h, new(*builder.Host("b"))}}
	builder.Policy.EvaluateHealth(builder.Installation, s, builder.Installation.Now)
	assert.Equal(t, "state with reason "+h.Health.Reason, h.Health.State, Healthy)
}

func TestEmbeddedEnsembleIsTheKeeperOfItsReplicas(t *testing.T) {
	assertRule(t, "keeper-down", []ruleCase{
		{"quorum", NewCHI(2, 2, 2).WithEnsemble("bdf"), allowed},
		{
			"no quorum", NewCHI(2, 2, 2).WithEnsemble("bdf").With("df", RemovePod),
			expectDenied(Indeterminate, "chi/events has no quorum"),
		},
		{
			"a member that is down can be replaced to restore the quorum",
			newEmbeddedKeeper().WithAll(ExpireSession).With("ae", EnterCrashLoop), allowed,
		},
	})
	assertRule(t, "sessions", []ruleCase{
		{"expired on another host", newEmbeddedKeeper().With("f", ExpireSession), expectDenied(Indeterminate, "f of chi")},
		{"expired on the host itself", newEmbeddedKeeper().With("a", ExpireSession), allowed},
	})
}

func TestChecksAndSummariesCoverBothGroups(t *testing.T) {
	sharedNode := newEmbeddedKeeper().With("ae", SetNode("n1")).Evaluate()
	assertFindings(t, CheckRestart(sharedNode.Installation, sharedNode.Policy), "anti-affinity", "warning shared-node ae")

	builder := newEmbeddedKeeper().With("e", RemovePod).Evaluate()
	installation := builder.Installation
	findings := CheckRestart(installation, builder.Policy)
	if !slices.ContainsFunc(findings, func(finding Finding) bool { return finding.Name == "keeper-headroom" }) {
		t.Errorf("findings = %+v, expected keeper-headroom", findings)
	}
	assert.Equal(t, "shard", installation.SummarizeShard(installation.Shards[0]), ShardStatus{ShardFull, 2, 2, 1, false})
	assert.Equal(t, "ensemble", installation.SummarizeGroup(installation.Ensemble()), ShardStatus{ShardReduced, 2, 3, 0, false})

	assertRule(t, "downgrade", []ruleCase{
		{
			"server format", newEmbeddedKeeper().WithAll(SetImageTag("25.8")).UndoTo("25.3"), expectDenied(Permanent, "compact"),
		},
		{"Keeper format", newEmbeddedKeeper().WithAll(SetImageTag("26.1")).UndoTo("25.12"), expectDenied(Permanent, "flags")},
	})
}

func TestFindingsAreMergedByReasonAndNotByMessage(t *testing.T) {
	var findings Findings
	for i, subject := range []string{"db.x", "db.x", "db.y"} {
		findings.AddRuleResult(RuleResult{
			Rule: VolatileData, Decision: Denied, Reason: ReasonKey{"memory-table", subject},
			Evidence: fmt.Sprintf("%s has %d rows", subject, i),
		}, string(rune('a'+i)))
	}
	assertFindings(t, findings.Sorted(), "db.x has 0 rows", "hold volatile-data ab", "hold volatile-data c")
}
