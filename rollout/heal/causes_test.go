package heal_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/heal"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// newServingBehavior returns the behavior of a Ready server that has changes applied after each probe.
func newServingBehavior(changes ...safetytest.Change) serverBehavior {
	return behaveAlways(serverState{ready: true, responds: true, changes: changes})
}

var (
	readOnly       = newServingBehavior(safetytest.MarkReadOnly)
	sessionExpired = newServingBehavior(safetytest.ExpireSession)
	metadataLost   = newServingBehavior(safetytest.MarkReadOnly, func(h *safety.Host, _ time.Time) {
		h.ProbeResult.TableWithoutMetadata = "db.events"
	})
)

func (f *fixture) diagnose() heal.Diagnosis {
	return heal.Diagnose(f.WithAll(f.observeHost).Evaluate().Installation, &f.record, f.Policy)
}

// assertOneReport asserts that the diagnosis has one fault, which needs a person and contains substrings.
func (f *fixture) assertOneReport(substrings ...string) {
	f.t.Helper()
	diagnosis := f.diagnose()
	if len(diagnosis.Faults) != 1 || len(diagnosis.SkippedRepairs) != 1 {
		f.t.Fatalf("diagnosis %+v, expected one fault and one skipped repair", diagnosis)
	}
	assert.Contains(f.t, diagnosis.Faults[0], substrings...)
	assert.Equal(f.t, "NeedsIntervention", diagnosis.SkippedRepairs[0].NeedsIntervention, true)
}

func TestReadOnlyReplicaIsRestartedOnceAtTheThreshold(t *testing.T) {
	for name, behavior := range map[string]serverBehavior{"with a session": readOnly, "without": sessionExpired} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1, 2)
			f.setBehavior(behavior, "0-0")
			assert.Equal(t, "PendingRestarts", f.diagnose().PendingRestarts, []string{"0-0"})
			f.advanceTime(time.Hour)
			f.assertRepairs([]string{"restart 0-0 at 5m0s"})
		})
	}
}

func TestReadOnlyTimeCountsOnlyWhileAPeerIsHealthy(t *testing.T) {
	f := newFixture(t, 1, 2)
	f.setBehavior(behaveUntil(10*time.Minute, sessionExpired, healthy), "0-0")
	f.setBehavior(behaveUntil(12*time.Minute, sessionExpired, healthy), "0-1")
	f.advanceTime(time.Hour)
	f.assertRepairs(nil, "keeper-down")
}

func TestReplicaThatStaysReadOnlyGetsThreeAttempts(t *testing.T) {
	f := newFixture(t, 1, 2)
	f.nextBehavior = readOnly
	f.setBehavior(readOnly, "0-0")
	f.advanceTime(3 * time.Hour)
	f.assertRepairs([]string{"restart 0-0 at 5m0s", "restart 0-0 at 10m1s", "restart 0-0 at 20m1s"}, "gave-up")
}

func TestRestartOfReadOnlyReplicaIsSkipped(t *testing.T) {
	for expectedCause, injectFault := range map[string]func(*fixture){
		"keeper-down":     func(f *fixture) { f.WithKeeper(safetytest.NewCHK(3).WithAll(safetytest.RemovePod)) },
		"no-healthy-peer": func(f *fixture) { f.setBehavior(readOnly, "0-1") },
		"widespread":      func(f *fixture) { f.setBehavior(readOnly, "1-0", "2-0") },
		"metadata-lost":   func(f *fixture) { f.setBehavior(metadataLost, "0-0") },
		"hooks":           func(f *fixture) { f.Installation.Operator.HasRestartHooks = true },
		"degraded":        func(f *fixture) { f.With("0-0", safetytest.RemoveReadyLabel) },
		"volatile-data": func(f *fixture) {
			f.setBehavior(newServingBehavior(safetytest.MarkReadOnly, safetytest.FillMemoryTables("db.m")), "0-0")
		},
	} {
		t.Run(expectedCause, func(t *testing.T) {
			f := newFixture(t, 3, 2)
			f.setBehavior(readOnly, "0-0")
			injectFault(f)
			f.advanceTime(20 * time.Minute)
			f.assertRepairs(nil, expectedCause)
		})
	}
}

func TestOneExpiredSessionBesideAnUnknownPeerIsNoKeeperOutage(t *testing.T) {
	f := newFixture(t, 1, 2)
	f.setBehavior(sessionExpired, "0-0")
	f.setBehavior(newServingBehavior(safetytest.BreakTunnel), "0-1")
	f.advanceTime(6 * time.Minute)
	f.assertRepairs(nil, "no-healthy-peer", "probe-failed")
}

func TestPodThatIsMissingAfterAScaleUpIsARecentFault(t *testing.T) {
	f := newFixture(t, 1, 2)
	f.With("0-0", safetytest.ScaleToZero).Advance(time.Hour)
	f.Host("0-0").StatefulSet.Replicas = 1
	f.advanceTime(4 * time.Minute)
	f.assertRepairs(nil)
	f.advanceTime(2 * time.Minute)
	f.assertRepairs(nil, "restart-cannot-help")
}

func crashSidecar(h *safety.Host, now time.Time) {
	if h.Pod.UnreadyContainer == nil {
		safetytest.MarkSidecarNotReady(h, now)
	}
	h.Pod.ServerContainer.Ready = true
	h.Pod.UnreadyContainer = &safety.ContainerStatus{
		Name: "backup", RestartCount: 4, LastExit: &safety.ContainerExit{Code: 1, Reason: "Error"},
	}
}

func TestFaultThatARestartCannotRepairIsReportedOnceItIsSustained(t *testing.T) {
	fillDisk := func(h *safety.Host, _ time.Time) { h.ProbeResult.DiskFull = true }
	for expectedCause, c := range map[string]struct {
		behavior serverBehavior
		expected string
	}{
		"missing-tables": {newServingBehavior(safetytest.SetTables()), "table db.events is missing, though 0-1 has it"},
		"disk-full":      {newServingBehavior(safetytest.MarkReadOnly, fillDisk), "expand its volume"},
		"degraded":       {newServingBehavior(safetytest.SetLag(time.Hour, 1)), "is 1h0m0s behind"},
		"probe-failed":   {newServingBehavior(safetytest.BreakTunnel), "the tunnel broke"},
		"crashing-sidecar": {
			behaveAlways(serverState{responds: true, changes: []safetytest.Change{crashSidecar}}),
			"sidecar backup keeps exiting, last with code 1 (Error); run `kubectl logs 0-0-0 -c backup --previous",
		},
	} {
		t.Run(expectedCause, func(t *testing.T) {
			f := newFixture(t, 1, 2)
			f.setBehavior(c.behavior, "0-0")
			f.advanceTime(4 * time.Minute)
			f.assertRepairs(nil)
			f.advanceTime(time.Hour)
			f.assertRepairs(nil, expectedCause)
			f.assertOneReport("0-0: ", c.expected)

			f.setSilence("0-0", time.Hour)
			assert.Equal(t, "NeedsIntervention under a silence", f.diagnose().SkippedRepairs[0].NeedsIntervention, false)
		})
	}
}

func TestCauseThatHostsShareGetsOneReportAndNoRestart(t *testing.T) {
	for expectedCause, c := range map[string]struct {
		behavior serverBehavior
		expected string
	}{
		"keeper-down":   {sessionExpired, "ZooKeeper at zk.example.com:2181"},
		"metadata-lost": {metadataLost, "`SYSTEM RESTORE REPLICA db.table`"},
		"probe-failed":  {newServingBehavior(safetytest.DenyAccess), "wrong password"},
	} {
		t.Run(expectedCause, func(t *testing.T) {
			f := newFixture(t, 4, 2)
			f.Installation.ZooKeeperAddresses = []string{"zk.example.com:2181"}
			for shard := range 4 {
				f.setBehavior(c.behavior, fmt.Sprintf("%d-0", shard), fmt.Sprintf("%d-1", shard))
			}
			f.advanceTime(20 * time.Minute)
			f.assertRepairs(nil, expectedCause)
			f.assertOneReport("0-0, 0-1, 1-0 and 5 more: ", c.expected)
		})
	}
}

func TestCrashingCanaryIsReportedWithTheUndoCommand(t *testing.T) {
	builder := safetytest.NewCHI(2).With("a", safetytest.EnterCrashLoop).Evaluate()
	rec := &record.Record{Current: &record.Rollout{
		Kind: record.Upgrade, State: record.Halted, Hosts: []record.Host{{Name: "a", Phase: record.Failed}},
	}}
	diagnosis := heal.Diagnose(builder.Installation, rec, builder.Policy)
	assert.Empty(t, "repairs", diagnosis.Repairs)
	assert.Contains(t, diagnosis.Faults[0], "kubectl logs a-0", "--previous", "`rollout undo chi/events`")
}

func TestScaleUpWaitsForTheThreshold(t *testing.T) {
	f := newFixture(t, 1, 2)
	f.With("0-0", safetytest.ScaleToZero)
	f.Host("0-0").StatefulSet.ScaledToZeroTime = f.Installation.Now.Add(-15 * time.Second)
	assert.Contains(t, f.diagnose().Faults[0], "a scale-up is due in 4m45s")
	f.advanceTime(6 * time.Minute)
	f.assertRepairs([]string{"scale-up 0-0 at 4m45s"})
}

func TestInstallationThatStaysInDeletionIsReported(t *testing.T) {
	f := newFixture(t, 1, 2)
	f.Installation.Operator.Status, f.Installation.Operator.LastProgressTime = safety.Deleting, f.Installation.Now
	f.advanceTime(4 * time.Minute)
	f.assertRepairs(nil)
	f.With("0-0", safetytest.RemoveStatefulSet, safetytest.RemovePod)
	f.advanceTime(2 * time.Minute)
	f.assertRepairs(nil, "deleting")
	f.assertOneReport("chi/events is being deleted", "finalizers")
}

func TestMissingServiceOrConfigMapTriggersOneReconcile(t *testing.T) {
	for name, removeObject := range map[string]safetytest.Change{
		"Service":   func(h *safety.Host, _ time.Time) { h.ServiceMissing = true },
		"ConfigMap": safetytest.SetMounts(safety.Mounts{Missing: "ConfigMap common", LacksGeneratedConfigMap: true}),
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1, 2)
			f.WithAll(removeObject)
			f.advanceTime(time.Minute)
			f.assertRepairs([]string{"recreate 0-0 at 0s"})
		})
	}
}

func TestNoReconcileIsTriggeredWhileItWouldChangeASilencedHost(t *testing.T) {
	f := newFixture(t, 2, 2)
	f.With("0-0", safetytest.RemoveStatefulSet, safetytest.RemovePod).With("1-0", safetytest.ExcludeFromServices)
	f.setSilence("1-0", time.Hour)
	f.advanceTime(time.Minute)
	f.assertRepairs(nil, "silenced")
}

func TestReplicaWhoseTablesAreBecomingWritableIsNotRestarted(t *testing.T) {
	f := newFixture(t, 1, 2)
	for readOnlyCount := 10; readOnlyCount > 0; readOnlyCount-- {
		f.setBehavior(newServingBehavior(func(h *safety.Host, _ time.Time) {
			h.ProbeResult.ReplicaStatuses = nil
			for i := range readOnlyCount {
				status := safety.ReplicaStatus{Table: fmt.Sprint("db.t", i), ReadOnly: true}
				h.ProbeResult.ReplicaStatuses = append(h.ProbeResult.ReplicaStatuses, status)
			}
		}), "0-0")
		f.advanceTime(2 * time.Minute)
	}
	f.assertRepairs(nil)
}
