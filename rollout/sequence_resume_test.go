package rollout

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestOnlyAnUnfinishedSequenceIsResumed(t *testing.T) {
	now := time.Date(2027, time.January, 2, 0, 0, 0, 0, time.UTC)
	newRollout := func(key string, age time.Duration, state record.State, isLast bool) *record.Rollout {
		started := now.Add(-age)
		return &record.Rollout{
			State: state, Ended: started, Sequence: record.Sequence{Key: key, Started: started, IsLast: isLast},
		}
	}
	const recent, old = time.Hour, sequenceTTL + time.Hour
	for name, c := range map[string]struct {
		rollouts    []*record.Rollout
		expectedAge time.Duration // zero for a new sequence
	}{
		"no rollout":                   {nil, 0},
		"killed between installations": {[]*record.Rollout{newRollout("a", recent, record.Done, false)}, recent},
		"the same, past the TTL":       {[]*record.Rollout{newRollout("a", old, record.Done, false)}, 0},
		"halted, past the TTL":         {[]*record.Rollout{newRollout("a", old, record.Halted, true)}, old},
		"another command":              {[]*record.Rollout{newRollout("b", recent, record.Done, false)}, 0},
		"complete": {
			[]*record.Rollout{newRollout("a", recent, record.Done, false), newRollout("a", recent, record.Done, true)}, 0,
		},
		"unfinished, after a complete one": {
			[]*record.Rollout{newRollout("a", 2*recent, record.Done, true), newRollout("a", recent, record.Done, false)},
			recent,
		},
	} {
		assert.Equal(t, name, now.Sub(selectSequence("a", c.rollouts, now).Started), c.expectedAge)
	}
}

func TestChangedConfigurationRequeuesAFinishedInstallation(t *testing.T) {
	sequence := record.Sequence{Key: "a", Started: time.Unix(1, 0)}
	done := &record.Rollout{State: record.Done, Sequence: sequence, ConfigurationHash: "old"}
	stored := &record.Record{Current: &record.Rollout{State: record.Done}, History: []*record.Rollout{done}}

	assert.Equal(t, "finished with the same hash", findFinishedRollout(stored, sequence, "old") == done, true)
	assert.Equal(t, "finished with another hash", findFinishedRollout(stored, sequence, "new") != nil, false)
}
