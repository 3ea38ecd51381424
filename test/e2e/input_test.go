package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

func TestBadInputIsExplainedAndChangesNothing(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.Install(operator.NewCHI("twin", 1, 1))
	f.Install(operator.NewCHK("twin", 1))
	const restart = "rollout restart events --yes "
	for _, c := range []struct {
		args     string
		exitCode int
		expected string
	}{
		{"rollout restart evnts --yes", 1, `no installation "evnts" .* which has chi/events, chi/twin, chk/twin`},
		{"status chk/events", 1, `no installation "chk/events"`},
		{"status events -n nowhere", 1, "namespace nowhere has none"},
		{"rollout restart twin --yes", 1, "could be chi/twin or chk/twin"},
		{"status --context nowhere", 1, `context "nowhere" does not exist`},
		{"status --kubeconfig missing", 1, "reading the kubeconfig: .*missing"},
		{restart + "--shard 7", 2, `--shard "7" matches no host of chi/events, which has 0`},
		{restart + "--replica 0 --host chi-events-main-0-1", 2, "no host of chi/events matches"},
		{"rollout events --yes --started-before 100h --image " + fixture.UpgradedImage, 2, "no host of chi/events matches"},
		{restart + "--waive last-replika", 2, `no rule "last-replika" can be waived; these can: .*last-replica`},
		{restart + "--waive last-replica=nobody", 2, "no such host or table"},
		{restart + "--soak 5", 2, "--soak.*a duration with its unit"},
		{"rollout resume events", 3, "has no rollout to resume"},
		{"rollout pause events", 3, "has no unfinished rollout"},
		{"rollout abort events", 3, "has no unfinished rollout"},
		{"rollout status events", 1, "has no recorded rollout"},
		{"rollout history events --revision 4", 1, "has no rollout 4"},
	} {
		result := f.NewPluginCommand(strings.Fields(c.args)...).ExpectExitCode(c.exitCode)
		assert.Matches(t, result.Stderr, "^error: .*"+c.expected)
	}
	f.AssertNoWrites()
}

func TestMissingCRDsAreNamed(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 1))
	removeCRDs := func(prefix string) {
		hasPrefix := func(r proxy.Request) bool { return strings.HasPrefix(r.Resource, prefix) }
		f.Proxy.AddRequestHook(proxy.FailMatching(hasPrefix, http.StatusNotFound))
	}
	removeCRDs("clickhousekeeper")
	assert.Matches(t, f.GetStatusOutput(), "^chi/events .* Full")
	removeCRDs("clickhouse")
	assert.Matches(t, f.NewPluginCommand("status").ExpectExitCode(1).Stderr, "CRDs are not installed")
	assert.Matches(t, f.NewRestartCommand().ExpectExitCode(1).Stderr, "CRDs are not installed")
}

func TestUnreachableClusterIsNamed(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 1))
	f.Proxy.StartOutage()
	address := strings.TrimPrefix(f.Proxy.URL(), "https://")
	for _, run := range []*testenv.RunningCommand{f.NewPluginCommand("status").Start(), f.NewRestartCommand().Start()} {
		assert.Matches(t, run.ExpectExitCode(1).Stderr,
			"^error: cannot reach the cluster at "+address+": .*connection refused")
	}
}

func TestUserWithOnlyNamespacedRolesCanRestart(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	result := f.NewRestartCommand().WithKubeconfig(f.CreateNamespacedUser("")).ExpectExitCode(0)
	assert.Matches(t, result.Output, "warning: nodes cannot be read", "warning: some Kubernetes Events cannot be written")
	f.AssertAllRestartedAndInService()
}

func TestUserWhoMayListNodesAndNotWatchThemCanRestart(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.Proxy.AddRequestHook(proxy.FailMatching(proxy.MatchRequest("watch", "nodes"), proxy.Forbidden))
	assert.Matches(t, f.NewRestartCommand().ExpectExitCode(0).Stderr, "warning: nodes cannot be read")
	f.AssertAllRestartedAndInService()
}

func TestRevokedPermissionEndsTheRunAndRestoresTraffic(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	run, unblockStartup := f.StartRestartWithBlockedCanary()
	isNodeRequest := func(r proxy.Request) bool { return r.Resource == "nodes" }
	clearFault := f.Proxy.AddRequestHook(proxy.FailMatching(isNodeRequest, proxy.Forbidden))
	f.Proxy.StartTimedOutage(time.Second) // forces the plugin to reopen its watches
	assert.Matches(t, run.ExpectExitCode(1).Stderr, "error: .*watch nodes")
	f.WaitPod(f.Host(0, 0), "to be included in its Services", f.HasReadyLabel)
	clearFault()
	unblockStartup()
	f.NewRolloutCommand("resume").ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
}

func TestMissingPermissionIsNamedBeforeAnyHostIsModified(t *testing.T) {
	t.Parallel()
	for omittedPermission, c := range map[string]struct {
		exitCode int
		expected string
	}{
		"list pods":            {1, `cannot list resource "pods"`},
		"watch pods":           {1, `cannot watch resource "pods"`},
		"delete pods":          {3, "refused by rbac: you may not delete pods"},
		"patch configmaps":     {3, "refused by rbac: you may not patch configmaps"},
		"get pods/portforward": {3, "pods/portforward are needed"},
		"create leases":        {3, "refused by rbac: you may not create leases"},
		"create configmaps":    {3, "refused by rbac: you may not create configmaps"},
	} {
		// Each case has its own installation, because a Lease from an earlier case would not be created again.
		t.Run(omittedPermission, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, operator.NewCHI("events", 1, 2))
			result := f.NewRestartCommand().WithKubeconfig(f.CreateNamespacedUser(omittedPermission)).ExpectExitCode(c.exitCode)
			assert.Matches(t, result.Stderr, c.expected)
			assert.Equal(t, "pod patches", f.Proxy.Counts().Requests["patch pods"], 0)
			f.AssertRestarted()
		})
	}
}
