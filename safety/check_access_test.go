package safety_test

import (
	"testing"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestMissingStatefulSetAdvisesHealOnlyIfTheOperatorIsNotSuspended(t *testing.T) {
	for isSuspended, expected := range map[bool]string{false: "clickhouse heal", true: "remove it from the spec"} {
		b := NewCHI(2).WithAll(RemoveStatefulSet).WithOperator(Operator{Status: Completed, Suspended: isSuspended}).Evaluate()
		name := b.Installation.Shards[0].Hosts[0].Name
		assert.Contains(t, b.NewRequest(name).EvaluateRule(CannotReturn).Fix, expected)
	}
}

func TestRejectedTunnelsBlockOnlyIfNoHostCanBeProbed(t *testing.T) {
	b := NewCHI(2)
	for i, h := range b.Installation.Shards[0].Hosts {
		h.ProbeResult.Failure, h.ProbeResult.Error, h.ProbeResult.TunnelRejected = TransportError, "no tunnel", true
		first := CheckRestart(b.Evaluate().Installation, b.Policy)[0]
		assert.Equal(t, "blocked by connect", first.Name == "connect" && first.Severity == Blocker, i == 1)
	}
}
