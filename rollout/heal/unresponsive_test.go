package heal_test

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/heal"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestServerThatMayBeHungIsAFaultWithoutARepair(t *testing.T) {
	builder := safetytest.NewCHI(2).With("a", safetytest.StartNewPod, safetytest.MarkReady).Advance(time.Minute).
		With("a", safetytest.MarkNotReady).Advance(10 * time.Minute).Evaluate()
	diagnosis := heal.Diagnose(builder.Installation, new(record.Record), builder.Policy)
	assert.Equal(t, "fault count", len(diagnosis.Faults), 1)
	assert.Empty(t, "repairs", diagnosis.Repairs)
}
