package probe

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestEachNativePortHasItsOwnListenerStatement(t *testing.T) {
	for ports, expected := range map[safety.Ports][]string{
		{Plain: 9000}:               {"SYSTEM STOP LISTEN TCP"},
		{Secure: 9440}:              {"SYSTEM STOP LISTEN TCP SECURE"},
		{Plain: 9000, Secure: 9440}: {"SYSTEM STOP LISTEN TCP", "SYSTEM STOP LISTEN TCP SECURE"},
	} {
		assert.Equal(t, "statements", (&listeners{nativePorts: ports}).formatStatements("STOP"), expected)
	}
}

func TestAsyncInsertsAreVolatileUnlessTheServerFlushesThemAtShutdown(t *testing.T) {
	counters := map[string]uint64{"PendingAsyncInsert": 1, "AsyncInsertQuery": 5}
	assert.Equal(t, "without the flush", newVolatileWrites(counters, drainSettings{}),
		safety.VolatileWrites{PendingAsyncInserts: 1, AsyncInserts: 5})
	assert.Equal(t, "with the flush", newVolatileWrites(counters, drainSettings{flushesAsyncInserts: true}),
		safety.VolatileWrites{})
}
