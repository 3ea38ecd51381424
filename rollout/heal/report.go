package heal

import (
	"maps"
	"strings"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// This file holds the log lines, the Events and the counters of an installationReconciler.

// logDedupTTL is how long a logged condition must be absent before it is logged again.
const logDedupTTL = 5 * time.Minute

func (r *installationReconciler) reportRepair(repair Repair) {
	r.logRepair("repairing", repair)
	repair.PostEvent(r.events)
	r.Metrics.getRepairCounter(r.ref, repair.Action).Inc()
	r.startedRepairs = append(r.startedRepairs, repair)
}

// reportOutcomes counts the outcome of each of startedRepairs. err is the error of their execution.
func (r *installationReconciler) reportOutcomes(err error) {
	for _, repair := range r.startedRepairs {
		result, isKnown := r.outcomeByHost[repair.Host]
		switch {
		case isKnown:
		case err != nil:
			result = failed
		case repair.Action == Restart || repair.Action == ForceDelete:
			result = unverified
		default:
			result = succeeded
		}
		r.Metrics.getOutcomeCounter(r.ref, repair.Action, result).Inc()
	}
	r.startedRepairs = nil
	clear(r.outcomeByHost)
}

func (r *installationReconciler) reportSkippedRepair(s SkippedRepair) {
	if !r.shouldLog(s.Cause + "/" + s.Subject) {
		return
	}
	r.logger.Warn("standing down", "cause", s.Cause, "subject", s.Subject, "evidence", s.describe())
	r.Metrics.getSkipCounter(r.ref, s.Cause).Inc()
	if !r.DryRun {
		r.events.RecordEvent(true, "NotHealing", strings.TrimSpace(s.Cause+" "+s.Subject)+": "+s.describe())
	}
}

func (r *installationReconciler) logRepair(message string, repair Repair) {
	r.logger.Info(message, "action", repair.Action, "host", repair.Host, "evidence", repair.Evidence)
}

func (r *installationReconciler) logWait(subject string) {
	if r.shouldLog(subject) {
		r.logger.Info("waiting", "for", subject)
	}
}

// logEvent logs the progress of a repair's run, and updates outcomeByHost.
func (r *installationReconciler) logEvent(e rollout.Event) {
	switch e.Reason {
	case rollout.WaitingForLock:
		r.logger.Info("waiting", "for", "the lock", "evidence", e.Message)
	case rollout.HostStopped, rollout.HostForceDeleted:
		r.logger.Info("waiting", "for", e.Host+" to recover", "evidence", e.Message)
		r.outcomeByHost[e.Host] = unverified
	case rollout.HostDone:
		r.logVerifiedHost(e.Host)
	case rollout.HostDeferred:
		r.logger.Info("not restarted", "host", e.Host, "evidence", e.Message)
		r.outcomeByHost[e.Host] = canceled
	case rollout.HostFailed:
		r.logger.Warn("not recovered", "host", e.Host, "evidence", e.Message)
		r.outcomeByHost[e.Host] = failed
	case rollout.HostKilled, rollout.Caution:
		r.logger.Warn("caution", "host", e.Host, "evidence", e.Message)
	}
}

// logVerifiedHost checks the host's state, because a run also verifies a host that still has an earlier fault.
func (r *installationReconciler) logVerifiedHost(name string) {
	if installation := r.Observer.Installation(r.ref); installation != nil {
		if _, h := installation.FindHost(name); h != nil && h.Health.State == safety.Degraded {
			r.logger.Warn("not recovered", "host", name, "evidence", h.Health.Reason)
			r.outcomeByHost[name] = failed
			return
		}
	}
	r.logger.Info("recovered", "host", name)
	r.outcomeByHost[name] = succeeded
}

// shouldLog records that the condition named key holds now, and reports whether it was absent for logDedupTTL.
func (r *installationReconciler) shouldLog(key string) bool {
	now := r.Client.Now()
	lastSeenTime, wasSeen := r.lastSeenByLogKey[key]
	r.lastSeenByLogKey[key] = now
	if wasSeen && now.Sub(lastSeenTime) <= logDedupTTL {
		return false
	}
	maps.DeleteFunc(r.lastSeenByLogKey, func(_ string, seen time.Time) bool { return now.Sub(seen) > logDedupTTL })
	return true
}
