package observe

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// evaluateNamespace evaluates every installation in namespace, or in all namespaces if it is empty.
func (b *snapshotBuilder) evaluateNamespace(namespace string) {
	for ref, state := range b.states {
		if namespace == "" || ref.Namespace == namespace {
			b.evaluateInstallation(state)
		}
	}
}

func (b *snapshotBuilder) evaluateInstallation(state *installationState) {
	installation := &state.installation
	installation.HealthSource = b.selectHealthSource(state)
	installation.Unreadable = b.cache.describeForbiddenHostObjects(installation.Ref)
	state.budgets = nil
	budgets := b.cache.budgets.listOwnedBy(newNamespaceOwner(installation.Namespace))
	for _, name := range slices.Sorted(maps.Keys(budgets)) {
		if budgets[name].selector != nil {
			state.budgets = append(state.budgets, budgets[name])
		}
	}

	indexes := listShardIndexes(installation)
	b.evaluateShards(state, indexes, nil)

	installation.Budgets = nil
	for _, budget := range state.budgets {
		hostCount := 0
		for _, h := range installation.Hosts() {
			if slices.Contains(h.Budgets, budget.Name) {
				hostCount++
			}
		}
		installation.Budgets = append(installation.Budgets, budget.scaleToHosts(hostCount))
	}
	b.prober.setInstallation(probeTarget{
		ref: installation.Ref, spec: state.spec, healthSource: installation.HealthSource,
		hostCount: len(installation.ShardIndexByHost), isEnabled: state.isProbed,
		isStopped: installation.StoppedBy != "", isCommandTarget: installation.Ref == b.opts.Target,
		checksMounts: b.opts.IncludeRuleInputs && b.isInScope(state), idleInterval: b.opts.IdleProbeInterval,
	}, listGroups(installation, indexes))
}

// evaluateHosts evaluates the shards that contain hosts, with any new probe results.
func (b *snapshotBuilder) evaluateHosts(ref safety.Ref, hosts []string, results map[string]*safety.ProbeResult) {
	state := b.states[ref]
	if state == nil {
		return
	}
	indexes := findShardIndexes(&state.installation, hosts)
	b.evaluateShards(state, indexes, results)
	b.prober.updateGroups(ref, listGroups(&state.installation, indexes))
}

// evaluateShards replaces the shards at indexes. It applies all results before it evaluates any shard, because an
// ensemble can span several.
func (b *snapshotBuilder) evaluateShards(
	state *installationState, indexes []int, results map[string]*safety.ProbeResult,
) {
	installation := &state.installation
	if state.isShared {
		installation.Shards, state.isShared = slices.Clone(installation.Shards), false
	}
	for _, i := range indexes {
		installation.Shards[i] = b.joinObjects(state, installation.Shards[i], nil)
		for _, h := range installation.Shards[i].Hosts {
			if result, ok := results[h.Name]; ok {
				h.ProbeResult = result
			}
		}
	}
	now := b.now()
	for _, i := range indexes {
		b.selectPolicy(state).EvaluateHealth(installation, installation.Shards[i], now)
	}
}

// evaluateUncached returns the installation with the groups of host, or all groups if there is no such host,
// evaluated from uncached objects. It does not store the result, which only the watches may change.
func (b *snapshotBuilder) evaluateUncached(
	ref safety.Ref, host string, objects *uncachedObjects,
) (*safety.Installation, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	state := b.states[ref]
	if state == nil || string(objects.resource.UID) != state.installation.UID {
		return nil, NewDeletedError(ref)
	}
	installation := state.shareWithLinks(b.now(), b.cache.getStaleReason())
	if objects.resource.ResourceVersion != state.spec.Resource.ResourceVersion {
		_, current := b.buildInstallation(state, ref, objects.resource)
		installation.Generation = current.Generation
		installation.StoppedBy = current.StoppedBy
		installation.Operator = current.Operator
	}
	if installation.HealthSource == safety.FromProbesOnDemand {
		installation.HealthSource = safety.FromProbes
	}
	indexes := findShardIndexes(installation, listGroupHosts(installation, host))
	if objects.isComplete {
		indexes = listShardIndexes(installation)
	}
	installation.Shards = slices.Clone(installation.Shards)
	for _, i := range indexes {
		installation.Shards[i] = b.joinObjects(state, installation.Shards[i], objects)
	}
	for _, i := range indexes {
		b.selectPolicy(state).EvaluateHealth(installation, installation.Shards[i], installation.Now)
	}
	return installation, nil
}

// joinObjects returns an unevaluated copy of previous with each host's current objects. Those in uncached, which
// may be nil, take precedence over the cache.
func (b *snapshotBuilder) joinObjects(
	state *installationState, previous *safety.Shard, uncached *uncachedObjects,
) *safety.Shard {
	ref := state.installation.Ref
	stores := b.cache.getKindStores(ref.Kind)
	s := &safety.Shard{Cluster: previous.Cluster, Name: previous.Name, Hosts: make([]*safety.Host, len(previous.Hosts))}
	for i, previousHost := range previous.Hosts {
		h := new(*previousHost)
		podName := altinity.PodName(h.Name)
		statefulSet, _ := stores.statefulSets.get(ref, h.Name)
		pod, _ := stores.pods.get(ref, podName)
		if uncached != nil {
			statefulSet = selectObject(uncached.statefulSets, uncached.isComplete, h.Name, statefulSet)
			pod = selectObject(uncached.pods, uncached.isComplete, podName, pod)
		}
		h.StatefulSet, h.Pod, h.Node, h.Mounts = nil, pod, safety.Node{}, safety.Mounts{}
		if statefulSet != nil {
			h.StatefulSet = &statefulSet.StatefulSet
		}
		h.ServiceMissing = statefulSet != nil && b.cache.isServiceMissing(ref.Namespace, statefulSet.Service)
		if pod != nil { // a host without a pod still counts against the budgets of its last one
			h.Pod = pod.SelectServer(h.Containers(), h.DesiredContainers)
			h.Node = b.cache.getNode(h)
			h.Budgets = nil
			for _, budget := range state.budgets {
				if budget.selector.Matches(labels.Set(pod.Labels)) {
					h.Budgets = append(h.Budgets, budget.Name)
				}
			}
		}
		if statefulSet != nil && b.opts.IncludeRuleInputs {
			h.Mounts = b.cache.getMounts(ref.Namespace, h)
		}
		h.StartFailure = b.cache.getStartFailure(ref.Namespace, h)
		s.Hosts[i] = h
	}
	return s
}

// selectObject returns the uncached object with the given name, or cached if that name was not read.
func selectObject[T any](uncached map[string]*T, isComplete bool, name string, cached *T) *T {
	if object, ok := uncached[name]; ok || isComplete {
		return object
	}
	return cached
}

func listShardIndexes(installation *safety.Installation) []int {
	indexes := make([]int, len(installation.Shards))
	for i := range indexes {
		indexes[i] = i
	}
	return indexes
}

// findShardIndexes returns the distinct indexes of the shards that contain hosts.
func findShardIndexes(installation *safety.Installation, hosts []string) []int {
	var indexes []int
	for _, host := range hosts {
		if i, ok := installation.ShardIndexByHost[host]; ok && !slices.Contains(indexes, i) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// listGroups returns each group that has a host in one of the shards at indexes.
func listGroups(installation *safety.Installation, indexes []int) []safety.Group {
	var groups []safety.Group
	hasMember := false
	for _, i := range indexes {
		s := installation.Shards[i]
		if s.HasReplicas() {
			groups = append(groups, installation.Groups(s.Hosts[0])[0])
		}
		hasMember = hasMember || slices.ContainsFunc(s.Hosts, func(h *safety.Host) bool { return h.IsMember })
	}
	if hasMember {
		groups = append(groups, installation.Ensemble())
	}
	return groups
}

// listGroupHosts returns the distinct names of the hosts that share a group with host, including host itself.
// It returns nil if there is no such host.
func listGroupHosts(installation *safety.Installation, host string) []string {
	_, h := installation.FindHost(host)
	if h == nil {
		return nil
	}
	var names []string
	for _, group := range installation.Groups(h) {
		names = append(names, listHostNames(group.Hosts)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func listHostNames(hosts []*safety.Host) []string {
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.Name
	}
	return names
}
