package render

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// This file holds the values of operator 0.27 with its stock configuration. They apply only where no live
// StatefulSet shows the running operator's value, such as the default probe after a spec drops its own.

// The environment variables that the operator sets on the server container, apart from those for Secrets.
var (
	// SkipUserSetupEnv is set on a ClickHouse container that has no command.
	SkipUserSetupEnv = corev1.EnvVar{Name: "CLICKHOUSE_SKIP_USER_SETUP", Value: "1"}
	// DataDirectoryEnv is set on a Keeper container.
	DataDirectoryEnv = corev1.EnvVar{Name: "CLICKHOUSE_DATA_DIR", Value: "/var/lib/clickhouse-keeper"}
	// ClusterSecretEnv has no value, because the live one is kept.
	ClusterSecretEnv = corev1.EnvVar{Name: "CLICKHOUSE_INTERNODE_CLUSTER_SECRET"}
)

const (
	logContainerName = "clickhouse-log"
	stockGracePeriod = 30
)

// product holds what differs between ClickHouse and Keeper.
type product struct {
	labelPrefix                     string
	containerName, image            string
	commonPath, usersPath, hostPath string
	dataPath, logPath               string
}

var products = map[safety.Kind]product{
	safety.CHI: {
		labelPrefix:   "clickhouse.altinity.com/",
		containerName: "clickhouse", image: "clickhouse/clickhouse-server:latest",
		commonPath: "/etc/clickhouse-server/config.d/", usersPath: "/etc/clickhouse-server/users.d/",
		hostPath: "/etc/clickhouse-server/conf.d/",
		dataPath: "/var/lib/clickhouse", logPath: "/var/log/clickhouse-server",
	},
	safety.CHK: {
		labelPrefix:   "clickhouse-keeper.altinity.com/",
		containerName: "clickhouse-keeper", image: "clickhouse/clickhouse-keeper:latest",
		commonPath: "/etc/clickhouse-keeper/keeper_config.d/", usersPath: "/etc/clickhouse-keeper/users.d/",
		hostPath: "/etc/clickhouse-keeper/conf.d/",
		dataPath: "/var/lib/clickhouse-keeper", logPath: "/var/log/clickhouse-keeper",
	},
}

func (h *Host) getProduct() product { return products[h.Address.Kind] }

func (h *Host) newStockServerContainer() corev1.Container {
	container := corev1.Container{Name: h.getProduct().containerName, Image: h.getProduct().image}
	if h.Address.Kind == safety.CHK {
		container.Env = []corev1.EnvVar{DataDirectoryEnv}
	}
	return container
}

func newStockLogContainer() *corev1.Container {
	return &corev1.Container{
		Name: logContainerName, Image: "registry.access.redhat.com/ubi8/ubi-minimal:latest",
		Command: []string{"/bin/sh", "-c", "--"}, Args: []string{"while true; do sleep 30; done;"},
	}
}

// listStockConfigMounts returns the mounts of the operator's ConfigMaps. Each volume has the name of its ConfigMap.
func (h *Host) listStockConfigMounts() []corev1.VolumeMount {
	p := h.getProduct()
	return []corev1.VolumeMount{
		{Name: h.Address.CommonConfigMapName(), MountPath: p.commonPath},
		{Name: h.Address.UsersConfigMapName(), MountPath: p.usersPath},
		{Name: h.Address.HostConfigMapName(), MountPath: p.hostPath},
	}
}

// findPort returns the number of the named port, or 0.
func (h *Host) findPort(name string) int32 {
	i := slices.IndexFunc(h.Ports, func(port corev1.ContainerPort) bool { return port.Name == name })
	if i < 0 {
		return 0
	}
	return h.Ports[i].ContainerPort
}

// newStockProbes returns the operator's probes, in the order of probeFields.
func (h *Host) newStockProbes() [probeCount]*corev1.Probe {
	if h.Address.Kind == safety.CHK {
		return h.newStockKeeperProbes()
	}
	ping := &corev1.HTTPGetAction{Path: "/ping", Port: intstr.FromString("http")}
	if h.findPort("http") == 0 {
		ping.Port, ping.Scheme = intstr.FromString("https"), corev1.URISchemeHTTPS
	}
	if h.findPort(ping.Port.StrVal) == 0 {
		return [probeCount]*corev1.Probe{}
	}
	liveness := &corev1.Probe{HTTPGet: ping, InitialDelaySeconds: 60, PeriodSeconds: 3, FailureThreshold: 10}
	return [probeCount]*corev1.Probe{
		startupProbe: liveness, livenessProbe: liveness,
		readinessProbe: {HTTPGet: ping, InitialDelaySeconds: 10, PeriodSeconds: 3},
	}
}

func (h *Host) newStockKeeperProbes() [probeCount]*corev1.Probe {
	findProcess := &corev1.ExecAction{Command: []string{"pgrep", "-f", "clickhouse-keeper"}}
	checkLiveness := findProcess
	if port := h.findPort("zk"); port != 0 {
		// The text must equal the operator's, since any difference restarts the pod.
		const script = `OK=$(exec 3<>/dev/tcp/127.0.0.1/%d; printf "ruok" >&3; IFS=; tee <&3; exec 3<&-); ` +
			`[ "$OK" = "imok" ]`
		checkLiveness = &corev1.ExecAction{Command: []string{"bash", "-c", fmt.Sprintf(script, port)}}
	}
	ready := &corev1.HTTPGetAction{Path: "/ready", Port: intstr.FromInt32(9182)}
	return [probeCount]*corev1.Probe{
		startupProbe: {Exec: findProcess, InitialDelaySeconds: 1, PeriodSeconds: 3, FailureThreshold: 60},
		livenessProbe: {
			Exec: checkLiveness, InitialDelaySeconds: 5, PeriodSeconds: 5, TimeoutSeconds: 3, FailureThreshold: 12,
		},
		readinessProbe: {HTTPGet: ready, InitialDelaySeconds: 5, PeriodSeconds: 5, FailureThreshold: 12},
	}
}
