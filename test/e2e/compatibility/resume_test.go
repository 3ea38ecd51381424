//go:build compatibility

// Package compatibility tests that this version of the plugin continues the rollouts of an earlier release.
// PREVIOUS_PLUGIN is the absolute path of that release's binary.
package compatibility

import (
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func getPreviousPluginPath(t *testing.T) string {
	t.Helper()
	path := os.Getenv("PREVIOUS_PLUGIN")
	if !filepath.IsAbs(path) {
		t.Fatalf("PREVIOUS_PLUGIN is %q, expected the absolute path of an earlier release's binary", path)
	}
	return path
}

// killPreviousUpgrade starts an upgrade with the earlier release, and sends it SIGKILL when the canary is done and
// the new pod of the second host is loading. It returns the names of those two hosts.
func killPreviousUpgrade(t *testing.T, f *fixture.Fixture) (upgradedHosts []string) {
	t.Helper()
	canary, inFlightHost := f.Host(0, 0), f.Host(1, 0)
	unblockStartup := f.BlockStartup(inFlightHost)
	command := f.NewUpgradeCommand("--max-unavailable=1")
	command.Path = getPreviousPluginPath(t)
	run := command.Start()
	f.WaitPod(inFlightHost, "to have a new pod that is excluded from its Services", func(pod *corev1.Pod) bool {
		return pod.Spec.Containers[0].Image == fixture.UpgradedImage && !f.HasReadyLabel(pod)
	})
	run.Kill()
	run.ExpectExitCode(137)
	f.ExpireLease()
	unblockStartup()
	f.WaitReady(inFlightHost)
	f.AssertRestarted(canary, inFlightHost)
	f.AssertOperatorSuspended()
	return []string{canary, inFlightHost}
}

func TestKilledUpgradeOfThePreviousReleaseIsListedResumedAndUndone(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 2, 2))
	killPreviousUpgrade(t, f)
	assert.Matches(t, f.NewRolloutCommand("history").ExpectExitCode(0).Stdout, `^1 +upgrade +Paused .* 1/4 `)

	f.NewRolloutCommand("resume").ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
	f.AssertRunningImage(fixture.UpgradedImage, f.Hosts()...)
	f.AssertOperatorResumed()

	f.Oracle.ResetRestarts()
	f.NewFastRolloutCommand("undo", "events").ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
	f.AssertRunningImage(fixture.InstalledImage, f.Hosts()...)
	f.AssertOperatorResumed()
	history := f.NewRolloutCommand("history").ExpectExitCode(0)
	assert.Matches(t, history.Stdout, `^1 +upgrade +Done .* 4/4 .*\n2 +undo +Done .* 4/4 `)
}

func TestKilledUpgradeOfThePreviousReleaseIsUndoneWithoutAResume(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 2, 2))
	upgradedHosts := killPreviousUpgrade(t, f)

	f.Oracle.ResetRestarts()
	f.NewFastRolloutCommand("undo", "events").ExpectExitCode(0)
	f.WaitInService(f.Installation)
	f.AssertRestarted(upgradedHosts...)
	f.AssertRunningImage(fixture.InstalledImage, f.Hosts()...)
	f.AssertOperatorResumed()
}
