package rollout

import (
	"maps"
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/host"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/prepull"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// blockedHostInterval is what each blocked host adds to the interval between two evaluations.
	// Evaluating thousands of blocked hosts at every step would keep a core busy.
	blockedHostInterval = 500 * time.Microsecond
	maxHostBackoff      = 30 * time.Second
)

// scheduler decides which pending hosts start. It performs no I/O.
type scheduler struct {
	progress *progress
	isRepair bool
	backoffs map[string]hostBackoff
	puller   *prepull.Puller // nil if no image is pre-pulled

	blockedHosts      []blockedHost // as of lastEvaluation
	lastEvaluation    time.Time
	lastInFlightCount int
}

// hostBackoff describes a host whose last attempt was canceled.
type hostBackoff struct {
	cause    safety.RuleResult
	until    time.Time
	attempts int
	// The watermark that no peer had reached, and the smallest backlog then.
	watermark      watermark
	backlogEntries int
}

// blockedHost is a host that could have started, and the reason why it did not.
type blockedHost struct {
	name  string
	cause safety.RuleResult
}

func newScheduler(p *progress, isRepair bool) scheduler {
	return scheduler{progress: p, isRepair: isRepair, backoffs: make(map[string]hostBackoff)}
}

// deferHost delays the next attempt of a host in the phase Deferred.
func (s *scheduler) deferHost(state host.State, mark watermark, now time.Time) {
	backoff := hostBackoff{
		cause: *state.Cause, until: now.Add(retryBackoff), attempts: s.backoffs[state.Name].attempts,
		watermark: mark, backlogEntries: state.Backlog.Entries,
	}
	// An attempt that excluded the host from its Services for nothing must not repeat every second.
	if state.WasModified && backoff.cause.Persistence != safety.Transient {
		backoff.until = now.Add(min(retryBackoff<<min(backoff.attempts, 8), maxHostBackoff))
		backoff.attempts++
	}
	s.backoffs[state.Name] = backoff
}

// findFailedPeer derives the block of a host's groups from their failed hosts. It returns nil if there is none.
func (s *scheduler) findFailedPeer(installation *safety.Installation, name string) *safety.RuleResult {
	_, h := installation.FindHost(name)
	if h == nil || s.progress.counts[record.Failed] == 0 {
		return nil
	}
	for _, group := range installation.Groups(h) {
		for _, other := range group.Hosts {
			if other.Name != name && isCountedFailure(s.progress.entries[other.Name]) {
				return new(safety.NewFailedPeer(group.Kind, other.Name))
			}
		}
	}
	return nil
}

// getMaxUnavailable returns the present limit on unavailable hosts. The canary is the only host in flight.
// After it, each verified host raises the limit by one, which doubles it with every batch.
// A repair or a node drain spreads no change, so its limit applies in full after the canary.
func (s *scheduler) getMaxUnavailable() int {
	switch p := s.progress; {
	case p.QuorumRecovery, (s.isRepair || len(p.DrainedNodes) > 0) && p.Soaked:
		return p.MaxUnavailable
	case p.Soaked:
		return min(p.MaxUnavailable, p.counts[record.Verified]+1)
	case p.Canary == "":
		return 1
	}
	return 0
}

// selectHosts returns the hosts to start now, and updates blockedHosts. Each host is evaluated
// with the earlier ones counted as down, and a blocked host never delays a host of another group.
func (s *scheduler) selectHosts(
	installation *safety.Installation, inFlight map[string]bool, unavailableCount int,
) []*record.Host {
	interval := time.Duration(len(s.blockedHosts)) * blockedHostInterval
	if len(inFlight) == s.lastInFlightCount && installation.Now.Sub(s.lastEvaluation) < interval {
		return nil
	}
	s.blockedHosts, s.lastEvaluation, s.lastInFlightCount = nil, installation.Now, len(inFlight)
	limit := s.getMaxUnavailable() - unavailableCount
	if limit <= 0 {
		return nil
	}
	b := batch{
		scheduler:    s,
		installation: installation,
		inFlight:     maps.Clone(inFlight),
		busyGroups:   make(map[safety.GroupID]bool),
	}
	for name := range inFlight {
		if _, h := installation.FindHost(name); h != nil {
			b.occupyGroups(h)
		}
	}
	var selected []*record.Host
	for _, entry := range sortPendingHosts(installation, s.progress.Rollout) {
		if len(selected) == limit {
			break
		}
		if b.tryAdd(entry) {
			selected = append(selected, entry)
		}
	}
	s.lastInFlightCount += len(selected)
	return selected
}

// batch is the working memory of one selectHosts.
type batch struct {
	*scheduler
	installation *safety.Installation
	inFlight     map[string]bool
	busyGroups   map[safety.GroupID]bool
	// isMemberPulling is set if a Keeper member waits only for its images. The leader must not go before it.
	isMemberPulling bool
	// exhaustedBudgets are the disruption budgets behind budgetResult. Counting them for each host would be quadratic.
	exhaustedBudgets []string
	budgetResult     safety.RuleResult
}

// occupyGroups keeps the other hosts of h's groups from starting. A quorum recovery needs them to start together.
func (b *batch) occupyGroups(h *safety.Host) {
	for _, id := range b.installation.GroupIDs(h) {
		b.busyGroups[id] = !b.progress.QuorumRecovery
	}
}

// tryAdd reports whether a pending host may start along with those in flight.
func (b *batch) tryAdd(entry *record.Host) bool {
	_, h := b.installation.FindHost(entry.Name)
	if h == nil {
		b.blockedHosts = append(b.blockedHosts, blockedHost{entry.Name, safety.NewHostRemoved()})
		return false
	}
	isBusy := func(id safety.GroupID) bool { return b.busyGroups[id] }
	if b.inFlight[h.Name] || slices.ContainsFunc(b.installation.GroupIDs(h), isBusy) {
		return false
	}
	if b.isMemberPulling && h.Role() == safety.Leader {
		return false
	}
	result := b.checkHost(entry, h)
	if result.IsPermitted() {
		b.inFlight[h.Name] = true
		b.occupyGroups(h)
		return true
	}
	b.blockedHosts = append(b.blockedHosts, blockedHost{h.Name, result})
	if result.Rule == safety.BudgetRule && h.IsServing() {
		b.exhaustedBudgets, b.budgetResult = h.Budgets, result
	}
	switch isTransient := result.Persistence == safety.Transient; {
	case isTransient && result.Rule == safety.ImagePullRule:
		b.isMemberPulling = b.isMemberPulling || h.IsMember
	case isTransient && h.Role() != safety.Leader:
		for _, group := range b.installation.Groups(h) {
			if group.Kind == safety.EnsembleGroup { // or its leader would go before this member
				b.busyGroups[group.ID] = true
			}
		}
	}
	return false
}

func (b *batch) checkHost(entry *record.Host, h *safety.Host) safety.RuleResult {
	if failedPeer := b.findFailedPeer(b.installation, h.Name); failedPeer != nil {
		return *failedPeer
	}
	backoff := b.backoffs[h.Name]
	if backoff.cause.Persistence == safety.Permanent || b.installation.Now.Before(backoff.until) {
		return backoff.cause
	}
	plan := newSafetyPlan(b.progress.Rollout)
	hasExhaustedBudgets := b.exhaustedBudgets != nil && slices.Equal(h.Budgets, b.exhaustedBudgets)
	if hasExhaustedBudgets && h.IsServing() && !plan.WaivesHost(safety.BudgetRule, h.Name) {
		return b.budgetResult
	}
	result := plan.CheckRestart(b.installation, h.Name, getChange(b.progress.Rollout, entry).To, b.inFlight)
	if !result.IsPermitted() || b.puller == nil {
		return result
	}
	return b.checkImagePull(b.installation, entry)
}

func (s *scheduler) checkImagePull(installation *safety.Installation, entry *record.Host) safety.RuleResult {
	desired := getChange(s.progress.Rollout, entry).To
	return newSafetyPlan(s.progress.Rollout).CheckImagePull(installation, entry.Name, desired, s.puller.Status(entry.Name))
}

// sortPendingHosts returns the pending hosts: those that are down, then the others as planned,
// and Keeper's leader last.
func sortPendingHosts(installation *safety.Installation, rollout *record.Rollout) []*record.Host {
	var down, others, leaders []*record.Host
	for i := range rollout.Hosts {
		entry := &rollout.Hosts[i]
		if entry.Phase != record.Pending {
			continue
		}
		switch _, h := installation.FindHost(entry.Name); {
		case h != nil && rollout.Settings.IsDown(h, installation.Now):
			down = append(down, entry)
		case h != nil && h.Role() == safety.Leader:
			leaders = append(leaders, entry)
		default:
			others = append(others, entry)
		}
	}
	return slices.Concat(down, others, leaders)
}
