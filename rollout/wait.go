package rollout

import (
	"fmt"
	"slices"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/host"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// maxReportedBlockedHosts limits the size of Waits, which is stored in the record.
const maxReportedBlockedHosts = 5

// setWaitReason sets what the rollout as a whole is waiting for.
func (r *Run) setWaitReason(reason string) {
	if r.wait.Reason != reason {
		r.wait = record.Wait{Reason: reason, Since: r.now}
	}
}

// Waits returns what the run is waiting for: as a whole, for each host in flight, and for the first blocked hosts.
func (r *Run) Waits() []record.Wait {
	var waits []record.Wait
	if r.wait.Reason != "" {
		waits = append(waits, r.wait)
	}
	isCurrent := r.installation != nil && r.installation.Stale == ""
	if err := r.getRetriedError(); isCurrent && err != nil {
		waits = append(waits, record.Wait{Reason: "paused: " + kube.FormatCause(err)})
	}
	for _, h := range r.hostRuns {
		if wait := h.state.Wait(); wait.Reason != "" {
			waits = append(
				waits,
				record.Wait{Host: h.state.Name, Phase: string(h.state.Phase), Reason: wait.Reason, Since: wait.Since},
			)
		}
	}
	if blocked := r.scheduler.blockedHosts; isCurrent && !r.isStopping() {
		for _, b := range blocked[:min(len(blocked), maxReportedBlockedHosts)] {
			waits = append(waits, record.Wait{Host: b.name, Reason: "blocked by " + b.cause.String()})
		}
	}
	return waits
}

// checkBlockedTimeout halts a run in which every remaining host is blocked. While a block
// is transient the timer is paused and not reset, or a crash loop would reset it forever.
func (r *Run) checkBlockedTimeout() {
	blocked := slices.Clip(r.scheduler.blockedHosts)
	for _, h := range r.hostRuns {
		switch backoff, isRetry := r.scheduler.backoffs[h.state.Name]; {
		case h.state.Phase == host.TerminationBlocked:
			blocked = append(blocked, blockedHost{h.state.Name, *h.state.Cause})
		case h.state.Phase.IsPrecheck() && isRetry:
			blocked = append(blocked, blockedHost{h.state.Name, backoff.cause})
		default:
			return
		}
	}
	isPermanent := len(r.hostRuns) == 0
	for _, b := range blocked {
		// Here only blocked hosts consume a disruption budget, so it will not recover.
		if b.cause.Persistence == safety.Transient && b.cause.Rule != safety.BudgetRule {
			return
		}
		isPermanent = isPermanent && b.cause.Persistence == safety.Permanent
	}
	if len(blocked) == 0 || !r.addBlockedTime() && !isPermanent {
		return
	}
	reason := blocked[0].cause.DescribeBlock(blocked[0].name)
	if len(blocked) > 1 {
		reason += fmt.Sprintf(" (and %d more)", len(blocked)-1)
	}
	r.halt(record.StopBlocked, reason)
}

// addBlockedTime counts this step as blocked, and reports whether --blocked-timeout has expired.
func (r *Run) addBlockedTime() bool {
	r.blockedDuration += r.elapsed
	return r.blockedDuration >= r.progress.Settings.BlockedTimeout
}

// waitIfBlocked reports whether result blocks the rollout as a whole, and halts it if waiting will not help.
func (r *Run) waitIfBlocked(result safety.RuleResult) bool {
	if result.IsPermitted() {
		return false
	}
	r.setWaitReason("waiting: " + result.Evidence)
	if result.Persistence == safety.Permanent || result.Persistence == safety.Indeterminate && r.addBlockedTime() {
		r.halt(record.StopBlocked, result.DescribeWithFix())
	}
	return true
}
