package testenv_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/oracle"
)

// captureFinalPod calls action, and returns the pod of host from its Deleted watch event.
func captureFinalPod(t *testing.T, env *testenv.Env, host string, action func()) *corev1.Pod {
	t.Helper()
	options := metav1.ListOptions{ResourceVersion: env.Pod(host).ResourceVersion}
	changes, err := env.Client.CoreV1().Pods(env.Namespace).Watch(t.Context(), options)
	assert.NoError(t, err)
	defer changes.Stop()
	action()
	for event := range changes.ResultChan() {
		if pod, ok := event.Object.(*corev1.Pod); ok && event.Type == watch.Deleted {
			return pod
		}
	}
	t.Fatal("the watch ended before the pod was removed")
	return nil
}

func TestCleanStopEndsInSucceeded(t *testing.T) {
	env, host := newSingleHostEnv(t)
	age := time.Since(env.Pod(host).Status.ContainerStatuses[0].State.Running.StartedAt.Time)
	if age < time.Hour {
		t.Errorf("an installed host is %s old, expected more than 1h", age)
	}
	last := captureFinalPod(t, env, host, func() { env.ReplacePod(host) })
	assert.Equal(t, "phase", last.Status.Phase, corev1.PodSucceeded)
	env.WaitReady(host)
	assert.Equal(t, "image", env.Pod(host).Status.ContainerStatuses[0].Image,
		"docker.io/clickhouse/clickhouse-server:25.3")
	logs := env.NewKubectlCommand("logs", host+"-0", "--tail=1").ExpectExitCode(0).Stdout
	assert.Contains(t, logs, "Ready for connections")
}

func TestSecondDeleteDoesNotShortenTheGracePeriod(t *testing.T) {
	env, host := newSingleHostEnv(t)
	env.Oracle.Allow(oracle.LastReplica)
	env.EditCurrentPodBehavior(host, func(s *testenv.HostBehavior) { s.IgnoreSIGTERM = true })
	startTime := time.Now()
	last := captureFinalPod(t, env, host, func() {
		deletePod(t, env, host, 5)
		deletePod(t, env, host, 1)
	})
	elapsed := time.Since(startTime)
	if elapsed < 5*time.Second {
		t.Errorf("the pod was removed after %s, expected at least the first delete's 5s", elapsed)
	}
	assert.Equal(t, "phase", last.Status.Phase, corev1.PodFailed)
	assert.Equal(t, "exit code", last.Status.ContainerStatuses[0].State.Terminated.ExitCode, 137)
	assert.Equal(t, "killed", env.Oracle.Restarts()[0].Killed, true)
}

func TestForcedDeleteLeavesTheProcessRunning(t *testing.T) {
	env, host := newSingleHostEnv(t, testenv.WithoutOracleCheck())
	env.EditCurrentPodBehavior(host, func(s *testenv.HostBehavior) { s.IgnoreSIGTERM = true })
	env.DeletePod(host)
	deletePod(t, env, host, 0)
	waitForContainer(env, host, "to fail while the old process runs", func(c corev1.ContainerStatus) bool {
		return c.State.Terminated != nil && c.State.Terminated.ExitCode == 70
	})
	assert.Equal(t, "violation", env.ListViolations()[0], oracle.Violation{Kind: oracle.DuplicateProcess, Host: host})
}

func TestNeverRemovePodKeepsTheTerminatedPod(t *testing.T) {
	env, host := newSingleHostEnv(t)
	env.EditCurrentPodBehavior(host, func(s *testenv.HostBehavior) { s.NeverRemovePod = true })
	old := env.DeletePod(host)
	env.WaitPod(host, "to have stopped", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded })
	deletePod(t, env, host, 0)
	env.WaitPod(host, "to have a new Ready pod", func(pod *corev1.Pod) bool {
		return pod.UID != old && oracle.IsReady(pod)
	})
}

func TestMissingImageAlternatesReasons(t *testing.T) {
	env := newEnv(t)
	env.Behaviors.EditTag("typo", func(s *testenv.HostBehavior) { s.FailImagePull, s.Backoff = true, time.Second })
	host := env.Create(operator.NewCHI("events", 1, 1).WithImage("clickhouse/clickhouse-server:typo")).Host(0, 0)
	waitForContainer(env, host, "to fail to pull", matchWaitingReason("ErrImagePull"))
	waitForContainer(env, host, "to back off", matchWaitingReason("ImagePullBackOff"))
	assert.Equal(t, "phase", env.Pod(host).Status.Phase, corev1.PodPending)
}

func TestCrashesBackOff(t *testing.T) {
	env, host := newSingleHostEnv(t)
	env.Behaviors.EditHost(host, func(s *testenv.HostBehavior) {
		s.CrashAfter, s.Backoff = 100*time.Millisecond, 300*time.Millisecond
	})
	// CrashLoopBackOff can also appear briefly at restartCount 1.
	status := waitForContainer(env, host, "to back off after two restarts", func(c corev1.ContainerStatus) bool {
		return c.RestartCount >= 2 && matchWaitingReason("CrashLoopBackOff")(c)
	})
	assert.Equal(t, "exit code", status.LastTerminationState.Terminated.ExitCode, 70)
}

func TestLivenessProbeKillsALoadingServer(t *testing.T) {
	env := newEnv(t)
	env.Behaviors.EditAll(func(s *testenv.HostBehavior) { s.StartDuration = time.Hour })
	chi := operator.NewCHI("events", 1, 1).WithPodSpec(func(pod *corev1.PodSpec) {
		pod.Containers[0].LivenessProbe = operator.NewPingProbe(1, 1, 1)
	})
	status := waitForContainer(env, env.Create(chi).Host(0, 0), "to be restarted", func(c corev1.ContainerStatus) bool {
		return c.RestartCount > 0 && c.State.Running != nil
	})
	assert.Equal(t, "last reason", status.LastTerminationState.Terminated.Reason, "Completed")
	assert.Equal(t, "started, with no startup probe", *status.Started, true)
}

func TestStartedIsFalseUntilTheStartupProbePasses(t *testing.T) {
	env := newEnv(t)
	env.Behaviors.EditAll(func(s *testenv.HostBehavior) { s.StartDuration = time.Hour })
	chi := operator.NewCHI("events", 1, 1).WithPodSpec(func(pod *corev1.PodSpec) {
		pod.Containers[0].StartupProbe = operator.NewPingProbe(0, 1, 999)
	})
	host := env.Create(chi).Host(0, 0)
	status := waitForContainer(env, host, "to run", func(c corev1.ContainerStatus) bool { return c.State.Running != nil })
	assert.Equal(t, "started", *status.Started, false)
	env.Behaviors.EditAll(func(s *testenv.HostBehavior) { s.StartDuration = 0 })
	env.WaitReady(host)
}

func TestRestartClearsAPodScopedReadinessFailure(t *testing.T) {
	env, host := newSingleHostEnv(t)
	env.EditCurrentPodBehavior(host, func(s *testenv.HostBehavior) { s.FailReadinessProbe = true })
	env.WaitNotReady(host)
	deletePod(t, env, host, 30)
	env.WaitReady(host)
}

func TestLocalVolumePinsAHostToItsNode(t *testing.T) {
	env, host := newSingleHostEnv(t, testenv.WithLocalVolumes())
	node := env.Kubelet.NodeOf(host)
	assert.NoError(t, node.Cordon(t.Context(), true))
	env.ReplacePod(host)
	env.WaitPod(host, "to be unschedulable", func(pod *corev1.Pod) bool {
		return len(pod.Status.Conditions) == 1 && pod.Status.Conditions[0].Reason == corev1.PodReasonUnschedulable
	})
	assert.NoError(t, node.Cordon(t.Context(), false))
	env.WaitReady(host)
	assert.Equal(t, "node", env.Pod(host).Spec.NodeName, node.Name)
}

func TestPodsOfADisconnectedNodeAreNotReady(t *testing.T) {
	env, host := newSingleHostEnv(t)
	node := env.Kubelet.NodeOf(host)
	assert.NoError(t, node.Disconnect(t.Context()))
	env.WaitNotReady(host)
	assert.Contains(t, env.NewKubectlCommand("get", "node", node.Name).ExpectExitCode(0).Stdout, "NotReady")
	assert.NoError(t, node.Recover(t.Context()))
	env.WaitReady(host)
}

// This test uses the plugin's port-forward client, not kubectl's. Kubernetes' SPDY server may reset a refused stream
// before acknowledging it, which loses the error message.
func TestPortForward(t *testing.T) {
	env := newEnv(t)
	host := env.Install(operator.NewCHK("keeper", 1)).Host(0, 0)
	client, err := kube.New(env.RESTConfig())
	assert.NoError(t, err)
	openTunnel := func(port int32) net.Conn {
		address := probe.Address{Namespace: env.Namespace, Pod: host + "-0", Port: port}
		conn, err := probe.NewTunnelDialer(client)(t.Context(), address)
		assert.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		assert.NoError(t, conn.SetDeadline(time.Now().Add(env.Timeout)))
		return conn
	}

	served := openTunnel(2181)
	_, err = io.WriteString(served, "ruok")
	assert.NoError(t, err)
	response, err := io.ReadAll(served)
	assert.NoError(t, err)
	assert.Equal(t, "response", string(response), "imok")

	_, err = io.ReadAll(openTunnel(9000))
	assert.Contains(t, fmt.Sprint(err), "failed to connect to localhost:9000 inside namespace")

	// A port-forward closes with its pod. It does not reconnect to the next pod of the same name.
	idle := openTunnel(2181)
	env.ReplacePod(host)
	_, err = io.ReadAll(idle)
	assert.Equal(t, "still open", errors.Is(err, context.DeadlineExceeded), false)
}
