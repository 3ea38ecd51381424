package rollout

import (
	"cmp"
	"fmt"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/host"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
)

const (
	// minCredentialTimeout exceeds the backoff of a credential, however short --blocked-timeout is.
	minCredentialTimeout = 15 * time.Second
	// minOutageTimeout keeps a short --blocked-timeout from ending a run during a control plane upgrade.
	minOutageTimeout = 10 * time.Minute
	// interruptTimeout is how long an interrupted run tries to restore traffic and to store its state.
	interruptTimeout = 10 * time.Second
)

// apiFailures is the retry policy's state. It is shared by every request of a run.
type apiFailures struct {
	policy kube.RetryPolicy

	credentialErr         error // the session sets it before each step
	credentialFailureTime time.Time

	startTime     time.Time // since when the watches have been stale, or the run's own requests have failed
	interruptTime time.Time
}

// failIfFatal fails the run and reports true if retrying the request that returned err cannot help.
func (r *Run) failIfFatal(err error) bool {
	if !r.failures.policy.RecordResult(err, r.now) {
		return false
	}
	r.Fail(err)
	return true
}

// getRetriedError returns the error of a request that concerns the whole run and is being retried.
func (r *Run) getRetriedError() error { return cmp.Or(r.saver.err, r.finalizer.err) }

// checkAPIFailures interrupts a run that has been unable to use the API server
// for too long. It ends an interrupted run that cannot finish its writes.
func (r *Run) checkAPIFailures() {
	f, cause := &r.failures, r.installation.Stale
	if err := r.getRetriedError(); err != nil && cause == "" {
		cause = kube.FormatCause(err)
	}
	failureDuration := measureDuration(&f.startTime, cause != "", r.now)
	interruptDuration := measureDuration(&f.interruptTime, r.stop.mode == host.RestoreTrafficAndExit, r.now)
	credentialFailureDuration := measureDuration(&f.credentialFailureTime, f.credentialErr != nil, r.now)
	limit := max(r.progress.Settings.BlockedTimeout, minOutageTimeout)
	credentialLimit := max(r.progress.Settings.BlockedTimeout, minCredentialTimeout)
	switch {
	case interruptDuration >= interruptTimeout:
		r.finishUnrecorded(cmp.Or(cause, "its last requests did not complete in "+interruptTimeout.String()))
	case credentialFailureDuration >= credentialLimit:
		r.halt(record.StopAPIUnavailable,
			fmt.Sprintf("the credential has failed for %s: log in again, then resume", credentialLimit))
		r.Interrupt()
	case failureDuration >= limit:
		r.halt(record.StopAPIUnavailable, fmt.Sprintf("the API server could not be used for %s", limit))
		r.Interrupt()
	}
}

// measureDuration returns how long condition has been true at every call. It keeps that start in startTime.
func measureDuration(startTime *time.Time, condition bool, now time.Time) time.Duration {
	if !condition {
		*startTime = time.Time{}
		return 0
	}
	*startTime = cmp.Or(*startTime, now)
	return now.Sub(*startTime)
}

func (r *Run) finishUnrecorded(cause string) {
	reason := "the record is not up to date, and a host may be out of its Services: " + cause
	if r.stop.state != record.Done {
		reason = r.stop.reason + "; " + reason
	}
	r.progress.StopReason = record.StopAPIUnavailable
	r.isFinished, r.err = true, cmp.Or[error](r.err, &StoppedError{record.Halted, reason})
	r.emitEvent(RolloutStopped, "", "%s: %s", record.Halted, reason)
}
