package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

func TestPipelineRecipeRunsOnlyTheApprovedPlan(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.InstallServiceAccount("roles.yaml", "planner")
	f.BindClusterRole("nodes")
	f.BindClusterRole("look")
	f.WaitUntil("the binding", func() bool { return f.IsAllowed("list", "pods", f.Namespace) })
	directory := t.TempDir()
	writeManifest := func(password string) {
		path := f.WriteManifest(
			`spec: {configuration: {settings: {mark_cache_size: "1000000"}, users: {app/password: ` + password + `}}}`)
		f.RequireNoError(os.Rename(path, filepath.Join(directory, "events.yaml")))
	}
	newJob := func(heading string, variables ...string) *testenv.Command {
		job := newRecipeCommand(f, "change-control.md", heading)
		job.Dir = directory
		return job.WithEnv("FLAGS=--settle=0s --soak=0s", "TICKET=CHG-42", "WINDOW_END=1h").WithEnv(variables...)
	}

	writeManifest("hunter2")
	newJob("### 1. Plan").WithKubeconfig(f.ServiceAccountKubeconfig).ExpectExitCode(0)
	plan, err := os.ReadFile(filepath.Join(directory, "plan.txt"))
	f.RequireNoError(err)
	t.Logf("plan.txt:\n%s", plan)
	assert.Matches(t, string(plan), "mark_cache_size", "^Estimate: none", "^Digest: [0-9a-f]{16}$")
	assert.NotContains(t, string(plan), "hunter2")

	f.Proxy.ResetCounts()
	loosened := newJob("### 3. Run", "FLAGS=--settle=0s --soak=0s --max-lag=1h").ExpectExitCode(1)
	assert.Contains(t, loosened.Stderr, "differs from what was approved")
	writeManifest("hunter3") // the printed plan is the same
	assert.Contains(t, newJob("### 3. Run").ExpectExitCode(1).Stderr, "differs from what was approved")
	f.AssertNoWrites()

	writeManifest("hunter2")
	assert.Contains(t, newJob("### 3. Run", "WINDOW_END=2020-01-01T00:00:00Z").ExpectExitCode(0).Stdout, "WindowEnded")
	f.AssertRestarted()
	newJob("### 3. Run").ExpectExitCode(0)
	newJob("### 3. Run").ExpectExitCode(0) // nothing is left to do
	f.AssertAllRestartedAndInService()
	assert.Matches(t, f.NewRolloutCommand("history").ExpectExitCode(0).Stdout,
		` 1 +start .* CHG-42 .*--until=2020.*\n.* 1 +stop +WindowEnded.*\n.* 1 +resume .* CHG-42 .*--expect-plan=`)
}

func TestHistoryListsEveryActionOnAnUpgrade(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	follower := f.NewRolloutCommand("status", "--revision=1").Start()
	follower.WaitOutput("Waiting for rollout 1")
	unblockStartup := f.BlockStartup(f.Host(0, 0))
	run := f.NewUpgradeCommand("--max-lag=5m", "--reason=CHG-1\x1b[2J\nforged").Start()
	run.WaitOutput(f.Host(0, 0) + ": starting")
	f.NewRolloutCommand("pause", "--reason=peak load").ExpectExitCode(0)
	run.WaitOutput("starting no more hosts")
	unblockStartup()
	run.ExpectExitCode(4)
	follower.ExpectExitCode(4)

	f.NewRestartCommand("--host", f.Host(0, 1), "--reason=INC-7").ExpectExitCode(0)
	f.AssertRestarted(f.Hosts()...)
	f.AssertRunningImage(fixture.InstalledImage, f.Host(0, 1))
	f.Oracle.ResetRestarts()
	f.NewRolloutCommand("resume", "--max-lag=10m").ExpectExitCode(0)
	f.AssertRunningImage(fixture.UpgradedImage, f.Hosts()...)
	f.NewRestartCommand("--until=2020-01-01T00:00:00Z").ExpectExitCode(4)
	f.NewRolloutCommand("abort", "--reason=not needed").ExpectExitCode(0)

	f.NewRolloutCommand("status", "--revision=1").ExpectExitCode(0)
	f.NewRolloutCommand("status", "--revision=3", "--timeout=1s").ExpectExitCode(4)
	history := f.NewRolloutCommand("history").ExpectExitCode(0).Stdout
	t.Logf("history:\n%s", history)
	assert.NotContains(t, history, "\x1b", "\nforged")
	assert.Matches(t, history, `^1 +upgrade +Done .* 2/2 .*\n2 +restart +Aborted `,
		`Z +1 +start +\S+ on \S+ +CHG-1.* --max-lag=5m0s`, `Z +1 +pause +\S+ on \S+ +peak load$`,
		`Z +1 +stop +PauseRequested`, `Z +1 +restart +\S+ on \S+ +INC-7 +--host `+f.Host(0, 1),
		`Z +1 +resume .* --max-lag=10m0s`, `Z +2 +abort +\S+ on \S+ +not needed$`)
}

func TestApprovalOfSeveralInstallationsHoldsUntilTheLastIsDone(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	a, b := f.Install(operator.NewCHI("a", 1, 2)), f.Install(operator.NewCHI("b", 1, 2))
	digest := f.NewFastRolloutCommand("restart", "a", "b", "--dry-run", "-o=jsonpath={.digest}").ExpectExitCode(0).Stdout
	expectPlan := "--expect-plan=" + digest
	assert.Contains(t, f.NewFastRolloutCommand("restart", "a", expectPlan).ExpectExitCode(3).Stderr, "covers 2")
	f.NewFastRolloutCommand("restart", "a", "b", "--replica=0", expectPlan).ExpectExitCode(3)
	f.AssertNoWrites()
	for _, exitCode := range []int{4, 4, 0} { // each installation pauses after its canary
		f.NewFastRolloutCommand("restart", "a", "b", "--pause-after-canary", expectPlan).ExpectExitCode(exitCode)
	}
	f.AssertRestarted(append(a.Hosts(), b.Hosts()...)...)
}
