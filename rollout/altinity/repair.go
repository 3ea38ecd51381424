package altinity

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// This file reads the facts that the healer needs to tell one cause from another.

// getScaledToZeroTime returns the time of the last write to sts if it has no replicas, and otherwise zero. That is no
// earlier than the scale-down: a write to the scale subresource records no time, but the status update after it does.
func getScaledToZeroTime(sts *appsv1.StatefulSet) (lastWriteTime time.Time) {
	if sts.Spec.Replicas == nil || *sts.Spec.Replicas > 0 {
		return time.Time{}
	}
	for _, entry := range sts.ManagedFields {
		if entry.Time != nil && entry.Time.After(lastWriteTime) {
			lastWriteTime = entry.Time.Time
		}
	}
	return lastWriteTime
}

// findUnreadyContainer returns the container or native sidecar of pod that is not ready and has restarted most often.
// It returns nil if there is none.
func findUnreadyContainer(pod *corev1.Pod) *safety.ContainerStatus {
	var unready *safety.ContainerStatus
	for _, container := range slices.Concat(pod.Spec.Containers, listNativeSidecars(pod)) {
		for _, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
			isUnready := status.Name == container.Name && !status.Ready
			if isUnready && (unready == nil || status.RestartCount > unready.RestartCount) {
				unready = new(readContainerStatus(string(pod.UID), &container, status))
			}
		}
	}
	return unready
}

func listNativeSidecars(pod *corev1.Pod) []corev1.Container {
	return slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool {
		return c.RestartPolicy == nil || *c.RestartPolicy != corev1.ContainerRestartPolicyAlways
	})
}

// IsGeneratedConfigMap reports whether name is one of the ConfigMaps that the operator generates for its pods.
func IsGeneratedConfigMap(name string) bool {
	hasPrefix := strings.HasPrefix(name, string(safety.CHI)+"-") || strings.HasPrefix(name, string(safety.CHK)+"-")
	return hasPrefix && (strings.HasSuffix(name, "-common-configd") || strings.HasSuffix(name, "-common-usersd") ||
		strings.Contains(name, "-deploy-confd-"))
}

// defaultZooKeeperPort applies to a node with no port.
const defaultZooKeeperPort = 2181

// listZooKeeperAddresses returns the distinct HOST:PORT of every ZooKeeper node that the spec names.
func (es *EffectiveSpec) listZooKeeperAddresses() []string {
	var addresses []string
	for _, host := range es.hosts {
		for _, node := range host.zookeeper.Nodes {
			address := net.JoinHostPort(node.Host, strconv.Itoa(cmp.Or(node.Port, defaultZooKeeperPort)))
			if !slices.Contains(addresses, address) {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}
