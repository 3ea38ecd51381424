package oracle

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
)

// ObservePod must receive every version of every pod, in the API server's order, before the kubelet acts on it.
func (o *Oracle) ObservePod(object *corev1.Pod, objectDeleted bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	host, shard := getHostName(object), getShardKey(object)
	p := o.pods[object.UID]
	if p == nil {
		p = &pod{}
		o.pods[object.UID] = p
		if o.shards[shard] == nil {
			o.shards[shard] = map[string]*pod{}
		}
		o.shards[shard][host] = p
	}
	p.Pod = object

	if p.deleted {
		return
	}
	last := o.latestRestarts[host]
	switch {
	case objectDeleted || object.DeletionTimestamp != nil:
		if !o.ignoredDeletions[object.UID] {
			o.checkDeletion(p)
			o.recordRestart(p)
		}
		p.deleted = true
	case last != nil && last.ReadyTime.IsZero() && IsReady(object):
		last.ReadyTime = time.Now()
		o.inFlight--
	}
}

// ObserveProcessStart records the start of a pod's process. state returns the current state of that process.
func (o *Oracle) ObserveProcessStart(object *corev1.Pod, state func() server.State) {
	o.mu.Lock()
	defer o.mu.Unlock()
	host := getHostName(object)
	o.pods[object.UID].state = state
	o.processCounts[host]++
	if o.processCounts[host] > 1 {
		o.recordViolation(DuplicateProcess, host)
	}
}

// ObserveProcessExit records that a pod's process exited with code.
func (o *Oracle) ObserveProcessExit(object *corev1.Pod, code int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	host := getHostName(object)
	o.pods[object.UID].state = nil
	o.processCounts[host]--
	last := o.latestRestarts[host]
	if last != nil && last.pod == object.UID {
		last.Killed = code == 137
	}
}

func (o *Oracle) recordRestart(p *pod) {
	host := getHostName(p.Pod)
	last := o.latestRestarts[host]
	if last != nil {
		o.recordViolation(RestartedTwice, host)
	}
	if last == nil || !last.ReadyTime.IsZero() {
		o.inFlight++
		o.maxInFlight = max(o.maxInFlight, o.inFlight)
	}
	restart := &Restart{Host: host, DeleteTime: time.Now(), InService: hasReadyLabel(p.Pod), pod: p.UID}
	seconds := p.DeletionGracePeriodSeconds
	if seconds != nil {
		restart.GracePeriod = time.Duration(*seconds) * time.Second
	}
	o.restarts, o.latestRestarts[host] = append(o.restarts, restart), restart
}

// getProcessState returns the state of the pod's process. A Pending pod that is not stuck counts as Loading.
func (p *pod) getProcessState() server.State {
	switch {
	case p == nil || p.deleted:
		return server.Down
	case p.state != nil:
		return p.state()
	case p.Status.Phase == corev1.PodPending && !p.isStuck():
		return server.Loading
	}
	return server.Down
}

// isStuck reports whether a pending pod cannot be scheduled, pulled or mounted.
func (p *pod) isStuck() bool {
	const maxCreationDuration = 5 * time.Second
	return time.Since(p.CreationTimestamp.Time) > maxCreationDuration ||
		slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Reason == corev1.PodReasonUnschedulable
		}) ||
		slices.ContainsFunc(p.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
			return c.State.Waiting != nil && c.State.Waiting.Reason != "ContainerCreating"
		})
}

// checkDeletion records a violation if deleting deletedPod was unsafe.
func (o *Oracle) checkDeletion(deletedPod *pod) {
	host, state := getHostName(deletedPod.Pod), deletedPod.getProcessState()
	switch {
	case state == server.Loading || state == server.Joining:
		o.recordViolation(StoppedStarting, host)
	case state == server.Down || state == server.Unhealthy:
		return // the host was not serving
	case getEnsembleName(deletedPod.Pod) != "":
		if o.isRequiredForQuorum(deletedPod, state) {
			o.recordViolation(Quorum, host)
		}
	case !o.hasServingPeer(deletedPod):
		o.recordViolation(LastReplica, host)
	}
}

func (o *Oracle) hasServingPeer(deletedPod *pod) bool {
	for _, peer := range o.shards[getShardKey(deletedPod.Pod)] {
		if peer != deletedPod && hasReadyLabel(peer.Pod) && IsReady(peer.Pod) && peer.getProcessState() == server.Serving {
			return true
		}
	}
	return false
}

func (o *Oracle) isRequiredForQuorum(deletedPod *pod, state server.State) bool {
	members := o.shards[getShardKey(deletedPod.Pod)]
	voters := slices.Collect(maps.Keys(members))
	live := o.voters[getEnsembleName(deletedPod.Pod)]
	if live != nil {
		voters = live()
	}
	if !slices.Contains(voters, getHostName(deletedPod.Pod)) {
		return false
	}
	remainingCount := 0
	for _, host := range voters {
		if members[host] == deletedPod {
			continue
		}
		// During an election every member is Leaderless. At other times, a Leaderless member has not rejoined.
		other := members[host].getProcessState()
		if other == server.Serving || other == state {
			remainingCount++
		}
	}
	return remainingCount <= len(voters)/2
}
