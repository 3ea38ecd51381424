package rollout

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
)

// sequenceTTL is how long a sequence with no unfinished rollout stays resumable. Such a sequence was stopped between
// two installations or was aborted, so nothing reminds its user of it, and a much later command has a new purpose.
const sequenceTTL = 24 * time.Hour

// resumeSequence returns the sequence to record in each rollout, and sets Finished for the entries that it has
// completed. It is zero unless the requests are restarts, since only a restart leaves no other trace on its hosts.
func (q *Sequence) resumeSequence() record.Sequence {
	if q.Selection == "" || len(q.Entries) == 0 || q.Entries[0].Request.Kind != record.Restart {
		return record.Sequence{}
	}
	digest := sha256.Sum256([]byte(q.Selection + "\n" + q.Entries[0].Request.Selector.String()))
	var rollouts []*record.Rollout
	for _, entry := range q.Entries {
		rollouts = append(rollouts, entry.Session.Record.Rollouts()...)
	}
	sequence := selectSequence(hex.EncodeToString(digest[:8]), rollouts, q.client.Now())
	for _, entry := range q.Entries {
		if spec := entry.Session.Observer.EffectiveSpec(entry.Ref); spec != nil {
			entry.Finished = findFinishedRollout(entry.Session.Record, sequence, spec.HashConfiguration())
		}
	}
	return sequence
}

// selectSequence returns the latest sequence of rollouts with key if it is unfinished, and otherwise a new one.
func selectSequence(key string, rollouts []*record.Rollout, now time.Time) record.Sequence {
	latest := record.Sequence{Key: key}
	for _, r := range rollouts {
		if r.Sequence.Key == key && r.Sequence.Started.After(latest.Started) {
			latest.Started = r.Sequence.Started
		}
	}
	isComplete, isActive := false, false
	for _, r := range rollouts {
		if r.Sequence.IsSame(latest) {
			isComplete = isComplete || r.Sequence.IsLast && r.State == record.Done
			isActive = isActive || r.IsResumable() || now.Sub(r.Ended) < sequenceTTL
		}
	}
	if isComplete || !isActive {
		return record.Sequence{Key: key, Started: now}
	}
	return latest
}

// findFinishedRollout returns the completed rollout of sequence, unless its hosts have read another configuration.
func findFinishedRollout(stored *record.Record, sequence record.Sequence, configurationHash string) *record.Rollout {
	rollouts := stored.Rollouts()
	index := slices.IndexFunc(rollouts, func(r *record.Rollout) bool { return r.Sequence.IsSame(sequence) })
	if index < 0 || rollouts[index].State != record.Done || rollouts[index].ConfigurationHash != configurationHash {
		return nil
	}
	return rollouts[index]
}
