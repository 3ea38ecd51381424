package safety_test

import (
	"testing"
	"time"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

type healthCase struct {
	name   string
	given  *Builder
	state  State
	reason string
}

func assertHealth(t *testing.T, host string, cases []healthCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			actual := c.given.EvaluateHealth(host)
			assert.Equal(t, "state with reason "+actual.Reason, actual.State, c.state)
			assert.Contains(t, actual.Reason, c.reason)
		})
	}
}

func TestReplicaHealthStateAndReason(t *testing.T) {
	a := func(changes ...Change) *Builder { return NewCHI(2).With("a", changes...) }
	assertHealth(t, "a", []healthCase{
		{"no fault", a(), Healthy, ""},
		{"stopped by spec.stop", a().WithInstallation(setStopped), Stopped, "spec.stop"},
		{"no StatefulSet", a(RemoveStatefulSet), Missing, "no StatefulSet"},
		{"scaled to zero", a(ScaleToZero), Missing, "scaled to zero"},
		{"no pod", a(RemovePod), Missing, "no pod"},
		{"deleted and still Ready", a(DeletePod), Terminating, "shutting down"},
		{"deleted and overdue", a(DeletePod).Advance(time.Minute), Terminating, "overdue"},
		{"image cannot be pulled", a(FailImagePull), Stuck, "cannot pull"},
		{"containers being created", a(RecreatePod), Starting, "being created"},
		{"containers never created", a(RecreatePod).Advance(10 * time.Minute), Stuck, ""},
		{"init container still running", a(RecreatePod, RunInitContainer).Advance(time.Hour), Starting, ""},
		{
			"something it mounts is gone", a(RecreatePod, SetMounts(Mounts{Missing: "Secret tls"})).Advance(time.Minute), Stuck,
			"Secret tls",
		},
		{"port not open yet", a(StartNewPod), Starting, "not yet seen to finish loading"},
		{"Ready with no probe, port closed", a(StartNewPod, MarkReady), Starting, "not yet seen to finish loading"},
		{"Ready with load jobs pending", a(SetLoadJobs(12)), Starting, "12 jobs left"},
		{"loaded, probe yet to pass", a(StartNewPod, RespondToProbe), Starting, "waiting for its readiness probe"},
		{"loaded, probe never passes", a(StartNewPod, RespondToProbe).Advance(time.Minute), Sick, "NotReady"},
		{"crash loop", a(EnterCrashLoop), Crashing, "exited 2 times, last with code 70"},
		{"NotReady", a(MarkNotReady), Sick, "NotReady after it had started"},
		{"NotReady and unresponsive", a(MarkNotReady, ClosePort), Sick, "NotReady after it had started"},
		{"sidecar NotReady", a(MarkSidecarNotReady), Sick, "sidecar"},
		{"node lost", a(MarkNotReady, BreakTunnel, MarkNodeUnreachable), Sick, "node-a is not ready"},
		{"not probed", a(ClearProbeResult), Unknown, "not probed yet"},
		{"tunnel broken", a(BreakTunnel), Unknown, "the tunnel broke"},
		{"Ready for hours and unresponsive", a(ClosePort), Unknown, "port is closed"},
		{"login refused", a(DenyAccess), Unknown, "wrong password"},
		{"failed to load", a(FailTableLoad), Degraded, "too many broken parts"},
		{"read-only", a(MarkReadOnly), Degraded, "table db.events is read-only"},
		{"session expired", a(ExpireSession), Degraded, "session has expired"},
		{"queue never read", a(SetReplicaStatus(ReplicaStatus{Uninitialized: true})), Degraded, "not initialized"},
		{"lag at the limit", a(SetLag(time.Minute, 1)), Healthy, ""},
		{"lag over the limit", a(SetLag(61*time.Second, 1)), Degraded, "1m1s behind"},
		{
			"lag with a cause", a(SetReplicaStatus(ReplicaStatus{Lag: time.Hour, FetchError: "disk full"})), Degraded,
			"behind: disk full",
		},
		{"empty unlike its peer", a(SetTables()), Degraded, "db.events is missing, though b has it"},
		{"several faults", a(SetTables()).With("b", SetTables("x", "y", "z")), Degraded, "(and 2 more)"},
		{"more tables than its peer", a(SetTables("events", "new")), Healthy, ""},
		{"tables of another shard", NewCHI(1, 1).With("a", SetTables()), Healthy, ""},
		{"tables of a undeclared replica", a(SetTables()).With("b", MarkUndeclared), Healthy, ""},
		{"excluded by someone else", a(RemoveReadyLabel), Degraded, "someone else"},
		{"excluded by a rollout", a(ExcludeFromServices), Healthy, "held out of its Services"},
		{"lag waived for the table", a(SetLag(time.Hour, 1)).WithWaiver(PeerBehind, "db.events"), Healthy, ""},
		{"lag waived for the host", a(SetLag(time.Hour, 1)).WithWaiver(PeerBehind, "a"), Healthy, ""},
		{"lag waived for another table", a(SetLag(time.Hour, 1)).WithWaiver(PeerBehind, "db.other"), Degraded, "behind"},
		{"read-only despite a general waiver", a(MarkReadOnly).WithWaiver(PeerBehind, ""), Degraded, "read-only"},
	})
}

func TestHealthStatePrecedence(t *testing.T) {
	// Each fault is added to the previous ones, and takes precedence over them.
	builder := NewCHI(2).AssertState(t, "a", Healthy)
	builder.With("a", RemoveReadyLabel, MarkReadOnly).AssertState(t, "a", Degraded)
	builder.With("a", BreakTunnel).AssertState(t, "a", Unknown)
	builder.With("a", MarkNotReady).AssertState(t, "a", Sick)
	builder.With("a", ExitContainer(70, "Error"), StartContainer, ExitContainer(70, "Error"), EnterBackOff).
		AssertState(t, "a", Crashing)
	builder.With("a", StartContainer, SetLoadJobs(3)).AssertState(t, "a", Starting)
	builder.Host("a").Pod.StuckReason = "cannot be scheduled"
	builder.AssertState(t, "a", Stuck)
	builder.With("a", DeletePod).AssertState(t, "a", Terminating)
	builder.With("a", RemoveStatefulSet).AssertState(t, "a", Missing)
	builder.WithInstallation(setStopped).AssertState(t, "a", Stopped)
}

func TestHealthSourceSelectsProbesOrPodStatus(t *testing.T) {
	assertHealth(t, "a", []healthCase{
		{"probes", NewCHI(2).WithHealthSource(FromProbes), Unknown, "not probed"},
		{"on demand, not probed", NewCHI(2).WithHealthSource(FromProbesOnDemand), Healthy, ""},
		{"on demand, probe failed", NewCHI(2).WithHealthSource(FromProbesOnDemand).With("a", BreakTunnel), Unknown, "tunnel"},
		{
			"on demand, probed", NewCHI(2).WithHealthSource(FromProbesOnDemand).With("a", RespondToProbe, MarkReadOnly),
			Degraded, "read-only",
		},
		{"pod status, Ready", NewCHI(2).WithHealthSource(FromPodStatus), Healthy, ""},
		{
			"pod status, out of its Services", NewCHI(2).WithHealthSource(FromPodStatus).With("a", RemoveReadyLabel), Degraded,
			"someone else",
		},
		{
			"pod status, never Ready", NewCHI(2).WithHealthSource(FromPodStatus).With("a", StartNewPod).Advance(2 * time.Hour),
			Starting, "",
		},
		{
			"pod status, Ready before",
			NewCHI(2).WithHealthSource(FromPodStatus).With("a", StartNewPod, MarkReady).Advance(time.Second).
				With("a", MarkNotReady),
			Sick, "",
		},
	})
}

func TestMemberHealthComesFromRaft(t *testing.T) {
	b := func(changes ...Change) *Builder { return NewCHK(3).With("b", changes...) }
	assertHealth(t, "b", []healthCase{
		{"follower", b(), Healthy, ""},
		{"follower that is not Ready", b(MarkNotReady), Healthy, ""},
		{"Ready outside the quorum", b(SetRole("")), Sick, "not part of a quorum"},
		{"unresponsive", b(ClosePort), Sick, "does not respond"},
		{"new and unresponsive", b(StartNewPod), Starting, ""},
		{"new, unresponsive and Ready", b(StartNewPod, MarkReady), Starting, ""},
		{"transport error", b(BreakTunnel), Unknown, "tunnel"},
		{"transport error and NotReady", b(MarkNotReady, BreakTunnel), Unknown, "tunnel"},
		{"node lost", b(MarkNotReady, BreakTunnel, MarkNodeUnreachable), Unknown, "node-b"},
		{"standalone", b(SetRole(Standalone)), Degraded, "runs standalone"},
		{"zxid regressed", b().Advance(time.Second).With("b", SetZxid(7)), Degraded, "from 0x64 to 0x7"},
		{
			"a new pod replays its log",
			b().Advance(0).With("b", RemovePod).Advance(0).With("b", StartNewPod, RespondToProbe, SetRole(Follower), SetZxid(7)),
			Degraded, "has replayed its log to zxid 0x7 of 0x64",
		},
	})
}

func TestOnlyFaultsThatNeedInterventionArePermanent(t *testing.T) {
	for name, c := range map[string]struct {
		fault     Change
		permanent bool
	}{
		"login refused":  {DenyAccess, true},
		"failed to load": {FailTableLoad, true},
		"part lost": {
			SetReplicaStatus(ReplicaStatus{Lag: time.Hour, FetchError: "no replica has it", HasLostPart: true}), true,
		},
		"tunnel broken": {BreakTunnel, false},
		"lagging":       {SetLag(time.Hour, 1), false},
	} {
		assert.Equal(t, name+": Permanent", NewCHI(2).With("a", c.fault).EvaluateHealth("a").Permanent, c.permanent)
	}
}

func TestProbeResultOfAPreviousContainerIsDiscarded(t *testing.T) {
	builder := NewCHI(2).Evaluate()
	old := builder.Host("a").ProbeResult
	builder.With("a", StartNewPod, MarkReady).Host("a").ProbeResult = old
	builder.AssertState(t, "a", Unknown)
}

func TestReplicasAreMatchedByKeeperPathNotByName(t *testing.T) {
	renamed, sameName := NewReplicatedTable("events"), NewReplicatedTable("events")
	renamed.Name, sameName.KeeperPathHash = "events_v2", 1
	builder := NewCHI(2)
	builder.Host("a").ProbeResult.ReplicatedTables = NewTableSet(renamed)
	builder.AssertState(t, "a", Healthy)
	builder.Host("a").ProbeResult.ReplicatedTables = NewTableSet(sameName)
	health := builder.EvaluateHealth("a")
	assert.Equal(t, "MissingTables", health.MissingTables, true)
	assert.Equal(t, "Table", health.Table, "db.events")
}
