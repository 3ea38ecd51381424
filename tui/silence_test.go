package tui

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestSummaryShowsTheActiveSilencesWithActorAndReason(t *testing.T) {
	f := newFixture(2, 2)
	current := f.buildFrame()
	current.rollouts = map[safety.Ref]rolloutProgress{f.chi.Ref: {healing: record.Healing{
		Silences: map[string]record.Silence{
			"":  {EndTime: now.Add(time.Hour), Actor: "ann", Reason: "new\x1b[2Jdisk"},
			"a": {Host: "a", EndTime: now.Add(time.Hour)},
			"b": {Host: "b", EndTime: now.Add(-time.Hour)},
		},
	}}}
	m := newTestModel(t, newOptions(), current, 120, 24)
	pressKeys(m, "\n")
	assert.Matches(t, getScreenText(m), `Healer +healing is silenced until \S+ by ann: new\S+\[2Jdisk \(and 1 more\)`)
}
