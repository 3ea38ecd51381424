package testenv_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/oracle"
)

const newImage = "clickhouse/clickhouse-server:25.8"

func waitForTask(env *testenv.Env, installation *operator.Installation, id string) {
	env.WaitUntil("task "+id, func() bool {
		status := env.GetStatus(installation)
		return status.Status == "Completed" && slices.Contains(status.TaskIDsCompleted, id)
	})
}

func TestResumedOperatorRestartsNoUpdatedHost(t *testing.T) {
	env := newEnv(t)
	chi := env.Install(operator.NewCHI("events", 1, 2))
	env.Patch(chi, `spec: {suspend: "yes"}`)
	env.SetImage(chi, newImage)
	env.WaitStatus(chi, "Aborted")
	for _, host := range chi.Hosts() {
		env.NewKubectlCommand("set", "image", "statefulset/"+host, "clickhouse="+newImage).ExpectExitCode(0)
		env.WaitPod(host, "to be upgraded", func(pod *corev1.Pod) bool {
			return pod.Spec.Containers[0].Image == newImage && oracle.IsReady(pod)
		})
	}
	env.WaitStatefulSetReady(chi.Hosts()...)
	env.Patch(chi, `spec: {suspend: null, taskID: back}`)
	waitForTask(env, chi, "back")
	assert.Equal(t, "restarts", env.Oracle.RestartOrder(), chi.Hosts())

	configMaps := env.Client.CoreV1().ConfigMaps(env.Namespace)
	storage, err := configMaps.Get(t.Context(), "chi-storage-events", metav1.GetOptions{})
	assert.NoError(t, err)
	assert.Contains(t, storage.Data["status-normalizedCompleted"], `"generation":4`, newImage,
		`{"name":"0-1","templates":{"dataVolumeClaimTemplate":"data","podTemplate":"server"}}`)
}

func TestAbortedReconcileSkipsTheRemainingHosts(t *testing.T) {
	env := newEnv(t)
	chi := env.Install(operator.NewCHI("events", 0, 0).WithShardSizes(3, 2))
	env.Operator.Configure(func(s *operator.Settings) { s.AbortAtHost = 4 })
	env.SetImage(chi, newImage)
	env.WaitStatus(chi, "Aborted")
	assert.Equal(t, "restarts", env.Oracle.RestartOrder(), chi.Hosts()[:3])

	// Any pod that becomes Ready triggers a new reconcile of an Aborted installation.
	env.ReplacePod(chi.Host(0, 0))
	env.WaitStatus(chi, "Completed")
	assert.Equal(t, "restarts", env.Oracle.RestartOrder(), chi.Hosts())
}

func TestReconcileRecreatesAMissingStatefulSet(t *testing.T) {
	env := newEnv(t)
	chk := env.Install(operator.NewCHK("keeper", 3))
	env.DeleteStatefulSet(chk.Host(0, 1))
	env.Patch(chk, `spec: {taskID: again}`)
	waitForTask(env, chk, "again")
	env.WaitReady(chk.Hosts()...)
	assert.Equal(t, "restarts", len(env.Oracle.Restarts()), 0)
}

func TestReconcileRecreatesAChangedHostThatIsNotReady(t *testing.T) {
	env := newEnv(t, testenv.WithoutOracleCheck())
	chi := env.Install(operator.NewCHI("events", 1, 1))
	host := chi.Host(0, 0)
	env.EditCurrentPodBehavior(host, func(s *testenv.HostBehavior) { s.FailReadinessProbe = true })
	env.WaitUntil("readyReplicas 0", func() bool { return env.GetStatefulSet(host).Status.ReadyReplicas == 0 })
	env.Patch(chi, `{metadata: {annotations: {team: data}}, spec: {taskID: again}}`)
	waitForTask(env, chi, "again")
	assert.Equal(t, "violations", env.ListViolations(), []oracle.Violation{{Kind: oracle.StatefulSetRemoved, Host: host}})
}
