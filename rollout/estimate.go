package rollout

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// maxDurationSamples is how many of a host's latest restarts its expected duration is the median of.
const maxDurationSamples = 3

// setExpectedDurations sets each host's ExpectedDuration from history, which is newest first. A host that was never
// measured gets the median of the others. It reports false if no host was.
func setExpectedDurations(rollout *record.Rollout, history []*record.Rollout) bool {
	samplesByHost := make(map[string][]time.Duration)
	for _, earlier := range history {
		for _, entry := range earlier.Hosts {
			duration, samples := getMeasuredDuration(earlier, entry), samplesByHost[entry.Name]
			if duration > 0 && len(samples) < maxDurationSamples {
				samplesByHost[entry.Name] = append(samples, duration)
			}
		}
	}
	durations := make(map[string]time.Duration, len(samplesByHost))
	for name, samples := range samplesByHost {
		durations[name] = computeMedian(samples)
	}
	typical := computeMedian(slices.Collect(maps.Values(durations)))
	for i := range rollout.Hosts {
		entry := &rollout.Hosts[i]
		entry.ExpectedDuration = cmp.Or(durations[entry.Name], typical)
	}
	return len(durations) > 0
}

// getMeasuredDuration returns zero unless one run has restarted and verified the host.
func getMeasuredDuration(rollout *record.Rollout, entry record.Host) time.Duration {
	isFormatOne := rollout.ScopeDigest == ""
	if isFormatOne && len(rollout.Actors) == 1 && entry.Phase == record.Verified && !entry.Started.IsZero() {
		return entry.Ended.Sub(entry.Started)
	}
	return entry.Duration
}

// computeMedian sorts durations, and returns the upper median, or zero if there is none.
func computeMedian(durations []time.Duration) time.Duration {
	if len(durations) == 0 {
		return 0
	}
	slices.Sort(durations)
	return durations[len(durations)/2]
}

// estimateDuration returns how long the plan will take, if no host is blocked. It needs setExpectedDurations.
func estimateDuration(installation *safety.Installation, plan *Plan, history []*record.Rollout) time.Duration {
	p := newProgress(plan.Rollout)
	model := scheduleModel{
		rollout: plan.Rollout, verifiedCount: p.counts[record.Verified], isSoaked: p.Soaked || p.QuorumRecovery,
		freeTimes: make(map[safety.GroupID]time.Duration),
	}
	for _, planned := range plan.Entries {
		_, h := installation.FindHost(planned.Host)
		modeled := modeledHost{duration: p.entries[h.Name].ExpectedDuration}
		if !p.QuorumRecovery {
			modeled.groups = installation.GroupIDs(h)
		}
		if installation.Kind == safety.CHI {
			modeled.minReadyTime = p.Settings.MinReadyTime
		}
		model.pending = append(model.pending, modeled)
	}
	for len(model.pending) > 0 || len(model.endTimes) > 0 {
		model.startHosts()
		model.advanceTime()
	}
	if p.Kind == record.Restart || p.Settings.NoWait || p.SpecChange.OutdatedHostCount > 0 {
		return model.now
	}
	return model.now + findReconcileDuration(history)
}

// findReconcileDuration returns how long the operator took after the latest change that one run completed, or zero.
func findReconcileDuration(history []*record.Rollout) time.Duration {
	for _, earlier := range history {
		wasResumed := slices.ContainsFunc(earlier.AuditLog, func(e record.AuditEntry) bool {
			return e.Time.After(earlier.HostsDone)
		})
		if earlier.State == record.Done && earlier.TaskID != "" && !earlier.HostsDone.IsZero() && !wasResumed {
			return earlier.Ended.Sub(earlier.HostsDone)
		}
	}
	return 0
}

// scheduleModel replays the scheduler's limits on the expected durations. Its times are offsets from the start.
type scheduleModel struct {
	rollout       *record.Rollout
	now           time.Duration
	pending       []modeledHost
	endTimes      []time.Duration                  // of the hosts in flight
	freeTimes     map[safety.GroupID]time.Duration // when a group's next host may start; only those after now
	verifiedCount int
	isSoaked      bool
}

type modeledHost struct {
	groups                 []safety.GroupID
	duration, minReadyTime time.Duration
}

func (m *scheduleModel) startHosts() {
	limit := 1
	switch {
	case m.rollout.QuorumRecovery:
		limit = m.rollout.MaxUnavailable
	case m.isSoaked:
		limit = min(m.rollout.MaxUnavailable, m.verifiedCount+1)
	}
	isBusy := func(id safety.GroupID) bool { return m.freeTimes[id] > m.now }
	m.pending = slices.DeleteFunc(m.pending, func(h modeledHost) bool {
		if len(m.endTimes) >= limit || slices.ContainsFunc(h.groups, isBusy) {
			return false
		}
		m.endTimes = append(m.endTimes, m.now+h.duration)
		for _, id := range h.groups {
			m.freeTimes[id] = m.now + h.duration + h.minReadyTime
		}
		return true
	})
}

// advanceTime moves to the next end of a host or of a minimum ready time.
func (m *scheduleModel) advanceTime() {
	m.now = slices.Min(slices.AppendSeq(slices.Clone(m.endTimes), maps.Values(m.freeTimes)))
	inFlightCount := len(m.endTimes)
	m.endTimes = slices.DeleteFunc(m.endTimes, func(end time.Duration) bool { return end <= m.now })
	m.verifiedCount += inFlightCount - len(m.endTimes)
	if !m.isSoaked {
		m.now, m.isSoaked = m.now+m.rollout.Settings.Soak, true
	}
	maps.DeleteFunc(m.freeTimes, func(_ safety.GroupID, free time.Duration) bool { return free <= m.now })
}
