// Package prepull pulls a host's new images on its node before the host is stopped.
//
// Each pull is a short-lived pod. An ephemeral container in the host's pod would share its memory limit, and a stalled
// pull would keep the kubelet from restarting or stopping the server.
//
// A Puller decides which pods exist, and performs no I/O. KubeClient creates, watches and deletes them.
package prepull

import (
	"path"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// ownerLabel holds the installation's UID. The pod has no label of its host, so no selector of a host matches it.
	ownerLabel = kube.ComponentName + "/pre-pull"
	// The server container is named customServerName if the pod template sets its command, which may be the only
	// record of where the binary is.
	serverName       = "server"
	customServerName = "custom-server"
	// absentCommand exists in no image. The kubelet pulls the image, and then fails to start the container.
	absentCommand = "/kubectl-clickhouse-pull-only"
	// pullTimeout is the pod's activeDeadlineSeconds.
	pullTimeout = 10 * time.Minute
)

var serverBinaries = map[safety.Kind]string{safety.CHI: "clickhouse-server", safety.CHK: "clickhouse-keeper"}

// containerResources is enough for --version, which maps the binary and exits.
var containerResources = corev1.ResourceRequirements{
	Requests: corev1.ResourceList{"cpu": resource.MustParse("10m"), "memory": resource.MustParse("32Mi")},
	Limits:   corev1.ResourceList{"cpu": resource.MustParse("500m"), "memory": resource.MustParse("256Mi")},
}

// Request is the new images of one host.
type Request struct {
	Host, Node string
	Containers []safety.Container // one for each image
}

// ListNewImages returns one container of desired for each image that no container of current has. The server is first.
func ListNewImages(current, desired []safety.Container) []safety.Container {
	var added []safety.Container
	for _, isServer := range []bool{true, false} {
		for _, c := range desired {
			hasImage := func(other safety.Container) bool {
				return safety.IsSameImage(other.Image, c.Image) && (other.IsServer || !c.IsServer)
			}
			if c.IsServer == isServer && !slices.ContainsFunc(current, hasImage) && !slices.ContainsFunc(added, hasImage) {
				added = append(added, c)
			}
		}
	}
	return added
}

// newPodSpec copies from template only what a pull and admission need.
func newPodSpec(kind safety.Kind, request Request, template *corev1.PodSpec) corev1.PodSpec {
	spec := corev1.PodSpec{
		NodeName: request.Node, RestartPolicy: corev1.RestartPolicyNever,
		ActiveDeadlineSeconds: new(int64(pullTimeout.Seconds())), TerminationGracePeriodSeconds: new(int64(1)),
		AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),

		ServiceAccountName: template.ServiceAccountName, ImagePullSecrets: template.ImagePullSecrets,
		SecurityContext: template.SecurityContext, HostUsers: template.HostUsers,
		RuntimeClassName: template.RuntimeClassName, Tolerations: template.Tolerations,
		// With these, the kubelet rejects the pod on a node that the host is leaving, which may have another architecture.
		NodeSelector: template.NodeSelector,
	}
	if template.Affinity != nil && template.Affinity.NodeAffinity != nil {
		spec.Affinity = &corev1.Affinity{NodeAffinity: template.Affinity.NodeAffinity}
	}
	declared := slices.Concat(template.Containers, template.InitContainers)
	for i, c := range request.Containers {
		var source corev1.Container
		if index := slices.IndexFunc(declared, func(d corev1.Container) bool { return d.Name == c.Name }); index >= 0 {
			source = declared[index]
		}
		container := corev1.Container{
			Name: imageNamePrefix + strconv.Itoa(i), Image: c.Image, ImagePullPolicy: c.PullPolicy,
			Command: []string{absentCommand}, Resources: containerResources, SecurityContext: source.SecurityContext,
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		}
		if c.IsServer {
			container.Name, container.Command = selectVersionCommand(serverBinaries[kind], source.Command)
		}
		spec.Containers = append(spec.Containers, container)
	}
	return spec
}

// imageNamePrefix begins the name of a container that only pulls its image.
const imageNamePrefix = "image-"

// selectVersionCommand uses no shell, because a distroless image has none.
func selectVersionCommand(binary string, templateCommand []string) (containerName string, command []string) {
	switch {
	case len(templateCommand) == 0:
		return serverName, []string{binary, "--version"}
	case path.Base(templateCommand[0]) == binary:
		return serverName, []string{templateCommand[0], "--version"}
	}
	return customServerName, []string{binary, "--version"}
}

// newPod returns a pod with no name and no owner reference. It opts out of the sidecars of common service meshes.
func newPod(kind safety.Kind, ownerUID string, request Request, template *corev1.PodSpec) *corev1.Pod {
	return &corev1.Pod{
		Labels: map[string]string{
			ownerLabel: ownerUID, "sidecar.istio.io/inject": "false", "kuma.io/sidecar-injection": "disabled",
		},
		Annotations: map[string]string{"linkerd.io/inject": "disabled", "consul.hashicorp.com/connect-inject": "false"},
		Spec:        newPodSpec(kind, request, template),
	}
}
