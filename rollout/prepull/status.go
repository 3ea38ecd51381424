package prepull

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// PodStatus is what the kubelet reports of a pre-pull pod.
type PodStatus struct {
	State safety.PullState
	Image string // that State refers to; empty if that is not one image
	Cause string
	// ServerImageID identifies the server image, once its binary has executed.
	ServerImageID string
}

// statePrecedence orders the states of containers. The pod has the first that any of its containers has.
var statePrecedence = []safety.PullState{
	safety.BinaryFailed, safety.PullFailed, safety.Pulling, safety.PullSkipped, safety.Pulled,
}

// pullErrorReasons are the waiting reasons that are evidence about an image. Any other concerns only this pod.
var pullErrorReasons = []string{
	"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "RegistryUnavailable",
	"SignatureValidationFailed",
}

// readPodStatus ignores the containers that admission has added.
func readPodStatus(pod *corev1.Pod) PodStatus {
	var statuses []PodStatus
	for _, c := range pod.Spec.Containers {
		isServer := c.Name == serverName || c.Name == customServerName
		i := slices.IndexFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == c.Name })
		if i >= 0 && (isServer || strings.HasPrefix(c.Name, imageNamePrefix)) {
			status := readContainerStatus(pod.Status.ContainerStatuses[i], isServer)
			status.Image = c.Image
			statuses = append(statuses, status)
		}
	}
	result := PodStatus{State: safety.PullStarting}
	if len(statuses) > 0 {
		result = slices.MinFunc(statuses, func(a, b PodStatus) int {
			return slices.Index(statePrecedence, a.State) - slices.Index(statePrecedence, b.State)
		})
	}
	// The kubelet has rejected or evicted the pod, or its deadline has passed.
	if pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "" && result.State != safety.Pulled {
		return PodStatus{State: safety.PullSkipped, Cause: formatCause(pod.Status.Reason, pod.Status.Message)}
	}
	return result
}

func readContainerStatus(status corev1.ContainerStatus, isServer bool) PodStatus {
	waiting, exit := status.State.Waiting, cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
	switch {
	case exit != nil && exit.Reason == "ContainerStatusUnknown": // it never ran
		return PodStatus{State: safety.PullSkipped, Cause: formatCause(exit.Reason, exit.Message)}
	case !isServer && (exit != nil || status.ImageID != ""):
		return PodStatus{State: safety.Pulled}
	case exit != nil:
		return classifyServerExit(status, exit)
	case waiting == nil:
		return PodStatus{State: safety.Pulling}
	}
	cause := formatCause(waiting.Reason, waiting.Message)
	switch {
	case strings.Contains(waiting.Message, "pull QPS exceeded"): // the kubelet's own rate limit
		return PodStatus{State: safety.Pulling}
	case slices.Contains(pullErrorReasons, waiting.Reason):
		return PodStatus{State: safety.PullFailed, Cause: cause}
	case waiting.Reason == "RunContainerError" || waiting.Reason == "CreateContainerError":
		return classifyStartError(status.Name, cause)
	case waiting.Reason == "CreateContainerConfigError" || waiting.Reason == "ImageInspectError":
		return PodStatus{State: safety.PullSkipped, Cause: cause}
	}
	return PodStatus{State: safety.Pulling}
}

const (
	// The exit codes in this range are those of a loader error or a signal.
	minAbnormalExitCode, maxAbnormalExitCode = 126, 159
	// These are SIGKILL and SIGTERM, as at the memory limit or in an eviction.
	exitKilled, exitTerminated = 137, 143
)

// execErrorPattern matches the errors of runc and crun that concern the command and not the container's setup,
// and ClickHouse's own check of the CPU.
var execErrorPattern = regexp.MustCompile(
	`exec: "|exec /\S+: |executable file|(?i:exec format error)|Instruction check fail`)

func classifyServerExit(status corev1.ContainerStatus, exit *corev1.ContainerStateTerminated) PodStatus {
	cause := formatCause(fmt.Sprintf("exit code %d (%s)", exit.ExitCode, exit.Reason), exit.Message)
	isAbnormal := exit.ExitCode >= minAbnormalExitCode && exit.ExitCode <= maxAbnormalExitCode
	switch {
	case exit.Reason == "StartError" || exit.Reason == "ContainerCannotRun":
		return classifyStartError(status.Name, formatCause(exit.Reason, exit.Message))
	case exit.Reason == "OOMKilled" || exit.ExitCode == exitKilled || exit.ExitCode == exitTerminated:
		return PodStatus{State: safety.PullSkipped, Cause: cause}
	case isAbnormal || execErrorPattern.MatchString(cause):
		return PodStatus{State: safety.BinaryFailed, Cause: cause}
	}
	// Any other exit code also shows that the binary executes. Release 18.16 rejects --version with code 78.
	return PodStatus{State: safety.Pulled, ServerImageID: cmp.Or(status.ImageID, status.Image)}
}

func classifyStartError(containerName, cause string) PodStatus {
	if containerName == serverName && execErrorPattern.MatchString(cause) {
		return PodStatus{State: safety.BinaryFailed, Cause: cause}
	}
	return PodStatus{State: safety.PullSkipped, Cause: cause}
}

// urlQueryPattern matches the query of a URL. A registry redirects to URLs whose query is a credential.
var urlQueryPattern = regexp.MustCompile(`(https?://[^\s"?]+)\?[^\s"]+`)

// formatCause returns reason and message as one line.
func formatCause(reason, message string) string {
	message = urlQueryPattern.ReplaceAllString(strings.Join(strings.Fields(message), " "), "$1")
	if message == "" {
		return reason
	}
	return reason + ": " + message
}

// versionPattern matches "ClickHouse server version 25.8.4.13 (official build).", and the same for Keeper.
var versionPattern = regexp.MustCompile(`(?i)ClickHouse \w+ version v?(\d+(?:\.\d+)+)`)

// parseVersionOutput returns "" if output has no version.
func parseVersionOutput(output string) string {
	if match := versionPattern.FindStringSubmatch(output); match != nil {
		return match[1]
	}
	return ""
}
