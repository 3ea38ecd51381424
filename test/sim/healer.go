package sim

import (
	"maps"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/heal"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
)

// runHealer runs one reconcile of a healer that works concurrently with the user, and schedules the next.
func (s *simulation) runHealer(o *observer) {
	scheduleNext := func(error) {
		o.onChange = func() {}
		s.scheduleAfter(s.drawDuration(time.Second, time.Minute), func() { s.runHealer(o) })
	}
	if s.locked || s.isAPIDown() {
		scheduleNext(nil)
		return
	}
	installation := o.takeSnapshot()
	plan := heal.PlanRepairs(installation, &s.record, heal.RepairOptions{Policy: s.waiveDisabledRule(o.policy)})
	if plan.Rollout == nil { // the simulation does not model the repairs that are single writes
		scheduleNext(nil)
		return
	}
	for _, repair := range plan.Repairs {
		s.logf(repair.Host, userLine, "heal: %s", repair.Action)
	}
	maps.Copy(s.record.Healing.Attempts, heal.CountAttempts(installation, s.record.Healing, plan.Repairs...))
	p := &process{observer: o, isHealer: true, unrecorded: plan.RunOptions != nil, onExit: scheduleNext}
	r := plan.Rollout.Clone()
	r.State = record.Running
	p.startRun(r, plan.RunOptions)
	p.run.SkipHosts(plan.SilencedHosts)
	if plan.RunOptions == nil {
		p.run.Stop(plan.StopState, plan.StopReason)
	}
}
