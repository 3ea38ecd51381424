package operator

import (
	"encoding/json"
	"fmt"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// Installation is the builder of a CHI or a CHK. By default it has one cluster, "main", whose hosts use the pod
// template "server", with image tag 25.3, and the volume claim template "data".
type Installation struct {
	Kind *Kind
	Name string
	// Namespace is set when the installation is created.
	Namespace string
	// IsReal reports whether the pods run real servers.
	IsReal bool
	// IsModern reports whether those servers are the current ClickHouse.
	IsModern bool
	// Keeper is the CHK that the installation uses, or nil.
	Keeper *Installation

	spec    spec
	patches []string
	shards  [][]Host
}

// NewCHI returns a ClickHouseInstallation with shards * replicas fake hosts.
func NewCHI(name string, shards, replicas int) *Installation {
	return newInstallation(CHI, name, layout{ShardsCount: shards, ReplicasCount: replicas})
}

// NewCHK returns a ClickHouseKeeperInstallation with the given number of fake members.
func NewCHK(name string, members int) *Installation {
	return newInstallation(CHK, name, layout{ReplicasCount: members})
}

func newInstallation(kind *Kind, name string, l layout) *Installation {
	installation := &Installation{Kind: kind, Name: name}
	installation.spec.Configuration.Clusters = []cluster{{Name: "main", Layout: l}}
	installation.spec.Defaults.Templates = templateNames{Pod: "server", Data: "data"}
	installation.spec.Templates.Pods = []podTemplate{{Name: "server", Spec: corev1.PodSpec{
		Containers: []corev1.Container{{Name: kind.container, Image: kind.image + ":25.3"}},
	}}}
	installation.spec.Templates.Claims = []claimTemplate{{Name: "data", Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources: corev1.VolumeResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceStorage: apiresource.MustParse("1Gi")},
		},
	}}}
	return installation
}

// WithRealServers runs the hosts as real processes: ClickHouse for a CHI, and ZooKeeper for a CHK.
func (installation *Installation) WithRealServers() *Installation {
	installation.IsReal = true
	return installation
}

// WithModernServers runs the hosts of a CHI as ClickHouse 26.7, from its chdb package. Its replicated tables stay
// read-only, it has no queue of async inserts, and SIGTERM ends it immediately.
func (installation *Installation) WithModernServers() *Installation {
	installation.IsReal, installation.IsModern = true, true
	return installation
}

// WithShardSizes replaces the layout of the first cluster with one shard for each replica count.
func (installation *Installation) WithShardSizes(replicas ...int) *Installation {
	var l layout
	for _, n := range replicas {
		l.Shards = append(l.Shards, layoutEntry{ReplicasCount: n})
	}
	installation.spec.Configuration.Clusters[0].Layout = l
	return installation
}

// WithCluster adds a cluster.
func (installation *Installation) WithCluster(name string, shards, replicas int) *Installation {
	added := cluster{Name: name, Layout: layout{ShardsCount: shards, ReplicasCount: replicas}}
	installation.spec.Configuration.Clusters = append(installation.spec.Configuration.Clusters, added)
	return installation
}

// WithImage sets the image of the server container.
func (installation *Installation) WithImage(image string) *Installation {
	return installation.WithPodSpec(func(pod *corev1.PodSpec) { pod.Containers[0].Image = image })
}

// WithPodSpec edits the pod template, for probes, resources, sidecars or the grace period.
func (installation *Installation) WithPodSpec(edit func(*corev1.PodSpec)) *Installation {
	edit(&installation.spec.Templates.Pods[0].Spec)
	return installation
}

// WithoutVolume removes the data volume claim template.
func (installation *Installation) WithoutVolume() *Installation {
	installation.spec.Defaults.Templates.Data, installation.spec.Templates.Claims = "", nil
	return installation
}

// WithKeeper lists the host Services of keeper in zookeeper.nodes. keeper must be created first.
func (installation *Installation) WithKeeper(keeper *Installation) *Installation {
	installation.Keeper = keeper
	return installation
}

// WithMergePatch adds a merge patch, in YAML or JSON, that Build applies last. Use it for fields that have no
// builder method.
func (installation *Installation) WithMergePatch(patch string) *Installation {
	installation.patches = append(installation.patches, patch)
	return installation
}

// Build sets Namespace, computes the hosts, and returns the custom resource.
func (installation *Installation) Build(namespace string) (*unstructured.Unstructured, error) {
	installation.Namespace = namespace
	s := installation.spec
	if installation.Keeper != nil {
		if installation.Keeper.Namespace == "" {
			return nil, fmt.Errorf("create chk/%s before chi/%s, which uses it", installation.Keeper.Name, installation.Name)
		}
		for _, host := range installation.Keeper.Hosts() {
			node := keeperNode{Host: formatFQDN(host, installation.Keeper.Namespace), Port: 2181}
			s.Configuration.ZooKeeper.Nodes = append(s.Configuration.ZooKeeper.Nodes, node)
		}
	}
	document, err := json.Marshal(map[string]any{
		"apiVersion": installation.Kind.Resource.GroupVersion().String(), "kind": installation.Kind.Name,
		"metadata": map[string]string{"name": installation.Name, "namespace": namespace}, "spec": s,
	})
	if err != nil {
		return nil, err
	}
	for _, text := range installation.patches {
		patch, err := yaml.YAMLToJSON([]byte(text))
		if err == nil {
			document, err = jsonpatch.MergePatch(document, patch)
		}
		if err != nil {
			return nil, fmt.Errorf("merge %q: %w", text, err)
		}
	}
	object := &unstructured.Unstructured{}
	if err := object.UnmarshalJSON(document); err != nil {
		return nil, err
	}
	r, err := decodeResource(installation.Kind, object)
	if err != nil {
		return nil, err
	}
	installation.shards = r.listShards()
	return object, nil
}

// Layout returns the hosts as they were created, shard by shard.
func (installation *Installation) Layout() []Host { return slices.Concat(installation.shards...) }

// Hosts returns the names of the hosts as they were created, shard by shard.
func (installation *Installation) Hosts() []string {
	var names []string
	for _, host := range installation.Layout() {
		names = append(names, host.Name)
	}
	return names
}

// Host returns the name of a host, such as "chi-events-main-0-1". A CHK has the one shard 0.
func (installation *Installation) Host(shard, replica int) string {
	return installation.shards[shard][replica].Name
}

func formatFQDN(service, namespace string) string {
	return service + "." + namespace + ".svc.cluster.local"
}
