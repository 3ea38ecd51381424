package e2e

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

const secretSettingPatch = `spec: {configuration: {settings: {
  s3/key: {valueFrom: {secretKeyRef: {name: s3, key: k}}}}}}`

func getLastCompletedSpec(t *testing.T, f *fixture.Fixture) string {
	storage, err := f.Client.CoreV1().ConfigMaps(f.Namespace).Get(t.Context(), "chi-storage-events", metav1.GetOptions{})
	assert.NoError(t, err)
	return storage.Data["status-normalizedCompleted"]
}

func TestUpgradeWithASettingFromASecretRestartsEachHostOnce(t *testing.T) {
	t.Parallel()
	for image, installation := range map[string]*operator.Installation{
		fixture.UpgradedImage:                    operator.NewCHI("events", 1, 2),
		"clickhouse/clickhouse-keeper:25.4.2.31": operator.NewCHK("keeper", 3),
	} {
		t.Run(installation.Name, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, installation.WithMergePatch(secretSettingPatch))
			result := f.NewFastRolloutCommand(f.Target(), "--image", image).ExpectExitCode(0)
			f.AssertRestarted(f.Hosts()...)
			f.AssertOperatorResumed()
			assert.Contains(t, result.Output, "secret-setting", "s3/key")
		})
	}
}

func TestHealerSuppressesRestartsAndRemovesAnUnusedSuppression(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2).WithMergePatch(secretSettingPatch))
	f.InstallHealer()
	f.Operator.Configure(func(s *operator.Settings) { s.BlockAtHost = 2 })
	f.DeleteStatefulSet(f.Host(0, 0))
	run := f.NewHealCommand().Start()
	f.WaitStatus(f.Installation, "InProgress")
	assert.Contains(t, getLastCompletedSpec(t, f), `"troubleshoot":"True"`)
	f.Operator.Configure(func(s *operator.Settings) { s.BlockAtHost = 0 })
	run.ExpectExitCode(0)
	f.WaitStatus(f.Installation, "Completed")
	f.AssertRestarted()

	// This is what a process leaves if it is killed between the suppression and the write of spec.taskID.
	const leftover = `{"data": {"status-normalizedCompleted":
		"{\"spec\": {\"troubleshoot\": \"True\", \"taskID\": \"kubectl-clickhouse-suppression/99/old\"}}"}}`
	_, err := f.Client.CoreV1().ConfigMaps(f.Namespace).
		Patch(t.Context(), "chi-storage-events", types.MergePatchType, []byte(leftover), metav1.PatchOptions{})
	assert.NoError(t, err)
	f.NewHealCommand().ExpectExitCode(0)
	assert.Equal(t, "last completed spec", getLastCompletedSpec(t, f), `{"spec":{"taskID":"old","troubleshoot":"False"}}`)
}

func TestUpgradeDropsAThirdPartysEditWithTheSameRestart(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	host := f.Host(0, 1)
	const patch = `{"spec": {"template": {"spec": {"containers": [{"name": "clickhouse", "env": [{"name": "HASH"}]}]}}}}`
	_, err := f.Client.AppsV1().StatefulSets(f.Namespace).
		Patch(t.Context(), host, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: "Reloader"})
	assert.NoError(t, err)
	f.WaitForRestartCount(1)
	f.WaitReady(host)

	f.Oracle.ResetRestarts()

	assert.Contains(t, f.NewUpgradeCommand().ExpectExitCode(0).Output, "env[HASH]", "(Reloader)")
	f.AssertOperatorResumed()
	f.AssertRestarted(f.Hosts()...)
}

func TestRestartDuringTheReconcileSuspendsTheOperatorAndRestoresTheHosts(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 2, 2).WithMergePatch(secretSettingPatch))
	f.Operator.Configure(func(s *operator.Settings) { s.BlockAtHost = 1 })
	run := f.NewUpgradeCommand("--blocked-timeout=30s").Start()
	run.WaitOutput("the operator now runs a reconcile")
	f.WaitStatus(f.Installation, "InProgress")
	excluded, stopped := f.Host(1, 0), f.Host(0, 0)
	f.PatchPod(excluded, `{"metadata": {"labels": {"clickhouse.altinity.com/ready": "no"}}}`)
	f.ScaleToZero(stopped)

	assert.Contains(t, run.ExpectExitCode(4).Output, "restarted during the operator's reconcile: "+stopped)
	f.AssertOperatorSuspended()
	assert.NotContains(t, getLastCompletedSpec(t, f), `"troubleshoot":"True"`)
	f.WaitInService(f.Installation)

	f.Operator.Configure(func(s *operator.Settings) { s.BlockAtHost = 0 })
	f.NewFastRolloutCommand("resume", "events").ExpectExitCode(0)
	f.AssertOperatorResumed()
	f.AssertRestarted(f.Hosts()...)
}
