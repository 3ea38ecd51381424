package safety_test

import (
	"testing"
	"time"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func fillDisk(h *Host, _ time.Time) { h.ProbeResult.DiskFull = true }

func deleteService(h *Host, _ time.Time) { h.StatefulSet.Service, h.ServiceMissing = h.Name, true }

func TestReplicaWithAFullDiskOrNoServiceIsNoPeer(t *testing.T) {
	assertRule(t, PeerBehind, []ruleCase{
		{"full disk", NewCHI(2).With("b", fillDisk), expectDenied(Indeterminate, "b is Degraded (its data disk is full")},
		{"no Service", NewCHI(2).With("b", deleteService), expectDenied(Indeterminate, "its Service b is gone")},
		{"a third replica serves", NewCHI(3).With("b", fillDisk, deleteService), allowed},
	})
}

func TestReplicaWithAFullDiskOrNoServiceIsNotRestarted(t *testing.T) {
	assertRule(t, CannotReturn, []ruleCase{
		{"full disk", NewCHI(2).With("a", fillDisk), expectDenied(Indeterminate, "free some space")},
		{"no Service", NewCHI(2).With("a", deleteService), expectDenied(Indeterminate, "restore that Service")},
		{"no Service, and down", NewCHI(2).With("a", deleteService, EnterCrashLoop), allowed},
	})
}

func TestQuorumIsUnknownWhileTheNodesOfItsMembersAreNotReady(t *testing.T) {
	keeper := NewCHK(3).Advance(0).WithAll(MarkNotReady, MarkNodeUnreachable, BreakTunnel).Advance(time.Hour)
	keeper.AssertState(t, "a", Unknown).AssertDown(t, "a", false)
	assert.Equal(t, "quorum", keeper.Installation.Quorum().Status, DecisionUnknown)
	keeper.WithAll(TaintNodeOutOfService).Evaluate()
	assert.Equal(t, "quorum once the nodes are off", keeper.Installation.Quorum().Status, Denied)
}

func TestServerThatStopsRespondingInItsFirstHourIsDescribed(t *testing.T) {
	builder := NewCHI(2).With("a", StartNewPod, MarkReady).Advance(time.Minute).With("a", MarkNotReady)
	result := builder.AssertState(t, "a", Starting).NewRequest("a").EvaluateRule(StartingRule)
	assert.Contains(t, result.Evidence, "was Ready until 2027-01-02T12:01:00Z, and does not respond")
	assert.Contains(t, result.Evidence, "--host a --waive starting --waive peer-behind")
	assert.Equal(t, "fix", result.Fix, "")
}

func TestMemberWithNoServiceVotesButIsNoPeer(t *testing.T) {
	assertRule(t, QuorumRule, []ruleCase{
		{"one of three", NewCHK(3).With("c", deleteService), expectDenied(Indeterminate, "its Service c is gone")},
		{"one of five", NewCHK(5).With("c", deleteService), allowed},
	})
	quorum := NewCHK(3).With("c", deleteService).Evaluate().Installation.Quorum()
	assert.Equal(t, "status", quorum.Status, Allowed)
	assert.Equal(t, "serving count", quorum.ServingCount, 3)
	assert.Equal(t, "disruptions allowed", quorum.DisruptionsAllowed, 0)
}
