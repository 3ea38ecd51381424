package e2e

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

// exhaustQuota creates a ResourceQuota that admits no object of a kind. The test environment has no quota controller,
// so it also writes the status.
func exhaustQuota(t *testing.T, f *fixture.Fixture, name corev1.ResourceName) {
	t.Helper()
	zero, quotas := corev1.ResourceList{name: resource.MustParse("0")}, f.Client.CoreV1().ResourceQuotas(f.Namespace)
	quota := &corev1.ResourceQuota{Name: "objects", Spec: corev1.ResourceQuotaSpec{Hard: zero}}
	quota, err := quotas.Create(t.Context(), quota, metav1.CreateOptions{})
	f.RequireNoError(err)
	quota.Status = corev1.ResourceQuotaStatus{Hard: zero, Used: zero}
	_, err = quotas.UpdateStatus(t.Context(), quota, metav1.UpdateOptions{})
	f.RequireNoError(err)
}

func TestCheckAndDryRunRefuseWhatTheRunWould(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		prepare        func(*testing.T, *fixture.Fixture)
		dryRunExitCode int
		expected       string
	}{
		"Lease quota": {
			func(t *testing.T, f *fixture.Fixture) { exhaustQuota(t, f, "count/leases.coordination.k8s.io") },
			3, "record: .*leases.* exceeded quota",
		},
		"ConfigMap quota": {
			func(t *testing.T, f *fixture.Fixture) { exhaustQuota(t, f, "count/configmaps") },
			3, "record: .*configmaps.* exceeded quota",
		},
		"newer record": {func(t *testing.T, f *fixture.Fixture) {
			stored := &corev1.ConfigMap{Name: f.RecordName(), Data: map[string]string{"format": "3"}}
			_, err := f.Client.CoreV1().ConfigMaps(f.Namespace).Create(t.Context(), stored, metav1.CreateOptions{})
			f.RequireNoError(err)
		}, 1, "has format 3"},
		"unfinished upgrade": {
			func(_ *testing.T, f *fixture.Fixture) { f.NewUpgradeCommand("--pause-after-canary").ExpectExitCode(4) },
			3, "upgrade 1 .*is unfinished",
		},
		"every host held": {func(_ *testing.T, f *fixture.Fixture) {
			f.Proxy.AddRequestHook(proxy.FailMatching(proxy.MatchRequest("connect", "pods/portforward"), http.StatusNotFound))
		}, 3, "hold +last-replica"},
		"rejected tunnel": {func(_ *testing.T, f *fixture.Fixture) {
			f.Proxy.AddRequestHook(proxy.FailMatching(proxy.MatchRequest("connect", "pods/portforward"), http.StatusBadRequest))
		}, 3, "blocker +connect: no host can be probed"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, operator.NewCHI("events", 1, 2))
			c.prepare(t, f)
			assert.Matches(t, f.NewPluginCommand("check", "events").ExpectExitCode(3).Output, c.expected)
			assert.Matches(t, f.NewRestartCommand("--dry-run").ExpectExitCode(c.dryRunExitCode).Output, c.expected)
		})
	}
}

func TestDryRunValidatesTheQueryAndTheEdit(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	t.Run("query", func(t *testing.T) {
		result := f.NewRestartCommand("--dry-run", "--check-sql=SELEC 1").Run()
		assert.Equal(t, "exit code", result.ExitCode, 2)
		assert.Contains(t, result.Stderr, "--check-sql")
	})
	t.Run("edit", func(t *testing.T) {
		f.Proxy.AddRequestHook(proxy.FailMatching(proxy.MatchRequest("patch", "clickhouseinstallations"), proxy.Forbidden))
		result := f.NewUpgradeCommand("--dry-run=server").Run()
		assert.Equal(t, "exit code", result.ExitCode, 3)
		assert.Contains(t, result.Stderr, "editing chi/events")
	})
	f.AssertNoWrites()
}

func TestHealReportsAnInstallationThatItCannotCheck(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 1))
	assert.Contains(t, f.NewPluginCommand("heal").Run().Stdout, "probedHosts=")
	f.Patch(f.Installation, `spec: {suspend: "yes"}`)
	f.Patch(f.Installation, `spec: {configuration: {clusters: [{name: main, layout: {shardsCount: 6000}}]}}`)
	assert.Contains(t, f.NewPluginCommand("heal").ExpectExitCode(4).Stderr, "chi/events was not checked")
}
