package safety_test

import (
	"testing"
	"time"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
)

type ruleCase struct {
	name     string
	given    *Builder
	expected expectedResult
}

// assertRule evaluates rule for a request to stop host a. A result that is not Allowed must also block the request as
// a whole, and only a waiver of that rule for that host, or for all hosts, may permit it.
func assertRule(t *testing.T, rule Rule, cases []ruleCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			request := c.given.NewRequest("a")
			c.expected.assertMatches(t, rule, request.EvaluateRule(rule))
			if c.expected.decision == Allowed {
				return
			}
			if _, blocked := request.EvaluateRules().FindBlockingResult(); !blocked {
				t.Error("EvaluateRules returned no blocking result")
			}
			if _, err := ParseWaiver(string(rule)); err != nil {
				return
			}
			for waiver, permitted := range map[Waiver]bool{
				{rule, ""}: true, {rule, "a"}: true, {rule, "b"}: false, {Intact, ""}: false,
			} {
				request.Policy.Waivers = []Waiver{waiver}
				actual := request.EvaluateRule(rule)
				if actual.IsPermitted() != permitted || actual.Decision != c.expected.decision {
					t.Errorf("with --waive %s: result = %#v, expected IsPermitted = %t", waiver, actual, permitted)
				}
			}
		})
	}
}

func TestStaleCacheBlocksDisruptions(t *testing.T) {
	assertRule(t, "stale-view", []ruleCase{
		{"current", NewCHI(2), allowed},
		{"outage", NewCHI(2).WithInstallation(setStale), expectUnknown(Transient, "API server")},
		{
			"outage, host down", NewCHI(2).With("a", EnterCrashLoop).WithInstallation(setStale),
			expectUnknown(Transient, "API server"),
		},
	})
}

func TestStoppedInstallationBlocksDisruptions(t *testing.T) {
	assertRule(t, "stopped", []ruleCase{
		{"running", NewCHI(2), allowed},
		{"stopped", NewCHI(2).WithInstallation(setStopped), expectDenied(Permanent, "spec.stop is set")},
	})
}

func TestStartingHostIsNeverStopped(t *testing.T) {
	kill := ExitContainer(0, "Completed")
	assertRule(t, "starting", []ruleCase{
		{"healthy", NewCHI(2), allowed},
		{"crashing", NewCHI(2).With("a", EnterCrashLoop), allowed},
		{"port closed", NewCHI(2).With("a", StartNewPod), expectDenied(Transient, "a is Starting")},
		{"Ready and loading", NewCHI(2).With("a", SetLoadJobs(3)), expectDenied(Transient, "3 jobs left")},
		{"Keeper member", NewCHK(3).With("a", StartNewPod), expectDenied(Transient, "a is Starting")},
		{
			"downtime allowed", NewCHI(1).WithDowntimeAllowed().With("a", StartNewPod),
			expectDenied(Transient, "a is Starting"),
		},
		{
			"killed by its probe",
			NewCHI(2).With("a", SetRestartProbe("startup", time.Minute), StartNewPod).
				Advance(time.Minute).With("a", kill, StartContainer).Advance(time.Minute).With("a", kill, StartContainer),
			expectDenied(Indeterminate, "startup probe"),
		},
		{"cannot be probed", NewCHI(2).With("a", BreakTunnel), expectUnknown(Indeterminate, "--connect direct")},
		{"login refused", NewCHI(2).With("a", DenyAccess), expectUnknown(Permanent, "--sql-user")},
	})
}

func TestShardKeepsItsLastReplica(t *testing.T) {
	b := func(changes ...Change) *Builder { return NewCHI(2).With("b", changes...) }
	assertRule(t, "last-replica", []ruleCase{
		{"healthy peer", b(), allowed},
		{"only replica", NewCHI(1), expectDenied(Permanent, "--allow-downtime")},
		{"only replica, other shards healthy", NewCHI(1, 2), expectDenied(Permanent, "only replica")},
		{"only other replica is undeclared", b(MarkUndeclared), expectDenied(Permanent, "only replica")},
		{"only replica, downtime allowed", NewCHI(1).WithDowntimeAllowed(), allowed},
		{
			"only replica, briefly Sick", NewCHI(1).With("a", MarkNotReady).Advance(time.Minute),
			expectDenied(Permanent, "only replica"),
		},
		{"only replica, down", NewCHI(1).With("a", MarkNotReady).Advance(5 * time.Minute), allowed},
		{"both down", b(EnterCrashLoop).With("a", EnterCrashLoop), allowed},
		{"peer missing", b(RemovePod), expectDenied(Indeterminate, "b is Missing")},
		{"peer missing, downtime allowed", b(RemovePod).WithDowntimeAllowed(), expectDenied(Indeterminate, "b is Missing")},
		{"peer stuck", b(FailImagePull), expectDenied(Indeterminate, "b is Stuck")},
		{"peer crashing", b(EnterCrashLoop), expectDenied(Indeterminate, "describe b -n db")},
		{"peer briefly Sick", b(MarkNotReady), expectDenied(Indeterminate, "b is Sick")},
		{"peer loading", b(SetLoadJobs(3)), expectDenied(Transient, "b is Starting")},
		{"peer terminating and Ready", b(DeletePod), expectDenied(Transient, "b is Terminating")},
		{"peer stuck terminating", b(DeletePod).Advance(time.Hour), expectDenied(Indeterminate, "overdue")},
		{
			"peer within MinReadyTime", b(StartNewPod, RespondToProbe, MarkReady),
			expectDenied(Transient, "b is settling for 15s"),
		},
		{"peer excluded from Services", b(ExcludeFromServices), expectDenied(Indeterminate, "held out of its Services")},
		{"peer excluded by someone else", b(RemoveReadyLabel), expectDenied(Indeterminate, "someone else")},
		{"peer cannot be probed", b(BreakTunnel), expectUnknown(Indeterminate, "b is Unknown")},
		{"peer in flight, and looks healthy", b().WithInFlight("b"), expectDenied(Transient, "b is being restarted")},
		{"another shard unhealthy", NewCHI(2, 2).With("c", RemovePod).WithInFlight("d"), allowed},
		{"one of three down", NewCHI(3).With("c", EnterCrashLoop), expectDenied(Indeterminate, "c is Crashing")},
		{"one of three in flight", NewCHI(3).WithInFlight("c"), expectDenied(Transient, "c is being restarted")},
		{"one of three cannot be probed", NewCHI(3).With("b", BreakTunnel), allowed},
		{
			"one within MinReadyTime, one unknown",
			NewCHI(3).With("b", StartNewPod, RespondToProbe, MarkReady).With("c", BreakTunnel),
			expectDenied(Transient, "settling"),
		},
		{"Keeper is subject to quorum instead", NewCHK(1), allowed},
	})
}

func TestDegradedPeerBlocksDisruption(t *testing.T) {
	b := func(changes ...Change) *Builder { return NewCHI(2).With("b", changes...) }
	assertRule(t, "peer-behind", []ruleCase{
		{"up to date", b(), allowed},
		{"lagging", b(SetLag(time.Hour, 9)), expectDenied(Indeterminate, "--waive peer-behind=db.events")},
		{
			"catching up", b(SetLag(time.Hour, 9)).Advance(time.Second).With("b", SetLag(time.Hour, 8)),
			expectDenied(Transient, "behind"),
		},
		{
			"part lost", b(SetReplicaStatus(ReplicaStatus{Lag: time.Hour, FetchError: "no replica has it", HasLostPart: true})),
			expectDenied(Permanent, "no replica has it"),
		},
		{"read-only", b(MarkReadOnly), expectDenied(Indeterminate, "db.events is read-only")},
		{"empty", b(SetTables()), expectDenied(Indeterminate, "db.events is missing")},
		{"failed to load", b(FailTableLoad), expectDenied(Indeterminate, "describe b -n db")},
		{"that table waived", b(SetLag(time.Hour, 9)).WithWaiver(PeerBehind, "db.events"), allowed},
		{
			"another table waived", b(SetLag(time.Hour, 9)).WithWaiver(PeerBehind, "db.other"),
			expectDenied(Indeterminate, "db.events"),
		},
		{"another peer is good", NewCHI(3).With("b", MarkReadOnly), allowed},
		{"the host itself is behind", NewCHI(2).With("a", SetLag(time.Hour, 9)), allowed},
		{"the host is down", b(MarkReadOnly).With("a", EnterCrashLoop), allowed},
		{
			"the host is Sick and unresponsive", NewCHI(2).With("a", MarkNotReady, ClosePort).Advance(time.Minute),
			expectUnknown(Transient, "down in 4m0s"),
		},
	})
}

func TestServersAreNotRestartedWithoutKeeper(t *testing.T) {
	assertRule(t, "keeper-down", []ruleCase{
		{"quorum", NewCHI(2).WithKeeper(NewCHK(3)), allowed},
		{"bare quorum", NewCHI(2).WithKeeper(NewCHK(3).With("c", RemovePod)), allowed},
		{
			"no quorum", NewCHI(2).WithKeeper(NewCHK(3).With("ab", RemovePod).With("c", SetRole(""))),
			expectDenied(Indeterminate, "chk/keeper has no quorum"),
		},
		{
			"no quorum, host down", NewCHI(2).With("a", EnterCrashLoop).WithKeeper(NewCHK(3).WithAll(RemovePod)),
			expectDenied(Indeterminate, "no quorum"),
		},
		{
			"second Keeper has none", NewCHI(2).WithKeeper(NewCHK(3)).WithKeeper(NewCHK(1).WithAll(RemovePod)),
			expectDenied(Indeterminate, "no quorum"),
		},
		{
			"members cannot be probed", NewCHI(2).WithKeeper(NewCHK(3).WithAll(BreakTunnel)),
			expectUnknown(Indeterminate, "describe a"),
		},
		{"external ZooKeeper lost", NewCHI(2).WithAll(ExpireSession), expectDenied(Indeterminate, "session with ZooKeeper")},
		{
			"lost by all that respond", NewCHI(2).With("a", ExpireSession).With("b", BreakTunnel),
			expectDenied(Indeterminate, "session with ZooKeeper"),
		},
		{"lost by one replica", NewCHI(2).With("a", ExpireSession), allowed},
	})
}

func TestKeeperWaitsForItsClientsSessions(t *testing.T) {
	assertRule(t, "sessions", []ruleCase{
		{"connected", NewCHK(3).WithClient(NewCHI(2)), allowed},
		{
			"expired", NewCHK(3).WithClient(NewCHI(2).With("b", ExpireSession)),
			expectDenied(Indeterminate, "b of chi/events has no Keeper session"),
		},
		{
			"cannot be probed", NewCHK(3).WithClient(NewCHI(2).With("b", BreakTunnel)),
			expectUnknown(Indeterminate, "--waive sessions"),
		},
		{
			"expired takes precedence over unknown",
			NewCHK(3).WithClient(NewCHI(2).With("a", ExpireSession).With("b", BreakTunnel)),
			expectDenied(Indeterminate, "a of chi/events"),
		},
		{"client is down", NewCHK(3).WithClient(NewCHI(2).With("b", RemovePod)), allowed},
		{"member is down", NewCHK(3).With("a", EnterCrashLoop).WithClient(NewCHI(2).WithAll(ExpireSession)), allowed},
	})
}

func TestHostThatCannotReturnIsNotStopped(t *testing.T) {
	a := func(changes ...Change) *Builder { return NewCHI(2).With("a", changes...) }
	local := SetMounts(Mounts{HasLocalVolume: true})
	assertRule(t, "cannot-return", []ruleCase{
		{"durable", a(), allowed},
		{"no claim", a(RemoveVolumes), expectDenied(Permanent, "no PersistentVolumeClaim")},
		{"no claim, its directory waived", a(RemoveVolumes).WithWaiver(CannotReturn, "/var/lib/clickhouse"), allowed},
		{
			"its directory waived, its node down",
			a(RemoveVolumes, MarkNodeUnreachable).WithWaiver(CannotReturn, "/var/lib/clickhouse"),
			expectDenied(Indeterminate, "is not ready"),
		},
		{"no claim, and down", a(RemoveVolumes, EnterCrashLoop), expectDenied(Permanent, "no PersistentVolumeClaim")},
		{"no StatefulSet", a(RemoveStatefulSet), expectDenied(Indeterminate, "heal chi/events")},
		{"scaled to zero", a(ScaleToZero), expectDenied(Indeterminate, "heal chi/events")},
		{"restart of a stuck pod", a(FailImagePull), expectDenied(Indeterminate, "a restart does not fix")},
		{"new image for a stuck pod", a(FailImagePull).UpgradeTo("25.3.7.1"), allowed},
		{"mount gone", a(SetMounts(Mounts{Missing: "Secret tls"})), expectDenied(Permanent, "Secret tls")},
		{"node down", a(MarkNodeUnreachable), expectDenied(Indeterminate, "node-a is not ready")},
		{"local volume", a(local), allowed},
		{"cordoned node", a(CordonNode), allowed},
		{"local volume on a cordoned node", a(local, CordonNode), expectDenied(Indeterminate, "uncordon")},
		{
			"lookup failed", a(SetMounts(Mounts{LookupError: "Secret tls timed out"})),
			expectUnknown(Indeterminate, "timed out"),
		},
		{
			"lookup forbidden", a(SetMounts(Mounts{LookupError: "Secret tls is forbidden", LookupForbidden: true})),
			expectUnknown(Permanent, "grant"),
		},
	})
}

func TestRowsInMemoryAreNotLost(t *testing.T) {
	a := func(changes ...Change) *Builder { return NewCHI(2).With("a", changes...) }
	assertRule(t, "volatile-data", []ruleCase{
		{"none", a(), allowed},
		{"Memory table", a(FillMemoryTables("db.x")), expectDenied(Permanent, "--waive volatile-data=db.x")},
		{"that table waived", a(FillMemoryTables("db.x")).WithWaiver(VolatileData, "db.x"), allowed},
		{
			"one of two waived", a(FillMemoryTables("db.x", "db.y")).WithWaiver(VolatileData, "db.x"),
			expectDenied(Permanent, "db.y"),
		},
		{"only on the peer", NewCHI(2).With("b", FillMemoryTables("db.x")), allowed},
		{"host is down", a(FillMemoryTables("db.x"), MarkNotReady).Advance(5 * time.Minute), allowed},
	})
}

func TestRunningBackupBlocksEveryReplica(t *testing.T) {
	assertRule(t, "backup", []ruleCase{
		{"running", NewCHI(2).With("a", StartBackup), expectDenied(Indeterminate, "BACKUP or RESTORE")},
		{"only on the peer", NewCHI(2).With("b", StartBackup), expectDenied(Indeterminate, "running on b")},
		{"in another shard", NewCHI(2, 2).With("d", StartBackup), expectDenied(Indeterminate, "running on d")},
		{"the host is down", NewCHI(2).With("a", EnterCrashLoop).With("b", StartBackup), allowed},
	})
}

func TestDisruptionBudgetIsEnforced(t *testing.T) {
	assertRule(t, "disruption-budget", []ruleCase{
		{"one disruption allowed", NewCHI(2, 2).WithBudget("abcd", 1, 1), allowed},
		{"zero", NewCHI(2, 2).WithBudget("abcd", 0, 0), expectDenied(Permanent, "pdb allows no disruption")},
		{"selects other hosts only", NewCHI(2, 2).WithBudget("cd", 0, 0), allowed},
		{
			"status allows none, and it selects other workloads", NewCHI(2, 2).WithBudget("abcd+", 1, 0),
			expectDenied(Indeterminate, "used up"),
		},
		{"status is stale, and it selects only these hosts", NewCHI(2, 2).WithBudget("abcd", 1, 0), allowed},
		{
			"its controller has not observed a host in flight", NewCHI(2, 2).WithBudget("abcd", 1, 1).WithInFlight("c"),
			expectDenied(Transient, "used up"),
		},
		{
			"its controller has not seen a delete", NewCHI(2, 2).WithBudget("abcd", 1, 1).With("c", DeletePod),
			expectDenied(Indeterminate, "used up"),
		},
		{"two disruptions allowed", NewCHI(2, 2).WithBudget("abcd", 2, 2).WithInFlight("c"), allowed},
		{"the host itself is in flight", NewCHI(2, 2).WithBudget("abcd", 1, 1).WithInFlight("a"), allowed},
		{"the host in flight is not selected", NewCHI(2, 2).WithBudget("ab", 1, 1).WithInFlight("c"), allowed},
		{"the host is not Ready", NewCHI(2, 2).WithBudget("abcd", 0, 0).With("a", MarkNotReady), allowed},
	})
}

func TestDowngradeRequiresUndoOrWaiver(t *testing.T) {
	newCHIAt := func(tag string, changes ...Change) *Builder {
		return NewCHI(2).With("a", SetImageTag(tag)).With("a", changes...)
	}
	assertRule(t, "downgrade", []ruleCase{
		{"restart", newCHIAt("25.3"), allowed},
		{"upgrade", newCHIAt("25.3").UpgradeTo("25.4"), allowed},
		{"numbers, not text", newCHIAt("24.9").UpgradeTo("24.10"), allowed},
		{"a release back", newCHIAt("25.4").UpgradeTo("25.3"), expectDenied(Permanent, "25.4 to 25.3 is a downgrade")},
		{"a patch back", newCHIAt("25.3.6.56").UpgradeTo("25.3.6.9"), expectDenied(Permanent, "--waive downgrade")},
		{
			"to a vendor's build", newCHIAt("25.4").UpgradeTo("25.3.6.10034.altinitystable"),
			expectDenied(Permanent, "downgrade"),
		},
		{"pinning a floating tag", newCHIAt("25.3").UpgradeTo("25.3.6.56"), allowed},
		{
			"below what a floating tag gave", newCHIAt("25.3", SetVersion("25.3.8.1")).UpgradeTo("25.3.6.56"),
			expectDenied(Permanent, "25.3.8.1 to"),
		},
		{
			"below what latest gave", newCHIAt("latest", SetVersion("26.1.1.1")).UpgradeTo("25.3"),
			expectDenied(Permanent, "26.1.1.1 to"),
		},
		{"to no known release", newCHIAt("25.3").UpgradeTo("latest"), allowed},
		{
			"the template is changed already", newCHIAt("25.4", StageImageTag("25.3")).UpgradeTo("25.3"),
			expectDenied(Permanent, "25.4 to 25.3"),
		},
		{
			"from an image that crashes", newCHIAt("25.4", EnterCrashLoop).UpgradeTo("25.3"),
			expectDenied(Permanent, "downgrade"),
		},
		{"from an image that never ran", newCHIAt("25.44", FailImagePull).UpgradeTo("25.4"), allowed},
		{"undo", newCHIAt("25.4").UndoTo("25.3"), allowed},
		{"undo across a change of format", newCHIAt("25.8").UndoTo("25.3"), expectDenied(Permanent, "compact parts")},
		{"Keeper has its own formats", NewCHK(3).WithAll(SetImageTag("25.8")).UndoTo("25.3"), allowed},
		{
			"Keeper undo across one", NewCHK(3).WithAll(SetImageTag("26.1")).UndoTo("25.12"),
			expectDenied(Permanent, "feature flags"),
		},
	})
}

func TestUpgradeSpansAYearAtMost(t *testing.T) {
	assertRule(t, "version-skew", []ruleCase{
		{"a year", NewCHI(2).WithAll(SetImageTag("24.8")).UpgradeTo("25.8"), allowed},
		{
			"thirteen months", NewCHI(2).WithAll(SetImageTag("24.8")).UpgradeTo("25.9"),
			expectDenied(Permanent, "a release in between"),
		},
		{"over the new year", NewCHI(2).WithAll(SetImageTag("24.12")).UpgradeTo("25.1"), allowed},
		{"from an image that never ran", NewCHI(2).WithAll(SetImageTag("2.58"), FailImagePull).UpgradeTo("25.8"), allowed},
	})
}

func TestSpecRestartBlocksAChange(t *testing.T) {
	operator := Operator{RestartRequested: true}
	assertRule(t, "pending-edits", []ruleCase{
		{"not set", NewCHI(2).UpgradeTo("25.4"), allowed},
		{"set", NewCHI(2).WithOperator(operator).UndoTo("25.2"), expectDenied(Permanent, "remove spec.restart")},
		{"a restart does not resume the operator", NewCHI(2).WithOperator(operator), allowed},
	})
}
