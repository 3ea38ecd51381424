package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

func deleteRecord(t *testing.T, f *fixture.Fixture) {
	t.Helper()
	f.RequireNoError(f.Client.CoreV1().ConfigMaps(f.Namespace).Delete(t.Context(), f.RecordName(), metav1.DeleteOptions{}))
}

func TestRunWritesADeletedRecordAgain(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	unblockStartup := f.BlockStartup(f.Host(0, 0))
	run := f.NewUpgradeCommand().Start()
	run.WaitOutput(f.Host(0, 0) + ": starting")
	deleteRecord(t, f)
	unblockStartup()
	run.ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
	f.AssertOperatorResumed()
	assert.Contains(t, f.NewRolloutCommand("status").ExpectExitCode(0).Stdout, "upgrade 1 is Done, with 2 of 2 hosts done")
}

func TestAbortCleansUpWithoutARecord(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	canary := f.Host(0, 0)
	oldUID, unblockStartup := f.Pod(canary).UID, f.BlockStartup(canary)
	run := f.NewUpgradeCommand().Start()
	f.WaitPod(canary, "to be replaced and excluded from its Services", func(pod *corev1.Pod) bool {
		return pod.UID != oldUID && !f.HasReadyLabel(pod)
	})
	run.Kill()
	deleteRecord(t, f)
	f.ExpireLease()
	unblockStartup()
	assert.Contains(t, f.NewRolloutCommand("abort").ExpectExitCode(0).Stdout,
		"cleaned up 1 host", "stays suspended: run `rollout chi/events`")
	f.WaitInService(f.Installation)
	assert.Equal(t, "update strategy", f.GetStatefulSet(canary).Spec.UpdateStrategy.Type, "RollingUpdate")

	f.NewFastRolloutCommand("events").ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
	f.AssertOperatorResumed()
}

func TestPromptHoldsNoLockAndHealerUsesTheRecordedSettings(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	// Only the recorded --probe pod can verify a host.
	f.Proxy.AddRequestHook(proxy.FailMatching(proxy.MatchRequest("connect", "pods/portforward"), proxy.Forbidden))
	run, unblockStartup := f.StartRestartWithBlockedCanary("--probe=pod", "--blocked-timeout=10s")
	run.Kill()
	f.ExpireLease()
	unblockStartup()
	f.WaitReady(f.Host(0, 0))

	_, getOutput := startOnTerminal(t, f.NewRolloutCommand("restart"), "")
	f.WaitUntil("the prompt", func() bool { return strings.Contains(getOutput(), "[y/N]") })
	// The healer finishes the host, and then reports that its own probes are forbidden.
	assert.Contains(t, f.NewPluginCommand("heal", "events").ExpectExitCode(4).Stderr, "pods/portforward")
	assert.Contains(t, f.NewRolloutCommand("status").ExpectExitCode(4).Stdout, "with 1 of 2 hosts done")
	f.WaitInService(f.Installation)
}

func TestConfirmedPlanOfAKilledRunTakesTheLockAgain(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	run, unblockStartup := f.StartRestartWithBlockedCanary()
	run.Kill()
	f.ExpireLease()
	unblockStartup()
	resumed, _ := startOnTerminal(t, f.NewRolloutCommand("restart"), "y\n")
	resumed.ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
}

func TestDeletedInstallationGetsNoResumeHint(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.Patch(f.Installation, `metadata: {finalizers: [example.com/hold]}`)
	run, unblockStartup := f.StartRestartWithBlockedCanary()
	f.NewKubectlCommand("delete", "chi/events", "--wait=false").ExpectExitCode(0)
	run.WaitOutput("starting no more hosts")
	unblockStartup()
	stderr := run.ExpectExitCode(4).Stderr
	assert.Contains(t, stderr, "chi/events is being deleted")
	assert.NotContains(t, stderr, "To resume")
}
