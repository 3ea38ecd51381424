package observe

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// probeTrigger is the reason for a probe of a group.
type probeTrigger int

const (
	periodicTrigger probeTrigger = iota // its interval has elapsed
	bulkTrigger                         // a whole installation is being probed
	decisionTrigger                     // one of its hosts is about to be stopped or verified
)

// membershipTTL is how long an ensemble's membership is reused, other than for a decision.
const membershipTTL = time.Minute

// membership is an ensemble's live Raft configuration, as last read.
type membership struct {
	members  []safety.Member // identified by address
	isStatic bool
	readTime time.Time
}

// probeGroup probes the hosts of g, passes the results to onResults, and schedules the next probe.
func (p *prober) probeGroup(ctx context.Context, g *groupProber, trigger probeTrigger) {
	p.addPendingProbes(g, 1)
	defer p.addPendingProbes(g, -1)
	// A rollout limits its own concurrency, and must not wait behind a bulk probe.
	if trigger != decisionTrigger {
		if err := p.concurrency.Acquire(ctx, 1); err != nil {
			return
		}
		defer p.concurrency.Release(1)
	}
	if err := g.semaphore.Acquire(ctx, 1); err != nil {
		return
	}
	defer g.semaphore.Release(1)

	target, group, hosts := p.selectHosts(g, trigger)
	if !target.isEnabled {
		return
	}
	results := make([]*safety.ProbeResult, len(hosts))
	var probes sync.WaitGroup
	for i, h := range hosts {
		probes.Go(func() { results[i] = p.probeHost(ctx, g, target, h) })
	}
	if target.checksMounts {
		p.refreshMounts(ctx, target.ref.Namespace, group.Hosts)
	}
	if p.refreshEvents != nil {
		p.refreshEvents(ctx, target.ref.Namespace, group.Hosts)
	}
	probes.Wait()
	if group.Kind == safety.EnsembleGroup {
		p.refreshMembership(ctx, g, target, hosts, results, trigger)
	}

	resultsByHost, isEnabled := p.finishProbe(g, hosts, results, trigger)
	if !isEnabled {
		return
	}
	if ctx.Err() != nil {
		clear(resultsByHost) // a canceled probe is no evidence about the server
	}
	hostNames := listHostNames(group.Hosts)
	p.onResults(target.ref, hostNames, resultsByHost)

	isReleased := p.releaseIfIdle(g)
	if isReleased && target.healthSource == safety.FromProbesOnDemand && trigger == periodicTrigger {
		// Nothing will refresh these results, so the hosts revert to their pod status.
		cleared := make(map[string]*safety.ProbeResult, len(hostNames))
		for _, name := range hostNames {
			cleared[name] = nil
		}
		p.onResults(target.ref, hostNames, cleared)
	}
}

func (p *prober) addPendingProbes(g *groupProber, delta int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	g.pendingProbes += delta
	p.scheduleProbe(g)
}

// selectHosts returns the current state of g and the hosts to probe. A periodic probe of a shard that is due only
// because some host is NotReady skips its healthy peers.
func (p *prober) selectHosts(g *groupProber, trigger probeTrigger) (probeTarget, safety.Group, []*safety.Host) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.now()
	maxResultAge := max(g.getBaseInterval(), g.getHealthyInterval())
	includeReady := trigger != periodicTrigger || g.group.Kind == safety.EnsembleGroup
	var hosts []*safety.Host
	for _, h := range g.group.Hosts {
		if !g.canProbe(h, now) {
			g.removeConnection(h.Name)
			continue
		}
		hosts = append(hosts, h)
		g.wasReady[h.Name] = h.Pod.Ready
		isDue := g.target.healthSource == safety.FromProbes &&
			(h.ProbeResult == nil || now.Sub(h.ProbeResult.Time) >= maxResultAge)
		includeReady = includeReady || h.Pod.Ready && (isDue || h.Health.State != safety.Healthy)
	}
	return g.target, g.group, slices.DeleteFunc(hosts, func(h *safety.Host) bool { return h.Pod.Ready && !includeReady })
}

// probeHost sends the SQL probe to a replica and the Keeper probe to a member. A host can be both.
func (p *prober) probeHost(
	ctx context.Context, g *groupProber, target probeTarget, h *safety.Host,
) *safety.ProbeResult {
	switch {
	case h.Node.Unreachable:
		return &safety.ProbeResult{Failure: safety.TransportError, Error: "its node is not ready"}
	case !h.IsMember:
		return p.probeServer(ctx, g, h)
	}
	member := p.newKeeperClient(target.ref, target.spec, h).ProbeHealth(ctx)
	if !h.IsReplica {
		return member
	}
	return mergeResults(p.probeServer(ctx, g, h), member)
}

// mergeResults combines the two results of a host that is both a replica and a member. The host counts as
// unresponsive only if both return NoResponse, because it may still be serving the other group.
func mergeResults(replica, member *safety.ProbeResult) *safety.ProbeResult {
	if replica.Failure == safety.ProbeSucceeded && member.Failure == safety.ProbeSucceeded {
		replica.Role, replica.Zxid, replica.UnappliedEntries = member.Role, member.Zxid, member.UnappliedEntries
		return replica
	}
	failed := replica
	if replica.Failure == safety.ProbeSucceeded {
		failed = member
		failed.Error = "its embedded Keeper could not be probed: " + member.Error
	}
	if failed.Failure == safety.NoResponse && replica.Failure != member.Failure {
		failed.Failure = safety.TransportError
	}
	return failed
}

// refreshMembership reads the membership from the leader, or else from any serving member, if it has expired.
// Without a quorum it cannot be read, but it cannot change either.
func (p *prober) refreshMembership(
	ctx context.Context, g *groupProber, target probeTarget,
	hosts []*safety.Host, results []*safety.ProbeResult, trigger probeTrigger,
) {
	p.mu.Lock()
	isExpired := time.Since(g.membership.readTime) > membershipTTL
	p.mu.Unlock()
	i := findMembershipSource(hosts, results)
	if i < 0 || results[i].Role == "" || !isExpired && trigger != decisionTrigger {
		return
	}
	members, err := p.newKeeperClient(target.ref, target.spec, hosts[i]).ListMembers(ctx)
	current := membership{members: members, isStatic: errors.Is(err, probe.ErrMembershipUnavailable)}
	if err == nil || current.isStatic {
		current.readTime = time.Now()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	g.membership = current
}

// findMembershipSource returns the index of the leader, or else of a serving member, or else of a member that
// responded. It returns -1 if there is none.
func findMembershipSource(hosts []*safety.Host, results []*safety.ProbeResult) int {
	index := -1
	for i, result := range results {
		if result.Role == safety.Leader {
			return i
		}
		responded := hosts[i].IsMember && result.Failure == safety.ProbeSucceeded
		if responded && (index < 0 || result.Role != "" && results[index].Role == "") {
			index = i
		}
	}
	return index
}

// finishProbe records the end of a probe, completes results, and returns them by host name.
// isEnabled is false if g was disabled during the probe.
func (p *prober) finishProbe(
	g *groupProber, hosts []*safety.Host, results []*safety.ProbeResult, trigger probeTrigger,
) (resultsByHost map[string]*safety.ProbeResult, isEnabled bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !g.target.isEnabled {
		p.closeConnections(g)
		return nil, false
	}
	g.lastProbeTime = p.now()
	if trigger == decisionTrigger {
		g.lastDecisionTime = g.lastProbeTime
	}
	resultsByHost = make(map[string]*safety.ProbeResult, len(hosts))
	for i, h := range hosts {
		results[i].ContainerID, results[i].Time = h.Pod.ServerContainer.ID, g.lastProbeTime
		resultsByHost[h.Name] = results[i]
		g.needsRelease = g.needsRelease || h.IsReplica || g.target.healthSource == safety.FromProbesOnDemand
	}
	// A shard's probe adds the membership too, because it replaces the results of the members in that shard.
	ensemble, i := p.groups[g.target.ref][safety.EnsembleID], findMembershipSource(hosts, results)
	if ensemble != nil && i >= 0 {
		results[i].StaticMembership = ensemble.membership.isStatic
		for _, member := range ensemble.membership.members {
			member.Host = resolveRaftAddress(ensemble.group.Hosts, member.Host)
			results[i].Members = append(results[i].Members, member)
		}
	}
	return resultsByHost, true
}

// resolveRaftAddress returns the name of the host that has address, or address if there is none.
func resolveRaftAddress(hosts []*safety.Host, address string) string {
	name, _, _ := strings.Cut(address, ".")
	for _, h := range hosts {
		matchesService := h.StatefulSet != nil && h.StatefulSet.Service == name
		matchesPod := h.Pod != nil && (h.Pod.Name == name || h.Pod.IP == address)
		if h.Name == name || matchesService || matchesPod {
			return h.Name
		}
	}
	return address
}
