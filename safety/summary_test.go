package safety_test

import (
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestSummarizeShardReportsStateAndDisruptionsAllowed(t *testing.T) {
	for name, c := range map[string]struct {
		given    *Builder
		expected ShardStatus
	}{
		"three replicas":             {NewCHI(3), ShardStatus{ShardFull, 3, 3, 2, false}},
		"one replica":                {NewCHI(1), ShardStatus{ShardFull, 1, 1, 0, false}},
		"one missing":                {NewCHI(2).With("a", RemovePod), ShardStatus{ShardReduced, 1, 2, 0, false}},
		"one excluded from Services": {NewCHI(2).With("a", ExcludeFromServices), ShardStatus{ShardReduced, 1, 2, 0, false}},
		"one undeclared":             {NewCHI(3).With("c", MarkUndeclared), ShardStatus{ShardFull, 2, 2, 1, false}},
		"all read-only":              {NewCHI(2).WithAll(MarkReadOnly), ShardStatus{ShardReduced, 0, 2, 0, true}},
		"none up": {
			NewCHI(2).With("a", EnterCrashLoop).With("b", StartNewPod), ShardStatus{ShardDown, 0, 2, 0, false},
		},
		"none known to be up": {
			NewCHI(2).With("a", EnterCrashLoop).With("b", BreakTunnel), ShardStatus{ShardUnknown, 0, 2, 0, false},
		},
		"stopped":              {NewCHI(2).WithInstallation(setStopped), ShardStatus{ShardStopped, 0, 2, 0, false}},
		"five members":         {NewCHK(5), ShardStatus{ShardFull, 5, 5, 2, false}},
		"four of five members": {NewCHK(5).With("e", RemovePod), ShardStatus{ShardReduced, 4, 5, 1, false}},
		"no quorum":            {NewCHK(3).With("bc", RemovePod), ShardStatus{ShardDown, 1, 3, 0, false}},
		"quorum unknown":       {NewCHK(3).With("bc", BreakTunnel), ShardStatus{ShardUnknown, 1, 3, 0, false}},
		"two leaders":          {NewCHK(3).With("b", SetRole(Leader)), ShardStatus{ShardDown, 3, 3, 0, false}},
		"members not probed":   {NewCHK(3).WithHealthSource(FromProbesOnDemand), ShardStatus{ShardFull, 3, 3, 1, false}},
	} {
		installation := c.given.Evaluate().Installation
		assert.Equal(t, name, installation.SummarizeShard(installation.Shards[0]), c.expected)
	}
}

func TestSharedCauseIsReportedOnce(t *testing.T) {
	const noQuorum = "chk/keeper has no quorum (0 of 3 members serve, and 2 are needed), " +
		"so replicated tables are read-only"
	for name, c := range map[string]struct {
		given    *Builder
		expected []SharedCause
	}{
		"healthy":          {NewCHI(2, 2), nil},
		"unrelated faults": {NewCHI(2, 2).With("a", EnterCrashLoop).With("b", BreakTunnel).With("c", MarkReadOnly), nil},
		"a node": {
			NewCHI(2, 2).With("ac", SetNode("n1"), MarkNodeUnreachable, MarkNotReady),
			[]SharedCause{{"node n1 is not ready", []string{"a", "c"}}},
		},
		"a login": {NewCHI(2).WithAll(DenyAccess), []SharedCause{{"wrong password", []string{"a", "b"}}}},
		"stopped": {NewCHI(2).WithInstallation(setStopped), []SharedCause{{"spec.stop is set", []string{"a", "b"}}}},
		"Keeper": {
			NewCHI(2).WithAll(ExpireSession).WithKeeper(NewCHK(3).WithAll(RemovePod)),
			[]SharedCause{{noQuorum, []string{"a", "b"}}},
		},
		"Keeper, just now": {NewCHI(2).WithKeeper(NewCHK(3).WithAll(RemovePod)), []SharedCause{{noQuorum, nil}}},
		"an external ZooKeeper": {
			NewCHI(2).WithAll(ExpireSession),
			[]SharedCause{
				{"every server has lost its session with ZooKeeper, so replicated tables are read-only", []string{"a", "b"}},
			},
		},
	} {
		assert.Equal(t, name, c.given.Evaluate().Installation.FindSharedCauses(), c.expected, cmpopts.EquateEmpty())
	}
}
