package altinity

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// EffectiveSpec is a custom resource's spec after its templates are applied and its layout is expanded.
type EffectiveSpec struct {
	Ref      safety.Ref
	Resource *Resource
	// MountedKeeperSettings holds, by host, what its ConfigSources define. The caller sets it before BuildInstallation.
	MountedKeeperSettings map[string]KeeperSettings

	readableTemplates   []*Resource
	templates           []*Resource // those that apply
	unreadableTemplates []string
	merged              *Resource
	hosts               []hostSpec
	completed           *Resource  // the resource at the last completed reconcile; nil if there was none
	recordedHosts       []hostSpec // the hosts of completed
	invalid             error
}

// NewEffectiveSpec returns the effective spec of r. templates holds every readable ClickHouseInstallationTemplate, and
// stored is the result of DecodeStorage, or nil.
func NewEffectiveSpec(kind safety.Kind, r *Resource, templates []*Resource, stored *Resource) *EffectiveSpec {
	es := &EffectiveSpec{
		Ref:      safety.Ref{Kind: kind, Namespace: r.Namespace, Name: r.Name},
		Resource: r, completed: cmp.Or(stored, r.Status.Completed), invalid: r.invalid,
		readableTemplates: templates,
	}
	if kind == safety.CHI {
		es.templates, es.unreadableTemplates = r.selectTemplates(templates)
	}
	es.merged = mergeTemplates(es.templates, r)
	if es.completed != nil {
		es.recordedHosts, _ = es.completed.Spec.expandLayout() // a layout above MaxHosts counts as not recorded
	}
	if es.invalid == nil {
		es.hosts, es.invalid = es.merged.Spec.expandLayout()
	}
	if len(es.unreadableTemplates) > 0 && len(r.Spec.Configuration.Clusters) == 0 && es.recordedHosts != nil {
		es.hosts = es.recordedHosts // the layout may be defined in an unreadable template
	}
	return es
}

// BuildInstallation returns the declared hosts, each with the StatefulSet at its position. A StatefulSet at no declared
// position becomes an Undeclared host. The caller adds pods and all other observed state.
func (es *EffectiveSpec) BuildInstallation(statefulSets map[string]*HostStatefulSet) *safety.Installation {
	r := es.Resource
	installation := &safety.Installation{
		Ref: es.Ref, UID: string(r.UID), Generation: r.Generation,
		StoppedBy: es.getStoppingField(), Unsupported: es.getUnsupportedReason(len(statefulSets)),
		Operator: es.getOperatorStatus(statefulSets),
	}
	if installation.Unsupported != "" {
		return installation
	}
	installation.ZooKeeperAddresses = es.listZooKeeperAddresses()
	names := make(map[Position]string, len(statefulSets))
	for name, statefulSet := range statefulSets {
		// A renamed host temporarily has two StatefulSets. Use the newer one.
		other, exists := names[statefulSet.Position]
		if !exists || statefulSets[other].creationTime.Before(statefulSet.creationTime) {
			names[statefulSet.Position] = name
		}
	}

	shards := make(map[Position]*safety.Shard)
	added := make(map[string]bool, len(es.hosts))
	addHost := func(position Position, h *safety.Host) {
		h.Replica, h.IsReplica, h.IsMember = position.Replica, es.Ref.Kind == safety.CHI, es.Ref.Kind == safety.CHK
		var key Position // all hosts of a CHK are in one layout element
		if h.IsReplica {
			key = Position{Cluster: position.Cluster, Shard: position.Shard}
		}
		if shards[key] == nil {
			shards[key] = &safety.Shard{Cluster: position.Cluster, Name: position.Shard}
			installation.Shards = append(installation.Shards, shards[key])
		}
		added[h.Name] = true
		if statefulSet, ok := statefulSets[h.Name]; ok {
			h.StatefulSet = &statefulSet.StatefulSet
		}
		shards[key].Hosts = append(shards[key].Hosts, h)
	}
	desired := es.DesiredContainers()
	for i, host := range es.hosts {
		if names[host.Position] == "" {
			names[host.Position] = es.getExpectedName(i, host, statefulSets)
		}
		addHost(host.Position, &safety.Host{
			Name: names[host.Position], Template: host.Templates.Pod, DesiredContainers: desired[host.Templates.Pod],
			DataDirectories: APIs[es.Ref.Kind].getDataDirectories(host.inheritedFields),
		})
	}
	for _, name := range slices.Sorted(maps.Keys(statefulSets)) {
		if !added[name] {
			addHost(statefulSets[name].Position, &safety.Host{Name: name, Undeclared: true})
		}
	}
	if es.Ref.Kind == safety.CHK {
		for _, host := range es.recordedHosts {
			name := cmp.Or(names[host.Position], es.getDefaultName(host))
			installation.RecordedMembers = append(installation.RecordedMembers, name)
		}
	} else {
		es.addEmbeddedEnsemble(installation, names)
	}
	installation.IndexHosts()
	return installation
}

// getExpectedName returns the name of the host at index i, which has no StatefulSet.
func (es *EffectiveSpec) getExpectedName(i int, host hostSpec, statefulSets map[string]*HostStatefulSet) string {
	pods := es.Resource.Status.Pods
	if len(pods) == len(es.hosts) && statefulSets[HostName(pods[i])] == nil {
		return HostName(pods[i])
	}
	return es.getDefaultName(host)
}

func (es *EffectiveSpec) getDefaultName(host hostSpec) string {
	return fmt.Sprintf("%s-%s-%s-%s",
		es.Ref.Kind, truncateName(es.Ref.Name, 60), truncateName(host.Cluster, 15), truncateName(host.Name, 15))
}

func (es *EffectiveSpec) getStoppingField() string {
	switch {
	case es.merged.Spec.Stop.value:
		return "spec.stop"
	case es.merged.Spec.Troubleshoot.value:
		return "spec.troubleshoot"
	}
	return ""
}

func (es *EffectiveSpec) getUnsupportedReason(statefulSetCount int) string {
	isOperator023 := es.Resource.Status.ReadyReplicas != nil || strings.HasPrefix(es.Resource.Status.Version, "0.23.")
	switch {
	case es.invalid != nil:
		return "cannot be used: " + es.invalid.Error()
	case es.Ref.Kind == safety.CHK && statefulSetCount == 0 && isOperator023:
		return "was made by operator 0.23, which puts all Keeper members in one StatefulSet; " +
			"upgrade the operator to 0.24 or later"
	}
	return ""
}

func (es *EffectiveSpec) getOperatorStatus(statefulSets map[string]*HostStatefulSet) safety.Operator {
	r := es.Resource
	op := safety.Operator{
		Status: r.Status.Status, Version: r.Status.Version, Error: r.Status.getAbortReason(),
		TaskID: r.Spec.TaskID, CompletedTaskIDs: r.Status.TaskIDsCompleted,
		Suspended: es.merged.Spec.Suspend.value, SuspendedByPlugin: r.isSuspendedByPlugin(),
		RestartRequested: es.merged.Spec.Restart != "", GitOpsTool: r.detectGitOpsTool(),
		SpecHash: es.Hash(), HasForeignTaskID: r.hasForeignTaskID(),
		HasUnreconciledGeneration: es.completed == nil || es.completed.Generation < r.Generation,
	}
	op.SecretSettings, op.HasRestartHooks = es.listSecretSettings(), es.hasRestartHooks()
	if rejection := r.Status.getRejection(); rejection != "" {
		op.Error, op.IsSpecRejected = rejection, true
	}
	if generation := es.getSuppressedGeneration(); generation != 0 {
		op.Suppression = safety.SuppressionUnused
		if r.isAwaitingReconcile(generation) {
			op.Suppression = safety.SuppressionInUse
		}
	}
	if r.DeletionTimestamp != nil {
		op.Status = safety.Deleting
	}
	if es.invalid == nil {
		op.PendingEdits = es.findPendingEdits(op.HasUnreconciledGeneration, statefulSets)
	}
	return op
}

// DesiredContainers returns the containers of each pod template, by template name.
func (es *EffectiveSpec) DesiredContainers() map[string][]safety.Container {
	return es.getContainersByTemplate(es.merged)
}

// getContainersByTemplate returns the containers that have an image in each pod template of r.
func (es *EffectiveSpec) getContainersByTemplate(r *Resource) map[string][]safety.Container {
	byName := make(map[string][]safety.Container)
	for _, template := range r.Spec.Templates.Pods {
		containers := APIs[es.Ref.Kind].readContainers(&template.Spec)
		for i, c := range containers {
			containers[i].PullPolicy = getPullPolicy(c)
			// If no container has the Keeper container's name, the operator adds a default one, which is the server.
			containers[i].IsServer = c.IsServer && (es.Ref.Kind == safety.CHI || c.Name == APIs[safety.CHK].serverContainerName)
		}
		byName[template.Name] = slices.DeleteFunc(containers, func(c safety.Container) bool { return c.Image == "" })
	}
	return byName
}

// getPullPolicy applies the API server's default.
func getPullPolicy(c safety.Container) corev1.PullPolicy {
	if safety.GetImageTag(c.Image) == "latest" {
		return cmp.Or(c.PullPolicy, corev1.PullAlways)
	}
	return cmp.Or(c.PullPolicy, corev1.PullIfNotPresent)
}

// KeeperAddress identifies a CHI's Keeper, either by reference or by a Service name parsed from a DNS name.
type KeeperAddress struct {
	Namespace string
	Name      string // of the CHK, for a reference
	Service   string
}

// podLabelPattern matches the first label of a pod's DNS name: a StatefulSet's pod name, or an IP address with dashes.
// It keeps a name such as zk.example.com from starting watches in the namespace "com".
var podLabelPattern = regexp.MustCompile(`-\d+$`)

// KeeperAddresses returns the addresses that may resolve to a CHK in this Kubernetes cluster.
func (es *EffectiveSpec) KeeperAddresses() []KeeperAddress {
	var addresses []KeeperAddress
	addAddress := func(address KeeperAddress) {
		address.Namespace = cmp.Or(address.Namespace, es.Ref.Namespace)
		if !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	for _, host := range es.hosts {
		ref := host.zookeeper.Keeper
		if ref.Name != "" {
			addAddress(KeeperAddress{Namespace: ref.Namespace, Name: ref.Name})
		}
		for _, node := range host.zookeeper.Nodes {
			labels := strings.Split(strings.TrimSuffix(strings.ToLower(node.Host), "."), ".")
			svcIndex := slices.Index(labels, "svc")
			switch {
			case svcIndex >= 2: // [pod.]service.namespace.svc[.domain]
				addAddress(KeeperAddress{Namespace: labels[svcIndex-1], Service: labels[svcIndex-2]})
			case len(labels) == 1:
				addAddress(KeeperAddress{Service: labels[0]})
			case len(labels) == 2: // service.namespace, or pod.service
				addAddress(KeeperAddress{Namespace: labels[1], Service: labels[0]})
				addAddress(KeeperAddress{Service: labels[1]})
			case len(labels) == 3 && podLabelPattern.MatchString(labels[0]): // pod.service.namespace
				addAddress(KeeperAddress{Namespace: labels[2], Service: labels[1]})
			}
		}
	}
	return addresses
}

// DNSName returns the FQDN of a host from the status, or else the operator's default.
func (es *EffectiveSpec) DNSName(h *safety.Host) string {
	status := es.Resource.Status
	i := slices.Index(status.Pods, PodName(h.Name))
	if i >= 0 && i < len(status.FQDNs) {
		return strings.TrimSuffix(status.FQDNs[i], ".")
	}
	return h.StatefulSet.Service + "." + es.Ref.Namespace + ".svc.cluster.local"
}
