package observe

import (
	"cmp"
	"math"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// The probe intervals. A probe on an open connection costs no API request. A probe of a closed port or of Keeper
// opens a tunnel.
const (
	minProbeInterval      = 500 * time.Millisecond // for an unhealthy host that is Ready
	notReadyProbeInterval = 3 * time.Second
	maxProbeInterval      = 15 * time.Second // for a host that has been unhealthy for a long time
	healthyProbeInterval  = 10 * time.Second
	// These two raise healthyProbeInterval in a large installation, with and without persistent connections.
	intervalPerConnection = 25 * time.Millisecond
	intervalPerTunnel     = 500 * time.Millisecond
	targetKeeperInterval  = 2 * time.Second // for the ensemble of Options.Target
	// idleTimeout is how long connections stay open after a probe for a decision.
	idleTimeout = 3 * time.Second
	noProbe     = time.Duration(math.MaxInt64)

	// startupDelay is how long a new ClickHouse container is not probed, unless it becomes Ready.
	startupDelay = 15 * time.Second
)

// runWorker probes the groups in the queue as they become due.
func (p *prober) runWorker() {
	for {
		g, isShutDown := p.queue.Get()
		if isShutDown {
			return
		}
		isDue := p.requeueUnlessDue(g)
		if isDue {
			p.probeGroup(p.ctx, g, periodicTrigger)
		}
		p.queue.Done(g)
	}
}

// requeueUnlessDue reports whether the probe of g is due. The queue keeps only the earliest time of an item and
// cannot remove one, so a probe that was postponed or canceled is detected here.
func (p *prober) requeueUnlessDue(g *groupProber) (isDue bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delay := g.dueTime.Sub(p.now())
	if g.isScheduled && delay > 0 {
		p.queue.AddAfter(g, delay)
	}
	return g.isScheduled && delay <= 0
}

// scheduleProbe sets the time of the next periodic probe of g. Every probe also re-evaluates the group, which is how
// health states that depend on elapsed time advance.
func (p *prober) scheduleProbe(g *groupProber) {
	now := p.now()
	interval := g.updateInterval(now)
	g.isScheduled = p.queue != nil && g.target.isEnabled && g.pendingProbes == 0 && interval != noProbe
	if g.isScheduled {
		g.dueTime = g.lastProbeTime.Add(interval)
		p.queue.AddAfter(g, g.dueTime.Sub(now))
	}
}

// updateInterval updates unhealthySince, and returns the time between the last probe and the next. For an unhealthy
// host that is a tenth of the time since unhealthySince, clamped to getMinInterval and maxProbeInterval.
func (g *groupProber) updateInterval(now time.Time) time.Duration {
	interval, isHealthy := g.getHealthyInterval(), true
	for _, h := range g.group.Hosts {
		retriesLookups := g.target.healthSource != safety.FromProbesOnDemand && g.target.idleInterval == 0
		if h.Mounts.LookupError != "" && retriesLookups {
			interval = min(interval, notReadyProbeInterval)
		}
		if h.Health.State == safety.Healthy || h.Health.State == safety.Stopped {
			continue
		}
		isHealthy = false
		minInterval := g.getMinInterval(h, now)
		if minInterval == 0 || g.unhealthySince.IsZero() {
			g.unhealthySince = now
		}
		interval = min(interval, max(now.Sub(g.unhealthySince)/10, minInterval), maxProbeInterval)
	}
	if isHealthy {
		g.unhealthySince = time.Time{}
	}
	return interval
}

// getMinInterval returns the minimum probe interval of the unhealthy host h. It is 0 if h has changed.
func (g *groupProber) getMinInterval(h *safety.Host, now time.Time) time.Duration {
	canProbe := g.canProbe(h, now)
	switch {
	case canProbe && (h.ProbeResult == nil || h.Pod.Ready != g.wasReady[h.Name]):
		return 0
	case h.Health.Permanent, !h.IsMember && isWaitingForPort(h):
		return maxProbeInterval
	case !canProbe, !h.IsMember && !h.Pod.Ready:
		return notReadyProbeInterval
	}
	return minProbeInterval
}

// getHealthyInterval returns the probe interval of g while all its hosts are healthy.
func (g *groupProber) getHealthyInterval() time.Duration {
	switch {
	case g.needsRelease && g.persistentHostCount == 0:
		return idleTimeout // one last probe, which releases the group
	case g.target.healthSource != safety.FromProbes:
		return noProbe
	case g.group.Kind == safety.EnsembleGroup && g.target.isCommandTarget:
		return cmp.Or(g.target.idleInterval, targetKeeperInterval)
	case g.group.Kind == safety.EnsembleGroup:
		return cmp.Or(g.target.idleInterval, maxProbeInterval)
	case g.persistentHostCount == 0:
		return max(g.getBaseInterval(), time.Duration(g.target.hostCount)*intervalPerTunnel)
	}
	return max(g.getBaseInterval(), time.Duration(g.target.hostCount)*intervalPerConnection)
}

// getBaseInterval returns the probe interval of a healthy shard in a small installation.
func (g *groupProber) getBaseInterval() time.Duration {
	return cmp.Or(g.target.idleInterval, healthyProbeInterval)
}

// canProbe reports whether h has a running server that may be probed.
func (g *groupProber) canProbe(h *safety.Host, now time.Time) bool {
	isRunning := h.StatefulSet != nil && h.Pod != nil && !h.Pod.IsTerminating() && h.Pod.ServerContainer.Running
	if !isRunning || g.target.isStopped || g.target.healthSource == safety.FromPodStatus {
		return false
	}
	return h.IsMember || h.Pod.Ready || h.History.WasReady || now.Sub(h.ContainerStartTime()) >= startupDelay
}

// isWaitingForPort reports whether a starting server has not opened its port yet. Each probe of it costs a tunnel,
// and its transition to Ready triggers a probe anyway.
func isWaitingForPort(h *safety.Host) bool {
	return h.Health.State == safety.Starting && !h.Pod.Ready &&
		h.ProbeResult != nil && h.ProbeResult.Failure == safety.NoResponse
}
