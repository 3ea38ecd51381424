package e2e

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/terminal"
)

func TestHealerReportsNothingDuringAHealthyRollout(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.InstallHealer()
	healer := f.StartHealer()
	run, unblockStartup := f.StartRestartWithBlockedCanary()
	f.WaitForMetric(healer, `rollout_state\{.*state="Running"\} 1`)
	sentinel := f.HealSentinelHost()
	unblockStartup()
	run.ExpectExitCode(0)
	f.WaitForMetric(healer, `rollout_done_hosts\{installation="chi/events".*\} 2`)

	f.AssertRestarted(append(f.Hosts(), sentinel)...)
	f.AssertRepairEvents(healer.Output(), f.Installation)
	assert.Matches(t, f.GetHealerEndpoint(healer, "/metrics"),
		`stand_downs_total\{cause="locked",installation="chi/events".*\} 0`,
		`repair_outcomes_total\{action="restart",installation="chi/sentinel".*outcome="succeeded"\} 1`)
}

func TestSilenceShowsItsActorAndReasonInStatusAndMetrics(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.InstallHealer()
	healer, host := f.StartHealer(), f.Host(0, 1)
	f.NewHealCommand("events", "--silence", "1h", "--host", host, "--reason", "a new \"disk\"\x1b[2J").ExpectExitCode(0)
	assert.Matches(t, f.GetStatusOutput(),
		`chi/events: healing of `+host+` is silenced until \S+ by \S+:clickhouse-healer on \S+: a new "disk"[^\x1b]+\n`)
	assert.Contains(t, f.GetStatusOutput("-o", "jsonpath={.installations[0].silences[0].by}"), "clickhouse-healer")
	f.WaitForMetric(healer,
		`silence_end_timestamp_seconds\{by="\S+:clickhouse-healer on .*host="`+host+`".*reason="a new \\"disk`)

	f.NewHealCommand("events", "--silence", "0", "--host", host).ExpectExitCode(0)
	assert.NotContains(t, f.GetStatusOutput(), "silenced")
}

func TestHealerRefusesToStartWithTheReadOnlyRole(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 1))
	f.InstallServiceAccount("roles.yaml", "viewer")
	f.NewKubectlCommand("create", "rolebinding", "viewer", "--clusterrole", "kubectl-clickhouse-look",
		"--serviceaccount", f.Namespace+":viewer").ExpectExitCode(0)
	f.WaitUntil("the binding", func() bool { return f.IsAllowed("list", "pods", f.Namespace) })
	assert.Contains(t, f.NewHealCommand("--watch").ExpectExitCode(3).Stderr, "delete pods", "kubectl-clickhouse-heal")
	assert.Contains(t, f.NewHealCommand().ExpectExitCode(0).Stdout, `"missing permissions"`)
	f.StartHealer("--dry-run")
}

func TestHealerReportsAPermissionThatIsRevokedLater(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 1))
	f.InstallHealer()
	healer := f.StartHealer("--probe-interval=1s")
	assert.Contains(t, f.GetHealerEndpoint(healer, "/readyz"), "ok")
	f.NewKubectlCommand("create", "rolebinding", "viewer", "--clusterrole", "kubectl-clickhouse-look",
		"--serviceaccount", f.Namespace+":clickhouse-healer").ExpectExitCode(0)
	f.NewKubectlCommand("delete", "rolebinding", "clickhouse-healer").ExpectExitCode(0)
	f.WaitForMetric(healer, `missing_permissions [1-9]`)
	healer.WaitOutput(`"missing permissions".*delete pods`)
	status, _ := f.RequestHealerEndpoint(healer, "/readyz")
	assert.Equal(t, "status of /readyz", status, http.StatusServiceUnavailable)
}

func TestHealerReportsARefusedLoginAtItsStart(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.InstallHealer()
	healer := f.StartHealer("--sql-user=nobody", "--not-ready-for=1h")
	status, body := f.RequestHealerEndpoint(healer, "/readyz")
	assert.Equal(t, "status of /readyz", status, http.StatusServiceUnavailable)
	assert.Contains(t, body, `refuses user "nobody"`)
	f.WaitForMetric(healer, `hosts\{.*state="Unknown"\} 2`)
	healer.WaitOutput(`"standing down"`)
	f.AssertRepairEvents(healer.Output(), f.Installation, "probe-failed")
	assert.Contains(t, f.NewHealCommand("--sql-user=nobody").ExpectExitCode(4).Stderr, `refuses user "nobody"`)
}

func TestHealLogsTheRepeatedFlagWarningAsJSON(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 1))
	output := f.NewPluginCommand("heal", "-o", "json", "--max-lag=1m", "--max-lag=2m").ExpectExitCode(0).Output
	assert.Contains(t, output, "--max-lag is repeated")
	for line := range strings.Lines(output) {
		assert.Equal(t, line+" is JSON", json.Valid([]byte(line)), true)
	}
}

func TestHealPromptsOnATerminalUnlessGivenYes(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 2, 1))
	f.InstallHealer()
	first, second := f.Host(0, 0), f.Host(1, 0)
	f.FailReadinessProbe(first)
	f.WaitPastNotReadyThreshold(first)
	respond := func(keys string, expectedExitCode int) {
		f.Proxy.ResetCounts()
		term := terminal.Start(t, f.Env, f.NewHealCommand("--output=text"), 200, 40)
		term.WaitForScreen(`(?s)restart ` + first + `: Sick for.*Make 1 repair of chi/events.*\[y/N\]`)
		f.AssertNoWrites()
		term.SendKeys(keys)
		term.ExpectExitCode(expectedExitCode)
	}
	respond("\r", 3)
	f.AssertNoWrites()
	respond("yes\r", 0)
	f.AssertRestarted(first)

	f.FailReadinessProbe(second)
	f.WaitPastNotReadyThreshold(second)
	terminal.Start(t, f.Env, f.NewHealCommand("--yes"), 200, 40).ExpectExitCode(0)
	f.AssertRestarted(first, second)
}

func TestHealNamesACrashingSidecarAndKeepsItsServer(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2).WithPodSpec(func(pod *corev1.PodSpec) {
		pod.Containers = append(pod.Containers, corev1.Container{Name: "backup", Image: "backup:1"})
	}))
	f.InstallHealer()
	host := f.Host(0, 1)
	f.EditCurrentPodBehavior(host, func(b *testenv.HostBehavior) { b.CrashSidecars = true })
	f.WaitNotReady(host)
	f.WaitPastNotReadyThreshold(host)
	result := f.NewHealCommand().ExpectExitCode(4)
	assert.Contains(t, result.Stderr, host+": ", "sidecar backup keeps exiting", "-c backup --previous")
	f.AssertRepairEvents(result.Stdout, f.Installation, "crashing-sidecar backup")
	assert.Contains(t, f.GetStatusOutput(), "sidecar backup keeps exiting")
	f.AssertRestarted()
}

func TestHealKeepsAnExclusionThatAPersonSetAfterADeadRun(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.InstallHealer()
	host, label := f.Host(0, 0), operator.CHI.Label("ready")
	run, unblockStartup := f.StartRestartWithBlockedCanary()
	run.Kill()
	f.ExpireLease()
	unblockStartup()
	f.WaitReady(host)
	for _, value := range []string{"yes", "no"} {
		f.NewKubectlCommand("label", "--overwrite", "pod", host+"-0", label+"="+value).ExpectExitCode(0)
	}
	f.AllowLeftOutOfService(host)

	result := f.NewHealCommand("--not-ready-for=1h").ExpectExitCode(4)
	assert.Contains(t, result.Stdout, `"action":"remove-annotation"`)
	assert.Contains(t, result.Stderr, "someone else took it out of its Services")
	assert.Equal(t, "ready label", f.Pod(host).Labels[label], "no")
	assert.Equal(t, "annotation", f.Pod(host).Annotations["kubectl-clickhouse/withheld"], "")
}

func TestHealDoesNotScaleUpAStatefulSetThatWasJustScaledDown(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.InstallHealer()
	host := f.Host(0, 1)
	f.ScaleToZero(host)
	f.Proxy.ResetCounts()
	assert.Contains(t, f.NewHealCommand("--not-ready-for=1h").ExpectExitCode(4).Stderr, "a scale-up is due in")
	f.AssertNoWrites()
	f.NewHealCommand("--not-ready-for=0s").ExpectExitCode(0)
	f.WaitInService(f.Installation)
}
