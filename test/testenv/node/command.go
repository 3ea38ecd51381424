package node

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
)

// isCommandPod reports whether pod runs commands to completion, and so is not a host.
func isCommandPod(pod *corev1.Pod) bool { return pod.Spec.RestartPolicy == corev1.RestartPolicyNever }

// syncCommandPod is syncPod for such a pod. It has a nodeName, and the only programs in an image are the servers.
func (w *worker) syncCommandPod(ctx context.Context, isDeleted bool) (time.Duration, error) {
	if isDeleted {
		return 0, nil
	}
	if w.node == nil {
		nodes := w.kubelet.Nodes()
		i := slices.IndexFunc(nodes, func(n *Node) bool { return n.Name == w.pod.Spec.NodeName })
		if i < 0 {
			return idlePollInterval, nil
		}
		w.mu.Lock()
		w.node, w.boundAt = nodes[i], time.Now()
		w.mu.Unlock()
	}
	hasEnded := w.reportedStatus.Phase == corev1.PodSucceeded || w.reportedStatus.Phase == corev1.PodFailed
	if hasEnded || w.node.getState() != connected {
		return idlePollInterval, nil
	}
	return 4 * activePollInterval, w.reportStatus(ctx, w.buildCommandPodStatus())
}

func (w *worker) buildCommandPodStatus() corev1.PodStatus {
	status := corev1.PodStatus{
		Phase: corev1.PodSucceeded, QOSClass: w.pod.Status.QOSClass, StartTime: new(metav1.NewTime(w.boundAt)),
	}
	// The kubelet reports no container until it has attempted all of them.
	isAttempted := time.Since(w.boundAt) >= w.getBehavior().CreateDuration && w.pullImages(w.pod.Spec.Containers...)
	for _, c := range w.pod.Spec.Containers {
		container := corev1.ContainerStatus{Name: c.Name, Image: c.Image, Started: new(false)}
		behavior := w.kubelet.config.Behaviors.Resolve(w.host, c.Image, w.pod.UID)
		switch {
		case !isAttempted:
			container.State.Waiting = &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
		case behavior.FailImagePull:
			container.State.Waiting = w.buildPullError(&c, &behavior)
		default:
			container.ImageID = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(c.Image)))
			container.State.Terminated, _ = runCommand(&c, &behavior)
		}
		if container.State.Waiting != nil {
			status.Phase = corev1.PodPending
		} else if container.State.Terminated.ExitCode != 0 && status.Phase != corev1.PodPending {
			status.Phase = corev1.PodFailed
		}
		status.ContainerStatuses = append(status.ContainerStatuses, container)
	}
	return status
}

var tagVersionPattern = regexp.MustCompile(`:(\d+(\.\d+)+)[^/]*$`)

// runCommand returns the result and the log of a container's command, in the words of containerd and runc.
func runCommand(c *corev1.Container, behavior *server.HostBehavior) (*corev1.ContainerStateTerminated, string) {
	program, isServer := strings.CutPrefix(path.Base(c.Command[0]), "clickhouse-")
	if !isServer {
		message := fmt.Sprintf("failed to create containerd task: failed to create shim task: OCI runtime create failed: "+
			"runc create failed: unable to start container process: exec: %q: stat %[1]s: no such file or directory: unknown",
			c.Command[0])
		return &corev1.ContainerStateTerminated{ExitCode: 128, Reason: "StartError", Message: message}, ""
	}
	if behavior.HasWrongArchitecture {
		log := "exec /usr/bin/" + path.Base(c.Command[0]) + ": exec format error\n"
		exit := &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error"}
		if c.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError {
			exit.Message = log
		}
		return exit, log
	}
	version := "18.16.1" // of the server behind a fake host
	if match := tagVersionPattern.FindStringSubmatch(c.Image); match != nil {
		version = match[1]
	}
	log := fmt.Sprintf("ClickHouse %s version %s (official build).\n", program, cmp.Or(behavior.ImageVersion, version))
	return &corev1.ContainerStateTerminated{Reason: "Completed"}, log
}

// getCommandLog returns the log of the named container of a command pod.
func (w *worker) getCommandLog(name string) string {
	for _, c := range w.pod.Spec.Containers {
		if c.Name == name {
			_, log := runCommand(&c, new(w.kubelet.config.Behaviors.Resolve(w.host, c.Image, w.pod.UID)))
			return log
		}
	}
	return ""
}
