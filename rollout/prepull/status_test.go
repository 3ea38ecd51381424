package prepull

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func newWaiting(name, reason, message string) corev1.ContainerStatus {
	return corev1.ContainerStatus{
		Name: name, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}},
	}
}

func newTerminated(name string, exitCode int32, reason, message string) corev1.ContainerStatus {
	exit := &corev1.ContainerStateTerminated{ExitCode: exitCode, Reason: reason, Message: message}
	return corev1.ContainerStatus{Name: name, ImageID: "sha256:1", State: corev1.ContainerState{Terminated: exit}}
}

func TestOnlyPullAndExecutionErrorsAreEvidenceAgainstAnImage(t *testing.T) {
	const sidecar, notFound = "image-1", `exec: "clickhouse-server": executable file not found in $PATH`
	type containers = []corev1.ContainerStatus
	completed := newTerminated(serverName, 0, "Completed", "")
	exited := func(exitCode int32, reason, message string) containers {
		return containers{newTerminated(serverName, exitCode, reason, message)}
	}
	waiting := func(reason, message string) containers { return containers{newWaiting(serverName, reason, message)} }
	for _, c := range []struct {
		name       string
		containers containers
		podReason  string
		expected   safety.PullState
	}{
		{"no status", nil, "", safety.PullStarting},
		{"creating", waiting("ContainerCreating", ""), "", safety.Pulling},
		{"completed", containers{completed}, "", safety.Pulled},
		{"missing tag", waiting("ErrImagePull", "not found"), "", safety.PullFailed},
		{"rate limit", waiting("ErrImagePull", "pull QPS exceeded"), "", safety.Pulling},
		{"missing sidecar", containers{completed, newWaiting(sidecar, "ImagePullBackOff", "")}, "", safety.PullFailed},
		{"sidecar is pulling", containers{completed, newWaiting(sidecar, "ContainerCreating", "")}, "", safety.Pulling},
		{"sidecar is pulled", containers{completed, newTerminated(sidecar, 128, "StartError", notFound)}, "", safety.Pulled},
		{"injected container", containers{completed, newWaiting("proxy", "ErrImagePull", "")}, "", safety.Pulled},
		{"illegal instruction", exited(132, "Error", ""), "", safety.BinaryFailed},
		{"wrong architecture", exited(255, "Error", "exec /bin/server: exec format error"), "", safety.BinaryFailed},
		{"old CPU", exited(1, "Error", "Instruction check fail."), "", safety.BinaryFailed},
		{"no --version", exited(78, "Error", "Unknown option specified: version"), "", safety.Pulled},
		{"no binary", exited(128, "StartError", notFound), "", safety.BinaryFailed},
		{"own command", containers{newTerminated(customServerName, 128, "StartError", notFound)}, "", safety.PullSkipped},
		{"runtime error", exited(128, "StartError", "cgroup"), "", safety.PullSkipped},
		{"memory limit", exited(137, "OOMKilled", ""), "", safety.PullSkipped},
		{"security context", waiting("CreateContainerConfigError", ""), "", safety.PullSkipped},
		{"disk pressure", nil, "Evicted", safety.PullSkipped},
		{"deadline", waiting("ContainerCreating", ""), "DeadlineExceeded", safety.PullSkipped},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: c.containers, Reason: c.podReason}}
		if c.podReason != "" {
			pod.Status.Phase = corev1.PodFailed
		}
		for _, status := range c.containers {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: status.Name})
		}
		assert.Equal(t, "state for "+c.name, readPodStatus(pod).State, c.expected)
	}
}

func TestCauseIsOneLineWithNoSignedURL(t *testing.T) {
	actual := formatCause("ErrImagePull", "Get \"https://blobs.example/a?Signature=secret\":\n EOF\n")
	assert.Equal(t, "cause", actual, `ErrImagePull: Get "https://blobs.example/a": EOF`)
}

func TestVersionIsParsedFromTheOutputOfEitherServer(t *testing.T) {
	for output, expected := range map[string]string{
		"ClickHouse server version 25.8.4.13 (official build).\n":                    "25.8.4.13",
		"warning\nClickHouse keeper version 24.8.14.10459.altinitystable (build).\n": "24.8.14.10459",
		"usage: start\n": "",
	} {
		assert.Equal(t, "version in "+output, parseVersionOutput(output), expected)
	}
}
