package rollout

import (
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/host"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// maxRecordedTableNames bounds the table names that the record holds for all hosts in flight. They take at most
// about 200 KiB of the ConfigMap's 1 MiB.
const maxRecordedTableNames = 8000

// progress is a running rollout, indexed by host name and by phase.
type progress struct {
	*record.Rollout
	entries map[string]*record.Host
	counts  map[record.Phase]int
	// revision is incremented by each change that the record needs.
	revision int
}

func newProgress(rollout *record.Rollout) *progress {
	p := &progress{
		Rollout: rollout,
		entries: make(map[string]*record.Host, len(rollout.Hosts)),
		counts:  make(map[record.Phase]int),
	}
	for i := range rollout.Hosts {
		entry := &rollout.Hosts[i]
		p.entries[entry.Name] = entry
		p.counts[entry.Phase]++
	}
	return p
}

func (p *progress) markDirty() { p.revision++ }

func (p *progress) setPhase(entry *record.Host, phase record.Phase) {
	p.counts[entry.Phase]--
	p.counts[phase]++
	entry.Phase = phase
	p.markDirty()
}

func loadHostProgress(entry *record.Host) host.Progress {
	return host.Progress{
		IsStopping: entry.Phase == record.Stopping, OldPodUID: entry.PodUID, Started: entry.Started,
		Baseline: entry.Baseline, RestartCount: entry.RestartCount, WasDown: entry.WasDown,
		NewVersionRan: entry.NewVersionRan, Reverted: entry.Reverted, Message: entry.Message,
	}
}

func (p *progress) storeHostProgress(entry *record.Host, current host.Progress) {
	if current.Baseline.Tables.Len()*(p.MaxUnavailable+p.Settings.MaxFailures) > maxRecordedTableNames {
		current.Baseline.Tables = nil // the state machine keeps them, so only a resume goes without
	}
	if current == loadHostProgress(entry) {
		return
	}
	entry.Started, entry.Baseline, entry.WasDown = current.Started, current.Baseline, current.WasDown
	entry.NewVersionRan, entry.Reverted, entry.Message = current.NewVersionRan, current.Reverted, current.Message
	entry.PodUID = current.OldPodUID
	if current.IsStopping {
		p.setPhase(entry, record.Stopping)
	} else {
		p.setPhase(entry, record.Pending)
	}
}

// isCountedFailure is false for a host that was down before its restart.
func isCountedFailure(entry *record.Host) bool {
	return entry != nil && entry.Phase == record.Failed && !entry.WasDown
}

// getChange returns the zero Change for a plain restart.
func getChange(rollout *record.Rollout, entry *record.Host) record.Change {
	if rollout.Kind == record.Restart || entry == nil {
		return record.Change{}
	}
	return rollout.Changes[entry.ChangeIndex]
}

var endOfTime = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)

// getHostStates returns the states of a host before and after the change. Both are nil for a plain restart.
func getHostStates(rollout *record.Rollout, entry *record.Host) (from, to *safety.DesiredState) {
	change := getChange(rollout, entry)
	if change.To == nil {
		return nil, nil
	}
	from = &safety.DesiredState{Containers: change.From, TemplateHash: entry.PreviousTemplateHash}
	to = &safety.DesiredState{Containers: change.To, TemplateHash: entry.TemplateHash}
	if entry.NeedsConfiguration {
		to.ConfigurationTime = endOfTime // no pod has files that are not published
		if rollout.SpecChange.Configuration == record.ConfigurationPublished {
			to.ConfigurationTime = rollout.SpecChange.ConfigurationTime
		}
	}
	return from, to
}

func isPodReplaced(rollout *record.Rollout, entry *record.Host, h *safety.Host) bool {
	from, to := getHostStates(rollout, entry)
	if entry.Reverted {
		to = from
	}
	return loadHostProgress(entry).IsPodReplaced(h, to)
}

func newSafetyPlan(rollout *record.Rollout) safety.Plan {
	return safety.Plan{
		Policy: rollout.Settings.Policy, Operation: rollout.Kind.Operation(),
		Generation: rollout.Generation, SpecHash: rollout.SpecChange.SpecHash, QuorumRecovery: rollout.QuorumRecovery,
		NodeDrain: newNodeDrain(rollout),
	}
}

// newNodeDrain returns nil unless rollout drains nodes.
func newNodeDrain(rollout *record.Rollout) *safety.NodeDrain {
	if len(rollout.DrainedNodes) == 0 {
		return nil
	}
	drain := new(safety.NodeDrain)
	for i := range rollout.Hosts {
		if entry := &rollout.Hosts[i]; entry.Phase != record.Pending {
			drain.MovedHosts = append(drain.MovedHosts, entry.Name)
		}
	}
	return drain
}

// EstimateRemainingTime extrapolates from the verified hosts. It reports false until there is one.
func EstimateRemainingTime(rollout *record.Rollout, now time.Time) (time.Duration, bool) {
	var (
		durations      []time.Duration
		maxElapsed     time.Duration
		remainingCount int
	)
	for i := range rollout.Hosts {
		switch h := &rollout.Hosts[i]; {
		case h.Phase == record.Verified && !h.Started.IsZero():
			durations = append(durations, h.Ended.Sub(h.Started))
		case h.Phase == record.Stopping:
			maxElapsed = max(maxElapsed, now.Sub(h.Started))
			remainingCount++
		case h.Phase == record.Pending:
			remainingCount++
		}
	}
	if len(durations) == 0 {
		return 0, false
	}
	slices.Sort(durations)
	median := durations[(len(durations)-1)/2] // which a pause or one slow load does not move
	var total time.Duration
	if !rollout.Soaked {
		total = rollout.Settings.Soak
	}
	for doneCount := len(durations); remainingCount > 0; total += median {
		batchSize := max(1, min(rollout.MaxUnavailable, doneCount+1))
		doneCount += batchSize
		remainingCount -= batchSize
	}
	return max(0, total-min(maxElapsed, median)), true
}
