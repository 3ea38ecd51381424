package rollout

import (
	"cmp"
	"fmt"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// windowMarginPercent is added to a host's expected duration, since half of its restarts take longer than the median.
const windowMarginPercent = 25

// enforceWindow blocks the pending hosts that are not expected to finish by --until, and stops the run once that
// is all of them.
func (r *Run) enforceWindow() {
	p, until := r.progress, r.progress.Settings.Until
	pendingCount := p.counts[record.Pending]
	if until.IsZero() || pendingCount == 0 || r.isStopping() {
		return
	}
	remaining := until.Sub(r.now)
	if remaining > 0 && r.blockLateHosts(remaining) < r.CountUndeletedHosts() {
		return
	}
	reason := fmt.Sprintf("no other host is expected to finish by %s, the end of the window",
		until.UTC().Format(time.RFC3339))
	if failedCount := p.counts[record.Failed]; failedCount > 0 { // CI must not take it for a planned stop
		r.halt(record.StopHostFailed, fmt.Sprintf("%d failed, and %s", failedCount, reason))
		return
	}
	r.stopRun(record.Paused, record.StopWindowEnded, reason)
}

// blockLateHosts blocks each pending host that is not in flight and needs more than remaining. It returns their count.
func (r *Run) blockLateHosts(remaining time.Duration) int {
	var maxMeasured time.Duration // stands in for a host that has no history
	for i := range r.progress.Hosts {
		maxMeasured = max(maxMeasured, r.progress.Hosts[i].Duration)
	}
	lateCount, hasLateMember := 0, false
	// Keeper's leader is the last, and must not go before a member that is left for the next window.
	for _, entry := range sortPendingHosts(r.installation, r.Rollout()) {
		_, h := r.installation.FindHost(entry.Name)
		if h == nil || r.inFlight[entry.Name] {
			continue
		}
		required := cmp.Or(entry.ExpectedDuration, maxMeasured) * (100 + windowMarginPercent) / 100
		if required > remaining || hasLateMember && h.Role() == safety.Leader {
			r.scheduler.backoffs[entry.Name] = hostBackoff{cause: safety.NewWindowTooShort()}
			hasLateMember = hasLateMember || h.IsMember
			lateCount++
		}
	}
	return lateCount
}
