package node

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
)

// newTimestamp converts t, and subtracts backdatedAge during the first run of a backdated pod.
func (w *worker) newTimestamp(t time.Time) metav1.Time {
	if w.backdated && len(w.exits) == 0 {
		t = t.Add(-backdatedAge)
	}
	return metav1.NewTime(t)
}

// newCondition keeps the reported LastTransitionTime unless the condition's status has changed.
func (w *worker) newCondition(kind corev1.PodConditionType, isTrue bool, reason, message string) corev1.PodCondition {
	c := corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}
	if !isTrue {
		c.Status, c.Reason, c.Message = corev1.ConditionFalse, reason, message
	}
	i := slices.IndexFunc(w.reportedStatus.Conditions, func(old corev1.PodCondition) bool { return old.Type == kind })
	switch {
	case i >= 0 && w.reportedStatus.Conditions[i].Status == c.Status:
		c.LastTransitionTime = w.reportedStatus.Conditions[i].LastTransitionTime
	case !w.wasReady:
		c.LastTransitionTime = w.newTimestamp(time.Now())
	}
	return c
}

func (w *worker) newUnschedulableStatus() corev1.PodStatus {
	message := fmt.Sprintf("0/%d nodes are available: node(s) were unschedulable or had volume node affinity conflict.",
		len(w.kubelet.nodes))
	return corev1.PodStatus{
		Phase: corev1.PodPending, QOSClass: w.pod.Status.QOSClass,
		Conditions: []corev1.PodCondition{w.newCondition(corev1.PodScheduled, false, corev1.PodReasonUnschedulable, message)},
	}
}

// buildPodStatus returns the status of a bound pod. final means that the pod is deleted and its process has exited.
func (w *worker) buildPodStatus(behavior *server.HostBehavior, final bool) corev1.PodStatus {
	runtime := w.kubelet.config.Runtime
	status := corev1.PodStatus{
		Phase: corev1.PodPending, QOSClass: w.pod.Status.QOSClass, HostIP: runtime.Addresses.Gateway(),
		StartTime: w.reportedStatus.StartTime,
	}
	if status.StartTime == nil {
		status.StartTime = new(w.newTimestamp(w.boundAt))
	}
	if w.runCount > 0 {
		status.Phase = corev1.PodRunning
	}
	sandbox := w.runCount > 0 || w.isPullFailing(behavior)
	if sandbox {
		status.PodIP = runtime.IP(w.host)
		status.PodIPs = []corev1.PodIP{{IP: status.PodIP}}
	}

	serverStatus := w.buildServerStatus(behavior, final)
	reason, message := "ContainersNotReady", fmt.Sprintf("containers with unready status: [%s]", w.serverContainer.Name)
	if final {
		status.Phase, reason, message = corev1.PodFailed, "PodFailed", ""
		if serverStatus.State.Terminated.ExitCode == 0 {
			status.Phase, reason = corev1.PodSucceeded, "PodCompleted"
		}
	}
	isReady := true
	for _, c := range w.pod.Spec.Containers {
		containerStatus := serverStatus
		if c.Name != serverStatus.Name {
			containerStatus = w.buildSidecarStatus(&c, behavior, *status.StartTime, final)
		}
		status.ContainerStatuses = append(status.ContainerStatuses, containerStatus)
		isReady = isReady && containerStatus.Ready
	}
	// The kubelet sorts by name, so the server container is not always first.
	slices.SortFunc(status.ContainerStatuses, func(a, b corev1.ContainerStatus) int {
		return strings.Compare(a.Name, b.Name)
	})
	status.Conditions = []corev1.PodCondition{
		w.newCondition(corev1.PodReadyToStartContainers, sandbox && !final, "", ""),
		w.newCondition(corev1.PodInitialized, true, "", ""),
		w.newCondition(corev1.PodReady, isReady, reason, message),
		w.newCondition(corev1.ContainersReady, isReady, reason, message),
		w.newCondition(corev1.PodScheduled, true, "", ""),
	}
	return status
}

func (w *worker) isPullFailing(behavior *server.HostBehavior) bool {
	return w.runCount == 0 && behavior.FailImagePull && !behavior.FailMount &&
		time.Since(w.boundAt) >= behavior.CreateDuration
}

// newContainerStatus returns a status with no state. The image reference is normalized after the first start.
func (w *worker) newContainerStatus(c *corev1.Container) corev1.ContainerStatus {
	status := corev1.ContainerStatus{Name: c.Name, Image: c.Image, Started: new(false)}
	if named, err := reference.ParseDockerRef(c.Image); err == nil && w.runCount > 0 {
		status.Image = named.String()
		status.ImageID = named.Name() + "@sha256:" + strings.Repeat("0", 64)
		status.ContainerID = fmt.Sprintf("containerd://%s-%s", w.pod.UID, c.Name)
	}
	return status
}

func (w *worker) buildServerStatus(behavior *server.HostBehavior, final bool) corev1.ContainerStatus {
	status := w.newContainerStatus(w.serverContainer)
	if w.runCount == 0 {
		if final {
			status.State.Terminated = &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "ContainerStatusUnknown"}
		} else {
			status.State.Waiting = w.buildWaitingState(behavior)
		}
		return status
	}

	status.RestartCount = w.runCount - 1
	status.ContainerID += fmt.Sprintf("-%d", w.runCount)
	exits := w.exits
	switch {
	case w.container != nil:
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: w.newTimestamp(w.startedAt)}
		status.Started, status.Ready = new(w.probes.startup.passing), w.isReady()
	// A crashed container is reported as terminated for one Backoff before it is reported as CrashLoopBackOff.
	case final || time.Since(exits[len(exits)-1].FinishedAt.Time) < behavior.Backoff:
		status.State.Terminated, exits = &exits[len(exits)-1], exits[:len(exits)-1]
	default:
		status.State.Waiting = &corev1.ContainerStateWaiting{
			Reason: "CrashLoopBackOff",
			Message: fmt.Sprintf("back-off %s restarting failed container=%s pod=%s_%s(%s)",
				w.getRestartBackoff(behavior), w.serverContainer.Name, w.pod.Name, w.pod.Namespace, w.pod.UID),
		}
	}
	if len(exits) > 0 {
		status.LastTerminationState.Terminated = &exits[len(exits)-1]
	}
	return status
}

func (w *worker) buildWaitingState(behavior *server.HostBehavior) *corev1.ContainerStateWaiting {
	if !w.isPullFailing(behavior) {
		return &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
	}
	return w.buildPullError(w.serverContainer, behavior)
}

func (w *worker) buildPullError(c *corev1.Container, behavior *server.HostBehavior) *corev1.ContainerStateWaiting {
	image := c.Image
	switch {
	case c.ImagePullPolicy == corev1.PullNever:
		return &corev1.ContainerStateWaiting{
			Reason:  "ErrImageNeverPull",
			Message: fmt.Sprintf("Container image %q is not present with pull policy of Never", image),
		}
	case time.Since(w.boundAt)/max(behavior.Backoff, activePollInterval)%2 == 0:
		return &corev1.ContainerStateWaiting{
			Reason: "ErrImagePull", Message: fmt.Sprintf("failed to pull and unpack image %q: not found", image),
		}
	}
	return &corev1.ContainerStateWaiting{
		Reason: "ImagePullBackOff", Message: fmt.Sprintf("Back-off pulling image %q", image),
	}
}

// buildSidecarStatus returns the status of a container that starts with the server container.
func (w *worker) buildSidecarStatus(
	c *corev1.Container, behavior *server.HostBehavior, started metav1.Time, final bool,
) corev1.ContainerStatus {
	status := w.newContainerStatus(c)
	switch {
	case final:
		status.State.Terminated = &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: started}
	case w.runCount == 0:
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
	case behavior.CrashSidecars:
		status.RestartCount, status.State.Waiting = 3, &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}
		status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{
			ExitCode: 1, Reason: "Error", StartedAt: started, FinishedAt: started,
		}
	default:
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: started}
		status.Started, status.Ready = new(true), true
	}
	return status
}

// reportNodeLost sets the Ready condition to false and changes nothing else, as the node controller does.
func (w *worker) reportNodeLost(ctx context.Context) error {
	status := *w.reportedStatus.DeepCopy()
	i := slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })
	if i < 0 {
		return nil
	}
	status.Conditions[i] = w.newCondition(corev1.PodReady, false, "", "")
	return w.reportStatus(ctx, status)
}

// reportStatus writes status if it has changed. A test of the UID protects a newer pod of the same name.
func (w *worker) reportStatus(ctx context.Context, status corev1.PodStatus) error {
	if reflect.DeepEqual(status, w.reportedStatus) {
		return nil
	}
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	patch, err := json.Marshal([]operation{{"test", "/metadata/uid", w.pod.UID}, {"add", "/status", status}})
	if err != nil {
		return err
	}
	pods := w.kubelet.config.Client.CoreV1().Pods(w.pod.Namespace)
	if _, err := pods.Patch(ctx, w.pod.Name, types.JSONPatchType, patch, metav1.PatchOptions{}, "status"); err != nil {
		return err
	}
	w.reportedStatus, w.wasReady = status, w.wasReady || w.isReady()
	return nil
}
