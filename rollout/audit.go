package rollout

import (
	"context"
	"sync"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
)

// auditWriteTimeout bounds the write of one of the healer's restarts, which outlives an interrupt.
const auditWriteTimeout = 5 * time.Second

// auditRun adds the start or the resume of plan to its rollout's audit log. The lock must be held.
func (s *Session) auditRun(plan *Plan) {
	rollout, action := plan.Rollout, record.ActionStart
	if plan.Resumed {
		action = record.ActionResume
	}
	// The stored log has the preparation, and any interim restart since the plan was made.
	if stored := s.Record.Current; stored != nil && stored.Number == rollout.Number {
		rollout.AuditLog = stored.AuditLog
	}
	rollout.AuditLog = rollout.AuditLog.Append(rollout.NewAuditEntry(action, s.actor, s.client.Now()))
}

func newRequestEntry(request record.StopRequest, now time.Time) record.AuditEntry {
	entry := record.AuditEntry{Time: now, Action: record.ActionPause, Actor: request.Actor, Reason: request.Reason}
	if request.Abort {
		entry.Action = record.ActionAbort
	}
	return entry
}

// auditStopRequest adds request to the audit log, unless it is the one that was added last.
func (r *Run) auditStopRequest(request record.StopRequest, now time.Time) {
	if request == r.lastStopRequest {
		return
	}
	r.lastStopRequest = request
	r.progress.AuditLog = r.progress.AuditLog.Append(newRequestEntry(request, now))
	r.progress.markDirty()
}

// getAbortRequest returns the abort that RequestStop has stored, or else one by this session's user.
func (s *Session) getAbortRequest() record.StopRequest {
	if request := s.Record.StopRequest; request.Abort && request.Runner == s.Record.Runner {
		return request
	}
	return record.StopRequest{Abort: true, Actor: s.actor}
}

// repairAuditor records the healer's restarts in the background, so that a slow write delays no repair.
type repairAuditor struct {
	session *Session
	causes  map[string]string // by host, its health before the repair
	mu      sync.Mutex        // concurrent writes of the record would conflict
	writes  sync.WaitGroup
}

func (s *Session) newRepairAuditor(repair *record.Rollout) *repairAuditor {
	auditor := &repairAuditor{session: s, causes: make(map[string]string)}
	installation := s.Observer.Installation(s.Ref)
	if installation == nil {
		return auditor
	}
	for _, entry := range repair.Hosts {
		if _, h := installation.FindHost(entry.Name); h != nil {
			auditor.causes[h.Name] = string(h.Health.State) + ": " + h.Health.Reason
		}
	}
	return auditor
}

// handleEvent reports e, and records it if it is the delete of a pod.
func (a *repairAuditor) handleEvent(ctx context.Context, e Event) {
	s := a.session
	s.Report(e)
	if e.Reason != HostStopped && e.Reason != HostForceDeleted {
		return
	}
	entry := record.AuditEntry{
		Time: e.Time, Action: record.ActionRestart, Actor: s.actor, Message: e.Host + " was " + a.causes[e.Host],
	}
	if e.Reason == HostForceDeleted {
		entry.Message = e.Host + ": " + e.Message
	}
	a.writes.Go(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), auditWriteTimeout)
		defer cancel()
		a.mu.Lock()
		defer a.mu.Unlock()
		if err := s.store.AddRepair(ctx, entry); err != nil {
			s.reportEvent(Caution, "the restart of %s is missing from the history: %s", e.Host, kube.FormatCause(err))
		}
	})
}
