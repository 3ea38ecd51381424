package rollout

import (
	"context"
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
)

const (
	// saveInterval is how long progress that no host waits for may stay unsaved.
	// A resume derives what was lost from the cluster.
	saveInterval = 3 * time.Second
	// saveBatchDelay is how long a write waits for other hosts that are about to need one.
	saveBatchDelay = 80 * time.Millisecond
)

// saver allows one write of the record at a time, so that hosts which need one at the same moment share it.
type saver struct {
	savedRevision, requiredRevision int

	isSaving       bool
	batchStartTime time.Time
	lastSaveTime   time.Time
	err            error // of the last write
	hasFatalError  bool
}

// requestSave schedules a write now. The progress so far is stored once savedRevision reaches the result.
func (r *Run) requestSave() int {
	r.progress.markDirty()
	r.saver.requiredRevision = r.progress.revision
	return r.progress.revision
}

// isDue reports whether a write should start. expectsMore is called only if the result depends on it.
func (s *saver) isDue(now time.Time, expectsMore func() bool) bool {
	sinceLastSave := now.Sub(s.lastSaveTime)
	isBackingOff := s.err != nil && (sinceLastSave < retryBackoff || s.hasFatalError)
	if s.isSaving || isBackingOff || s.requiredRevision <= s.savedRevision && sinceLastSave < saveInterval {
		return false
	}
	if s.batchStartTime.IsZero() {
		s.batchStartTime = now
	}
	if now.Sub(s.batchStartTime) < saveBatchDelay && expectsMore() {
		return false
	}
	s.batchStartTime = time.Time{}
	return true
}

func (r *Run) saveIfDue() {
	p, s := r.progress, &r.saver
	expectsMore := func() bool {
		return slices.ContainsFunc(r.hostRuns, func(h *hostRun) bool { return h.state.Phase.PrecedesRecording() })
	}
	if r.isFinished || !s.isDue(r.now, expectsMore) {
		return
	}
	// Other machines see the waits only through the record.
	if waits := r.Waits(); p.State == record.Running && !slices.Equal(waits, p.Waits) {
		p.Waits = waits
		p.markDirty()
	}
	if p.revision == s.savedRevision {
		return
	}
	revision, snapshot := p.revision, p.Clone()
	s.isSaving = true
	save := func(ctx context.Context) (struct{}, error) { return struct{}{}, r.cluster.SaveRollout(ctx, snapshot) }
	r.queueTask(save, func(_ struct{}, err error) {
		s.isSaving, s.lastSaveTime, s.err = false, r.now, err
		s.hasFatalError = r.failIfFatal(err)
		if err == nil {
			s.savedRevision = revision
		}
	})
}
