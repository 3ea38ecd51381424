package rollout

import (
	"context"
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/host"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// hostRun connects one host's state machine to the run.
type hostRun struct {
	state host.State
	entry *record.Host // nil for a cleanup
	// startTime is zero unless this run has started the host.
	startTime time.Time

	requestCount     int // identifies the latest request
	result           *host.Result
	watermark        watermark
	requiredRevision int // of the record, for host.Input.IsSaved
}

func (r *Run) addHost(state host.State, entry *record.Host) *hostRun {
	h := &hostRun{state: state, entry: entry}
	r.hostRuns = append(r.hostRuns, h)
	r.inFlight[state.Name] = true
	return h
}

func (r *Run) startEligibleHosts() {
	unavailableCount := 0
	for _, h := range r.hostRuns {
		// A canary counts until it has soaked.
		if h.state.Phase != host.TerminationBlocked && (!h.state.IsServing || !r.progress.Soaked) {
			unavailableCount++
		}
	}
	for _, entry := range r.scheduler.selectHosts(r.installation, r.inFlight, unavailableCount) {
		h := r.addHost(host.New(entry.Name, loadHostProgress(entry)), entry)
		h.watermark, h.startTime = r.scheduler.backoffs[entry.Name].watermark, r.now
		r.advanceHost(h, 0)
	}
}

func (r *Run) getHostOptions() host.Options {
	settings, plan := r.progress.Settings, newSafetyPlan(r.Rollout())
	plan.IsRepair = r.repair != nil
	return host.Options{
		Plan:         plan,
		DrainTimeout: settings.DrainTimeout, StopTimeout: settings.StopTimeout, BlockedTimeout: settings.BlockedTimeout,
		CheckSQL: settings.CheckSQL, ForceDelete: settings.ForceDelete,
	}
}

// advanceHost steps one state machine and executes its actions.
func (r *Run) advanceHost(h *hostRun, elapsed time.Duration) {
	name, wasDeleted := h.state.Name, h.state.Phase.IsAfterDelete()
	from, to := getHostStates(r.Rollout(), h.entry)
	backoff := r.scheduler.backoffs[name]
	var actions []host.Action
	h.state, actions = host.Step(h.state, host.Input{
		Installation: r.installation, Elapsed: elapsed, Options: r.getHostOptions(),
		From: from, To: to, IsCanary: r.isCanaryPhase(), InFlight: r.inFlight,
		FailedPeer: r.scheduler.findFailedPeer(r.installation, name),
		Attempts:   backoff.attempts, PreviousBacklog: backoff.backlogEntries,
		Cleanup: newCleanupPolicy(r.progress.entries[name], r.isAborting()),
		Stop:    r.stop.mode, HasFatalError: r.err != nil,
		// A reverted host must not start before the previous files are back.
		IsSaved: r.saver.savedRevision >= h.requiredRevision && !r.needsConfigurationRestore(), Result: h.result,
	})
	h.result = nil
	if h.entry != nil {
		r.progress.storeHostProgress(h.entry, h.state.Progress)
	}
	if !wasDeleted && h.state.Phase.IsAfterDelete() {
		r.blockedDuration = 0
		delete(r.scheduler.backoffs, name)
	}
	for _, action := range actions {
		r.executeAction(h, action)
	}
	if h.state.Phase.IsFinal() {
		r.finishHost(h)
	}
}

func (r *Run) executeAction(h *hostRun, action host.Action) {
	switch action := action.(type) {
	case host.Notify:
		r.emitEvent(Reason(action.Reason), h.state.Name, "%s", action.Message)
	case host.Halt:
		code := record.StopBlocked
		if h.state.Progress.Reverted {
			code = record.StopHostFailed
		}
		r.halt(code, action.Reason)
	case host.SaveProgress:
		h.requiredRevision = r.requestSave()
	case host.Request:
		r.sendRequest(h, action)
	}
}

// sendRequest queues a request as a task. Its result is dropped if the host has sent another meanwhile.
func (r *Run) sendRequest(h *hostRun, request host.Request) {
	h.requestCount++
	requestNumber := h.requestCount
	_, target := r.installation.FindHost(h.state.Name)
	e := &executor{cluster: r.cluster, policy: r.progress.Settings.Policy, host: target, watermark: h.watermark}
	call := func(ctx context.Context) (host.Result, error) { return e.execute(ctx, request) }
	r.queueTask(call, func(result host.Result, err error) {
		if requestNumber != h.requestCount {
			return
		}
		if request.Kind().IsAPIRequest() && r.failIfFatal(err) {
			result.Failure = host.Fatal
		}
		h.result, h.watermark = &result, e.watermark
	})
}

func (r *Run) finishHost(h *hostRun) {
	name := h.state.Name
	r.hostRuns = slices.DeleteFunc(r.hostRuns, func(other *hostRun) bool { return other == h })
	delete(r.inFlight, name)
	r.monitor.markModified(r.installation, name)

	switch cause := h.state.Cause; {
	case h.state.Phase == host.Verified:
		if !h.startTime.IsZero() {
			h.entry.Duration = r.now.Sub(h.startTime)
		}
		r.recordVerified(h.entry)
	case h.state.Phase == host.Failed:
		r.recordFailure(h.entry, h.state.Progress.Message)
	case h.entry == nil && cause != nil: // a cleanup timed out, and monitorHosts must not start another
		r.Fail(&StoppedError{record.Halted, cause.DescribeBlock(name)})
	case h.state.Phase == host.Deferred && cause != nil:
		if cause.Persistence != safety.Transient && cause.Rule != r.scheduler.backoffs[name].cause.Rule {
			r.emitEvent(HostDeferred, name, "%s", cause.DescribeWithFix())
		}
		r.scheduler.deferHost(h.state, h.watermark, r.now)
	}
}

func (r *Run) recordVerified(entry *record.Host) {
	p := r.progress
	_, h := r.installation.FindHost(entry.Name)
	entry.Ended, entry.RestartCount = r.now, h.Pod.ServerContainer.RestartCount
	if p.Kind != record.Restart {
		entry.PodUID = h.Pod.UID
	}
	entry.Baseline.Tables = nil // only the hosts in flight keep their table names in the record
	p.setPhase(entry, record.Verified)
	if p.Canary == "" {
		p.Canary = entry.Name
	}
	r.blockedDuration = 0

	message := NewHostResultEvent(*entry).Message
	if p.QuorumRecovery {
		message = "started"
	}
	r.emitEvent(HostDone, entry.Name, "%s (%d of %d)", message, p.counts[record.Verified], len(p.Hosts))
}

// recordFailure fails a host, which blocks its groups. monitorHosts removes its overrides where that is safe.
func (r *Run) recordFailure(entry *record.Host, reason string) {
	p := r.progress
	entry.Message, entry.Ended = reason, r.now
	if _, h := r.installation.FindHost(entry.Name); h != nil && h.Pod != nil {
		entry.RestartCount = h.Pod.ServerContainer.RestartCount // a resume counts exits from here
		r.publisher.hasFailedCanary = !entry.WasDown && h.Health.State != safety.Healthy && h.Health.State != safety.Degraded
	}
	p.setPhase(entry, record.Failed)
	r.emitEvent(HostFailed, entry.Name, "%s", reason)
	delete(r.monitor.lastModified, entry.Name)
	if p.Canary == entry.Name && !p.Soaked {
		p.Canary = ""
	}
	failureCount := 0
	for _, other := range p.entries {
		if isCountedFailure(other) {
			failureCount++
		}
	}
	if failureCount > p.Settings.MaxFailures {
		r.halt(record.StopHostFailed, entry.Name+" failed: "+reason)
	}
}
