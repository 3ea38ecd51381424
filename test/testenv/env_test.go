package testenv_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func newEnv(t *testing.T, opts ...testenv.Option) *testenv.Env {
	t.Helper()
	t.Parallel()
	return testenv.New(t, opts...)
}

// newSingleHostEnv returns an Env with one fake host, and the name of that host.
func newSingleHostEnv(t *testing.T, opts ...testenv.Option) (*testenv.Env, string) {
	t.Helper()
	env := newEnv(t, opts...)
	return env, env.Install(operator.NewCHI("events", 1, 1)).Host(0, 0)
}

// deletePod deletes the pod of host without Oracle.IgnoreDeletion, so the oracle checks the deletion.
func deletePod(t *testing.T, env *testenv.Env, host string, grace int64) {
	t.Helper()
	err := env.Client.CoreV1().Pods(env.Namespace).Delete(t.Context(), host+"-0", *metav1.NewDeleteOptions(grace))
	assert.NoError(t, err)
}

func waitForContainer(
	env *testenv.Env, host, description string, match func(corev1.ContainerStatus) bool,
) corev1.ContainerStatus {
	return env.WaitPod(host, description, func(pod *corev1.Pod) bool {
		return len(pod.Status.ContainerStatuses) > 0 && match(pod.Status.ContainerStatuses[0])
	}).Status.ContainerStatuses[0]
}

func matchWaitingReason(reason string) func(corev1.ContainerStatus) bool {
	return func(c corev1.ContainerStatus) bool { return c.State.Waiting != nil && c.State.Waiting.Reason == reason }
}
