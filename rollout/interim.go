package rollout

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// An interim restart is a `rollout restart --host` while a change is paused or halted. The change stays the record's
// current rollout, and lists the restart in its audit log. The restart's progress is not recorded, as the healer's is
// not: if its process is killed, any later run removes its overrides.

// isInterimRestart reports whether options restart named hosts while current is a stopped change.
func isInterimRestart(options *PlanOptions, current *record.Rollout) bool {
	isStoppedChange := current != nil && current.Kind != record.Restart &&
		(current.State == record.Paused || current.State == record.Halted)
	return isStoppedChange && options.Kind == record.Restart && len(options.Selector.Hosts) > 0
}

// checkInterimRestart returns what the stopped change means for the hosts of restart.
func checkInterimRestart(installation *safety.Installation, restart, change *record.Rollout) []safety.Finding {
	p, filesTime := newProgress(change), getLatestConfigurationTime(change, installation.Now)
	var unfinished, unproven, reconfigured []string
	for _, selected := range restart.Hosts {
		_, h := installation.FindHost(selected.Name)
		entry := p.entries[h.Name]
		lacksFiles := !filesTime.IsZero() && (h.Pod == nil || h.Pod.Predates(filesTime))
		hasOtherTemplate := h.Pod != nil && h.StatefulSet != nil && !h.HasCurrentRevision()
		switch {
		case hasOtherTemplate, entry != nil && entry.Phase == record.Stopping:
			unfinished = append(unfinished, h.Name)
		case lacksFiles && p.counts[record.Verified] == 0 && !restart.Settings.IsDown(h, installation.Now):
			unproven = append(unproven, h.Name)
		case lacksFiles:
			reconfigured = append(reconfigured, h.Name)
		}
	}
	var findings []safety.Finding
	if len(unfinished) > 0 {
		findings = append(findings, safety.NewHostInChangeBlocker(change.Number, unfinished))
	}
	if len(unproven) > 0 {
		findings = append(findings, safety.NewUnprovenFilesBlocker(change.Number, unproven))
	}
	if len(reconfigured) > 0 {
		findings = append(findings, safety.NewPublishedFilesWarning(change.Number, reconfigured))
	}
	return findings
}

// ReserveHosts keeps the run from removing the overrides of the hosts that change has left in flight or failed.
func (r *Run) ReserveHosts(change *record.Rollout) {
	r.reservedHosts = make(map[string]bool)
	for _, entry := range change.Hosts {
		r.reservedHosts[entry.Name] = entry.Phase == record.Stopping || entry.Phase == record.Failed
	}
}

// runInterimRestart runs a plan that has a StoppedChange. The lock must be held.
func (s *Session) runInterimRestart(ctx context.Context, plan *Plan, beforeStep func(*Run)) error {
	restart, change := plan.Rollout, plan.StoppedChange
	restart.Actors, restart.Started = []string{s.actor}, s.client.Now()
	entry := restart.NewAuditEntry(record.ActionRestart, s.actor, restart.Started)
	entry.Message = restart.Selection
	err := kube.RetryUntilCanceled(ctx, func() error {
		return s.store.Modify(ctx, func(rec *record.Record) error {
			if rec.Current == nil || rec.Current.Number != change.Number {
				return kube.PermanentError("the record of " + s.Ref.String() + " was deleted; run the command again")
			}
			rec.Current.AuditLog = s.Record.Current.AuditLog.Append(entry)
			return nil
		})
	})
	if err != nil {
		return err
	}
	s.recordEvent(Event{Time: restart.Started, Reason: RolloutStarted, Message: fmt.Sprintf(
		"restart %s started by %s; %s %d stays %s", restart.Selection, s.actor, change.Kind, change.Number, change.State)})
	run := NewRun(s.newCluster(), restart, nil, s.recordEvent)
	run.ReserveHosts(change)
	err = s.runLoop(ctx, run, beforeStep)
	if stopped, ok := errors.AsType[*StoppedError](err); ok { // `rollout resume` would continue the change instead
		restart.State = record.Aborted
		return &StoppedError{record.Aborted, stopped.Reason + "; this restart cannot be resumed, so repeat the command"}
	}
	return err
}
