package heal

import (
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// maxHostsPerRun limits the number of repairs in one of the healer's rollouts.
const maxHostsPerRun = 16

// RepairOptions configures PlanRepairs and ExecuteRepairs.
type RepairOptions struct {
	Policy   safety.Policy
	OnlyHost string // if not empty, only this host is repaired
	// IsConfirmed limits the repairs to those that the user has confirmed. It is nil if none needs a confirmation.
	IsConfirmed func(Repair) bool
	// Generation is the spec's generation when the caller decided to repair. ExecuteRepairs does not
	// trigger a reconcile at a later generation, because that would cancel the edit's own reconcile.
	Generation int64
	OnRepair   func(Repair) // called by ExecuteRepairs before each repair
}

// Plan is the set of repairs to execute next. The others are diagnosed again afterwards.
type Plan struct {
	Repairs []Repair
	// Rollout executes Repairs. It is nil for the repairs that are single writes, such as ScaleUp.
	Rollout *record.Rollout
	// RunOptions is set if Rollout is the healer's own, which is not recorded.
	// Otherwise Rollout is the record's Current, not a copy: its run finishes the hosts
	// in flight, and must be stopped at once with StopState and StopReason.
	RunOptions *rollout.RepairOptions
	StopState  record.State
	StopReason string
	// SilencedHosts must be passed to Run.SkipHosts, because a run also cleans up the hosts that it does not restart.
	SilencedHosts []string
}

// PlanRepairs selects the repairs to execute next, and builds the rollout that executes them.
// It is pure, and assumes that no live run holds the lock.
func PlanRepairs(installation *safety.Installation, rec *record.Record, options RepairOptions) Plan {
	plan := selectRepairs(installation, rec, options)
	for _, silence := range rec.Healing.ListSilences(installation.Now) {
		plan.SilencedHosts = append(plan.SilencedHosts, silence.Host)
	}
	return plan
}

func selectRepairs(installation *safety.Installation, rec *record.Record, options RepairOptions) Plan {
	due := listDueRepairs(installation, rec, options)
	if removals := filterRepairs(due, RemoveSuppression, RemoveAnnotation); len(removals) > 0 {
		return Plan{Repairs: removals}
	}
	// A scale-up goes next: it is a single write, and the other repairs may depend on its host.
	if scaleUps := filterRepairs(due, ScaleUp); len(scaleUps) > 0 {
		return Plan{Repairs: scaleUps}
	}
	deletes, finishes := filterRepairs(due, Restart, ForceDelete), filterRepairs(due, Finish)
	if !rec.Current.IsResumable() || options.OnlyHost != "" {
		// Every run removes leftover overrides, so the recorded rollout is not needed.
		deletes = append(deletes, finishes...)
	}
	// Deletes precede finishes, which may wait for a host that is loading.
	if len(deletes) > 0 {
		return planRestart(installation, rec, options.Policy, deletes[:min(len(deletes), maxHostsPerRun)])
	}
	if len(finishes) > 0 {
		return planFinish(rec.Current, finishes)
	}
	return Plan{Repairs: due[:min(len(due), 1)]} // Recreate or Requeue: one reconcile covers all hosts
}

func listDueRepairs(installation *safety.Installation, rec *record.Record, options RepairOptions) []Repair {
	return slices.DeleteFunc(Diagnose(installation, rec, options.Policy).Repairs, func(r Repair) bool {
		isOtherHost := options.OnlyHost != "" && r.Host != options.OnlyHost
		return isOtherHost || options.IsConfirmed != nil && !options.IsConfirmed(r)
	})
}

// filterRepairs returns the repairs that have one of the actions.
func filterRepairs(repairs []Repair, actions ...Action) []Repair {
	return slices.DeleteFunc(slices.Clone(repairs), func(r Repair) bool { return !slices.Contains(actions, r.Action) })
}

func planFinish(r *record.Rollout, repairs []Repair) Plan {
	plan := Plan{Repairs: repairs, Rollout: r, StopState: r.State, StopReason: r.Reason}
	if r.State == record.Running {
		plan.StopState = record.Paused
		plan.StopReason = "its process died; the healer finished the hosts that were in flight"
	}
	return plan
}

func planRestart(installation *safety.Installation, rec *record.Record, policy safety.Policy, repairs []Repair) Plan {
	r := &record.Rollout{
		Kind: record.Restart, State: record.Running, Started: installation.Now,
		Generation: installation.Generation, Soaked: true, Settings: record.DefaultSettings(),
	}
	r.Settings.Policy = getRepairPolicy(installation, policy)
	// A blocked host ends the run within a minute, and is then diagnosed again.
	r.Settings.BlockedTimeout = min(time.Minute, max(policy.NotReadyTimeout, minBackoff))
	for _, repair := range filterRepairs(repairs, Restart, ForceDelete) {
		_, h := installation.FindHost(repair.Host)
		entry := record.Host{Name: h.Name, PodUID: h.Pod.UID}
		if repair.Action == ForceDelete {
			entry.Phase, entry.Started, entry.WasDown = record.Stopping, installation.Now, true
		}
		r.Hosts = append(r.Hosts, entry)
	}
	r.MaxUnavailable = max(1, len(r.Hosts))
	skipCleanup := make(map[string]bool)
	if rec.Current.IsResumable() {
		for _, entry := range rec.Current.Hosts {
			skipCleanup[entry.Name] = entry.Phase == record.Stopping || entry.Phase == record.Failed
		}
	}
	return Plan{Repairs: repairs, Rollout: r, RunOptions: &rollout.RepairOptions{SkipCleanup: skipCleanup}}
}
