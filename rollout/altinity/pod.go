package altinity

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// ReadPod converts a pod to the safety model.
func (a API) ReadPod(pod *corev1.Pod) *safety.Pod {
	p := &safety.Pod{
		Name: pod.Name, UID: string(pod.UID), ResourceVersion: pod.ResourceVersion,
		Node: pod.Spec.NodeName, IP: pod.Status.PodIP,
		Revision: pod.Labels[appsv1.ControllerRevisionHashLabelKey], Labels: pod.Labels,
		GracePeriod:         getGracePeriod(&pod.Spec),
		CreationTime:        pod.CreationTimestamp.Time,
		ReadyTransitionTime: pod.CreationTimestamp.Time,
		InServices:          pod.Labels[a.getLabelKey("ready")] == "yes",
		Finished:            pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded,
		Finalizers:          pod.Finalizers,
		Placement:           readPlacement(&pod.Spec),
	}
	p.HasStaleExclusion, p.UnreadyContainer = a.hasStaleExclusion(pod), findUnreadyContainer(pod)
	p.ExcludedByPlugin = pod.Annotations[excludedAnnotation] != "" && !p.HasStaleExclusion
	p.HasListenerRecord = pod.Annotations[listenersAnnotation] != ""
	if pod.DeletionTimestamp != nil {
		p.DeletionTimestamp = pod.DeletionTimestamp.Time
	}
	for _, condition := range pod.Status.Conditions {
		switch {
		case condition.Type == corev1.PodReady:
			p.Ready, p.ReadyTransitionTime = condition.Status == corev1.ConditionTrue, condition.LastTransitionTime.Time
		case condition.Type == corev1.ContainersReady:
			p.WaitsForReadinessGate = condition.Status == corev1.ConditionTrue && len(pod.Spec.ReadinessGates) > 0
		case condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable:
			p.StuckReason = "cannot be scheduled: " + condition.Message
		}
	}
	p.WaitsForReadinessGate = p.WaitsForReadinessGate && !p.Ready

	server := a.findServerContainer(&pod.Spec)
	if server == nil {
		return p
	}
	// Terminated counts too, so that the flag stays set between init containers and after the last.
	p.Initializing = slices.ContainsFunc(pod.Status.InitContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.State.Running != nil || status.State.Terminated != nil
	})
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.State.Waiting != nil {
			readWaitingState(p, status, pod.Status.Phase)
		}
	}
	if server.Name != a.serverContainerName && len(pod.Spec.Containers) > 1 {
		for i := range pod.Spec.Containers {
			p.ServerCandidates = append(p.ServerCandidates, a.readServer(pod, &pod.Spec.Containers[i], p.StuckReason))
		}
	}
	selected := a.readServer(pod, server, p.StuckReason)
	p.ServerContainer, p.Ports, p.StuckReason = selected.Status, selected.Ports, selected.StuckReason
	p.HTTPPorts = selected.HTTPPorts
	return p
}

// readServer reads container as the server of pod. stuckReason is that of any container.
func (a API) readServer(pod *corev1.Pod, container *corev1.Container, stuckReason string) safety.ServerCandidate {
	server := safety.ServerCandidate{Status: safety.ContainerStatus{Name: container.Name, ID: string(pod.UID)}}
	for _, port := range container.Ports {
		switch port.Name {
		case a.plainPort:
			server.Ports.Plain = port.ContainerPort
		case a.securePort:
			server.Ports.Secure = port.ContainerPort
		case httpPortName:
			server.HTTPPorts.Plain = port.ContainerPort
		case httpsPortName:
			server.HTTPPorts.Secure = port.ContainerPort
		}
	}
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == container.Name {
			server.Status = readContainerStatus(string(pod.UID), container, status)
		}
	}
	server.Status.LivenessUsesNativePort = a.mayLivenessUseNativePort(&pod.Spec, container, server.Ports)
	if !server.Status.Running { // a sidecar that is stuck must not make a loading server count as down
		server.StuckReason = stuckReason
	}
	return server
}

func readWaitingState(p *safety.Pod, status corev1.ContainerStatus, phase corev1.PodPhase) {
	reason := status.State.Waiting.Reason
	switch {
	case strings.Contains(reason, "Image"): // ErrImagePull, ImagePullBackOff, ErrImageNeverPull, InvalidImageName
		p.StuckReason, p.ImagePullFailed = "cannot pull "+status.Image, true
	case strings.HasPrefix(reason, "CreateContainer"):
		p.StuckReason = fmt.Sprintf("cannot create container %s: %s", status.Name, status.State.Waiting.Message)
	case reason == "CrashLoopBackOff" && phase == corev1.PodPending:
		p.StuckReason = "init container " + status.Name + " keeps failing"
	}
}

func readContainerStatus(uid string, server *corev1.Container, status corev1.ContainerStatus) safety.ContainerStatus {
	result := safety.ContainerStatus{
		Name: server.Name, ID: fmt.Sprintf("%s/%d", uid, status.RestartCount),
		Ready: status.Ready, RestartCount: status.RestartCount,
		// Without a startup probe, status.started is true as soon as the container runs.
		StartupProbePassed: server.StartupProbe != nil && ptr.Deref(status.Started, false),
		BackOff:            status.State.Waiting != nil && status.State.Waiting.Reason == "CrashLoopBackOff",
	}
	if status.State.Running != nil {
		result.Running, result.StartedAt = true, status.State.Running.StartedAt.Time
	}
	exit := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
	if exit != nil && exit.Reason != "ContainerStatusUnknown" { // that reason means that the container never ran
		result.LastExit = &safety.ContainerExit{
			Code: exit.ExitCode, Reason: exit.Reason, RunDuration: exit.FinishedAt.Sub(exit.StartedAt.Time),
		}
	}
	return result
}
