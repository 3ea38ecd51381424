package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
)

// minRepairDelay is the default of --not-ready-for, less the 5 s by which the product may misdate an event.
const minRepairDelay = 5*time.Minute - 5*time.Second

// oracle checks the promises of docs/safety.md against the fleet's actual state. It calls no product code.
type oracle struct {
	*fleet
	allowDowntime      bool
	downgradeRequested bool
	violations         []string

	hasDesiredPod     func(*host) bool // whether a host's pod is one that the current rollout must not delete
	deleteCounts      map[*host]int    // in the current rollout
	deletedByProduct  map[*pod]bool
	repairTimes       map[*host][]time.Time
	lastFaultTimes    map[*host]time.Time
	finalCheckTime    time.Time      // of the product's latest uncached read of every shard
	lostParts         map[*host]bool // in a restart by the product
	triggersReconcile map[*host]bool // the operator resumes an aborted reconcile when the host turns Ready

	restarts         []*restart         // every delete by the product, in order
	inFlight         map[*host]*restart // deleted by the product, and not Ready since
	maxInFlightCount int
}

type restart struct {
	hostName   string
	deleteTime time.Time
	readyTime  time.Time // zero until the next pod is Ready
}

func newOracle(f *fleet) *oracle {
	return &oracle{
		fleet: f, deleteCounts: map[*host]int{}, deletedByProduct: map[*pod]bool{}, repairTimes: map[*host][]time.Time{},
		lastFaultTimes: map[*host]time.Time{}, lostParts: map[*host]bool{}, triggersReconcile: map[*host]bool{},
		inFlight: map[*host]*restart{},
	}
}

func (o *oracle) reportViolation(promise int, format string, args ...any) {
	text := fmt.Sprintf("promise %d: %s", promise, fmt.Sprintf(format, args...))
	o.logf("", violationLine, "%s", text)
	o.violations = append(o.violations, text)
}

// expectRollout starts a new rollout, which may restart each host once. image is ignored for a restart.
func (o *oracle) expectRollout(kind record.Kind, image string) {
	clear(o.deleteCounts)
	o.downgradeRequested = o.downgradeRequested || kind == record.Undo
	if kind != record.Restart {
		o.hasDesiredPod = func(h *host) bool { return h.pod.image == image }
		return
	}
	oldPods := make(map[*host]*pod, len(o.hosts))
	for _, h := range o.hosts {
		oldPods[h] = h.pod
	}
	o.hasDesiredPod = func(h *host) bool { return h.pod != oldPods[h] }
}

func (o *oracle) recordFault(h *host) { o.lastFaultTimes[h] = o.now }

// isServing reports whether h would serve a client's request correctly.
func (o *oracle) isServing(h *host) bool {
	if o.isKeeper {
		return h.isRaftParticipant() && o.hasMajority()
	}
	p := h.pod
	return p != nil && p.ready && p.loaded && !p.isTerminating() && !h.empty && !h.readOnly
}

// checkDelete checks a delete by the product at the time that it takes effect.
func (o *oracle) checkDelete(h *host, byHealer, isDelayed bool) {
	o.countDelete(h, byHealer)
	if isDelayed {
		o.checkDelayedDelete(h)
	} else {
		o.checkDisruption(h)
		o.checkBudget(h)
	}
	o.deletedByProduct[h.pod] = true
	o.triggersReconcile[h] = o.operatorStatus == "Aborted" && !o.suspended && !o.isKeeper
	o.lostParts[h] = o.lostParts[h] || o.isServing(h) && h.breaksPartOnStart
	o.inFlight[h] = &restart{hostName: h.name, deleteTime: o.now}
	o.restarts = append(o.restarts, o.inFlight[h])
	o.maxInFlightCount = max(o.maxInFlightCount, len(o.inFlight))
}

// checkDelayedDelete checks a delete that arrives after its client timed out. The product is responsible only for
// its own deletes since it sent the request.
func (o *oracle) checkDelayedDelete(h *host) {
	peers := slices.DeleteFunc(slices.Clone(o.shards[h.shardIndex]), func(other *host) bool { return other == h })
	isDeleted := func(peer *host) bool { return o.deletedByProduct[peer.pod] }
	if o.isServing(h) && slices.ContainsFunc(peers, isDeleted) && !slices.ContainsFunc(peers, o.isServing) {
		o.reportViolation(1, "a timed-out delete of %s arrived after its peer was stopped", h.name)
	}
}

func (o *oracle) checkDisruption(h *host) {
	switch {
	case h.pod.running && !h.pod.loaded:
		o.reportViolation(2, "stopped %s while it was starting", h.name)
	case o.operatorStatus == "InProgress":
		o.reportViolation(1, "stopped %s during an operator reconcile", h.name)
	case o.troubleshoot:
		o.reportViolation(3, "stopped %s while spec.troubleshoot was set", h.name)
	case h.claimDeleted:
		o.reportViolation(3, "stopped %s, whose claim is deleted", h.name)
	case h.rejectsNextPod:
		o.reportViolation(3, "stopped %s, whose next pod admission rejects", h.name)
	case !o.isServing(h):
		return
	case h.hasMemoryRows || h.backupRunning:
		o.reportViolation(3, "stopped %s, with rows in a Memory table or a running backup", h.name)
	case h.hasQuorumInserts && len(o.shards[h.shardIndex]) > 1:
		o.reportViolation(1, "stopped %s, which inserts need for their quorum", h.name)
	case o.isKeeper:
		o.checkQuorum(h)
	default:
		o.checkShard(h)
		o.checkQueryDrain(h)
	}
}

// countDelete checks the limits on restarts of h. A pod whose image could not be pulled does not count.
func (o *oracle) countDelete(h *host, byHealer bool) {
	if h.pod.imagePullFailed || h.pod.setting == invalidSetting { // the host never ran the change
		return
	}
	if !byHealer {
		o.deleteCounts[h]++
		if o.deleteCounts[h] > 1 || o.hasDesiredPod(h) && h.pod.setting == o.setting {
			o.reportViolation(6, "restarted %s again", h.name)
		}
		return
	}
	o.repairTimes[h] = append(o.repairTimes[h], o.now)
	times := o.repairTimes[h]
	if len(times) > 3 && o.now.Sub(times[len(times)-4]) < time.Hour {
		o.reportViolation(6, "the healer restarted %s four times within an hour", h.name)
	}
	if o.isServing(h) {
		o.reportViolation(6, "the healer restarted %s, which was serving", h.name)
	}
	// A Keeper member can be out of its quorum while it is Ready.
	duration := o.now.Sub(h.pod.firstNotReadyTime)
	if !o.isKeeper && !h.pod.hasExited && duration < minRepairDelay {
		o.reportViolation(6, "the healer restarted %s only %s after it turned NotReady", h.name, duration)
	}
}

// recordTemplateChange allows another restart of a host whose new template is reverted before it has produced a pod.
func (o *oracle) recordTemplateChange(h *host, image string) {
	if h.pod == nil && image != h.image && image == h.lastStartedImage {
		delete(o.deleteCounts, h)
	}
}

// recordPodRemoval allows another restart of a host whose pod never started: the host is reverted, then retried.
func (o *oracle) recordPodRemoval(h *host) {
	if h.pod.imagePullFailed {
		delete(o.deleteCounts, h)
	}
}

func (o *oracle) checkShard(h *host) {
	shard := o.shards[h.shardIndex]
	if len(shard) == 1 && o.allowDowntime {
		return
	}
	if o.linkedDown {
		o.reportViolation(1, "stopped %s while Keeper had no quorum", h.name)
	}
	hasServingPeer, hasCompletePeer := false, false
	for _, peer := range shard {
		if peer == h || !o.isServing(peer) || peer.pod.excluded || peer.pod.areListenersStopped() {
			continue
		}
		isBehind := !peer.fetchesStalledSince.IsZero() && peer.fetchesStalledSince.Before(h.pod.exclusionTime)
		hasServingPeer = true
		hasCompletePeer = hasCompletePeer || !o.lostParts[peer] && !isBehind
	}
	switch {
	case !hasServingPeer:
		o.reportViolation(1, "stopped %s, the last serving replica of its shard", h.name)
	case !hasCompletePeer:
		o.reportViolation(3, "stopped %s while no peer held all its parts", h.name)
	}
}

func (o *oracle) checkQuorum(h *host) {
	remainingCount := 0
	for _, other := range o.hosts {
		if other != h && other.isRaftParticipant() {
			remainingCount++
		}
	}
	switch {
	case remainingCount*2 <= len(o.hosts) && (!o.allowDowntime || len(o.hosts) > 2):
		o.reportViolation(1, "stopped %s, which left %d of %d members", h.name, remainingCount, len(o.hosts))
	case o.linkedDown:
		o.reportViolation(1, "stopped %s before the clients had reconnected", h.name)
	}
}

// checkBudget counts only the hosts that the product made unavailable, and that had no fault.
func (o *oracle) checkBudget(h *host) {
	if o.pdbMaxUnavailable == 0 || !h.pod.ready {
		return
	}
	unavailableCount := 1
	for _, other := range o.hosts {
		isUnavailable := other.pod == nil || !other.pod.ready || other.pod.isTerminating()
		if other != h && isUnavailable && o.deleteCounts[other] > 0 && o.lastFaultTimes[other].IsZero() {
			unavailableCount++
		}
	}
	if unavailableCount > o.pdbMaxUnavailable {
		o.reportViolation(1, "stopped %s, which exceeds the budget's maxUnavailable of %d", h.name, o.pdbMaxUnavailable)
	}
}

func (o *oracle) checkForceDelete(h *host) {
	if h.pod.running {
		o.reportViolation(4, "force-deleted %s while its process was running", h.name)
	}
}

func (o *oracle) checkReadyTransition(h *host) {
	if restart, ok := o.inFlight[h]; ok {
		restart.readyTime = o.now
		delete(o.inFlight, h)
	}
	if o.triggersReconcile[h] && o.operatorStatus == "Aborted" && !o.suspended {
		o.reportViolation(2, "the restart of %s resumed the operator's aborted reconcile", h.name)
	}
}

// getRelease returns a value that sorts in release order.
func getRelease(image string) string {
	if image == mirroredImage {
		return upgradedImage
	}
	return image
}

func (o *oracle) checkStartedImage(h *host) {
	switch {
	case getRelease(h.pod.image) < getRelease(h.lastStartedImage) && !o.downgradeRequested:
		o.reportViolation(7, "%s was downgraded from %s to %s", h.name, h.lastStartedImage, h.pod.image)
	case h.pod.image == skewedImage:
		o.reportViolation(7, "%s skipped more than a year of releases", h.name)
	}
	h.lastStartedImage = h.pod.image
}

// checkOperatorResume checks that the reconcile which the product triggers would restart no host.
func (o *oracle) checkOperatorResume() {
	for _, h := range o.hosts {
		switch p := h.pod; {
		case p == nil || !p.ready || !p.loaded:
			o.reportViolation(2, "resumed the operator, which would recreate %s because it is not up", h.name)
		case p.image != o.image || p.setting != o.setting || o.hasUnplannedEdit:
			o.reportViolation(6, "resumed the operator, which would restart %s", h.name)
		}
	}
}

// checkSuccessfulExit checks an exit with code 0. stored is the rollout in the record.
func (o *oracle) checkSuccessfulExit(stored *record.Rollout) {
	if stored.State != record.Done {
		o.reportViolation(8, "exit code 0, and the recorded state is %s", stored.State)
	}
	for _, entry := range stored.Hosts {
		h := o.hostsByName[entry.Name]
		faultTime := o.lastFaultTimes[h]
		if !faultTime.IsZero() && !faultTime.Before(o.finalCheckTime) || o.isKeeper && o.leader == nil {
			continue // the fault occurred after the product's final check
		}
		if !slices.ContainsFunc(o.shards[h.shardIndex], func(replica *host) bool { return !replica.empty }) {
			continue // no replica has the tables, so their loss cannot be detected
		}
		if !o.isServing(h) || h.pod.excluded || h.pod.hasListenerRecord || h.previousImage != "" ||
			!o.hasDesiredPod(h) || h.pod.setting != o.setting {
			o.reportViolation(8, "exit code 0, and %s is not done and healthy", h.name)
		}
	}
}

// checkNoOverrides checks that every host is on RollingUpdate, runs its template, and is in its Services.
// The hosts in allowedExcluded are exempt from the last condition.
func (o *oracle) checkNoOverrides(allowedExcluded []string) {
	for _, h := range o.hosts {
		switch p := h.pod; {
		case h.previousImage != "":
			o.reportViolation(3, "%s is left on OnDelete", h.name)
		case p != nil && p.image != h.image:
			o.reportViolation(3, "%s is left running %s with a template of %s", h.name, p.image, h.image)
		case p != nil && p.excluded && !slices.Contains(allowedExcluded, h.name):
			o.reportViolation(3, "%s is left out of its Services", h.name)
		case p != nil && p.ready && !p.isTerminating() && (p.areListenersStopped() || p.hasListenerRecord):
			o.reportViolation(3, "%s is left with its listeners stopped, or with the record of that", h.name)
		}
	}
}
