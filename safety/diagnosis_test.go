package safety_test

import (
	"testing"
	"time"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

var expireSession = SetReplicaStatus(ReplicaStatus{Table: "db.t", ReadOnly: true, SessionExpired: true})

func restartAfterExit(code int32, reason string) Change {
	return func(h *Host, now time.Time) {
		container := &h.Pod.ServerContainer
		container.RestartCount, container.StartedAt = 1, now.Add(-2*time.Minute)
		container.LastExit = &ContainerExit{Code: code, Reason: reason}
	}
}

func TestDiagnosisNamesTheCauseAndACommand(t *testing.T) {
	const configurationError = "Exception: Failed to merge config with '/etc/clickhouse-server/config.d/bad.xml': SAX"
	for name, c := range map[string]struct {
		builder                    *Builder
		evidence                   Evidence
		expectedCause, expectedFix string
	}{
		"invalid file": {
			NewCHI(2).With("a", EnterCrashLoop),
			Evidence{ExitErrors: []string{configurationError, "<Error> shutting down"}},
			configurationError, "correct config.d/bad.xml in spec.configuration.files with `kubectl edit chi/events -n db`",
		},
		"stopped ZooKeeper": {NewCHI(2).WithAll(expireSession), Evidence{}, "session with ZooKeeper", "start ZooKeeper"},
		"stopped fetches": {
			NewCHI(2).With("a", SetLag(time.Second, 1)),
			Evidence{FetchesStopped: true},
			"SYSTEM STOP FETCHES", "`kubectl clickhouse sql a --write -q 'SYSTEM START FETCHES' -n db`",
		},
		"hung server": {
			NewCHI(2).With("a", MarkNotReady, FailProbe(NoResponse, "no response in 5s")),
			Evidence{},
			"does not respond", "rollout restart chi/events --host a --waive starting --waive peer-behind -n db`",
		},
		"killed by its liveness probe": {
			NewCHI(2).With("a", restartAfterExit(137, "Error")),
			Evidence{KillMessage: "failed liveness probe"},
			"the kubelet restarted it: failed liveness probe; exit code 137", "logs a --previous --tail 100 -n db`",
		},
		"out of memory": {
			NewCHI(2).With("a", restartAfterExit(137, "OOMKilled")), Evidence{}, "memory limit", "resources.limits.memory",
		},
		"scaled to zero": {NewCHI(2).With("a", ScaleToZero), Evidence{}, "scaled to zero", "heal chi/events -n db`"},
		"unreachable node": {
			NewCHI(2).With("a", MarkNotReady, MarkNodeUnreachable), Evidence{}, "is not ready", "`kubectl taint node ",
		},
	} {
		t.Run(name, func(t *testing.T) {
			builder := c.builder.Evaluate()
			advice := builder.Installation.DiagnoseHost(builder.Host("a"), c.evidence)
			if len(advice) != 1 {
				t.Fatalf("DiagnoseHost = %v, expected one advice", advice)
			}
			assert.Contains(t, advice[0].Cause, c.expectedCause)
			assert.Contains(t, advice[0].Fix, c.expectedFix)
		})
	}
}

func TestHealthyHostNeedsNoAdviceAnHourAfterItsRestart(t *testing.T) {
	builder := NewCHI(2).With("a", restartAfterExit(137, "Error")).Evaluate().Advance(time.Hour).Evaluate()
	assert.Empty(t, "advice", builder.Installation.DiagnoseHost(builder.Host("a"), Evidence{}))
}

func TestShardIsReadOnlyOnlyIfNoServingReplicaCanWrite(t *testing.T) {
	for expected, builder := range map[ShardState]*Builder{
		ShardReadOnly: NewCHI(3).With("ab", expireSession).With("c", RemovePod),
		ShardReduced:  NewCHI(2).With("a", expireSession),
	} {
		installation := builder.Evaluate().Installation
		status := installation.SummarizeShard(installation.Shards[0])
		assert.Equal(t, "DisplayState", status.DisplayState(), expected)
		assert.Equal(t, "State", status.State, ShardReduced)
	}
}

func TestConvergenceRequiresHealthyHostsThatRunTheirSpec(t *testing.T) {
	for expectedEvidence, builder := range map[string]*Builder{
		"":                 NewCHI(2),
		"a is out of date": NewCHI(2).With("a", ChangeDesiredImage),
		"b is out of date": NewCHI(2).With("b", StageImageTag("25.4")),
		"a is Healthy (held out of its Services by a rollout)": NewCHI(2).With("a", ExcludeFromServices),
		"a is Missing (no pod), and 1 more":                    NewCHI(2).WithAll(RemovePod),
		"the operator has not finished its reconcile":          NewCHI(2).WithOperator(Operator{Status: InProgress}),
		"the operator has not applied: setting x": NewCHI(2).
			WithOperator(Operator{Status: Completed, PendingEdits: []string{"setting x"}}),
		"no response": NewCHI(2).WithInstallation(func(installation *Installation) { installation.Stale = "no response" }),
	} {
		builder.Installation.Generation = 1
		result := new(Convergence).Check(builder.Evaluate().Installation)
		assert.Equal(t, "evidence", result.Evidence, expectedEvidence)
		assert.Equal(t, "permitted with "+expectedEvidence, result.IsPermitted(), expectedEvidence == "")
	}
}

func TestConvergenceSkipsTheRestOfAReconcileThatHasReplacedTheOutdatedHosts(t *testing.T) {
	reconciling := Operator{Status: InProgress}
	outdated, current := NewCHI(2).With("a", ChangeDesiredImage), NewCHI(2)
	outdated.Installation.Generation, current.Installation.Generation = 2, 2
	var convergence Convergence
	convergence.Check(outdated.WithOperator(reconciling).Evaluate().Installation)
	installation := current.WithOperator(reconciling).Evaluate().Installation
	assert.Equal(t, "permitted at the same generation", convergence.Check(installation).IsPermitted(), true)
	installation.Generation++
	assert.Equal(t, "permitted after another edit", convergence.Check(installation).IsPermitted(), false)
}

func TestMissingHostNeedsNoRepairWhileTheOperatorCreatesIt(t *testing.T) {
	for status, expected := range map[string]string{"": "clickhouse wait chi/events", Completed: "clickhouse heal chi/events"} {
		builder := NewCHI(2).With("a", RemoveStatefulSet, RemovePod).WithOperator(Operator{Status: status}).Evaluate()
		assert.Contains(t, builder.NewRequest("a").EvaluateRule(CannotReturn).Fix, expected)
	}
}

func TestOnlyAViewersMissingPermissionsBecomeOneWarning(t *testing.T) {
	missing := []Finding{NewMissingPermission("delete pods", "db"), NewMissingPermission("create leases", "db")}
	assert.Equal(t, "findings of a partial role", SummarizeViewerPermissions(missing, "db"), missing)
	summary := SummarizeViewerPermissions(append(missing, NewMissingPermission("patch pods", "db")), "db")
	assert.Equal(t, "finding count", len(summary), 1)
	assert.Equal(t, "severity", summary[0].Severity, Warning)
}
