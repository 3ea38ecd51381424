package heal

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// retryBackoff is the minimum delay after a held lock, an error, or repairs that had no effect.
	retryBackoff = 5 * time.Second
	// repairEffectTimeout is how long RunOnce waits for the first visible effect of a repair.
	repairEffectTimeout = 15 * time.Second
	// reconcileStartTimeout is how long the operator may take to start its reconcile after an edit.
	reconcileStartTimeout = time.Minute
	// outageTimeout is how long RunOnce waits for the API server.
	outageTimeout = 10 * time.Second
	// maxRepeats is how often RunOnce repeats the same repairs.
	maxRepeats = 3
	// resumableRecordTTL is how long an unchanged record with an unfinished rollout is reused.
	// Its resource version does not show whether the rollout's process is alive.
	resumableRecordTTL = time.Minute
)

// installationReconciler holds the healer's state for one installation.
type installationReconciler struct {
	*Healer
	ref    safety.Ref
	uid    string
	once   bool
	logger *slog.Logger
	events *kube.EventRecorder
	idle   atomic.Bool // no reconcile is running, and the last one set done

	// The remaining fields belong to the running reconcile.
	reader             record.StatusReader
	resourceVersion    string    // of status.Record
	recordLoadTime     time.Time // zero if status.Record must not be reused
	confirmedRepairs   []Repair
	isDeclined         bool               // Confirm has returned an error
	startedRepairs     []Repair           // of the running execution
	outcomeByHost      map[string]outcome // of startedRepairs
	lastSeenByLogKey   map[string]time.Time
	generation         int64
	generationSeenTime time.Time
	lastFreshTime      time.Time // of the last snapshot that was not stale
	notBefore          time.Time // the earliest time of the next diagnosis
	lastRepairs        []Repair
	repeatCount        int // of consecutive executions of lastRepairs, after the first
	lastRepairTime     time.Time
	diagnosis          Diagnosis // the latest
	status             Status
	err                error
	done               bool // no repair is due or in progress
}

func (h *Healer) newReconciler(installation *safety.Installation, once bool) *installationReconciler {
	ref := installation.Ref
	h.Metrics.AddInstallation(ref)
	r := &installationReconciler{
		Healer: h, ref: ref, uid: installation.UID, once: once,
		logger:        h.Log.With("namespace", ref.Namespace, "installation", ref.String()),
		lastFreshTime: installation.Now, lastSeenByLogKey: make(map[string]time.Time),
		reader:        record.StatusReader{Store: record.Store{Client: h.Client, Ref: ref}},
		outcomeByHost: make(map[string]outcome),
	}
	if installation.Operator.Status != safety.Completed {
		// An aborted or stalled reconcile leaves its generation unreconciled. That is not a new edit.
		r.generation = installation.Generation
	}
	r.events = h.Client.NewEventRecorder(altinity.NewObjectReference(ref, installation.UID), func(err error) {
		r.logger.Warn("some Kubernetes Events cannot be written", "error", kube.FormatCause(err))
	})
	return r
}

func (r *installationReconciler) isPending() bool { return !r.idle.Load() }

// reconcile diagnoses the installation once, and executes at most one Plan.
func (r *installationReconciler) reconcile(ctx context.Context) {
	installation := r.Observer.Installation(r.ref)
	if installation == nil {
		r.diagnosis, r.err, r.done = Diagnosis{}, nil, true
		return
	}
	if r.isDeclined {
		return
	}
	if installation.Stale != "" {
		r.handleOutage(installation)
		return
	}
	r.lastFreshTime = installation.Now
	if installation.Generation != r.generation {
		r.generation, r.generationSeenTime = installation.Generation, installation.Now
	}
	if installation.Now.Before(r.notBefore) {
		return
	}
	r.err = r.reconcileFaults(ctx, installation)
	if r.err != nil && ctx.Err() == nil {
		r.handleError(r.err)
	}
}

func (r *installationReconciler) handleError(err error) {
	// Without jitter, a CHI and its Keeper that saw each other's lock would collide at every retry.
	r.notBefore, r.done = r.Client.Now().Add(wait.Jitter(retryBackoff, 1)), true
	held, isHeld := errors.AsType[*record.HeldError](err)
	switch {
	case r.isDeclined:
		return
	case !isHeld:
		skipped := SkippedRepair{Cause: errorCause, Evidence: kube.FormatCause(err), NeedsIntervention: true}
		r.reportSkippedRepair(skipped)
		r.publishSkippedRepairs(append(slices.Clip(r.diagnosis.SkippedRepairs), skipped))
	case r.once || slices.ContainsFunc(r.diagnosis.Repairs, r.isOutsideRun):
		r.reportSkippedRepair(SkippedRepair{Cause: lockedCause, Evidence: held.Error()})
	}
}

// isOutsideRun reports whether repair is for a fault, and not for a step of the run that holds the lock.
func (r *installationReconciler) isOutsideRun(repair Repair) bool {
	isInFlight := func(entry record.Host) bool { return entry.Name == repair.Host && entry.Phase == record.Stopping }
	if current := r.status.Record.Current; current.IsResumable() && slices.ContainsFunc(current.Hosts, isInFlight) {
		return false
	}
	return !slices.Contains([]Action{Finish, RemoveSuppression, RemoveAnnotation}, repair.Action)
}

func (r *installationReconciler) publishSkippedRepairs(skippedRepairs []SkippedRepair) {
	r.status.SkippedRepairs = skippedRepairs
	r.Metrics.SetStatus(r.ref, r.status)
}

// handleOutage delays the next diagnosis by the outage's duration, up to record.LeaseDuration.
// Until its holder renews it, the Lease of a live rollout, here or on a linked installation, reads as expired.
func (r *installationReconciler) handleOutage(installation *safety.Installation) {
	duration := installation.Now.Sub(r.lastFreshTime)
	if notBefore := installation.Now.Add(min(duration, record.LeaseDuration)); notBefore.After(r.notBefore) {
		r.notBefore = notBefore
	}
	if !r.done && duration > outageTimeout {
		r.err, r.done = errors.New(installation.Stale), true
	}
}

// refreshRecord updates status.Record if it has changed. holder is not empty if the Lease has not expired.
func (r *installationReconciler) refreshRecord(ctx context.Context, now time.Time) (holder string, err error) {
	resourceVersion, _ := r.Observer.RecordMetadata(r.ref)
	if resourceVersion == "" {
		r.status.Record, r.recordLoadTime = new(record.Record), time.Time{}
		return "", nil
	}
	isCached := !r.recordLoadTime.IsZero() && resourceVersion == r.resourceVersion
	if isCached && (!r.status.Record.Current.IsResumable() || now.Sub(r.recordLoadTime) < resumableRecordTTL) {
		return "", nil
	}
	// A changed record may belong to a live rollout, which is responsible for its own hosts.
	r.recordLoadTime = time.Time{}
	holder, err = record.GetLockHolder(ctx, r.Client, r.ref)
	if err != nil {
		return "", err
	}
	if _, err := r.reader.ReadCurrent(ctx); err != nil {
		return "", err
	}
	r.status.Record = r.reader.Record
	if holder == "" {
		r.resourceVersion, r.recordLoadTime = resourceVersion, now
	}
	return holder, nil
}

func (r *installationReconciler) reconcileFaults(ctx context.Context, installation *safety.Installation) error {
	r.diagnosis = Diagnosis{}
	if r.once && !NeedsDiagnosis(installation) { // only the metrics need the record of a healthy installation
		r.lastRepairs, r.done = nil, !r.isRepairInProgress(installation)
		return nil
	}
	holder, err := r.refreshRecord(ctx, installation.Now)
	if err != nil {
		return err
	}
	r.diagnosis = Diagnose(installation, r.status.Record, r.Policy)
	// RunOnce does not retry later, so it goes on to AcquireLock, which waits for a stale holder's Lease to expire.
	if holder != "" && (!r.once || r.DryRun || len(r.diagnosis.Repairs) == 0) {
		r.publishSkippedRepairs(nil)
		return &record.HeldError{Ref: r.ref, Holder: holder}
	}
	r.publishSkippedRepairs(r.diagnosis.SkippedRepairs)
	r.reportSkippedRepairs(false)
	if err := r.handleRepairs(ctx, installation, r.diagnosis.Repairs); err != nil {
		return err
	}
	if r.once && r.done { // it does not wait to see whether a recent fault clears
		r.reportSkippedRepairs(true)
	}
	return nil
}

func (r *installationReconciler) reportSkippedRepairs(isRecent bool) {
	for _, skipped := range r.diagnosis.SkippedRepairs {
		if skipped.IsRecent == isRecent {
			r.reportSkippedRepair(skipped)
		}
	}
}

// handleRepairs executes the due repairs, unless they must wait.
func (r *installationReconciler) handleRepairs(
	ctx context.Context, installation *safety.Installation, repairs []Repair,
) error {
	for _, name := range r.diagnosis.PendingRestarts {
		timeout := r.Policy.NotReadyTimeout.String()
		r.logWait(name + " to be writable again; it is restarted if it stays read-only for " + timeout)
	}
	repeated := slices.EqualFunc(repairs, r.lastRepairs, Repair.hasSameActionAndHost)
	switch {
	case len(repairs) == 0:
		// No object shows since when a replica is read-only, so RunOnce must observe it for --not-ready-for.
		isObserving := len(r.diagnosis.PendingRestarts) > 0 && !r.DryRun
		r.lastRepairs, r.done = nil, !r.isRepairInProgress(installation) && !isObserving
	case r.isReconcileExpected(installation, repairs):
		r.logWait("the operator to act on the latest edit")
		r.done = r.DryRun
	case r.DryRun:
		for _, repair := range repairs {
			if r.shouldLog(string(repair.Action) + "/" + repair.Host) {
				r.logRepair("would repair", repair)
			}
		}
		r.done = true
	case !repeated:
		r.lastRepairs, r.repeatCount = repairs, 0
		return r.executeRepairs(ctx)
	case r.once && r.repeatCount >= maxRepeats:
		r.done = true
	// Repairs that had no effect back off, because each repeat takes the lock and writes an Event.
	case installation.Now.Sub(r.lastRepairTime) >= retryBackoff<<min(r.repeatCount, 6):
		r.repeatCount++
		return r.executeRepairs(ctx)
	}
	return nil
}

// isReconcileExpected reports whether repairs only need a reconcile that a recent edit may have triggered.
// The operator's status is updated some time after an edit, and a second edit would cancel that reconcile.
func (r *installationReconciler) isReconcileExpected(installation *safety.Installation, repairs []Repair) bool {
	return len(filterRepairs(repairs, Recreate, Requeue)) == len(repairs) &&
		installation.Operator.HasUnreconciledGeneration &&
		installation.Now.Sub(r.generationSeenTime) < reconcileStartTimeout
}

func (r *installationReconciler) executeRepairs(ctx context.Context) error {
	if err := r.confirmRepairs(ctx); err != nil {
		return err
	}
	r.done, r.recordLoadTime = false, time.Time{}
	session, err := rollout.OpenSession(ctx, r.Client, r.Observer, r.ref, r.logEvent)
	if err == nil {
		defer session.Close()
		options := RepairOptions{Policy: r.Policy, Generation: r.generation, OnRepair: r.reportRepair}
		if r.Confirm != nil {
			options.IsConfirmed = r.isConfirmed
		}
		err = ExecuteRepairs(ctx, session, options)
		r.reportOutcomes(err)
	}
	if err != nil {
		r.lastRepairs = nil // reconcile applies its own backoff to an error
		return err
	}
	r.lastRepairTime = r.Client.Now()
	r.notBefore = r.lastRepairTime.Add(2 * diagnosisInterval) // until the watches deliver the repair's writes
	return nil
}

// confirmRepairs calls Confirm for the due repairs that the user has not confirmed yet.
func (r *installationReconciler) confirmRepairs(ctx context.Context) error {
	unconfirmed := slices.DeleteFunc(slices.Clone(r.diagnosis.Repairs), r.isConfirmed)
	if r.Confirm == nil || len(unconfirmed) == 0 {
		return nil
	}
	if err := r.Confirm(ctx, r.ref, unconfirmed); err != nil {
		r.isDeclined = true
		return err
	}
	r.confirmedRepairs = append(r.confirmedRepairs, unconfirmed...)
	return nil
}

// isConfirmed also accepts the Finish that completes a confirmed repair of the same host.
func (r *installationReconciler) isConfirmed(repair Repair) bool {
	return slices.ContainsFunc(r.confirmedRepairs, func(confirmed Repair) bool {
		return confirmed.Host == repair.Host && (confirmed.Action == repair.Action || repair.Action == Finish)
	})
}

// isRepairInProgress reports whether RunOnce must still wait for the result of a repair, and logs the reason.
func (r *installationReconciler) isRepairInProgress(installation *safety.Installation) bool {
	if !r.once || r.lastRepairTime.IsZero() {
		return false
	}
	now := installation.Now
	recent := now.Sub(r.lastRepairTime) < repairEffectTimeout
	for _, h := range installation.Hosts() {
		state := h.Health.State
		recovering := state != safety.Healthy && h.IsRecovering(now)
		mayBeTransient := state == safety.Missing || state == safety.Unknown || state == safety.Degraded
		if recovering || recent && mayBeTransient {
			r.logWait(h.Name + ", which is " + string(state))
			return true
		}
	}
	reconciling := installation.Operator.IsReconciling(now) || recent && getRequeueReason(installation) != ""
	if reconciling {
		r.logWait("the operator's reconcile")
	}
	return reconciling
}
