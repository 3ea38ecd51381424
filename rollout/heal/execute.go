package heal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/util/retry"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// taskIDPrefix begins the spec.taskID of each reconcile that a repair triggers.
const taskIDPrefix = kube.ComponentName + "-heal-"

type repairExecutor struct {
	*rollout.Session
	options RepairOptions
}

// ExecuteRepairs takes the installation's lock, and then plans repairs and executes that plan.
func ExecuteRepairs(ctx context.Context, session *rollout.Session, options RepairOptions) error {
	if err := session.Lock(ctx); err != nil {
		return err
	}
	installation := session.Observer.Installation(session.Ref)
	if installation == nil {
		return observe.NewDeletedError(session.Ref)
	}
	e := repairExecutor{session, options}
	plan := PlanRepairs(installation, session.Record, options)
	if plan.Rollout != nil {
		return e.runPlan(ctx, installation, plan)
	}
	for _, repair := range plan.Repairs {
		execute := e.triggerReconcile
		switch repair.Action {
		case ScaleUp:
			execute = e.scaleUp
		case RemoveSuppression:
			execute = e.removeSuppression
		case RemoveAnnotation:
			execute = e.removeAnnotation
		}
		if err := execute(ctx, repair); err != nil {
			return err
		}
	}
	return nil
}

func (e repairExecutor) removeSuppression(ctx context.Context, repair Repair) error {
	e.options.OnRepair(repair)
	return e.RemoveUnusedSuppression(ctx)
}

func (e repairExecutor) removeAnnotation(ctx context.Context, repair Repair) error {
	installation, err := e.Observer.ReadUncached(ctx, e.Ref, repair.Host)
	if err != nil || !e.isStillDue(installation, repair) {
		return err
	}
	e.options.OnRepair(repair)
	_, h := installation.FindHost(repair.Host)
	return e.Editor().RemoveStaleExclusion(ctx, h.Pod)
}

// scaleUp sets a StatefulSet to one replica, if an uncached read shows that repair is still due.
func (e repairExecutor) scaleUp(ctx context.Context, repair Repair) error {
	recorded := false
	// A late write of the StatefulSet's status causes a conflict too, which must not count as an attempt.
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		installation, err := e.Observer.ReadUncached(ctx, e.Ref, repair.Host)
		if err != nil || !e.isStillDue(installation, repair) {
			return err
		}
		if !recorded {
			if err := e.recordAttempts(ctx, installation, repair); err != nil {
				return err
			}
			recorded = true
		}
		_, h := installation.FindHost(repair.Host)
		return e.Editor().ScaleUp(ctx, h)
	})
}

// triggerReconcile writes spec.taskID, if an uncached read of every host shows that repair is still due.
func (e repairExecutor) triggerReconcile(ctx context.Context, repair Repair) error {
	installation, err := e.Observer.ReadUncached(ctx, e.Ref, "")
	if err != nil || installation.Generation != e.options.Generation || !e.isStillDue(installation, repair) {
		return err
	}
	if err := e.recordAttempts(ctx, installation, repair); err != nil {
		return err
	}
	taskID := fmt.Sprint(taskIDPrefix, installation.Now.UnixMilli())
	return e.TriggerReconcile(ctx, installation.Generation, taskID)
}

func (e repairExecutor) isStillDue(installation *safety.Installation, repair Repair) bool {
	return slices.ContainsFunc(listDueRepairs(installation, e.Record, e.options), repair.hasSameActionAndHost)
}

func (e repairExecutor) runPlan(ctx context.Context, installation *safety.Installation, plan Plan) error {
	if err := e.recordAttempts(ctx, installation, plan.Repairs...); err != nil {
		return err
	}
	preempt := e.newPreemptionHook(plan)
	beforeStep := func(run *rollout.Run) {
		run.SkipHosts(plan.SilencedHosts)
		preempt(run)
	}
	if plan.RunOptions == nil {
		// The hosts of a recorded rollout are verified with its own waivers, --max-lag and --probe.
		settings := plan.Rollout.Settings
		restorePolicy := e.Observer.OverridePolicy(e.Ref, settings.Policy, settings.PodStatusOnly)
		defer restorePolicy()
		return ignoreStoppedError(e.RunRollout(ctx, plan.Rollout, func(run *rollout.Run) {
			run.Stop(plan.StopState, plan.StopReason)
			beforeStep(run)
		}))
	}
	err := ignoreStoppedError(e.RunRepair(ctx, plan.Rollout, plan.RunOptions, beforeStep))
	if errors.Is(err, record.ErrLost) {
		return err
	}
	return cmp.Or(err, e.revertAttempts(ctx, plan.Rollout))
}

// ignoreStoppedError drops the error of a run that left unfinished hosts. The next diagnosis finds them.
func ignoreStoppedError(err error) error {
	if _, stopped := errors.AsType[*rollout.StoppedError](err); stopped {
		return nil
	}
	return err
}

// newPreemptionHook returns a hook that ends plan's run when other repairs become due,
// so that a host that loads for 30 minutes does not delay them.
func (e repairExecutor) newPreemptionHook(plan Plan) func(*rollout.Run) {
	var lastCheckTime time.Time
	return func(run *rollout.Run) {
		if time.Since(lastCheckTime) < diagnosisInterval || run.CountUndeletedHosts() > 0 {
			return
		}
		lastCheckTime = time.Now()
		installation := e.Observer.Installation(e.Ref)
		if installation != nil && (e.blocksOwnRepair(installation, plan) || e.blocksLinkedRepair(installation, plan)) {
			run.Release()
		}
	}
}

// blocksOwnRepair reports whether installation has a due repair that plan's run does not execute.
func (e repairExecutor) blocksOwnRepair(installation *safety.Installation, plan Plan) bool {
	return slices.ContainsFunc(listDueRepairs(installation, e.Record, e.options), func(due Repair) bool {
		if slices.ContainsFunc(plan.Repairs, func(r Repair) bool { return r.Host == due.Host }) {
			return false
		}
		if due.Action != Finish {
			return true
		}
		// A run removes leftover overrides itself, except those of a resumable rollout other than its own.
		_, h := installation.FindHost(due.Host)
		return plan.RunOptions != nil && e.Record.Current.IsResumable() && h.Health.State == safety.Healthy
	})
}

// blocksLinkedRepair reports whether plan's run waits for a Starting host while its lock blocks
// a repair of a linked installation. A ClickHouse host may need that Keeper to finish starting.
func (e repairExecutor) blocksLinkedRepair(installation *safety.Installation, plan Plan) bool {
	isStarting := func(r Repair) bool {
		_, h := installation.FindHost(r.Host)
		return h != nil && h.Health.State == safety.Starting
	}
	needsRepair := func(linked *safety.Installation) bool {
		return len(Diagnose(linked, new(record.Record), e.options.Policy).Repairs) > 0
	}
	return slices.ContainsFunc(plan.Repairs, isStarting) &&
		slices.ContainsFunc(slices.Concat(installation.Keepers, installation.Clients), needsRepair)
}

// recordAttempts stores the attempt counts and calls OnRepair. It runs before the repairs,
// so that a healer that is killed during one never exceeds maxAttempts.
func (e repairExecutor) recordAttempts(
	ctx context.Context, installation *safety.Installation, repairs ...Repair,
) error {
	detailed := slices.Clone(repairs)
	for i, repair := range repairs {
		if repair.Action == Restart {
			_, h := installation.FindHost(repair.Host)
			detailed[i].Evidence += "\n" + describePod(ctx, e.Editor().Client, e.Ref.Namespace, h.Pod)
		}
	}
	if counted := CountAttempts(installation, e.Record.Healing, detailed...); len(counted) > 0 {
		err := e.Store().Modify(ctx, func(rec *record.Record) error {
			rec.Healing.Attempts = mergeAttempts(rec.Healing.Attempts, counted, installation.Now)
			return nil
		})
		if err != nil {
			return err
		}
	}
	for _, repair := range repairs {
		e.options.OnRepair(repair)
	}
	return nil
}

// revertAttempts restores the attempt counts of r's hosts that were never stopped, for example because
// they were Ready at the check before the delete. Three such attempts must not exhaust maxAttempts.
func (e repairExecutor) revertAttempts(ctx context.Context, r *record.Rollout) error {
	var keys []string
	installation := e.Observer.Installation(e.Ref)
	// A read-only host still serves, so even a canceled restart may have excluded it and stopped its listeners.
	mayHaveBeenDrained := func(name string) bool {
		if installation == nil {
			return false
		}
		_, h := installation.FindHost(name)
		return h != nil && h.IsReadOnly()
	}
	for _, entry := range r.Hosts {
		if entry.Phase == record.Pending && !mayHaveBeenDrained(entry.Name) {
			keys = append(keys, formatAttemptsKey(Restart, entry.Name))
			e.Report(rollout.Event{
				Time: e.Store().Client.Now(), Reason: rollout.HostDeferred, Host: entry.Name,
				Message: "the check before the delete did not require or allow a restart; the attempt is not counted",
			})
		}
	}
	if len(keys) == 0 {
		return nil
	}
	return e.Store().Modify(ctx, func(rec *record.Record) error {
		for _, key := range keys {
			// A stored count of 0 means that --silence has reset it in the meantime.
			if previous := e.Record.Healing.Attempts[key]; previous.Count > 0 && rec.Healing.Attempts[key].Count > 0 {
				rec.Healing.Attempts[key] = previous
			} else {
				delete(rec.Healing.Attempts, key)
			}
		}
		return nil
	})
}
