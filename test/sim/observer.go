package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// observer is one process's watches and probes. Each watch delivers its events in order, after an independent
// delay of up to maxWatchDelay, and delivers none during an API outage.
type observer struct {
	*simulation
	policy            safety.Policy
	installation      safety.Installation
	desiredContainers []safety.Container
	onChange          func()
	closed            bool

	// The delivery time of each watch's latest event.
	podWatchTime, statefulSetWatchTime, resourceWatchTime time.Time

	// By shard index.
	nextProbeTimes []time.Time
	unhealthySince []time.Time
}

func (s *simulation) newObserver(policy safety.Policy) *observer {
	o := &observer{
		simulation: s, policy: policy, installation: s.buildResourceState(),
		desiredContainers: newContainers(s.image), onChange: func() {},
		nextProbeTimes: make([]time.Time, len(s.shards)), unhealthySince: make([]time.Time, len(s.shards)),
	}
	for i, hosts := range s.shards {
		shard := &safety.Shard{Cluster: "main", Name: strconv.Itoa(i)}
		for j, h := range hosts {
			shard.Hosts = append(shard.Hosts, &safety.Host{
				Name: h.name, Replica: strconv.Itoa(j), IsReplica: !s.isKeeper, IsMember: s.isKeeper,
				Template: templateName, Budgets: []string{pdbName},
			})
		}
		o.installation.Shards = append(o.installation.Shards, shard)
	}
	o.installation.IndexHosts()
	o.refreshLinkedInstallation()
	for i := range s.shards {
		o.installation.Shards[i] = o.evaluateShard(&o.installation, i, o.readHostObjects)
		o.probeServers(i)
	}
	s.observers = append(s.observers, o)
	return o
}

func (o *observer) close() {
	o.closed = true
	o.observers = slices.DeleteFunc(o.observers, func(other *observer) bool { return other == o })
}

// takeSnapshot returns the observed installation. It shares the Shards slice with the observer, which is safe
// because a Run reads it only during Step.
func (o *observer) takeSnapshot() *safety.Installation {
	installation := o.installation
	installation.Now = o.now
	if o.areWatchesStale() && o.disabledRule != safety.StaleView {
		installation.Stale = "the API server does not respond"
	}
	return &installation
}

// evaluateShard returns a copy of a shard, with edit applied to each host and their health evaluated.
func (o *observer) evaluateShard(
	installation *safety.Installation, shardIndex int, edit func(*safety.Host),
) *safety.Shard {
	shard := *installation.Shards[shardIndex]
	shard.Hosts = slices.Clone(shard.Hosts)
	copies := make([]safety.Host, len(shard.Hosts))
	for i := range copies {
		copies[i] = *shard.Hosts[i]
		copies[i].DesiredContainers = o.desiredContainers
		edit(&copies[i])
		shard.Hosts[i] = &copies[i]
	}
	o.policy.EvaluateHealth(installation, &shard, o.now)
	return &shard
}

// readHostObjects sets h's Kubernetes objects to their actual state.
func (o *observer) readHostObjects(h *safety.Host) {
	actual := o.hostsByName[h.Name]
	h.StatefulSet, h.Pod, h.Mounts = actual.buildStatefulSetState(), actual.buildPodState(), actual.buildMountState()
	h.Node.ClockOffset = -actual.clockSkew
}

// updateShard applies edit to each host of a shard. While one is unhealthy it schedules the next probe, after a
// quarter of the time that the shard has been unhealthy, clamped to 1s and 30s.
func (o *observer) updateShard(shardIndex int, edit func(*safety.Host)) {
	shard := o.evaluateShard(&o.installation, shardIndex, edit)
	o.installation.Shards[shardIndex] = shard
	unhealthySince, isUnhealthy := &o.unhealthySince[shardIndex], false
	for _, h := range shard.Hosts {
		if h.Health.State == safety.Healthy || h.Health.State == safety.Stopped {
			continue
		}
		isUnhealthy = true
		if unhealthySince.IsZero() || h.Health.State == safety.Unknown && h.ProbeResult == nil {
			*unhealthySince = o.now
		}
	}
	if isUnhealthy {
		o.scheduleProbe(shardIndex, min(max(o.now.Sub(*unhealthySince)/4, time.Second), 30*time.Second))
	} else {
		*unhealthySince = time.Time{}
	}
	o.onChange()
}

// deliverWatchEvent schedules apply after the watch's previous event and after any API outage, and advances
// watchTime to the delivery time.
func (o *observer) deliverWatchEvent(watchTime *time.Time, apply func()) {
	deliveryTime := o.now.Add(o.drawDuration(time.Millisecond, o.maxWatchDelay))
	for _, earliest := range []time.Time{*watchTime, o.watchRecoveryTime.Add(-time.Millisecond)} {
		if earliest.After(deliveryTime) {
			deliveryTime = earliest
		}
	}
	*watchTime = deliveryTime
	o.scheduleAfter(deliveryTime.Sub(o.now), func() {
		if !o.closed {
			apply()
		}
	})
}

func (o *observer) handleHostChange(actual *host) {
	deliver := func(watchTime *time.Time, edit func(*safety.Host)) {
		o.deliverWatchEvent(watchTime, func() {
			o.updateShard(actual.shardIndex, func(h *safety.Host) {
				if h.Name == actual.name {
					edit(h)
				}
			})
		})
	}
	pod, mounts := actual.buildPodState(), actual.buildMountState()
	deliver(&o.podWatchTime, func(h *safety.Host) { h.Pod, h.Mounts = pod, mounts })
	_, observed := o.installation.FindHost(actual.name)
	if observed.StatefulSet.ResourceVersion != strconv.Itoa(actual.resourceVersion) {
		statefulSet := actual.buildStatefulSetState()
		deliver(&o.statefulSetWatchTime, func(h *safety.Host) { h.StatefulSet = statefulSet })
	}
}

func (o *observer) handleResourceChange() {
	resource, desired := o.buildResourceState(), newContainers(o.image)
	o.deliverWatchEvent(&o.resourceWatchTime, func() {
		specChanged := resource.Generation != o.installation.Generation
		resource.Shards = o.installation.Shards
		resource.IndexHosts()
		o.installation, o.desiredContainers = resource, desired
		o.refreshLinkedInstallation()
		if specChanged {
			for i := range o.installation.Shards {
				o.updateShard(i, func(*safety.Host) {})
			}
		}
		o.onChange()
	})
}

func (o *observer) refreshLinkedInstallation() {
	if o.isKeeper {
		o.installation.Clients = linkedClients[o.linkedDown]
	} else {
		o.installation.Keepers = linkedKeepers[o.linkedDown]
	}
}

// scheduleProbe probes a shard after delay, unless an earlier probe is scheduled.
func (o *observer) scheduleProbe(shardIndex int, delay time.Duration) {
	probeTime := o.now.Add(delay)
	if scheduled := o.nextProbeTimes[shardIndex]; scheduled.After(o.now) && !scheduled.After(probeTime) {
		return
	}
	o.nextProbeTimes[shardIndex] = probeTime
	o.scheduleAfter(delay, func() {
		if !o.closed && o.nextProbeTimes[shardIndex].Equal(probeTime) {
			o.probeServers(shardIndex)
		}
	})
}

// probeServers probes the containers of a shard that the watches show as running.
func (o *observer) probeServers(shardIndex int) {
	o.refreshLinkedInstallation()
	o.updateShard(shardIndex, func(h *safety.Host) {
		if h.Pod == nil || h.Pod.IsTerminating() || !h.Pod.ServerContainer.Running {
			return
		}
		actual, containerID := o.hostsByName[h.Name], h.Pod.ServerContainer.ID
		if o.isAPIDown() || actual.pod == nil || actual.pod.containerID() != containerID {
			h.ProbeResult = &safety.ProbeResult{
				ContainerID: containerID, Time: o.now, Failure: safety.TransportError, Error: "no tunnel",
			}
			return
		}
		h.ProbeResult = o.buildProbeResult(actual)
	})
}
