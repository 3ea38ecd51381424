package rollout

import (
	"cmp"
	"slices"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/prepull"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// minConcurrentPulls applies to a small --max-unavailable. Otherwise the pulls stay two batches ahead of the restarts.
const minConcurrentPulls = 4

// ImagePulled is the reason of a pre-pull's result. It is printed, and not posted to Kubernetes.
const ImagePulled Reason = "ImagePulled"

// NewPuller returns the Puller for the pending hosts of rollout. It returns nil if no host needs a pull.
func NewPuller(client prepull.Client, installation *safety.Installation, rollout *record.Rollout) *prepull.Puller {
	requests := listPullRequests(installation, rollout)
	if len(requests) == 0 {
		return nil
	}
	return prepull.NewPuller(client, requests, max(minConcurrentPulls, 2*rollout.MaxUnavailable))
}

// listPullRequests returns the pulls in the order in which the scheduler needs them: the first pending host of every
// shard, then the second, and so on.
func listPullRequests(installation *safety.Installation, rollout *record.Rollout) []prepull.Request {
	if rollout.Kind == record.Restart || rollout.Settings.NoPrePull {
		return nil
	}
	imagesByChange := make([][]safety.Container, len(rollout.Changes))
	for i, change := range rollout.Changes {
		imagesByChange[i] = prepull.ListNewImages(change.From, change.To)
	}
	var requestsByRank [][]prepull.Request
	countByShard := make(map[*safety.Shard]int)
	for _, entry := range sortPendingHosts(installation, rollout) {
		shard, h := installation.FindHost(entry.Name)
		images := imagesByChange[entry.ChangeIndex]
		if len(images) == 0 || h == nil || h.Pod == nil || h.Pod.Node == "" || h.Node.Unreachable {
			continue
		}
		rank := countByShard[shard]
		countByShard[shard]++
		if rank == len(requestsByRank) {
			requestsByRank = append(requestsByRank, nil)
		}
		request := prepull.Request{Host: h.Name, Node: h.Pod.Node, Containers: images}
		requestsByRank[rank] = append(requestsByRank[rank], request)
	}
	return slices.Concat(requestsByRank...)
}

// UsePuller makes each host wait for its pull. puller may be nil. Call it before the first Step.
func (r *Run) UsePuller(puller *prepull.Puller) { r.scheduler.puller = puller }

// NewCanaryPull returns a Run that only pulls each new image on one node. It precedes the Run of plan and records
// nothing, so that its error is a RefusedError. It returns nil if plan has changed the installation already.
func NewCanaryPull(plan *Plan, puller *prepull.Puller, report func(Event)) *Run {
	isInFlight := func(entry record.Host) bool { return entry.Phase == record.Stopping }
	hasBegun := plan.Resumed && plan.Rollout.SuspendedOperator || slices.ContainsFunc(plan.Rollout.Hosts, isInFlight)
	if puller == nil || hasBegun {
		return nil
	}
	r := NewRun(nil, plan.Rollout.Clone(), nil, report)
	r.isCanaryPull = true
	r.UsePuller(puller)
	return r
}

// CountPulls returns how many image pulls have ended, and how many the run has.
func (r *Run) CountPulls() (doneCount, totalCount int) {
	if r.scheduler.puller == nil {
		return 0, 0
	}
	return r.scheduler.puller.CountPulls()
}

// advancePulls steps the Puller. The Session deletes the pods that remain when the run ends.
func (r *Run) advancePulls() {
	if r.scheduler.puller == nil || r.isStopping() || r.installation.Stale != "" {
		return
	}
	tasks, notices := r.scheduler.puller.Step(prepull.Input{
		Now: r.now, Elapsed: r.elapsed, CanariesOnly: r.isCanaryPull,
		GetPhase: func(host string) record.Phase { return r.progress.entries[host].Phase },
	})
	for _, task := range tasks {
		r.tasks = append(r.tasks, task)
	}
	for _, notice := range notices {
		reason := ImagePulled
		if notice.IsWarning {
			reason = Caution
		}
		r.emitEvent(reason, notice.Host, "%s", notice.Message)
	}
}

// stepCanaryPull is the rest of Step for the result of NewCanaryPull.
func (r *Run) stepCanaryPull() []Task {
	switch {
	case r.isStopping():
		refusal := newRefusedError("%s during the image pre-pull; nothing was changed", r.stop.reason)
		r.finishCanaryPull(cmp.Or(r.err, refusal))
	case r.installation.Stale != "":
		r.setWaitReason("paused: " + r.installation.Stale)
	default:
		r.checkCanaryPulls()
	}
	tasks := r.tasks
	r.tasks = nil
	return tasks
}

// checkCanaryPulls finishes the run once a canary's pull has failed, or all of them have ended.
func (r *Run) checkCanaryPulls() {
	puller, waitReason := r.scheduler.puller, ""
	for _, name := range puller.ListCanaries() {
		result := r.scheduler.checkImagePull(r.installation, r.progress.entries[name])
		if r.refuseIfDenied(result) {
			return
		}
		// The result permits a host that is down at once, but the other hosts still depend on this pull.
		if pull := puller.Status(name); pull.State == safety.PullQueued || pull.State.IsActive() {
			waitReason = cmp.Or(waitReason, "pulling "+pull.Image+" on node "+pull.Node+" before any change")
		}
	}
	r.setWaitReason(waitReason)
	if waitReason != "" || !puller.IsIdle() {
		return
	}
	plan := newSafetyPlan(r.Rollout())
	for _, entry := range sortPendingHosts(r.installation, r.Rollout()) { // they can run different versions
		pull := safety.ImagePull{State: safety.Pulled, Version: puller.Status(entry.Name).Version}
		if r.refuseIfDenied(plan.CheckImagePull(r.installation, entry.Name, getChange(r.Rollout(), entry).To, pull)) {
			return
		}
	}
	r.finishCanaryPull(nil)
}

func (r *Run) refuseIfDenied(result safety.RuleResult) bool {
	isDenied := result.Decision == safety.Denied
	if isDenied {
		r.finishCanaryPull(newRefusedError("refused by %s", result.DescribeWithFix()))
	}
	return isDenied
}

func (r *Run) finishCanaryPull(err error) {
	r.isFinished, r.err, r.tasks = true, err, nil
	r.progress.State = record.Done // of a copy; Err requires it
}
