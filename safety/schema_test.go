package safety_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func setDDLLogs(logs ...DDLLog) Change {
	return func(h *Host, _ time.Time) { h.ProbeResult.DDLLogs = logs }
}

func setDDLQueueEntry(entry uint64) Change {
	return setDDLLogs(DDLLog{Scope: DDLQueueScope, Applied: entry})
}

func setInsertQuorum(replicaCount int) Change {
	return func(h *Host, _ time.Time) {
		h.ProbeResult.InsertQuorums = []InsertQuorum{{ReplicaCount: replicaCount, Source: "profile writers"}}
	}
}

func setReplicaStatuses(statuses ...ReplicaStatus) Change {
	return func(h *Host, _ time.Time) { h.ProbeResult.ReplicaStatuses = statuses }
}

func setLazyDatabase(h *Host, _ time.Time) { h.ProbeResult.LazyDatabases = []string{"db"} }

// unloadTables shows db.events as a server with lazy_load_tables does after its restart.
func unloadTables(h *Host, _ time.Time) {
	h.ProbeResult.ReplicatedTables, h.ProbeResult.UnloadedTables = new(TableSet), []string{"db.events"}
}

func TestBaselineAcceptsOnlyTheFaultsThatTheHostServedWith(t *testing.T) {
	lacksUsers := func() *Builder { return NewCHI(2).With("b", SetTables("events", "users")) }
	withReadOnlyTables := func(firstIndex, count int) *Builder {
		statuses := make([]ReplicaStatus, count)
		for i := range statuses {
			statuses[i] = ReplicaStatus{Table: fmt.Sprint("db.t", firstIndex+i), ReadOnly: true}
		}
		return NewCHI(2).With("a", setReplicaStatuses(statuses...))
	}
	for _, c := range []struct {
		name          string
		before, after *Builder
		expected      bool
	}{
		{"the same missing table", lacksUsers(), lacksUsers(), true},
		{"recovered", lacksUsers(), NewCHI(2), true},
		{"a new missing table", NewCHI(2), lacksUsers(), false},
		{"a new fault after the old one", lacksUsers(), lacksUsers().With("a", MarkReadOnly), false},
		{"lag turns read-only", NewCHI(2).With("a", SetLag(time.Hour, 1)), NewCHI(2).With("a", MarkReadOnly), false},
		{"a new fault after a load error", NewCHI(2).With("a", FailTableLoad), lacksUsers().With("a", FailTableLoad), false},
		{"it was not in its Services", lacksUsers().With("a", ExcludeFromServices), lacksUsers(), false},
		{"it does not respond", lacksUsers(), lacksUsers().With("a", BreakTunnel), false},
		{"fewer read-only tables", withReadOnlyTables(0, 5), withReadOnlyTables(1, 2), true},
		{"the same 2,000 read-only tables", withReadOnlyTables(0, 2000), withReadOnlyTables(0, 2000), true},
		{"2,000 other read-only tables", withReadOnlyTables(0, 2000), withReadOnlyTables(1, 2000), false},
	} {
		baseline := Baseline{Faults: NewFaultSet(c.before.Evaluate().Host("a"))}
		assert.Equal(t, c.name, baseline.Accepts(c.after.Evaluate().Host("a")), c.expected)
		assert.Equal(t, c.name+": the set has at most 150 bytes", len(baseline.Faults) <= 150, true)
	}
}

func TestDegradedHostGetsAWarning(t *testing.T) {
	b := NewCHI(2).With("b", SetTables("events", "users")).Evaluate()
	assert.Contains(t, fmt.Sprint(CheckRestart(b.Installation, b.Policy)),
		"warning already-degraded Degraded before its restart, which may not fix that: table db.users is missing")
}

func TestPartIsNotLostWhileAPeerIsOffline(t *testing.T) {
	lacksPart := SetReplicaStatus(ReplicaStatus{Lag: time.Hour, FetchError: "No active replica", HasLostPart: true})
	assert.Equal(t, "Permanent", NewCHI(2).With("a", lacksPart).EvaluateHealth("a").Permanent, true)
	assert.Equal(t, "Permanent without the peer",
		NewCHI(2).With("a", lacksPart).With("b", RemovePod).EvaluateHealth("a").Permanent, false)
}

func TestReplicaThatIsBehindOnDDLIsNoPeer(t *testing.T) {
	lagsInQueue := func() *Builder { return NewCHI(2).With("a", setDDLQueueEntry(9)).With("b", setDDLQueueEntry(7)) }
	lagsInDatabase := setDDLLogs(DDLLog{Scope: "shop.*", Applied: 4, End: 5})
	assertRule(t, "peer-behind", []ruleCase{
		{"in sync", NewCHI(2).WithAll(setDDLQueueEntry(9)), allowed},
		{"behind in the queue", lagsInQueue(), expectDenied(Transient, "on b, the ON CLUSTER queue has 2 DDL entries left")},
		{
			"stalled in the queue", lagsInQueue().Advance(2 * time.Minute),
			expectDenied(Indeterminate, "--waive peer-behind=system.distributed_ddl_queue"),
		},
		{
			"progressing in the queue", lagsInQueue().Advance(2*time.Minute).With("b", setDDLQueueEntry(8)),
			expectDenied(Transient, "1 DDL entries"),
		},
		{"the queue is waived", lagsInQueue().WithWaiver(PeerBehind, DDLQueueScope).Advance(2 * time.Minute), allowed},
		{"the queue was empty when the peer started", NewCHI(2).With("a", setDDLQueueEntry(9)), allowed},
		{"another peer is in sync", NewCHI(3).With("b", lagsInDatabase), allowed},
		{"behind in a database", NewCHI(2).With("b", lagsInDatabase), expectDenied(Transient, "database shop has 1 DDL")},
		{
			"a read-only database", NewCHI(2).With("b", setDDLLogs(DDLLog{Scope: "shop.*", ReadOnly: true})),
			expectDenied(Indeterminate, "database shop is read-only"),
		},
	})
}

func TestRestartedHostMustApplyItsDDLUnlessItWasAlreadyStalled(t *testing.T) {
	newLaggingCHI := func() *Builder { return NewCHI(2).With("a", setDDLQueueEntry(7)).With("b", setDDLQueueEntry(9)) }
	after := newLaggingCHI().Evaluate()
	entryCount, description := Baseline{}.FindDDLBacklog(after.Policy, after.Host("a"))
	assert.Equal(t, "entries", entryCount, 2)
	assert.Contains(t, description, "the ON CLUSTER queue")

	stalled := Baseline{Faults: NewFaultSet(newLaggingCHI().Advance(2 * time.Minute).Evaluate().Host("a"))}
	entryCount, _ = stalled.FindDDLBacklog(after.Policy, after.Host("a"))
	assert.Equal(t, "entries of a host that was stalled", entryCount, 0)
}

func TestQuorumInsertsBlockARestartThatWouldFailThem(t *testing.T) {
	const auto = 0
	assertRule(t, "insert-quorum", []ruleCase{
		{"no quorum inserts", NewCHI(2), allowed},
		{"2 of 2", NewCHI(2).With("b", setInsertQuorum(2)), expectDenied(Permanent, "profile writers needs 2 replicas")},
		{"auto, of 2", NewCHI(2).WithAll(setInsertQuorum(auto)), expectDenied(Permanent, "--waive insert-quorum")},
		{"2 of 3", NewCHI(3).WithAll(setInsertQuorum(2)), allowed},
		{"auto, of 3", NewCHI(3).WithAll(setInsertQuorum(auto)), allowed},
		{"auto, of 1", NewCHI(1).WithAll(setInsertQuorum(auto)), allowed},
		{"3 of 2 is for another cluster", NewCHI(2).WithAll(setInsertQuorum(3)), allowed},
		{
			"2 of 3, with a read-only peer", NewCHI(3).WithAll(setInsertQuorum(2)).With("c", MarkReadOnly),
			expectDenied(Indeterminate, "1 would remain writable"),
		},
		{"the host is down", NewCHI(2).WithAll(setInsertQuorum(2)).With("a", EnterCrashLoop), allowed},
	})
}

func TestKeeperRestartWaitsOnlyForTablesThatWereWritable(t *testing.T) {
	noMetadata := ReplicaStatus{Table: "db.orphan", ReadOnly: true}
	expired := ReplicaStatus{Table: "db.orphan", ReadOnly: true, SessionExpired: true}
	newClient := func(first ...ReplicaStatus) *Builder {
		return NewCHI(2).WithAll(SetTables("events", "orphan")).With("b", setReplicaStatuses(first...)).Advance(time.Minute)
	}
	assertRule(t, "sessions", []ruleCase{
		{
			"it was never writable",
			NewCHK(3).WithClient(newClient(noMetadata).With("b", setReplicaStatuses(expired))), allowed,
		},
		{"it has no session, unlike the other table", NewCHK(3).WithClient(newClient(expired)), allowed},
		{
			"it was writable, and has a session", NewCHK(3).WithClient(newClient().With("b", MarkReadOnly)),
			expectDenied(Indeterminate, "is not writable again, for table db.events"),
		},
		{
			"it became writable in between",
			NewCHK(3).WithClient(newClient(noMetadata).With("b", setReplicaStatuses()).Advance(0).
				With("b", setReplicaStatuses(expired))),
			expectDenied(Indeterminate, "--waive sessions=db.orphan"),
		},
		{"it is waived", NewCHK(3).WithWaiver(Sessions, "db.*").WithClient(newClient().With("b", MarkReadOnly)), allowed},
	})
}

func TestUnloadedReplicatedTableIsNotProven(t *testing.T) {
	const reason = "table db.events is not in system.replicas, because its database has lazy_load_tables = 1"
	assertRule(t, "peer-behind", []ruleCase{
		{"on the peer", NewCHI(2).With("b", unloadTables), expectDenied(Permanent, reason)},
		{"on both replicas", NewCHI(2).WithAll(unloadTables), expectDenied(Permanent, reason)},
		{"its database is waived", NewCHI(2).With("b", unloadTables).WithWaiver(PeerBehind, "db.*"), allowed},
	})
	assertRule(t, "cannot-return", []ruleCase{
		{"it is loaded now", NewCHI(2).WithAll(setLazyDatabase), expectDenied(Permanent, "--waive peer-behind=db.*")},
		{"its database is waived", NewCHI(2).WithAll(setLazyDatabase).WithWaiver(PeerBehind, "db.*"), allowed},
		{"it is not loaded now", NewCHI(2).With("a", setLazyDatabase, unloadTables), allowed},
	})
	NewCHI(1).WithAll(unloadTables).AssertState(t, "a", Healthy)
}

func TestFollowerThatReplaysItsLogIsCatchingUp(t *testing.T) {
	restartAs := func(role Role) *Builder {
		return NewCHK(3).Advance(0).With("b", RemovePod).Advance(0).
			With("b", StartNewPod, RespondToProbe, SetRole(role), SetZxid(7))
	}
	b := restartAs(Follower).Advance(time.Second).With("b", SetZxid(50)).Evaluate()
	assert.Equal(t, "Conflict", b.Installation.Quorum().Conflict, false)
	assert.Equal(t, "IsRecovering", b.Host("b").IsRecovering(b.Installation.Now), true)
	expectDenied(Transient, "has replayed its log").assertMatches(t, "quorum", b.NewRequest("c").EvaluateRule("quorum"))
	assert.Contains(t, restartAs(Leader).Evaluate().Installation.Quorum().Reason, "b: its zxid regressed")
}
