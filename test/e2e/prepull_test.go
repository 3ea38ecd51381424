package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

func listPullPods(t *testing.T, f *fixture.Fixture) []corev1.Pod {
	t.Helper()
	options := metav1.ListOptions{LabelSelector: "kubectl-clickhouse/pre-pull"}
	pods, err := f.Client.CoreV1().Pods(f.Namespace).List(t.Context(), options)
	f.RequireNoError(err)
	return pods.Items
}

func assertNoPullPods(t *testing.T, f *fixture.Fixture) {
	t.Helper()
	assert.Equal(t, "count of pre-pull pods", len(listPullPods(t, f)), 0)
}

func TestBadImageIsRefusedBeforeAnyChange(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.Behaviors.EditTag("25.4.typo", func(b *testenv.HostBehavior) { b.FailImagePull = true })
	f.Behaviors.EditTag("25.4-arm64", func(b *testenv.HostBehavior) { b.HasWrongArchitecture = true })
	f.Behaviors.EditTag("latest", func(b *testenv.HostBehavior) { b.ImageVersion = "18.14.1" })
	f.NewFastRolloutCommand("events", "--image", fixture.ServerRepository+"25.4.typo", "--dry-run").ExpectExitCode(0)
	f.AssertNoWrites()

	initContainerFile := f.WriteManifest(`spec: {templates: {podTemplates: [{name: server, spec: {
  initContainers: [{name: setup, image: "setup:25.4.typo"}],
  containers: [{name: clickhouse, image: "` + fixture.UpgradedImage + `"}]}}]}}`)
	for arguments, expected := range map[string]string{
		"events --image " + fixture.ServerRepository + "25.4.typo":  "node .* cannot pull .*25.4.typo: .*ImagePull",
		"events --image " + fixture.ServerRepository + "25.4-arm64": "cannot execute .*25.4-arm64: .*exec format error",
		"events --image " + fixture.ServerRepository + "latest":     "refused by downgrade: 18.16.* to 18.14.1",
		"--filename " + initContainerFile:                           "cannot pull setup:25.4.typo",
	} {
		assert.Matches(t, f.NewFastRolloutCommand(strings.Fields(arguments)...).ExpectExitCode(3).Stderr, expected)
		assertNoPullPods(t, f)
	}
	assert.Equal(t, "generation", f.GetResource(f.Installation).GetGeneration(), 1)
	assert.Contains(t, f.NewKubectlCommand("get", "configmap", f.RecordName()).ExpectExitCode(1).Stderr, "NotFound")
	f.AssertRestarted()
}

func TestPrePullPodsAreAdmittedUnderRestrictedPodSecurity(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2).WithPodSpec(func(pod *corev1.PodSpec) {
		pod.SecurityContext = &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		}
		pod.Containers[0].SecurityContext = &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		}
	}))
	f.RequireNoError(setPodSecurityLevel(t, f, "restricted"))
	waitUntilPodsAreRejected(f)
	f.InstallServiceAccount("roles.yaml", "roller")
	f.BindClusterRole("roll")
	output := f.NewUpgradeCommand().WithKubeconfig(f.ServiceAccountKubeconfig).ExpectExitCode(0).Output
	assert.Contains(t, output, "pulled "+fixture.UpgradedImage+" on node", "is version "+fixture.UpgradedTag)
	assert.NotContains(t, output, "pre-pull")
	assertNoPullPods(t, f)
	f.AssertAllRestartedAndInService()
}

func TestFullQuotaSkipsThePrePullWithAWarning(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	// No quota controller runs here to release a host's usage, so the quota covers only pods with a deadline.
	quotas, limit := f.Client.CoreV1().ResourceQuotas(f.Namespace), corev1.ResourceList{"pods": resource.MustParse("0")}
	spec := corev1.ResourceQuotaSpec{Hard: limit, Scopes: []corev1.ResourceQuotaScope{"Terminating"}}
	quota, err := quotas.Create(t.Context(), &corev1.ResourceQuota{Name: "pods", Spec: spec}, metav1.CreateOptions{})
	f.RequireNoError(err)
	quota.Status = corev1.ResourceQuotaStatus{Hard: limit, Used: limit}
	_, err = quotas.UpdateStatus(t.Context(), quota, metav1.UpdateOptions{})
	f.RequireNoError(err)
	f.WaitUntil("the plan to warn", func() bool {
		return strings.Contains(f.NewUpgradeCommand("--dry-run").ExpectExitCode(0).Output, "pre-pull-unavailable")
	})
	assert.Matches(t, f.NewUpgradeCommand().ExpectExitCode(0).Output, "no more images are pre-pulled: .*exceeded quota")
	f.AssertAllRestartedAndInService()
}

func TestMissingPrePullPermissionsAreWarnings(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ podVerbs, expected string }{
		"create": {"get list watch patch delete", `pre-pull-unavailable: .*cannot create resource "pods"`},
		"log":    {"get list watch patch delete create", `version of .* is unknown.*"pods/log"`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, operator.NewCHI("events", 1, 2))
			otherResources := strings.Fields("clickhouseinstallations clickhousekeeperinstallations statefulsets services " +
				"persistentvolumeclaims poddisruptionbudgets pods/portforward configmaps leases")
			kubeconfig := f.CreateUser(
				rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: otherResources, Verbs: []string{"*"}},
				rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: strings.Fields(c.podVerbs)},
			)
			assert.Matches(t, f.NewUpgradeCommand().WithKubeconfig(kubeconfig).ExpectExitCode(0).Output, c.expected)
			f.AssertAllRestartedAndInService()
		})
	}
}

func TestPrePullPodsOfAKilledRunAreRemoved(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	killAtPull := func(n int) {
		t.Helper()
		isNthCreate := proxy.MatchNth(n, func(r proxy.Request) bool { return r.String() == "create pods" && !r.DryRun })
		f.KillAfterWrite(f.NewUpgradeCommand(), isNthCreate)
		pods := listPullPods(t, f)
		assert.Equal(t, "count of pre-pull pods after the kill", len(pods), n)
		for key := range pods[0].Labels {
			assert.NotContains(t, key, "altinity")
		}
		assert.Equal(t, "owner", pods[0].OwnerReferences[0].UID, f.GetResource(f.Installation).GetUID())
	}
	killAtPull(1) // before the rollout is recorded
	f.NewPluginCommand("heal", "--yes").ExpectExitCode(0)
	assertNoPullPods(t, f)
	killAtPull(2)
	f.NewRolloutCommand("abort").ExpectExitCode(0)
	assertNoPullPods(t, f)
}

func TestResumeWithoutPrePullRemovesThePodsOfAKilledRun(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.KillAfterWrite(f.NewUpgradeCommand(), func(r proxy.Request) bool {
		return r.String() == "patch clickhouseinstallations" && !r.DryRun
	})
	assert.Equal(t, "a pre-pull pod is left", len(listPullPods(t, f)) > 0, true)
	f.NewRolloutCommand("resume", "--pre-pull=false").ExpectExitCode(0)
	assertNoPullPods(t, f)
}

func TestResumeRemovesThePodOfARunThatWasKilledBeforeItsRecord(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.KillAfterWrite(f.NewUpgradeCommand(), func(r proxy.Request) bool { return r.String() == "create pods" && !r.DryRun })
	assert.Equal(t, "count of pre-pull pods", len(listPullPods(t, f)), 1)
	assert.Contains(t, f.NewRolloutCommand("resume").ExpectExitCode(3).Stderr, "no rollout to resume")
	assertNoPullPods(t, f)
}

func TestInterruptRemovesTheCanaryPullPod(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.Behaviors.EditTag(fixture.UpgradedTag, func(b *testenv.HostBehavior) { b.PullDuration = time.Hour })
	run := f.NewUpgradeCommand().Start()
	run.WaitOutput("pulling .* on node .* before any change")
	run.Signal(syscall.SIGINT)
	assert.Contains(t, run.ExpectExitCode(3).Stderr, "nothing was changed")
	assertNoPullPods(t, f)
	f.AssertRestarted()
}
