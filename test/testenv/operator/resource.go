package operator

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Kind is one of the two kinds of installation.
type Kind struct {
	Resource schema.GroupVersionResource
	Name     string
	// ShortName is "chi" or "chk".
	ShortName string

	container, image, service                       string
	configDirectory, commonDirectory, dataDirectory string
	ports                                           []corev1.ContainerPort
}

// The supported kinds.
var (
	CHI = &Kind{
		Resource: schema.GroupVersionResource{
			Group: "clickhouse.altinity.com", Version: "v1", Resource: "clickhouseinstallations",
		},
		Name: "ClickHouseInstallation", ShortName: "chi",
		container: "clickhouse", image: "clickhouse/clickhouse-server", service: "clickhouse",
		configDirectory: "/etc/clickhouse-server", commonDirectory: "config.d", dataDirectory: "/var/lib/clickhouse",
		ports: []corev1.ContainerPort{
			{Name: "tcp", ContainerPort: 9000}, {Name: "http", ContainerPort: 8123}, {Name: "interserver", ContainerPort: 9009},
		},
	}
	CHK = &Kind{
		Resource: schema.GroupVersionResource{
			Group: "clickhouse-keeper.altinity.com", Version: "v1", Resource: "clickhousekeeperinstallations",
		},
		Name: "ClickHouseKeeperInstallation", ShortName: "chk",
		container: "clickhouse-keeper", image: "clickhouse/clickhouse-keeper", service: "keeper",
		configDirectory: "/etc/clickhouse-keeper", commonDirectory: "keeper_config.d",
		dataDirectory: "/var/lib/clickhouse-keeper",
		ports:         []corev1.ContainerPort{{Name: "zk", ContainerPort: 2181}, {Name: "raft", ContainerPort: 9444}},
	}
)

// Label returns the full key of one of the operator's labels, such as "ready".
func (k *Kind) Label(name string) string { return k.Resource.Group + "/" + name }

// resource is the subset of a custom resource that the fake operator reads.
type resource struct {
	metav1.ObjectMeta
	Spec   spec
	Status Status

	kind *Kind
	raw  *unstructured.Unstructured
}

// Status is the part of an installation's status that tests read.
type Status struct {
	Status           string   `json:"status"`
	TaskID           string   `json:"taskID"`
	TaskIDsStarted   []string `json:"taskIDsStarted"`
	TaskIDsCompleted []string `json:"taskIDsCompleted"`
}

type spec struct {
	TaskID        string      `json:"taskID,omitempty"`
	Restart       string      `json:"restart,omitempty"`
	Suspend       any         `json:"suspend,omitempty"`
	Troubleshoot  any         `json:"troubleshoot,omitempty"`
	Stop          any         `json:"stop,omitempty"`
	Defaults      layoutEntry `json:"defaults"`
	Configuration struct {
		Level     `json:",inline"`
		Users     settings  `json:"users,omitempty"`
		Profiles  settings  `json:"profiles,omitempty"`
		Clusters  []cluster `json:"clusters"`
		ZooKeeper struct {
			Nodes []keeperNode `json:"nodes,omitempty"`
		} `json:"zookeeper,omitzero"`
	} `json:"configuration"`
	Templates struct {
		Pods   []podTemplate   `json:"podTemplates,omitempty"`
		Claims []claimTemplate `json:"volumeClaimTemplates,omitempty"`
	} `json:"templates"`
}

type keeperNode struct {
	Host string `json:"host"`
	Port int    `json:"port"`
}

type podTemplate struct {
	Name     string            `json:"name"`
	Metadata metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec     corev1.PodSpec    `json:"spec"`
}

type claimTemplate struct {
	Name string                           `json:"name"`
	Spec corev1.PersistentVolumeClaimSpec `json:"spec"`
}

type templateNames struct {
	Pod  string `json:"podTemplate,omitempty"`
	Data string `json:"dataVolumeClaimTemplate,omitempty"`
}

func (t templateNames) withDefaults(outer templateNames) templateNames {
	return templateNames{Pod: cmp.Or(t.Pod, outer.Pod), Data: cmp.Or(t.Data, outer.Data)}
}

// layoutEntry holds the fields that the defaults, a shard, a replica and a host have in common.
type layoutEntry struct {
	Level         `json:",inline"`
	Name          string        `json:"name,omitempty"`
	Templates     templateNames `json:"templates,omitzero"`
	ReplicasCount int           `json:"replicasCount,omitempty"`
	Replicas      []layoutEntry `json:"replicas,omitempty"`
}

type cluster struct {
	Level     `json:",inline"`
	Name      string        `json:"name"`
	Templates templateNames `json:"templates,omitzero"`
	Layout    layout        `json:"layout"`
}

type layout struct {
	ShardsCount   int           `json:"shardsCount,omitempty"`
	ReplicasCount int           `json:"replicasCount,omitempty"`
	Shards        []layoutEntry `json:"shards,omitempty"`
	Replicas      []layoutEntry `json:"replicas,omitempty"`
}

// Host is one declared host.
type Host struct {
	// Name is the name of the host's StatefulSet and Service. Its pod is Name + "-0".
	Name                    string
	Cluster, Shard, Replica string

	templates     templateNames
	configuration Level
}

func decodeResource(kind *Kind, raw *unstructured.Unstructured) (*resource, error) {
	var fields struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     spec              `json:"spec"`
		Status   Status            `json:"status"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(raw.Object, &fields); err != nil {
		return nil, fmt.Errorf("read %s/%s: %w", kind.ShortName, raw.GetName(), err)
	}
	return &resource{ObjectMeta: fields.Metadata, Spec: fields.Spec, Status: fields.Status, kind: kind, raw: raw}, nil
}

func isTrue(value any) bool {
	return slices.Contains([]string{"1", "true", "yes", "on", "enable", "enabled"}, strings.ToLower(fmt.Sprint(value)))
}

// getEntry returns the entry at index i, or an empty entry if i is out of range. name is the default for its Name.
func getEntry(levels []layoutEntry, i int, name string) layoutEntry {
	var l layoutEntry
	if i < len(levels) {
		l = levels[i]
	}
	l.Name = cmp.Or(l.Name, name)
	return l
}

// expandLayout returns a layout that lists every shard, replica and host, with its effective templates.
func (c *cluster) expandLayout(defaults templateNames) layout {
	declared, inherited := c.Layout, c.Templates.withDefaults(defaults)
	expanded := layout{ShardsCount: max(declared.ShardsCount, len(declared.Shards), 1)}
	for s := range expanded.ShardsCount {
		shard := getEntry(declared.Shards, s, strconv.Itoa(s))
		declaredHosts := shard.Replicas
		defaultCount := max(declared.ReplicasCount, len(declared.Replicas), 1)
		shard.ReplicasCount = cmp.Or(max(shard.ReplicasCount, len(declaredHosts)), defaultCount)
		shard.Templates, shard.Replicas = shard.Templates.withDefaults(inherited), nil
		for r := range shard.ReplicasCount {
			replica := getEntry(declared.Replicas, r, strconv.Itoa(r))
			if r == len(expanded.Replicas) {
				entry := layoutEntry{Name: replica.Name, Templates: replica.Templates.withDefaults(inherited)}
				expanded.Replicas = append(expanded.Replicas, entry)
			}
			host := getEntry(declaredHosts, r, shard.Name+"-"+replica.Name)
			if len(declared.Shards) == 0 {
				host.Templates, host.Level = replica.Templates, replica.Level
			}
			host.Templates = host.Templates.withDefaults(shard.Templates)
			host.Level = host.inheritFrom(shard.Level).inheritFrom(c.Level)
			shard.Replicas = append(shard.Replicas, host)
		}
		expanded.Shards = append(expanded.Shards, shard)
	}
	expanded.ReplicasCount = len(expanded.Replicas)
	return expanded
}

// listShards returns the declared hosts, shard by shard.
func (r *resource) listShards() [][]Host {
	var shards [][]Host
	for _, c := range r.Spec.Configuration.Clusters {
		expanded := c.expandLayout(r.Spec.Defaults.Templates)
		for _, shard := range expanded.Shards {
			hosts := make([]Host, len(shard.Replicas))
			for i, host := range shard.Replicas {
				hosts[i] = Host{
					Name:    r.formatObjectName(c.Name, host.Name),
					Cluster: c.Name, Shard: shard.Name, Replica: expanded.Replicas[i].Name, templates: host.Templates,
					configuration: host.inheritFrom(Level{Files: r.Spec.Configuration.Files.selectDirectory("conf.d")}),
				}
			}
			shards = append(shards, hosts)
		}
	}
	return shards
}

func (r *resource) formatObjectName(parts ...string) string {
	return strings.Join(append([]string{r.kind.ShortName, r.Name}, parts...), "-")
}

// normalize returns the resource without its status, with every layout expanded.
func (r *resource) normalize(taskID string) (map[string]any, error) {
	out := r.raw.DeepCopy()
	out.SetManagedFields(nil)
	delete(out.Object, "status")
	clusters, _, err := unstructured.NestedSlice(out.Object, "spec", "configuration", "clusters")
	if err != nil {
		return nil, err
	}
	for i, c := range r.Spec.Configuration.Clusters {
		if fields, ok := clusters[i].(map[string]any); ok {
			expanded := c.expandLayout(r.Spec.Defaults.Templates)
			fields["layout"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&expanded)
			if err != nil {
				return nil, err
			}
		}
	}
	if err := unstructured.SetNestedSlice(out.Object, clusters, "spec", "configuration", "clusters"); err != nil {
		return nil, err
	}
	r.normalizeSettings(out.Object)
	unstructured.RemoveNestedField(out.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	return out.Object, unstructured.SetNestedField(out.Object, taskID, "spec", "taskID")
}
