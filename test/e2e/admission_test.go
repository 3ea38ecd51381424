package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

// setPodSecurityLevel sets the level that the fixture's namespace enforces.
func setPodSecurityLevel(t *testing.T, f *fixture.Fixture, level string) error {
	patch := []byte(`{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"` + level + `"}}}`)
	_, err := f.Client.CoreV1().Namespaces().
		Patch(t.Context(), f.Namespace, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// waitUntilPodsAreRejected waits for the admission plugins, which read namespaces and quotas from a cache.
func waitUntilPodsAreRejected(f *fixture.Fixture) {
	f.WaitUntil("admission to reject a pod", func() bool {
		return f.NewKubectlCommand("run", "probe", "--image=none", "--dry-run=server").Run().ExitCode != 0
	})
}

func TestRestartIsRefusedIfAdmissionRejectsTheNextPod(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.RequireNoError(setPodSecurityLevel(t, f, "restricted"))
	waitUntilPodsAreRejected(f)
	const expected = "cannot-return: .*admission would reject its next pod: .*violates PodSecurity"
	assert.Matches(t, f.NewPluginCommand("check", "events").ExpectExitCode(3).Stdout, expected)
	assert.Matches(t, f.NewRestartCommand("--blocked-timeout=1s").ExpectExitCode(3).Stderr, expected)
	assert.Matches(t, f.NewUpgradeCommand().ExpectExitCode(3).Stderr, expected)
	f.AssertNoWrites()

	// With the waiver the host loses its pod, and the error quotes the StatefulSet controller.
	result := f.NewRestartCommand("--waive=cannot-return=admission", "--blocked-timeout=1s").ExpectExitCode(4)
	assert.Matches(t, result.Output, "FailedCreate: .*violates PodSecurity")
	assert.Matches(t, f.NewPluginCommand("status", "events").Run().Stdout, "no pod; FailedCreate")
	f.RequireNoError(setPodSecurityLevel(t, f, "privileged"))
}

func TestAdmissionIsCheckedAgainBeforeEachDelete(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	run, unblockStartup := f.StartRestartWithBlockedCanary()
	canary := f.Oracle.RestartOrder()[0]
	f.RequireNoError(setPodSecurityLevel(t, f, "restricted"))
	waitUntilPodsAreRejected(f)
	unblockStartup()
	assert.Matches(t, run.ExpectExitCode(4).Stderr, "cannot-return: admission would reject its next pod")
	f.AssertRestarted(canary)
}

func TestFullQuotaAllowsARestartWithOneDryRunForEachHost(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	quotas, limit := f.Client.CoreV1().ResourceQuotas(f.Namespace), corev1.ResourceList{"pods": resource.MustParse("2")}
	quota := &corev1.ResourceQuota{Name: "pods", Spec: corev1.ResourceQuotaSpec{Hard: limit}}
	quota, err := quotas.Create(t.Context(), quota, metav1.CreateOptions{})
	f.RequireNoError(err)
	quota.Status = corev1.ResourceQuotaStatus{Hard: limit, Used: limit}
	_, err = quotas.UpdateStatus(t.Context(), quota, metav1.UpdateOptions{})
	f.RequireNoError(err)
	waitUntilPodsAreRejected(f)
	// No quota controller runs here, so the test releases the usage of the deleted pod.
	f.Proxy.AddResponseHook(func(r proxy.Request, _ int) {
		if r.String() == "delete pods" {
			patch := []byte(`{"status":{"used":{"pods":"1"}}}`)
			_, err := quotas.Patch(t.Context(), "pods", types.MergePatchType, patch, metav1.PatchOptions{}, "status")
			if err != nil {
				t.Error(err)
			}
		}
	})
	f.Proxy.ResetCounts()
	f.NewRestartCommand().ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
	assert.Equal(t, "dry runs, with the plan's", f.Proxy.Counts().Requests["create pods"], len(f.Hosts())+1)
}

func TestForbiddenDryRunIsAWarning(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	result := f.NewRestartCommand().WithKubeconfig(f.CreateNamespacedUser("")).ExpectExitCode(0)
	assert.Matches(t, result.Output, `warning +admission-unchecked: .*cannot create resource "pods"`)
	f.AssertAllRestartedAndInService()
}
