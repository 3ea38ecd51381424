package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/host"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// retryBackoff follows a failed request.
	retryBackoff = time.Second
	// maxStepElapsed caps the time that one step adds to a timeout. A suspended laptop has observed no failure.
	maxStepElapsed = time.Minute
)

// Run executes one rollout. It is not safe for concurrent use.
type Run struct {
	cluster  Cluster
	report   func(Event)
	repair   *RepairOptions
	progress *progress

	isCanaryPull bool // see NewCanaryPull

	installation *safety.Installation // the latest snapshot
	now          time.Time
	startTime    time.Time
	elapsed      time.Duration // since the previous Step; zero during an API outage
	tasks        []Task        // for Step to return

	hostRuns  []*hostRun
	inFlight  map[string]bool // the names of hostRuns
	scheduler scheduler
	monitor   hostMonitor
	publisher publisher
	saver     saver
	finalizer finalizer
	failures  apiFailures

	wait            record.Wait   // of the rollout as a whole
	blockedDuration time.Duration // with every remaining host blocked

	reservedHosts   map[string]bool // see ReserveHosts
	lastStopRequest record.StopRequest

	stop       stopDecision
	err        error
	isFinished bool
}

// RepairOptions make a Run the healer's: it restarts its hosts at once, only
// while they are down or read-only, and does not verify the rest of the installation.
type RepairOptions struct {
	// SkipCleanup holds the hosts whose overrides belong to an unfinished rollout.
	SkipCleanup map[string]bool
}

// stopDecision is the decision to start no more hosts, and the state to record at the end.
type stopDecision struct {
	mode   host.StopMode
	state  record.State
	code   record.StopReason
	reason string
}

// NewRun prepares to execute rollout from its recorded progress. repair is nil for a user's rollout.
func NewRun(cluster Cluster, rollout *record.Rollout, repair *RepairOptions, report func(Event)) *Run {
	p := newProgress(rollout)
	r := &Run{
		cluster: cluster, report: report, repair: repair, progress: p, inFlight: make(map[string]bool),
		scheduler: newScheduler(p, repair != nil), monitor: newHostMonitor(),
	}
	for i := range rollout.Hosts {
		if entry := &rollout.Hosts[i]; entry.Phase == record.Stopping {
			r.addHost(host.NewResumed(entry.Name, loadHostProgress(entry)), entry)
		}
	}
	return r
}

// Stop starts no more hosts, and ends the run in state once the deleted
// hosts have been verified. Only the first call takes effect. The rollout keeps its recorded stop reason.
func (r *Run) Stop(state record.State, reason string) {
	r.stopRun(state, r.progress.StopReason, reason)
}

func (r *Run) halt(code record.StopReason, reason string) { r.stopRun(record.Halted, code, reason) }

func (r *Run) stopRun(state record.State, code record.StopReason, reason string) {
	if r.isStopping() {
		return
	}
	r.stop = stopDecision{host.WaitForHosts, state, code, reason}
	r.finalizer.err = nil // the task that failed is not retried
	delaysExit := func(h *hostRun) bool { return h.state.Phase.IsAfterDelete() || h.state.Progress.Reverted }
	if r.installation != nil && slices.ContainsFunc(r.hostRuns, delaysExit) {
		r.emitEvent(RolloutStopping, "", "starting no more hosts: %s", reason)
	}
}

// Pause is Stop with the state Paused.
func (r *Run) Pause(reason string) { r.stopRun(record.Paused, record.StopPauseRequested, reason) }

// Abort is Stop with the state Aborted, which replaces that of an earlier call.
func (r *Run) Abort(reason string) {
	r.Stop(record.Aborted, reason)
	r.stop.state, r.stop.code, r.stop.reason = record.Aborted, record.StopAbortRequested, reason
}

// Interrupt includes the hosts in their Services again and stops, without waiting for any host.
func (r *Run) Interrupt() {
	r.stopRun(record.Paused, record.StopInterrupted, "interrupted")
	r.stop.mode = host.RestoreTrafficAndExit
}

// Release stops without waiting for any host, and leaves their overrides for the next run.
func (r *Run) Release() {
	r.stopRun(record.Paused, record.StopInterrupted, "other hosts need repair")
	r.stop.mode = host.ExitImmediately
}

// Fail halts the run because of an error that only a person can fix.
func (r *Run) Fail(err error) {
	if r.err == nil {
		r.err = err
	}
	r.halt(record.StopError, err.Error())
	if errors.Is(err, record.ErrLost) { // another process holds the lock, so even a cleanup is forbidden
		r.isFinished = true
	}
}

func (r *Run) isStopping() bool { return r.stop.mode != host.NotStopping }

func (r *Run) isAborting() bool { return r.stop.state == record.Aborted }

// Rollout returns the rollout, which every Step can modify.
func (r *Run) Rollout() *record.Rollout { return r.progress.Rollout }

// CountUndeletedHosts returns how many hosts have yet to be deleted.
func (r *Run) CountUndeletedHosts() int {
	count := r.progress.counts[record.Pending]
	for _, h := range r.hostRuns {
		if h.state.Progress.IsStopping && !h.state.Phase.IsAfterDelete() {
			count++
		}
	}
	return count
}

// IsFinished reports whether the run has ended.
func (r *Run) IsFinished() bool { return r.isFinished }

// Err returns the outcome of a finished run. It is nil only if the rollout is recorded as Done.
func (r *Run) Err() error {
	if r.err != nil {
		return r.err
	}
	return GetOutcomeError(r.Rollout())
}

// Step advances the run as far as the snapshot allows, and returns the tasks to start.
func (r *Run) Step(installation *safety.Installation) []Task {
	if r.isFinished {
		return nil
	}
	r.setSnapshot(installation)
	r.checkAPIFailures()
	if r.isFinished {
		return nil
	}

	r.advancePulls()
	if r.isCanaryPull {
		return r.stepCanaryPull()
	}
	r.enforceWindow()
	isSpecCurrent := r.publishChange()
	if isSpecCurrent {
		r.checkOperatorActivity()
	}
	if isSpecCurrent || r.isStopping() {
		for _, h := range slices.Clone(r.hostRuns) {
			r.advanceHost(h, r.elapsed)
		}
	}
	switch {
	case installation.Stale != "":
		r.setWaitReason("paused: " + installation.Stale)
	case r.isStopping():
		r.monitorHosts()
		r.setWaitReason("")
	case isSpecCurrent:
		r.monitorHosts()
		r.continueRollout()
	}
	if r.needsConfigurationRestore() {
		r.restoreConfiguration()
	} else {
		r.finishIfStopped()
	}
	r.saveIfDue()

	tasks := r.tasks
	r.tasks = nil
	return tasks
}

func (r *Run) setSnapshot(installation *safety.Installation) {
	r.elapsed = 0
	if r.installation == nil {
		r.startTime = installation.Now
	} else if installation.Stale == "" {
		r.elapsed = min(max(installation.Now.Sub(r.now), 0), maxStepElapsed)
	}
	r.installation, r.now = installation, installation.Now
}

// continueRollout soaks the canary, starts the hosts that are eligible, or finalizes the rollout.
func (r *Run) continueRollout() {
	pendingCount, timeout := r.progress.counts[record.Pending], r.progress.Settings.Timeout
	isSoaking := r.soakCanary()
	if pendingCount == 0 || isSoaking {
		r.scheduler.blockedHosts = nil
	}
	switch {
	case r.isStopping():
		return
	case pendingCount > 0 && timeout > 0 && r.now.Sub(r.startTime) >= timeout:
		r.halt(record.StopTimeout, fmt.Sprintf("--timeout of %s has passed", timeout))
	case isSoaking:
		return
	case pendingCount == 0 && len(r.hostRuns) == 0:
		r.finalizeRollout()
	default:
		r.setWaitReason("")
		r.startEligibleHosts()
		r.checkBlockedTimeout()
	}
}

func (r *Run) emitEvent(reason Reason, hostName, format string, args ...any) {
	r.report(Event{Time: r.now, Reason: reason, Host: hostName, Message: fmt.Sprintf(format, args...)})
}

// queueTask makes call a Task, with onResult as its continuation.
func (r *Run) queueTask[T any](call func(context.Context) (T, error), onResult func(T, error)) {
	r.tasks = append(r.tasks, func(ctx context.Context) func() {
		result, err := call(ctx)
		return func() {
			if !r.isFinished {
				onResult(result, err)
			}
		}
	})
}
