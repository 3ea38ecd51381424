package e2e

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestSecondRunIsRefusedWithTheLockHolderName(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	run, unblockStartup := f.StartRestartWithBlockedCanary()
	assert.Matches(t, f.NewRestartCommand().ExpectExitCode(5).Stderr, `chi/events is locked by \S+ on \S+ \(pid \d+`)
	f.NewRolloutCommand("restart", "--dry-run").ExpectExitCode(0)
	assert.Matches(t, f.GetStatusOutput(), "^chi/events: restart 1 is Running, with 0 of 2 hosts done$")
	unblockStartup()
	run.ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
}

func TestPauseFinishesTheHostInFlightAndResumeContinues(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 2, 2))
	run, unblockStartup := f.StartRestartWithBlockedCanary("--waive=backup")
	statusReader := f.NewRolloutCommand("status").Start()
	statusReader.WaitOutput("chi-events-main-0-0: starting")
	result := f.NewRolloutCommand("status", "--timeout=1s", "-o=json").ExpectExitCode(4)
	assert.Matches(t, result.Stdout, `"kind":"Result".*has not ended yet`)
	assert.Matches(t, f.NewRolloutCommand("pause").ExpectExitCode(0).Stdout, "requested restart 1 to pause")
	run.WaitOutput("starting no more hosts")
	unblockStartup()
	assert.Matches(t, run.ExpectExitCode(4).Stderr, `rollout Paused: by \S+ on `)
	assert.Matches(t, statusReader.ExpectExitCode(4).Stdout, "restart 1 is Paused, with 1 of 4 hosts done")
	f.AssertRestarted(f.Host(0, 0))
	assert.Matches(t, f.NewRestartCommand("--shard=1").ExpectExitCode(3).Stderr, "restart 1 of chi/events is unfinished")

	f.NewRolloutCommand("resume").WithKubeconfig(f.CreateNamespacedUser("")).ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
	assert.Matches(t, f.NewRolloutCommand("status").ExpectExitCode(0).Stdout, "restart 1 is Done, with 4 of 4 hosts done")
	assert.Matches(t, f.NewRolloutCommand("history", "--revision=1").ExpectExitCode(0).Stdout,
		`^1 +restart +Done +\S+Z +\d\S+ +4/4 +\S+ on \S+, \S+ on \S+ +--waive backup$`,
		`^chi-events-main-1-1 +Done +\S+Z +\d+s`)
}

func TestAbortedRolloutCannotBeResumed(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	run, unblockStartup := f.StartRestartWithBlockedCanary()
	assert.Matches(t, f.NewRolloutCommand("abort").ExpectExitCode(0).Stdout, "requested .* to abort restart 1")
	f.NewRolloutCommand("pause").ExpectExitCode(0)
	run.WaitOutput("starting no more hosts")
	unblockStartup()
	assert.NotContains(t, run.ExpectExitCode(4).Stderr, "To resume")
	f.AssertRestarted(f.Host(0, 0))
	assert.Matches(t, f.NewRolloutCommand("resume").ExpectExitCode(3).Stderr, "no rollout to resume")

	f.Oracle.ResetRestarts()
	f.NewRestartCommand().ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
	result := f.NewRolloutCommand("history").ExpectExitCode(0)
	assert.Matches(t, result.Stdout, `^1 +restart +Aborted .* 1/2 .*\n2 +restart +Done .* 2/2 `)
}

func TestStatusDistinguishesAKilledRunFromARunningOne(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	run, unblockStartup := f.StartRestartWithBlockedCanary()
	assert.Matches(t, f.NewPluginCommand("status").ExpectExitCode(0).Stdout, "restart 1 is Running")
	run.Kill()
	f.ExpireLease()
	assert.Matches(t, f.NewPluginCommand("status").ExpectExitCode(0).Stdout, "restart 1 is Paused, .*its process has died")
	unblockStartup()
	f.NewRolloutCommand("resume").ExpectExitCode(0)
}

func TestInterruptRestoresTrafficAndPrintsTheResumeCommand(t *testing.T) {
	t.Parallel()
	for _, signal := range []os.Signal{syscall.SIGINT, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, operator.NewCHI("events", 1, 2))
			run, unblockStartup := f.StartRestartWithBlockedCanary()
			run.Signal(signal)
			_, resumeArgs, _ := strings.Cut(run.ExpectExitCode(4).Stderr, "To resume: kubectl ")
			unblockStartup()
			f.WaitInService(f.Installation)
			f.AssertRestarted(f.Host(0, 0))
			f.NewKubectlCommand(strings.Fields(resumeArgs)...).ExpectExitCode(0)
			f.AssertAllRestartedAndInService()
		})
	}
}

func TestSecondInterruptExitsImmediately(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	run, unblockStartup := f.StartRestartWithBlockedCanary()
	endOutage := f.Proxy.StartOutage() // blocks the cleanup that the first SIGINT starts
	run.Signal(syscall.SIGINT)
	run.WaitOutput("starting no more hosts: interrupted")
	run.Signal(syscall.SIGINT)
	assert.Matches(t, run.ExpectExitCode(4).Stderr, "exiting at once")
	endOutage()
	unblockStartup()
	f.ExpireLease()
	f.NewRolloutCommand("resume").ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
}

func TestCorruptOrNewerRecordIsRejectedAndNotModified(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.NewRestartCommand("--pause-after-canary").ExpectExitCode(4)
	records := f.Client.CoreV1().ConfigMaps(f.Namespace)
	for _, c := range []struct{ key, value, expected string }{
		{"rollout", `{"number":`, "is damaged .*kubectl delete configmap"},
		{"format", "3", "has format 3, .* upgrade the plugin"},
	} {
		stored, err := records.Get(t.Context(), f.RecordName(), metav1.GetOptions{})
		f.RequireNoError(err)
		stored.Data[c.key] = c.value
		_, err = records.Update(t.Context(), stored, metav1.UpdateOptions{})
		f.RequireNoError(err)
		f.Proxy.ResetCounts()
		for _, verb := range []string{"restart", "resume", "abort", "status", "history"} {
			assert.Matches(t, f.NewRolloutCommand(verb).ExpectExitCode(1).Stderr, c.expected)
		}
		result := f.NewPluginCommand("status").ExpectExitCode(0)
		assert.Matches(t, result.Output, "^chi/events .* Full", "^warning: .*"+c.expected)
		f.AssertNoWrites()
	}
}

func TestDescribeShowsAnEventForEachAction(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.NewRestartCommand().ExpectExitCode(0)
	assert.Matches(t, f.NewKubectlCommand("describe", "chi/events").ExpectExitCode(0).Stdout,
		"RolloutStarted .* kubectl-clickhouse +restart 1 started by",
		"HostStopped .* chi-events-main-0-0: deleted", "HostStopped .* chi-events-main-0-1: deleted", "RolloutDone ")
}

func TestRolloutStatusShowsEachWaitWithItsAge(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	run, unblockStartup := f.StartRestartWithBlockedCanary()
	waitPattern := regexp.MustCompile(`(?m)chi-events-main-0-0: starting: .* \(\d+s\) \[\w+\]$`)
	f.WaitUntil("`rollout status` to show the canary's wait", func() bool {
		return waitPattern.MatchString(f.NewRolloutCommand("status", "--watch=false").ExpectExitCode(4).Stdout)
	})
	unblockStartup()
	run.ExpectExitCode(0)
}
