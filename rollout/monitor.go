package rollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/host"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// watchDelay is how long the run's own writes may take to appear in a watch.
const watchDelay = 3 * time.Second

// hostMonitor is the state of the checks on hosts that are not in flight.
type hostMonitor struct {
	checkedShards      []*safety.Shard          // by index, the shard as it was when it last needed no action
	unhealthyDurations map[string]time.Duration // of verified hosts
	lastModified       map[string]time.Time     // when a host's state machine ended
	isCleanupPending   bool                     // in this step, a host has overrides that are still to be removed
	skippedHosts       []string
}

func newHostMonitor() hostMonitor {
	return hostMonitor{unhealthyDurations: make(map[string]time.Duration), lastModified: make(map[string]time.Time)}
}

func (m *hostMonitor) markModified(installation *safety.Installation, name string) {
	m.lastModified[name] = installation.Now
	if i, ok := installation.ShardIndexByHost[name]; ok && i < len(m.checkedShards) {
		m.checkedShards[i] = nil
	}
}

// SkipHosts prevents every write to the named hosts, even if the rollout had them in flight.
// Call it before the first Step. The names must not include a Pending host that the run would start.
func (r *Run) SkipHosts(names []string) {
	r.monitor.skippedHosts = names
	r.hostRuns = slices.DeleteFunc(r.hostRuns, func(h *hostRun) bool { return slices.Contains(names, h.state.Name) })
	for _, name := range names {
		delete(r.inFlight, name)
	}
}

// monitorHosts checks each shard that has changed, or that needed an action at the last step.
func (r *Run) monitorHosts() {
	shards, m := r.installation.Shards, &r.monitor
	if r.isOperatorResumed() || r.installation.Generation < r.progress.Generation {
		return
	}
	if len(m.checkedShards) != len(shards) {
		m.checkedShards = make([]*safety.Shard, len(shards))
	}
	for i, shard := range shards {
		if m.checkedShards[i] == shard {
			continue
		}
		m.checkedShards[i] = shard
		for _, h := range shard.Hosts {
			if r.inFlight[h.Name] || !r.monitorHost(shard, h) {
				m.checkedShards[i] = nil
			}
		}
	}
}

// monitorHost adopts, fails or cleans up a host that is not in flight. It reports whether the host needs no action.
func (r *Run) monitorHost(shard *safety.Shard, h *safety.Host) bool {
	if slices.Contains(r.monitor.skippedHosts, h.Name) {
		return true
	}
	entry := r.progress.entries[h.Name]
	isWatchCurrent := r.now.Sub(r.monitor.lastModified[h.Name]) >= watchDelay
	if entry != nil && entry.Phase == record.Pending && !r.isStopping() && isPodReplaced(r.Rollout(), entry, h) {
		if isWatchCurrent { // someone else restarted it, which counts once it is verified
			r.advanceHost(r.addHost(host.NewAdopted(h.Name, loadHostProgress(entry)), entry), 0)
		}
		return false
	}
	isStable := entry == nil || entry.Phase != record.Verified || r.monitorVerifiedHost(shard, h, entry)

	// The overrides of a Stopping host are for the run that resumes it.
	isResumable := r.repair != nil && r.repair.SkipCleanup[h.Name] || r.reservedHosts[h.Name] ||
		entry != nil && entry.Phase == record.Stopping && !r.isAborting()
	if isResumable || !host.HasOverrides(h) {
		return isStable
	}
	if r.canCleanUp() && newCleanupPolicy(entry, r.isAborting()).NeedsCleanup(r.installation, shard, h) {
		r.monitor.isCleanupPending = true
		if isWatchCurrent {
			r.advanceHost(r.addHost(host.NewCleanup(h.Name), nil), 0)
		}
	}
	return false
}

func (r *Run) canCleanUp() bool { return r.err == nil && r.stop.mode <= host.WaitForHosts }

// monitorVerifiedHost fails a verified host that has crashed or keeps a fault that it did not have before its
// restart. It reports whether the host has no such fault.
func (r *Run) monitorVerifiedHost(shard *safety.Shard, h *safety.Host, entry *record.Host) bool {
	health, durations := h.Health, r.monitor.unhealthyDurations
	isUnobservable := slices.Contains([]safety.State{safety.Unknown, safety.Stopped, safety.Starting}, health.State)
	exit := findExitSinceVerification(h, entry)
	switch {
	case health.State == safety.Crashing || health.KilledByKubeletProbe:
		r.recordFailure(entry, health.Reason)
	case exit != nil && r.progress.Kind != record.Restart:
		// Waiting for a second exit could spread the change to the shard's other replicas.
		r.recordFailure(entry, fmt.Sprintf("exited with code %d (%s) after it had verified", exit.Code, exit.Reason))
	case entry.Baseline.Accepts(h) || h.IsCatchingUp(r.now) || shard.IsWaitingForPeer(h):
		delete(durations, h.Name)
	case !isUnobservable && !h.IsRecovering(r.now) && !r.installation.IsWaitingForQuorum(h):
		durations[h.Name] += r.elapsed
		if durations[h.Name] >= r.getHostOptions().ProgressDeadline() {
			r.recordFailure(entry, string(health.State)+": "+health.Reason)
		}
	}
	return entry.Baseline.Accepts(h)
}

func findExitSinceVerification(h *safety.Host, entry *record.Host) *safety.ContainerExit {
	if h.Pod == nil || h.Pod.UID != entry.PodUID || h.Pod.IsTerminating() {
		return nil
	}
	if server := h.Pod.ServerContainer; server.RestartCount > entry.RestartCount || !server.Running {
		return server.LastExit
	}
	return nil
}

// soakCanary reports whether the rollout is waiting for its canary to stay healthy for --soak.
func (r *Run) soakCanary() bool {
	p, soak := r.progress, r.progress.Settings.Soak
	if p.Soaked || p.Canary == "" || r.inFlight[p.Canary] {
		return false
	}
	if _, h := r.installation.FindHost(p.Canary); h != nil && soak > 0 && !p.QuorumRecovery {
		if !p.entries[h.Name].Baseline.Accepts(h) {
			reason := fmt.Sprintf("canary %s is %s: %s", h.Name, h.Health.State, h.Health.Reason)
			r.setWaitReason(reason)
			if !h.IsRecovering(r.now) && r.addBlockedTime() {
				r.halt(record.StopHostFailed, reason)
			}
			return true
		}
		if min(r.now.Sub(p.entries[h.Name].Ended), r.now.Sub(h.History.HealthySince)) < soak {
			r.setWaitReason(fmt.Sprintf("soaking canary %s for %s", h.Name, soak))
			return true
		}
		r.emitEvent(CanarySoaked, h.Name, "stayed healthy for %s", soak)
	}
	p.Soaked = true
	p.markDirty()
	if p.Settings.PauseAfterCanary && p.counts[record.Pending] > 0 {
		r.stopRun(record.Paused, record.StopCanaryDone, "canary "+p.Canary+" is done, and --pause-after-canary is set")
	}
	return false
}

// newCleanupPolicy takes a nil entry for a host that is no part of the rollout.
func newCleanupPolicy(entry *record.Host, isAborting bool) host.CleanupPolicy {
	if entry == nil {
		return host.CleanupPolicy{Aborting: isAborting}
	}
	return host.CleanupPolicy{
		NeverStopped:   entry.Phase == record.Pending,
		Failed:         entry.Phase == record.Failed,
		Aborting:       isAborting,
		ExistingFaults: entry.Baseline.Faults,
	}
}

// NeedsCleanup reports whether h has overrides that can be removed now.
// latest is the latest rollout, or nil. No live process may be running it.
func NeedsCleanup(installation *safety.Installation, shard *safety.Shard, h *safety.Host, latest *record.Rollout) bool {
	if !host.HasOverrides(h) {
		return false
	}
	var entry *record.Host
	if latest.IsResumable() {
		if i := slices.IndexFunc(latest.Hosts, func(entry record.Host) bool { return entry.Name == h.Name }); i >= 0 {
			entry = &latest.Hosts[i]
		}
	}
	policy := newCleanupPolicy(entry, false)
	if entry != nil && entry.Phase == record.Stopping {
		policy.NeverStopped = !isPodReplaced(latest, entry, h)
	}
	// The rollout is finished under its own --probe pod, so a failed probe of the caller's does not prevent that.
	if entry != nil && latest.Settings.PodStatusOnly && h.Health.State == safety.Unknown && h.Pod != nil &&
		h.Pod.IsReadyIfIncluded() {
		healthy := *h
		healthy.Health = safety.Health{State: safety.Healthy}
		h = &healthy
	}
	return policy.NeedsCleanup(installation, shard, h)
}
