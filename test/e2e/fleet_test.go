package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

func newLabeledCHI(name string) *operator.Installation {
	return operator.NewCHI(name, 1, 2).WithMergePatch("metadata: {labels: {tier: staging}}")
}

func TestFleetRestartStopsAtAFailureAndRestartsNoHostTwice(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	a, b, c := f.Install(newLabeledCHI("a")), f.Install(newLabeledCHI("b")), f.Install(newLabeledCHI("c"))
	f.Install(operator.NewCHI("unlabeled", 1, 2))
	args := []string{"restart", "-l", "tier=staging"}

	// The first run is killed between two installations, when no rollout is unfinished.
	isLockOfB := func(r proxy.Request) bool { return r.Resource == "leases" && strings.HasSuffix(r.Name, ".b") }
	run := f.NewFastRolloutCommand(args...).Start()
	run.WaitOutput("installation 1 of 3")
	removeHook := f.Proxy.AddRequestHook(proxy.FailMatching(isLockOfB, http.StatusServiceUnavailable))
	run.WaitOutput("installation 2 of 3")
	run.Kill()
	run.Wait()
	removeHook()
	f.AssertRestarted(a.Hosts()...)

	isDeleteOfB := func(r proxy.Request) bool { return r.Verb == "delete" && strings.HasPrefix(r.Name, "chi-b-") }
	removeHook = f.Proxy.AddRequestHook(proxy.FailMatching(isDeleteOfB, http.StatusBadRequest))
	result := f.NewFastRolloutCommand(args...).Run()
	removeHook()
	assert.Contains(t, result.Stdout, "chi/a in namespace "+f.Namespace+": skipped")
	assert.Contains(t, result.Stderr, "error: chi/b in namespace", "0 of 2 installations done")
	f.AssertRestarted(a.Hosts()...)

	f.NewFastRolloutCommand(args...).ExpectExitCode(0)
	assert.Equal(t, "restart order", f.Oracle.RestartOrder(), slices.Concat(a.Hosts(), b.Hosts(), c.Hosts()))
	plan := f.RunUntilProbesSucceed(0, f.NewFastRolloutCommand(append(args, "--dry-run")...))
	assert.NotContains(t, plan.Stdout, "skipped") // the sequence is complete, so this command starts another
}

func TestSeveralTargetsAndSelectors(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	a, b := f.Install(newLabeledCHI("a")), f.Install(newLabeledCHI("b"))
	f.Install(operator.NewCHK("keeper", 3).WithMergePatch("metadata: {labels: {tier: staging}}"))
	f.Install(operator.NewCHI("single", 1, 1))

	for args, expected := range map[string]string{
		"-l tier=staging": "chi/a\nchi/b\nchk/keeper\n", "a chk/keeper a": "chi/a\nchk/keeper\n",
		"chi b single": "chi/b\nchi/single\n", "chi a": "chi/a\n",
	} {
		assert.Equal(t, "status "+args, f.GetStatusOutput(strings.Fields(args+" -o name")...), expected)
	}
	for _, args := range []string{
		"status -l tier=none", "check -l tier=none", "rollout history -l tier=none", "rollout restart -l tier=none",
		"rollout restart a b --shard 7", "rollout restart a b --waive last-replica=nobody",
	} {
		f.NewPluginCommand(strings.Fields(args)...).ExpectExitCode(2)
	}
	refused := f.NewFastRolloutCommand("restart", "a", "single").ExpectExitCode(3)
	assert.Contains(t, refused.Stderr, "chi/single in namespace", "only replica")
	check := f.RunUntilProbesSucceed(0, f.NewPluginCommand("check", "a", "b"))
	assert.Matches(t, check.Stdout, "^chi/a in", "^chi/b in")
	f.AssertNoWrites()

	result := f.NewFastRolloutCommand("-l", "tier=staging", "--image", fixture.UpgradedImage).ExpectExitCode(0)
	assert.Contains(t, result.Stderr, "skipped 1 installation")
	f.AssertRunningImage(fixture.UpgradedImage, slices.Concat(a.Hosts(), b.Hosts())...)
	f.AssertRestarted(slices.Concat(a.Hosts(), b.Hosts())...)
	history := f.NewPluginCommand("rollout", "history", "-l", "tier=staging").ExpectExitCode(0)
	assert.Matches(t, history.Stdout, `chi/a +1 +upgrade +Done`, `chi/b +1 +upgrade +Done`)
}
