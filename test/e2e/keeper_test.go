package e2e

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/cli"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/keeper"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/oracle"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

func TestKeeperRollsOneAtATimeWithTheLeaderLast(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		size                int
		behavior            keeper.Behavior
		transfersLeadership bool
	}{
		"3 on 23.8":                 {3, keeper.Behavior{Release: keeper.Release23}, true},
		"4 on 25.3":                 {4, keeper.Behavior{}, true},
		"5 on 26.3":                 {5, keeper.Behavior{Release: keeper.Release26}, true},
		"6 with the 0.27 whitelist": {6, keeper.Behavior{Whitelist: keeper.OperatorWhitelist}, false},
		"7 with a rejoin delay":     {7, keeper.Behavior{RejoinDelay: time.Second}, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, operator.NewCHK("keeper", c.size))
			f.Behaviors.EditAll(func(b *testenv.HostBehavior) { b.Keeper = c.behavior })
			ensemble, leader := f.Ensemble(f.Installation), f.Member(1)
			f.WaitUntil("every member to serve", func() bool {
				return f.GetStatusOutput("-o=jsonpath={..healthy}") == fmt.Sprint(c.size)
			})
			f.ElectLeader(1)
			assert.Matches(t, f.GetStatusOutput(), leader+" leader$", f.Member(0)+" follower$")
			elections := ensemble.ElectionCount()
			var transferred atomic.Bool
			f.Proxy.AddRequestHook(func(r proxy.Request) proxy.Fault {
				if r.Verb == "delete" && r.Name == leader+"-0" {
					transferred.Store(ensemble.Leader() != leader)
				}
				return proxy.NoFault
			})

			// If --settle applied to Keeper members, this restart would take hours. The simulation tests its pace.
			f.NewRestartCommand("--settle=1h", "--max-unavailable=3").ExpectExitCode(0)
			assert.Equal(t, "order", f.Oracle.RestartOrder(), append(f.HostsExcept(leader), leader))
			assert.Equal(t, "max hosts in flight", f.Oracle.MaxInFlight(), 1)
			assert.Equal(t, "elections", ensemble.ElectionCount()-elections, 1)
			assert.Equal(t, "leadership transferred before the delete", transferred.Load(), c.transfersLeadership)
		})
	}
}

func TestKeeperOfOneOrTwoNeedsAllowDowntime(t *testing.T) {
	t.Parallel()
	for size := 1; size <= 2; size++ {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, operator.NewCHK("keeper", size))
			f.ElectLeader(0)
			result := f.NewRestartCommand().ExpectExitCode(3)
			assert.Matches(t, result.Stderr, "refused by quorum: .*cannot spare a member; pass --allow-downtime")
			f.AssertNoWrites()
			f.Oracle.Allow(oracle.Quorum)
			f.NewRestartCommand("--allow-downtime").ExpectExitCode(0)
			f.AssertAllRestartedAndInService()
		})
	}
}

func TestKeeperWaitForHeadroomEndsWhenAPeerRecovers(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHK("keeper", 3))
	f.ElectLeader(0)
	// The pod stays Ready throughout, so only a Keeper probe can detect the change.
	f.EditCurrentPodBehavior(f.Member(2), func(b *testenv.HostBehavior) { b.Keeper.NeverRejoins = true })
	run := f.NewRestartCommand("--host="+f.Member(1), "--blocked-timeout=1h").Start()
	run.WaitOutput("blocked by quorum: only 1 of 3 .* " + f.Member(2) + " is Sick")
	f.AssertRestarted()
	f.EditCurrentPodBehavior(f.Member(2), func(b *testenv.HostBehavior) { b.Keeper.NeverRejoins = false })
	run.ExpectExitCode(0)
	f.AssertRestarted(f.Member(1))
}

func TestKeeperUndeclaredVotersStillCount(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ from, to int }{{3, 1}, {5, 3}} {
		t.Run(fmt.Sprintf("%d to %d", c.from, c.to), func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, operator.NewCHK("keeper", c.from))
			f.ElectLeader(0)
			f.Operator.Configure(func(s *operator.Settings) { s.Disabled = true })
			// Remove as many members as the old majority allows, with no change to the Raft membership.
			for _, host := range f.Hosts()[c.from/2+1:] {
				f.DeleteStatefulSet(host)
			}
			const layout = "spec: {configuration: {clusters: [{name: main, layout: {replicasCount: %d}}]}}"
			f.Patch(f.Installation, fmt.Sprintf(layout, c.to))
			f.Patch(f.Installation, "status: {pods: null, fqdns: null, normalizedCompleted: null}", "status")
			// Without the waivers, the operator rules would refuse the restart before the quorum rule blocks it.
			result := f.NewRestartCommand("--waive=operator-busy,operator-armed", "--allow-downtime",
				"--blocked-timeout=2s", "--host="+f.Member(0)).ExpectExitCode(4)
			assert.Matches(t, result.Stderr, fmt.Sprintf("quorum: only %d of %d live members would remain", c.from/2, c.from))
			f.AssertRestarted()
		})
	}
}

func TestKeeperCreatedByOperator023IsRefused(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 1))
	chk := operator.NewCHK("old", 3)
	object, err := chk.Build(f.Namespace)
	f.RequireNoError(err)
	resources := f.Dynamic.Resource(operator.CHK.Resource).Namespace(f.Namespace)
	_, err = resources.Create(t.Context(), object, metav1.CreateOptions{})
	f.RequireNoError(err)
	f.Patch(chk, "status: {status: Completed, replicas: 3, readyReplicas: [{host: old-0}]}", "status")
	const reason = "was made by operator 0.23.*upgrade the operator"
	assert.Matches(t, f.NewPluginCommand("rollout", "restart", "chk/old", "--yes").ExpectExitCode(3).Stderr, reason)
	assert.Matches(t, f.GetStatusOutput(), "^chk/old: "+reason)
	f.AssertNoWrites()
}

func TestKeeperStatusAndPlanReportTheDisruptionsThatTheQuorumAllows(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHK("keeper", 3))
	f.ElectLeader(0)
	getBlockingRule := func() cli.Result {
		return f.NewRolloutCommand("restart", "--dry-run", "--host="+f.Member(0), "-o=jsonpath={.steps[0].waits}").Run()
	}
	assert.Equal(t, "disruptions allowed with 3 up", f.GetStatusOutput("-o=jsonpath={..spare}"), "1")
	assert.Equal(t, "blocking rule with 3 up", getBlockingRule().Output, "")
	for _, upCount := range []int{2, 1} {
		f.FailImagePull(f.Member(upCount))
		name := fmt.Sprintf("disruptions allowed with %d up", upCount)
		assert.Equal(t, name, f.GetStatusOutput("-o=jsonpath={..spare}"), "0")
		assert.Matches(t, getBlockingRule().Stdout, "^quorum: ")
	}
}
