package altinity

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
)

// MaxHosts is the maximum number of hosts in a supported installation.
const MaxHosts = 5000

var errTooLarge = fmt.Errorf("it declares more than %d hosts, the maximum that this plugin supports", MaxHosts)

// hostSpec is one host of the layout, with its inherited fields resolved.
type hostSpec struct {
	Position
	inheritedFields
	zookeeper zookeeper
	secret    clusterSecret
	// ownSettings and ownFiles are those in the host's own ConfigMap. They exclude what all hosts share.
	ownSettings, ownFiles settings

	clusterIndex, shardIndex, replicaIndex, indexInCluster int
}

func (f inheritedFields) inheritFrom(parent inheritedFields) inheritedFields {
	f.Templates = f.Templates.withDefaults(parent.Templates)
	f.Settings, f.Files = mergeMaps(f.Settings, parent.Settings), mergeMaps(f.Files, parent.Files)
	f.Secure, f.Insecure = cmp.Or(f.Secure, parent.Secure), cmp.Or(f.Insecure, parent.Insecure)
	return f
}

// elementOrZero returns list[i], or the zero value if i is out of range.
func elementOrZero[T any](list []T, i int) (element T) {
	if i < len(list) {
		return list[i]
	}
	return element
}

// expandLayout returns the hosts in the order of status.pods. A normalized spec expands to the same hosts.
func (s *spec) expandLayout() ([]hostSpec, error) {
	config := s.Configuration
	top := inheritedFields{Templates: s.Defaults.Templates, Settings: config.Settings, Files: config.Files}
	clusters := config.Clusters
	if len(clusters) == 0 {
		clusters = []cluster{{}}
	}
	var hosts []hostSpec
	hostFiles := config.Files.selectFiles(hostDirectory)
	for clusterIndex, c := range clusters {
		layout, firstIndex := c.Layout, len(hosts)
		c.Files = mergeMaps(hostFiles, c.Files)
		shards, replicas := c.getDimensions()
		for i := range shards {
			shard := elementOrZero(layout.Shards, i)
			for j := range cmp.Or(max(0, shard.Count), len(shard.Hosts), replicas) {
				if len(hosts) == MaxHosts {
					return nil, errTooLarge
				}
				replica := elementOrZero(layout.Replicas, j)
				host, parent := elementOrZero(shard.Hosts, j), shard.inheritedFields
				if i < len(replica.Hosts) && j >= len(shard.Hosts) {
					host = replica.Hosts[i]
				}
				host.Templates = host.Templates.withDefaults(elementOrZero(replica.Hosts, i).Templates)
				if len(layout.Shards) == 0 {
					parent = replica.inheritedFields
				}
				host = host.inheritFrom(parent).inheritFrom(c.inheritedFields)
				ownSettings, ownFiles := host.Settings, host.Files
				host = host.inheritFrom(top)
				if template := s.findHostTemplate(host.Templates.Host); template != nil {
					host = host.inheritFrom(template.Spec)
				}
				position := Position{
					Cluster: toLabelValue(cmp.Or(c.Name, "cluster")),
					Shard:   toLabelValue(cmp.Or(shard.Name, strconv.Itoa(i))),
					Replica: toLabelValue(cmp.Or(replica.Name, strconv.Itoa(j))),
				}
				if isGeneratedHostName(host.Name, i, j) {
					host.Name = position.Shard + "-" + position.Replica
				}
				hosts = append(hosts, hostSpec{
					Position: position, inheritedFields: host, ownSettings: ownSettings, ownFiles: ownFiles,
					zookeeper: c.Zookeeper.inheritFrom(config.Zookeeper), secret: c.Secret,
					clusterIndex: clusterIndex, shardIndex: i, replicaIndex: j, indexInCluster: len(hosts) - firstIndex,
				})
			}
		}
	}
	return hosts, nil
}

// isGeneratedHostName reports whether the operator replaces name with its default.
func isGeneratedHostName(name string, shardIndex, replicaIndex int) bool {
	shard, replica := strconv.Itoa(shardIndex), strconv.Itoa(replicaIndex)
	return name == "" || name == shard || name == replica || name == shard+"-"+replica
}

// findHostTemplate returns the host template with that name, or nil.
func (s *spec) findHostTemplate(name string) *hostTemplate {
	i := slices.IndexFunc(s.Templates.Hosts, func(t hostTemplate) bool { return t.Name == name })
	if i < 0 {
		return nil
	}
	return &s.Templates.Hosts[i]
}

// getDimensions returns the maximum shard and replica counts that any part of the cluster's layout implies.
func (c *cluster) getDimensions() (shards, replicas int) {
	shards = max(1, c.Layout.ShardsCount, len(c.Layout.Shards))
	replicas = max(1, c.Layout.ReplicasCount, len(c.Layout.Replicas))
	for _, replica := range c.Layout.Replicas {
		shards = max(shards, replica.Count, len(replica.Hosts))
	}
	for _, shard := range c.Layout.Shards {
		replicas = max(replicas, shard.Count, len(shard.Hosts))
	}
	return shards, replicas
}
