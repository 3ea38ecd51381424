package altinity

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// listenersAnnotation is written before a pod's native listeners are stopped, and removed after they are started.
const listenersAnnotation = kube.ComponentName + "/listeners-stopped"

// The operator's names for ClickHouse's HTTP ports.
const (
	httpPortName  = "http"
	httpsPortName = "https"
)

// SetListenerRecord writes or removes the record that pod's native listeners may be stopped. With withMembership, the
// same patch excludes pod from its Services or includes it. Writing the record fails with a Conflict if no pod with
// that UID exists, so that the listeners of its replacement are never stopped without one.
func (e Editor) SetListenerRecord(ctx context.Context, pod *safety.Pod, isRecorded, withMembership bool) error {
	metadata := metadataPatch{UID: pod.UID, Annotations: map[string]*string{}}
	if withMembership {
		metadata = e.newMembershipPatch(pod, !isRecorded)
	}
	metadata.Annotations[listenersAnnotation] = nil
	if isRecorded {
		metadata.Annotations[listenersAnnotation] = new("true")
	}
	patch := map[string]metadataPatch{"metadata": metadata}
	err := e.Client.PatchObject(ctx, podResource, e.Ref.Namespace, pod.Name, types.MergePatchType, patch)
	switch {
	case !isPodGone(err):
		return err
	case isRecorded:
		return apierrors.NewConflict(podResource.GroupResource(), pod.Name, errors.New("the pod has been deleted"))
	}
	return nil
}

var (
	httpClientPattern   = regexp.MustCompile(`\b(curl|wget)\b`)
	nativeClientPattern = regexp.MustCompile(`clickhouse[- ]client|\bchc\b`)
)

// mayLivenessUseNativePort reports whether stopping the native listeners of server could make the kubelet kill a
// container. A command of the server's counts, unless it is known to use only HTTP.
func (a API) mayLivenessUseNativePort(spec *corev1.PodSpec, server *corev1.Container, ports safety.Ports) bool {
	nativePorts := []string{a.plainPort, a.securePort}
	for _, number := range []int32{ports.Plain, ports.Secure} {
		if number != 0 {
			nativePorts = append(nativePorts, strconv.Itoa(int(number)))
		}
	}
	return slices.ContainsFunc(slices.Concat(spec.InitContainers, spec.Containers), func(c corev1.Container) bool {
		switch probe := c.LivenessProbe; {
		case probe == nil:
			return false
		case probe.TCPSocket != nil:
			return slices.Contains(nativePorts, probe.TCPSocket.Port.String())
		case probe.Exec != nil:
			command := strings.Join(probe.Exec.Command, " ")
			return nativeClientPattern.MatchString(command) || c.Name == server.Name && !httpClientPattern.MatchString(command)
		}
		return false
	})
}
