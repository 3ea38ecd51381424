package observe

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/client-go/util/workqueue"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// maxConcurrentGroups limits the groups that are probed at the same time, other than for a decision.
	maxConcurrentGroups = 12
	// keeperResultTTL is how long one probe of a Keeper is reused for restarts of its clients. Their own Keeper
	// sessions, which are probed for every restart, fail sooner.
	keeperResultTTL = maxProbeInterval
)

// prober probes groups of hosts, periodically and on demand, and owns the connections to the servers.
// It knows each group only as the snapshotBuilder last evaluated it.
type prober struct {
	proberConfig
	ctx         context.Context // bounds the periodic probes
	schemaCache *probe.SchemaCache
	concurrency *semaphore.Weighted
	// onResults is called after every probe of a group, with the names of all its hosts and without mu.
	onResults func(ref safety.Ref, hosts []string, results map[string]*safety.ProbeResult)

	mu                  sync.Mutex
	groups              map[safety.Ref]map[safety.GroupID]*groupProber
	queue               workqueue.TypedDelayingInterface[*groupProber] // nil until start
	persistentHostCount int                                            // the sum over all groups
}

type proberConfig struct {
	access          Access
	keepConnections bool // false to close a group's connections after every probe
	dial            probe.Dialer
	now             func() time.Time
	getSecret       func(context.Context, altinity.SecretKey) (string, error)
	refreshMounts   func(ctx context.Context, namespace string, hosts []*safety.Host)
	refreshEvents   func(ctx context.Context, namespace string, hosts []*safety.Host) // may be nil
}

// probeTarget is what the prober needs to know about an installation.
type probeTarget struct {
	ref             safety.Ref
	spec            *altinity.EffectiveSpec
	healthSource    safety.HealthSource
	hostCount       int
	idleInterval    time.Duration // see Options.IdleProbeInterval
	isEnabled       bool          // false for an installation that is neither in scope nor linked to one that is
	isStopped       bool
	isCommandTarget bool // it is Options.Target
	checksMounts    bool // each probe also refreshes the Secrets and volumes of the hosts
}

// groupProber is the probe state of one group. Its hosts are probed together, so that their tables and roles are
// compared as of the same time.
type groupProber struct {
	semaphore *semaphore.Weighted // held during a probe

	// These fields are guarded by prober.mu.
	target              probeTarget
	group               safety.Group
	pendingProbes       int // running, or waiting for a semaphore
	isScheduled         bool
	dueTime             time.Time       // valid if isScheduled
	lastProbeTime       time.Time       // when the last probe ended
	lastDecisionTime    time.Time       // when the last probe with decisionTrigger ended
	unhealthySince      time.Time       // zero while every host is Healthy or Stopped
	needsRelease        bool            // it has connections to close or on-demand results to clear
	persistentHostCount int             // the number of its connections that stay open between probes
	wasReady            map[string]bool // each host's readiness at its last probe
	connections         map[string]connection
	membership          membership
}

func newProber(ctx context.Context, config proberConfig) *prober {
	return &prober{
		proberConfig: config, ctx: ctx, schemaCache: probe.NewSchemaCache(),
		concurrency: semaphore.NewWeighted(maxConcurrentGroups),
		groups:      make(map[safety.Ref]map[safety.GroupID]*groupProber),
	}
}

// start enables periodic probes. Each group is scheduled at its next update.
func (p *prober) start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queue != nil {
		return
	}
	p.queue = workqueue.NewTypedDelayingQueue[*groupProber]()
	context.AfterFunc(p.ctx, p.queue.ShutDown)
	for range maxConcurrentGroups {
		go p.runWorker()
	}
}

// stop closes all connections. The caller cancels ctx first, so that no further probe starts.
func (p *prober) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, groups := range p.groups {
		for _, g := range groups {
			p.disableGroup(g)
		}
	}
}

// setInstallation replaces the target and the set of groups of one installation.
func (p *prober) setInstallation(target probeTarget, groups []safety.Group) {
	p.mu.Lock()
	defer p.mu.Unlock()
	target.isEnabled = target.isEnabled && p.ctx.Err() == nil
	previous := p.groups[target.ref]
	current := make(map[safety.GroupID]*groupProber, len(groups))
	for _, group := range groups {
		g := previous[group.ID]
		if g == nil {
			g = &groupProber{
				semaphore: semaphore.NewWeighted(1),
				wasReady:  make(map[string]bool), connections: make(map[string]connection),
			}
		}
		if g.target.isEnabled && !target.isEnabled {
			p.disableGroup(g)
		}
		g.target, g.group = target, group
		p.scheduleProbe(g)
		current[group.ID] = g
	}
	for id, g := range previous {
		if current[id] == nil {
			p.disableGroup(g)
		}
	}
	p.groups[target.ref] = current
}

// updateGroups replaces the hosts of groups that setInstallation has added.
func (p *prober) updateGroups(ref safety.Ref, groups []safety.Group) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, group := range groups {
		g := p.groups[ref][group.ID]
		g.group = group
		p.scheduleProbe(g)
	}
}

func (p *prober) removeInstallation(ref safety.Ref) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, g := range p.groups[ref] {
		p.disableGroup(g)
	}
	delete(p.groups, ref)
}

func (p *prober) disableGroup(g *groupProber) {
	g.target.isEnabled, g.isScheduled = false, false
	p.closeConnections(g)
}

// probeAll probes every enabled group, or only those with an unhealthy host.
func (p *prober) probeAll(ctx context.Context, onlyUnhealthy bool) {
	var probes sync.WaitGroup
	defer probes.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, groups := range p.groups {
		for _, g := range groups {
			if g.target.isEnabled && (!onlyUnhealthy || !g.unhealthySince.IsZero()) {
				probes.Go(func() { p.probeGroup(ctx, g, bulkTrigger) })
			}
		}
	}
}

// probeForDecision probes the groups of host, or all groups if installation has no such host. It also probes the
// installation's Keepers if their results have expired, and its clients if includeClients is set.
func (p *prober) probeForDecision(
	ctx context.Context, installation *safety.Installation, host string, policy safety.Policy, includeClients bool,
) {
	if installation == nil {
		return
	}
	var probes sync.WaitGroup
	defer probes.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	probeInstallation := func(ref safety.Ref) {
		for _, g := range p.groups[ref] {
			probes.Go(func() { p.probeGroup(ctx, g, bulkTrigger) })
		}
	}
	now := p.now()
	_, h := installation.FindHost(host)
	if h == nil {
		probeInstallation(installation.Ref)
	} else if !canSkipProbe(h, policy, now) {
		groups := p.findGroups(installation, h)
		probes.Go(func() {
			for _, g := range groups { // the ensemble is last, so its results carry the current membership
				p.probeGroup(ctx, g, decisionTrigger)
			}
		})
	}
	for _, keeper := range installation.Keepers {
		g := p.groups[keeper.Ref][safety.EnsembleID]
		if g != nil && g.pendingProbes == 0 && now.Sub(g.lastProbeTime) > keeperResultTTL {
			g.lastProbeTime = now // so that concurrent callers do not probe it too
			probes.Go(func() { p.probeGroup(ctx, g, bulkTrigger) })
		}
	}
	if includeClients {
		for _, client := range installation.Clients {
			probeInstallation(client.Ref)
		}
	}
}

// findGroups returns the shard of h and then its ensemble, omitting any that has been removed.
func (p *prober) findGroups(installation *safety.Installation, h *safety.Host) []*groupProber {
	var groups []*groupProber
	for _, id := range installation.GroupIDs(h) {
		if g, ok := p.groups[installation.Ref][id]; ok {
			groups = append(groups, g)
		}
	}
	return groups
}

// canSkipProbe reports whether h is a replica that has been Sick long enough to count as down, and has a recent
// result. Stopping it needs no peer, its pod is read uncached anyway, and another probe would only time out again.
func canSkipProbe(h *safety.Host, policy safety.Policy, now time.Time) bool {
	return !h.IsMember && h.Health.State == safety.Sick && policy.IsDown(h, now) &&
		h.ProbeResult != nil && now.Sub(h.ProbeResult.Time) < 2*maxProbeInterval
}
