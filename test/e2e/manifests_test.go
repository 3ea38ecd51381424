package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/terminal"
)

func TestManifestsPassAServerDryRunUnderRestrictedPodSecurity(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	f.NewKubectlCommand("label", "namespace", f.Namespace, "pod-security.kubernetes.io/warn=restricted").ExpectExitCode(0)
	result := f.NewKubectlCommand("apply", "--server-side", "--dry-run=server", "--validate=strict",
		"--warnings-as-errors", "-f", f.GetManifestPath("")).ExpectExitCode(0)
	assert.Contains(t, result.Stdout,
		"kubectl-clickhouse-heal", "deployment.apps/clickhouse-healer", "job.batch/clickhouse-rollout")
}

func TestLookRoleAllowsEveryReadOnlyCommand(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	f.InstallServiceAccount("roles.yaml", "viewer")
	f.BindClusterRole("nodes")
	f.NewKubectlCommand("create", "rolebinding", "viewer", "--clusterrole", "kubectl-clickhouse-look",
		"--serviceaccount", f.Namespace+":viewer").ExpectExitCode(0)
	f.FailOnForbiddenRequest()
	chk := f.Install(operator.NewCHK("keeper", 3))
	chi := f.Install(operator.NewCHI("events", 1, 2).WithKeeper(chk))
	f.NewPluginCommand("rollout", "restart", "events", "--host", chi.Host(0, 0), "--yes", "--settle=0s").ExpectExitCode(0)

	assert.Contains(t, f.NewServiceAccountCommand("status", "-o", "wide").ExpectExitCode(0).Stdout, "Healthy", "leader")
	f.NewServiceAccountCommand("rollout", "status", "events").ExpectExitCode(0)
	assert.Contains(t, f.NewServiceAccountCommand("rollout", "history", "events").ExpectExitCode(0).Stdout, "Done")
	f.NewHealCommand("--dry-run").ExpectExitCode(0)
	term := terminal.Start(t, f.Env, f.NewServiceAccountCommand("tui", "events"), 120, 40)
	term.WaitForScreen(`── Shards`)
	term.SendKeys("\r")
	term.WaitForScreen(`Events\s+\d+s`)
	term.SendKeys("q")
	term.ExpectExitCode(0)
	result := f.NewServiceAccountCommand("check", "events").ExpectExitCode(0)
	assert.Matches(t, result.Stdout, "warning +rbac: your role is read-only")
	result = f.NewServiceAccountCommand("rollout", "restart", "events", "--yes").ExpectExitCode(3)
	assert.Contains(t, result.Output, "rbac")
	assert.Equal(t, "get secrets is allowed", f.IsAllowed("get", "secrets", f.Namespace), false)
}

func TestRollRoleAllowsTheJobAndEveryRolloutCommand(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	f.InstallServiceAccount("rollout-job.yaml", "clickhouse-rollout")
	secret := &corev1.Secret{Name: "mounted"}
	_, err := f.Client.CoreV1().Secrets(f.Namespace).Create(t.Context(), secret, metav1.CreateOptions{})
	f.RequireNoError(err)
	chk := f.Install(operator.NewCHK("keeper", 3))
	chi := f.Install(operator.NewCHI("events", 1, 2).WithPodSpec(func(pod *corev1.PodSpec) {
		pod.Volumes = []corev1.Volume{{Name: "mounted", Secret: &corev1.SecretVolumeSource{SecretName: "mounted"}}}
	}))
	newFastCommand := func(args ...string) *testenv.Command {
		return f.NewServiceAccountCommand(append(args, "--settle", "0s", "--soak", "0s")...)
	}

	// The Job's manifest does not grant access to Nodes.
	jobArgs := f.ReadManifestArgs("rollout-job.yaml")
	assert.Contains(t, newFastCommand(append(jobArgs, "--pause-after-canary")...).ExpectExitCode(4).Stderr,
		"nodes cannot be read")
	f.BindClusterRole("nodes")
	f.FailOnForbiddenRequest()
	newFastCommand(jobArgs...).ExpectExitCode(0)
	newFastCommand(jobArgs...).ExpectExitCode(0) // as when the Job's pod is replaced after the rollout ends
	f.AssertRestarted(chi.Hosts()...)

	f.Oracle.ResetRestarts()
	newFastCommand("rollout", "undo", "events", "--yes", "--waive", "downgrade").ExpectExitCode(0)
	newFastCommand("rollout", "restart", "keeper", "--yes", "--pause-after-canary").ExpectExitCode(4)
	f.NewServiceAccountCommand("rollout", "pause", "keeper").ExpectExitCode(0)
	newFastCommand("rollout", "resume", "keeper", "--yes").ExpectExitCode(0)
	f.AssertRestarted(append(chi.Hosts(), chk.Hosts()...)...)

	f.Oracle.ResetRestarts()
	newFastCommand("rollout", "restart", "events", "--yes", "--pause-after-canary").ExpectExitCode(4)
	f.NewServiceAccountCommand("rollout", "abort", "events").ExpectExitCode(0)
}

func TestNoRoleMayModifyVolumesOrRemoveHosts(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	f.InstallServiceAccount("roles.yaml", "everything")
	for _, role := range []string{"look", "roll", "heal"} {
		f.BindClusterRole(role)
	}
	f.WaitUntil("the last binding", func() bool { return f.IsAllowed("get", "pods/log", f.Namespace) })
	for _, access := range []string{
		"delete statefulsets.apps", "delete persistentvolumeclaims", "patch persistentvolumeclaims",
		"delete persistentvolumes", "patch nodes", "delete clickhouseinstallations.clickhouse.altinity.com",
		"list secrets", "create pods/exec", "delete configmaps",
	} {
		verb, resource, _ := strings.Cut(access, " ")
		assert.Equal(t, access+" is allowed", f.IsAllowed(verb, resource, f.Namespace), false)
	}
}
