package observe

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestIdleIntervalAppliesToAHealthyGroupEvenIfASecretIsForbidden(t *testing.T) {
	builder := safetytest.NewCHI(2).WithAll(safetytest.SetMounts(safety.Mounts{LookupError: "forbidden"}))
	runProberTest(t, builder, func(t *testing.T, f *proberFixture) {
		f.target.idleInterval = time.Minute
		f.startProbing()
		assert.Equal(t, "probes in 10 minutes", f.countProbes(10*time.Minute), 10)
	})
}
