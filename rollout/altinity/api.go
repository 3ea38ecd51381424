// Package altinity holds all knowledge of the Altinity operator: its custom resources, labels and names, and the
// patches that are safe to apply to its objects.
package altinity

import (
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// API describes one of the operator's two kinds.
type API struct {
	Resource schema.GroupVersionResource
	Kind     string

	shortKind           safety.Kind
	serverContainerName string
	plainPort           string
	securePort          string
	dataDirectories     []dataDirectory
}

// APIs holds both kinds.
var APIs = map[safety.Kind]API{
	safety.CHI: {
		Resource: schema.GroupVersionResource{
			Group: "clickhouse.altinity.com", Version: "v1", Resource: "clickhouseinstallations",
		},
		Kind: "ClickHouseInstallation", shortKind: safety.CHI,
		serverContainerName: "clickhouse", plainPort: "tcp", securePort: "secureclient",
		dataDirectories: []dataDirectory{{"path", "/var/lib/clickhouse"}},
	},
	safety.CHK: {
		Resource: schema.GroupVersionResource{
			Group: "clickhouse-keeper.altinity.com", Version: "v1", Resource: "clickhousekeeperinstallations",
		},
		Kind: "ClickHouseKeeperInstallation", shortKind: safety.CHK,
		serverContainerName: "clickhouse-keeper", plainPort: "zk", securePort: "zk-secure",
		dataDirectories: []dataDirectory{
			{"keeper_server/log_storage_path", "/var/lib/clickhouse-keeper/coordination/logs"},
			{"keeper_server/snapshot_storage_path", "/var/lib/clickhouse-keeper/coordination/snapshots"},
		},
	},
}

// Kinds lists the keys of APIs in a fixed order.
var Kinds = []safety.Kind{safety.CHI, safety.CHK}

// TemplateResource is the resource of ClickHouseInstallationTemplates.
var TemplateResource = APIs[safety.CHI].Resource.GroupVersion().WithResource("clickhouseinstallationtemplates")

// ErrNoOperator means that the cluster has neither of the operator's resources.
var ErrNoOperator = errors.New("the Altinity operator's CRDs are not installed in this cluster")

// ParseKind parses a kind's short, singular, plural or group-qualified name, case-insensitively.
func ParseKind(s string) (safety.Kind, bool) {
	for kind, api := range APIs {
		for _, name := range []string{string(kind), api.Kind, api.Resource.Resource} {
			if strings.EqualFold(s, name) || strings.EqualFold(s, name+"."+api.Resource.Group) {
				return kind, true
			}
		}
	}
	return "", false
}

// PatchPermission is what an edit of the custom resource needs.
func (a API) PatchPermission() kube.Permission {
	return kube.Permission{Verb: "patch", Group: a.Resource.Group, Resource: a.Resource.Resource}
}

func (a API) getLabelKey(name string) string { return a.Resource.Group + "/" + name }

// Selector matches every object that the operator created for this kind.
func (a API) Selector() string { return a.getLabelKey("app") + "=chop" }

// StorageSelector matches the ConfigMaps that hold each CHI's last completed spec.
func StorageSelector() string { return APIs[safety.CHI].getLabelKey("ConfigMap") + "=ChiStorage" }

// HostSelector matches the StatefulSets and pods of an installation.
func HostSelector(ref safety.Ref) string {
	a := APIs[ref.Kind]
	return fmt.Sprintf("%s,%s=%s", a.Selector(), a.getLabelKey(string(ref.Kind)), toLabelValue(ref.Name))
}

// GetOwner returns the installation that an object's labels assign it to.
func (a API) GetOwner(obj metav1.Object) safety.Ref {
	name := obj.GetLabels()[a.getLabelKey(string(a.shortKind))]
	return safety.Ref{Kind: a.shortKind, Namespace: obj.GetNamespace(), Name: name}
}

// Position is a host's coordinates in the layout, read from its labels. Object names are never parsed, because they can
// be overridden or truncated.
type Position struct{ Cluster, Shard, Replica string }

func (a API) getPosition(obj metav1.Object) Position {
	labels := obj.GetLabels()
	return Position{labels[a.getLabelKey("cluster")], labels[a.getLabelKey("shard")], labels[a.getLabelKey("replica")]}
}

// NewObjectReference returns a reference to an installation, for Events and owner references.
func NewObjectReference(ref safety.Ref, uid string) corev1.ObjectReference {
	a := APIs[ref.Kind]
	return corev1.ObjectReference{
		APIVersion: a.Resource.GroupVersion().String(), Kind: a.Kind,
		Namespace: ref.Namespace, Name: ref.Name, UID: types.UID(uid),
	}
}

// PodName returns the name of a host's only pod.
func PodName(host string) string { return host + "-0" }

// HostName is the inverse of PodName.
func HostName(pod string) string { return strings.TrimSuffix(pod, "-0") }

func toLabelValue(name string) string { return truncateName(name, 63) }

func truncateName(name string, length int) string {
	return strings.Trim(name[:min(len(name), length)], "-_.")
}
