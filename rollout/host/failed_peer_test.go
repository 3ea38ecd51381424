package host

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// A peer that has failed its verification can still be Healthy, so no rule blocks the restart.
func TestRestartIsCanceledWhenAPeerFailsBeforeTheDelete(t *testing.T) {
	f := newFixture(t, safetytest.NewCHI(2))
	f.input.IsSaved = false
	f.runUntil(RecordingStop)
	f.input.IsSaved, f.input.FailedPeer = true, new(safety.NewFailedPeer(safety.ShardGroup, "b"))
	f.runUntil(Deferred)
	assert.Empty(t, "deletes", f.findActions[DeletePod]())
	assert.Equal(t, "a is in its Services", f.Host("a").Pod.InServices, true)
}
