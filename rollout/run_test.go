package rollout

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// labelRejectingCluster implements only what an abort needs, and fails every write of a pod's label.
type labelRejectingCluster struct {
	Cluster
	installation *safety.Installation
}

func (c labelRejectingCluster) ReadUncached(context.Context, string) (*safety.Installation, error) {
	return c.installation, nil
}

func (labelRejectingCluster) SetServiceMembership(context.Context, *safety.Pod, bool) error {
	return errors.New("the webhook is down")
}

func (labelRejectingCluster) SaveRollout(context.Context, *record.Rollout) error { return nil }

func TestAbortEndsIfItsCleanupKeepsFailing(t *testing.T) {
	b := safetytest.NewCHI(2).With("a", safetytest.ExcludeFromServices)
	plan, err := buildTestPlan(b, func(*PlanOptions) {})
	assert.NoError(t, err)
	run := NewRun(labelRejectingCluster{installation: b.Installation}, plan.Rollout, nil, func(Event) {})
	run.Abort("by the user")
	for range time.Hour / time.Second {
		for _, task := range run.Step(b.Advance(time.Second).Installation) {
			task(t.Context())()
		}
	}
	assert.Equal(t, "IsFinished", run.IsFinished(), true)
	assert.ErrorContains(t, run.Err(), "a is blocked by timeout: phase CleaningUp", "the webhook is down")
}
