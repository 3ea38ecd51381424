package observe

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// snapshotBuilder joins the objects of the watchCache with probe results, and keeps every host's health evaluated.
// An event replaces only the shard that it affects, so the cost of a rollout is linear in the number of hosts.
type snapshotBuilder struct {
	cache  *watchCache
	prober groupListener
	now    func() time.Time

	mu      sync.Mutex
	opts    Options
	started bool // the first lists are complete
	states  map[safety.Ref]*installationState
	changed chan struct{} // nil while there is no subscriber
}

// groupListener receives the groups of each installation after every evaluation. It must not call the builder.
type groupListener interface {
	setInstallation(target probeTarget, groups []safety.Group)
	updateGroups(ref safety.Ref, groups []safety.Group)
	removeInstallation(ref safety.Ref)
}

// installationState is the latest evaluation of one installation.
type installationState struct {
	spec         *altinity.EffectiveSpec
	installation safety.Installation
	isShared     bool // a reader holds installation.Shards, so it must be copied before the next write
	budgets      []disruptionBudget

	policyOverride *policyOverride // nil to use Options.Policy

	keeperAddresses    []altinity.KeeperAddress
	templateNamespaces []string
	configObjects      []dataObject // those that its hosts may read configuration from
	keepers, clients   []*installationState
	isProbed           bool // it is in scope, or linked to an installation that is
}

func newSnapshotBuilder(cache *watchCache, prober groupListener, opts Options) *snapshotBuilder {
	return &snapshotBuilder{
		cache: cache, prober: prober, now: cache.client.Now, opts: opts,
		states: make(map[safety.Ref]*installationState),
	}
}

// start loads the cache, builds the installations, and then loads the namespaces that they reference.
func (b *snapshotBuilder) start(ctx context.Context) error {
	if err := b.cache.start(ctx); err != nil {
		return err
	}
	b.mu.Lock()
	b.started = true
	b.rebuildAll()
	b.mu.Unlock()
	if err := b.cache.waitUntilLoaded(ctx); err != nil {
		return err
	}
	if err := b.refreshKeeperConfigs(ctx); err != nil {
		return err
	}
	hasEmbeddedEnsemble := func(ref safety.Ref) bool {
		target := b.getInstallation(ref)
		return target != nil && target.HasEmbeddedEnsemble()
	}
	if !b.cache.opts.hasTarget(hasEmbeddedEnsemble) {
		return nil
	}
	listErr := b.cache.pinClientNamespaces(ctx)
	return cmp.Or(b.cache.waitUntilLoaded(ctx), listErr)
}

func (b *snapshotBuilder) subscribe() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	return b.changed
}

func (b *snapshotBuilder) notifySubscribers() {
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}

func (b *snapshotBuilder) getPolicy() safety.Policy {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.opts.Policy
}

func (b *snapshotBuilder) setPolicy(policy safety.Policy, healthSource safety.HealthSource) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.opts.Policy, b.opts.HealthSource = policy, healthSource
	b.evaluateNamespace("")
}

// getSnapshot returns the installations in scope, sorted, and then, if includeKeepers is set, their other Keepers.
func (b *snapshotBuilder) getSnapshot(includeKeepers bool) *safety.Snapshot {
	b.mu.Lock()
	defer b.mu.Unlock()
	states := slices.DeleteFunc(b.listStates(), func(state *installationState) bool { return !b.isInScope(state) })
	if includeKeepers {
		for _, state := range states { // the range excludes the appended elements
			for _, keeper := range state.keepers {
				if !slices.Contains(states, keeper) {
					states = append(states, keeper)
				}
			}
		}
	}
	snapshot := &safety.Snapshot{Now: b.now(), Stale: b.cache.getStaleReason(), Warnings: b.cache.listWarnings()}
	for _, state := range states {
		snapshot.Installations = append(snapshot.Installations, state.shareWithLinks(snapshot.Now, snapshot.Stale))
	}
	return snapshot
}

func (b *snapshotBuilder) getInstallation(ref safety.Ref) *safety.Installation {
	b.mu.Lock()
	defer b.mu.Unlock()
	state := b.states[ref]
	if state == nil {
		return nil
	}
	return state.shareWithLinks(b.now(), b.cache.getStaleReason())
}

func (b *snapshotBuilder) getSpec(ref safety.Ref) *altinity.EffectiveSpec {
	b.mu.Lock()
	defer b.mu.Unlock()
	state := b.states[ref]
	if state == nil {
		return nil
	}
	return state.spec
}

// shareWithLinks returns an immutable view of the installation, with views of its Keepers and clients.
func (state *installationState) shareWithLinks(now time.Time, staleReason string) *safety.Installation {
	share := func(state *installationState) *safety.Installation {
		state.isShared = true
		installation := state.installation
		installation.Now, installation.Stale = now, staleReason
		return &installation
	}
	installation := share(state)
	for _, keeper := range state.keepers {
		installation.Keepers = append(installation.Keepers, share(keeper))
	}
	for _, client := range state.clients {
		installation.Clients = append(installation.Clients, share(client))
	}
	return installation
}

func (b *snapshotBuilder) listStates() []*installationState {
	return slices.SortedFunc(maps.Values(b.states), func(x, y *installationState) int {
		return compareRefs(x.installation.Ref, y.installation.Ref)
	})
}

func (b *snapshotBuilder) isInScope(state *installationState) bool {
	return b.opts.isInScope(state.installation.Ref)
}

// applyChange updates what a change in the cache invalidates.
func (b *snapshotBuilder) applyChange(c change) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.started {
		return
	}
	switch c.kind {
	case hostChanged:
		b.evaluateHosts(c.ref, []string{c.host}, nil)
	case namespaceChanged:
		b.evaluateNamespace(c.ref.Namespace)
	case installationChanged:
		linksChanged := b.rebuildInstallation(c.ref)
		if linksChanged {
			b.linkInstallations()
		}
	case servicesChanged:
		b.linkInstallations()
		b.evaluateNamespace(c.ref.Namespace)
	case allChanged:
		b.rebuildAll()
	}
	b.notifySubscribers()
}

// applyProbeResults re-evaluates the shards of hosts. A nil value in results clears that host's result.
func (b *snapshotBuilder) applyProbeResults(ref safety.Ref, hosts []string, results map[string]*safety.ProbeResult) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.evaluateHosts(ref, hosts, results)
	b.notifySubscribers()
}

func (b *snapshotBuilder) rebuildAll() {
	refs := slices.Concat(
		slices.Collect(maps.Keys(b.states)), b.cache.chi.resources.listOwners(), b.cache.chk.resources.listOwners())
	slices.SortFunc(refs, compareRefs)
	for _, ref := range slices.Compact(refs) {
		b.rebuildInstallation(ref)
	}
	b.linkInstallations()
}

// rebuildInstallation derives the hosts of ref from its custom resource and evaluates all of them.
// It reports whether linkInstallations must run again.
func (b *snapshotBuilder) rebuildInstallation(ref safety.Ref) (linksChanged bool) {
	state := b.states[ref]
	resource, exists := b.cache.getKindStores(ref.Kind).resources.get(ref, ref.Name)
	if state != nil && (!exists || state.installation.UID != string(resource.UID)) {
		b.prober.removeInstallation(ref)
		delete(b.states, ref)
		state, linksChanged = nil, true
	}
	if !exists {
		return linksChanged
	}
	if state == nil {
		state, linksChanged = new(installationState), true
		b.states[ref] = state
	}
	spec, installation := b.buildInstallation(state, ref, resource)
	for _, s := range installation.Shards {
		for _, h := range s.Hosts {
			_, previous := state.installation.FindHost(h.Name)
			if previous != nil {
				h.History, h.ProbeResult = previous.History, previous.ProbeResult
				h.StartFailure = previous.StartFailure
			}
		}
	}
	addresses, namespaces := spec.KeeperAddresses(), resource.TemplateNamespaces()
	linksChanged = linksChanged || installation.HasEnsemble() != state.installation.HasEnsemble() ||
		!slices.Equal(addresses, state.keeperAddresses) || !slices.Equal(namespaces, state.templateNamespaces)
	state.keeperAddresses, state.templateNamespaces = addresses, namespaces
	state.configObjects = listConfigObjects(ref.Namespace, b.cache.getKindStores(ref.Kind).statefulSets.listOwnedBy(ref))
	state.spec, state.installation, state.isShared = spec, *installation, false
	b.evaluateInstallation(state)
	return linksChanged
}

// buildInstallation returns the spec and the unevaluated hosts of resource. It does not modify state.
func (b *snapshotBuilder) buildInstallation(
	state *installationState, ref safety.Ref, resource *altinity.Resource,
) (*altinity.EffectiveSpec, *safety.Installation) {
	var templates []*altinity.Resource
	for _, namespace := range b.cache.templates.listOwners() {
		templates = slices.AppendSeq(templates, maps.Values(b.cache.templates.listOwnedBy(namespace)))
	}
	var completedSpec *altinity.Resource
	for _, stored := range b.cache.completedSpecs.listOwnedBy(ref) {
		completedSpec = stored // there is at most one
	}
	spec := altinity.NewEffectiveSpec(ref.Kind, resource, templates, completedSpec)
	statefulSets := b.cache.getKindStores(ref.Kind).statefulSets.listOwnedBy(ref)
	spec.MountedKeeperSettings = b.cache.getMountedKeeperSettings(ref.Namespace, statefulSets)
	installation := spec.BuildInstallation(statefulSets)
	switch {
	case state.spec == nil:
		installation.Operator.LastProgressTime = cmp.Or(resource.LastStatusWriteTime(), b.now())
	case resource.ProgressToken() != state.spec.Resource.ProgressToken():
		installation.Operator.LastProgressTime = b.now()
	default:
		installation.Operator.LastProgressTime = state.installation.Operator.LastProgressTime
	}
	return spec, installation
}

// linkInstallations links each CHI to its Keepers, selects the installations to probe, and tells the cache which
// other namespaces are referenced.
func (b *snapshotBuilder) linkInstallations() {
	states := b.listStates()
	for _, state := range states {
		state.keepers, state.clients = nil, nil
	}
	var scopes []watchScope
	for _, state := range states {
		for _, address := range state.keeperAddresses {
			for _, keeper := range b.findOwners(address) {
				if keeper != state && keeper.installation.HasEnsemble() && !slices.Contains(state.keepers, keeper) {
					state.keepers = append(state.keepers, keeper)
					keeper.clients = append(keeper.clients, state)
				}
			}
		}
		if b.cache.opts.isInScope(state.installation.Ref) { // which SetTarget does not narrow
			scopes = state.appendReferencedScopes(scopes)
		}
	}
	for _, state := range states {
		isProbed := b.isInScope(state) || slices.ContainsFunc(state.clients, b.isInScope) ||
			b.opts.IncludeRuleInputs && slices.ContainsFunc(state.keepers, b.isInScope)
		if isProbed != state.isProbed || b.selectHealthSource(state) != state.installation.HealthSource {
			state.isProbed = isProbed
			b.evaluateInstallation(state)
		}
	}
	b.cache.setReferencedScopes(scopes)
}

func (state *installationState) appendReferencedScopes(scopes []watchScope) []watchScope {
	for _, address := range state.keeperAddresses {
		scopes = append(scopes, watchScope{installationScope, address.Namespace})
	}
	for _, namespace := range state.templateNamespaces {
		scopes = append(scopes, watchScope{templateScope, namespace})
	}
	return scopes
}
