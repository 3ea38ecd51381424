// Package render computes the pod template and the configuration files that the Altinity operator generates for a
// host. It has no I/O.
//
// The operator's output depends on its version and configuration, which the plugin cannot read. Explain therefore
// splits a live pod template into the part that a spec declares and the part that the operator added, and validates
// the split by composing the template again. Explanation.Render composes the operator's part with another spec.
package render

import (
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// Host is what one spec declares for the pod of one host. Its maps, slices and pointers are shared and never modified.
type Host struct {
	Address Address
	// StatefulSetName is also the name of the operator's default pod template.
	StatefulSetName string
	ServiceName     string
	// Template is normalized. It is nil if the host uses no pod template.
	Template *PodTemplate
	// Labels and Annotations are those of the custom resource that the operator copies.
	Labels, Annotations map[string]string
	// Env is what the operator appends to the server container, in its order.
	Env         []corev1.EnvVar
	Ports       []corev1.ContainerPort
	SecretFiles []SecretFile
	// DataClaim and LogClaim name volume claim templates that the operator mounts.
	DataClaim, LogClaim string
	// Claims holds every volume claim template of the spec, by name.
	Claims map[string]Provisioner
	// HasStartupProbe reports whether the operator adds a startup probe where Template has none.
	HasStartupProbe bool
	IsTroubleshoot  bool
}

// Provisioner is the component that creates the claims of a volume claim template.
type Provisioner string

// The provisioners.
const (
	ProvisionerStatefulSet Provisioner = "StatefulSet"
	ProvisionerOperator    Provisioner = "Operator"
)

// Address holds the values of the operator's macros for one host.
type Address struct {
	Kind                            safety.Kind
	Namespace, Installation         string
	Cluster, Shard, Replica, Host   string
	ClusterIndex                    int
	ShardIndex, ReplicaIndex        int
	IndexInCluster, IndexInResource int
	// CycleSize is the number of hosts in each cycle of a cluster, for podDistribution. 0 means one cycle.
	CycleSize int
}

// The maximum lengths of the parts of an object's name.
const (
	maxInstallationNameLength = 60
	maxLayoutNameLength       = 15
)

// TruncateName returns the first length bytes of name, without leading and trailing separators.
func TruncateName(name string, length int) string {
	return strings.Trim(name[:min(len(name), length)], "-_.")
}

// ExpandInstallationMacros replaces the macros in text that are the same for every host.
func (a Address) ExpandInstallationMacros(text string) string {
	text = strings.ReplaceAll(text, "{namespace}", TruncateName(a.Namespace, maxInstallationNameLength))
	return strings.ReplaceAll(text, "{"+string(a.Kind)+"}", TruncateName(a.Installation, maxInstallationNameLength))
}

// ExpandMacros replaces all of the operator's macros in text.
func (a Address) ExpandMacros(text string) string {
	if !strings.Contains(text, "{") {
		return text
	}
	text = a.ExpandInstallationMacros(text)
	for _, macro := range [][2]string{
		{"{cluster}", a.Cluster}, {"{shard}", a.Shard}, {"{replica}", a.Replica}, {"{host}", a.Host},
	} {
		text = strings.ReplaceAll(text, macro[0], TruncateName(macro[1], maxLayoutNameLength))
	}
	if !strings.Contains(text, "{") {
		return text
	}
	for name, value := range a.listIndexes() {
		text = strings.ReplaceAll(text, "{"+name+"}", strconv.Itoa(value))
	}
	return text
}

// listIndexes returns the numeric macros by name. The operator's scope labels have the same names.
func (a Address) listIndexes() map[string]int {
	cycleIndex, cycleOffset := 0, a.IndexInCluster
	if a.CycleSize > 0 {
		cycleIndex, cycleOffset = a.IndexInCluster/a.CycleSize, a.IndexInCluster%a.CycleSize
	}
	previousTail := a.IndexInCluster
	if cycleOffset == 0 {
		previousTail = max(0, a.IndexInCluster-1)
	}
	kind := string(a.Kind)
	return map[string]int{
		"clusterIndex": a.ClusterIndex, "shardIndex": a.ShardIndex, "replicaIndex": a.ReplicaIndex,
		"shardScopeIndex": a.ReplicaIndex, "replicaScopeIndex": a.ShardIndex,
		kind + "ScopeIndex": a.IndexInResource, kind + "ScopeCycleIndex": 0, kind + "ScopeCycleOffset": a.IndexInResource,
		"clusterScopeIndex": a.IndexInCluster, "clusterScopeCycleIndex": cycleIndex, "clusterScopeCycleOffset": cycleOffset,
		"clusterScopeCycleHeadPointsToPreviousCycleTail": previousTail,
	}
}

// CommonConfigMapName returns the name of the ConfigMap that holds the configuration of every host.
func (a Address) CommonConfigMapName() string {
	return a.formatName("common-configd")
}

// UsersConfigMapName returns the name of the ConfigMap that holds users, profiles and quotas.
func (a Address) UsersConfigMapName() string {
	return a.formatName("common-usersd")
}

// HostConfigMapName returns the name of the ConfigMap that holds the configuration of this host only.
func (a Address) HostConfigMapName() string {
	return a.formatName("deploy-confd-{cluster}-{host}")
}

// DefaultName returns the name of the host's StatefulSet and Service if no template overrides it.
func (a Address) DefaultName() string {
	return a.formatName("{cluster}-{host}")
}

func (a Address) formatName(suffix string) string {
	return a.ExpandMacros(string(a.Kind) + "-{" + string(a.Kind) + "}-" + suffix)
}
