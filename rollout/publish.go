package rollout

import (
	"context"
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// clockError bounds the difference between Installation.Now and the API server's clock, whose timestamps are in
// whole seconds.
const clockError = time.Second

// publisher is the state of the writes that precede the first host of a change.
type publisher struct {
	areFilesWritten     bool
	hasFailedCanary     bool // it is down, and so the previous files must be restored
	hasNothingToRestore bool
}

// publishChange suspends the operator, and then writes the manifest and the configuration files.
// It reports whether hosts may be restarted, which needs a snapshot that shows those writes.
func (r *Run) publishChange() bool {
	p, change := r.progress, &r.progress.SpecChange
	switch {
	case p.Kind == record.Restart:
		break
	case !p.SuspendedOperator:
		r.suspendOperator()
		return false
	case change.HasManifest && !change.IsManifestWritten:
		r.writeManifest()
		return false
	case change.Configuration == record.ConfigurationPending:
		r.publishConfiguration()
		return false
	case change.Configuration == record.ConfigurationPublished && r.now.Before(change.ConfigurationTime.Add(2*clockError)):
		return false // a pod that is created now could count as older than the files
	}
	return r.installation.Generation >= p.Generation
}

func (r *Run) suspendOperator() {
	if r.isStopping() {
		return
	}
	r.setWaitReason("suspending the operator")
	p := r.progress
	planned, edits := p.Generation, p.Edits
	if p.CancelsReconcile {
		cancel := func(ctx context.Context) (*safety.Installation, error) {
			return r.cluster.CancelReconcile(ctx, planned)
		}
		r.startRunTask(cancel, func(installation *safety.Installation) {
			p.Generation, p.CancelsReconcile = installation.Generation, false
			r.emitEvent(OperatorSuspended, "", "set spec.suspend, which canceled the reconcile of the previous rollout")
		})
		return
	}
	suspend := func(ctx context.Context) (int64, error) { return r.cluster.SuspendOperator(ctx, planned, edits) }
	r.startRunTask(suspend, func(generation int64) {
		p.Generation, p.SuspendedOperator = generation, true
		r.requestSave()
		written := "spec.suspend"
		if len(edits) > 0 {
			written += " and the change in one write"
		}
		if generation != planned {
			r.emitEvent(OperatorSuspended, "", "set %s; the operator may report Aborted until it is resumed", written)
		}
	})
}

func (r *Run) writeManifest() {
	if r.isStopping() {
		return
	}
	r.setWaitReason("applying the manifest")
	p, planned := r.progress, r.progress.Generation
	write := func(ctx context.Context) (int64, error) { return r.cluster.WriteManifest(ctx, planned) }
	r.startRunTask(write, func(generation int64) {
		p.Generation, p.SpecChange.IsManifestWritten = generation, true
		r.requestSave()
	})
}

func (r *Run) publishConfiguration() {
	if r.publisher.areFilesWritten {
		change := &r.progress.SpecChange
		change.Configuration = record.ConfigurationPublished
		change.ConfigurationTime = r.now.Truncate(time.Second).Add(clockError)
		r.requestSave()
		r.setWaitReason("")
		r.emitEvent(ConfigurationPublished, "", "wrote the configuration files, which each host reads when it restarts")
		return
	}
	// The record must show the suspension first, so that a later plan knows that the files may have been written.
	if r.isStopping() || r.saver.savedRevision < r.saver.requiredRevision {
		return
	}
	r.setWaitReason("writing the configuration files")
	publish := func(ctx context.Context) (struct{}, error) { return struct{}{}, r.cluster.PublishConfiguration(ctx) }
	r.startRunTask(publish, func(struct{}) { r.publisher.areFilesWritten = true })
}

// isCanaryPhase reports whether no host has been shown to work with the change.
func (r *Run) isCanaryPhase() bool { return r.progress.counts[record.Verified] == 0 }

// needsConfigurationRestore reports whether the published files are those that the canary could not start on.
func (r *Run) needsConfigurationRestore() bool {
	isReverted := func(h *hostRun) bool { return h.state.Progress.Reverted }
	return r.progress.SpecChange.Configuration == record.ConfigurationPublished && r.isCanaryPhase() && r.err == nil &&
		!r.publisher.hasNothingToRestore && (r.publisher.hasFailedCanary || slices.ContainsFunc(r.hostRuns, isReverted))
}

// restoreConfiguration writes the previous files back at once, since any pod that restarts would read the new ones.
func (r *Run) restoreConfiguration() {
	p := r.progress
	restore := func(ctx context.Context) (bool, error) { return r.cluster.RestoreConfiguration(ctx, p.Number) }
	r.startRunTask(restore, func(isRestored bool) {
		if !isRestored {
			r.publisher.hasNothingToRestore = true
			return
		}
		p.SpecChange.Configuration = record.ConfigurationRestored
		r.requestSave()
		r.emitEvent(ConfigurationRestored, "", "restored the previous configuration files, because the canary did not start")
		r.halt(record.StopHostFailed, "the canary did not start on the new configuration")
	})
}
