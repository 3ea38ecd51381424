package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

func TestHealerRestoresKeeperAndRestartsNothingWithoutAQuorum(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	f.InstallHealer()
	chk := f.Install(operator.NewCHK("keeper", 3))
	chi := f.Install(operator.NewCHI("events", 1, 2).WithKeeper(chk))
	stoppedMembers := chk.Hosts()[1:]
	for _, member := range stoppedMembers {
		f.ScaleToZero(member)
		f.Behaviors.EditHost(member, func(b *testenv.HostBehavior) { b.StartDuration = time.Hour })
	}
	f.FailReadinessProbe(chi.Host(0, 0))

	healer := f.StartHealer()
	healer.WaitOutput(`chi/events","cause":"keeper-down"`)
	healer.WaitOutput(`chk/keeper","cause":"keeper-down"`)
	f.AssertRestarted(f.HealSentinelHost())
	f.AssertRepairEvents(healer.Output(), chi, "keeper-down")
	f.AssertRepairEvents(healer.Output(), chk, "keeper-down", "scale-up "+stoppedMembers[0], "scale-up "+stoppedMembers[1])
	assert.Contains(t, f.GetHealerEndpoint(healer, "/metrics"),
		`quorum_headroom{installation="chk/keeper",namespace="`+f.Namespace+`"} -1`)

	for _, member := range stoppedMembers {
		f.Behaviors.EditHost(member, func(b *testenv.HostBehavior) { b.StartDuration = 0 })
	}
	f.WaitForRecovery(chi.Host(0, 0), 1) // this repair needs the quorum
	f.WaitReady(chk.Hosts()...)
	f.AssertRestarted("chi-sentinel-main-0-0", chi.Host(0, 0))
}

func TestHealerRestartsAKeeperMemberThatLeftTheQuorum(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHK("keeper", 3))
	f.InstallHealer()
	member := f.Host(0, 1)
	healer := f.StartHealer()
	f.EditCurrentPodBehavior(member, func(b *testenv.HostBehavior) {
		b.FailReadinessProbe, b.Keeper.NeverRejoins = true, true
	})
	healer.WaitOutput(`"recovered"`)
	f.AssertRestarted(member)
}

func TestHealerIgnoresStoppedAndLoadingHosts(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	f.InstallHealer()
	stopped := f.Install(operator.NewCHI("stopped", 1, 1))
	troubleshooting := f.Install(operator.NewCHI("troubleshooting", 1, 1))
	loading := f.Install(operator.NewCHI("loading", 1, 1))
	f.Behaviors.EditHost(loading.Host(0, 0), func(b *testenv.HostBehavior) { b.StartDuration = time.Hour })
	f.ReplacePod(loading.Host(0, 0))
	f.ScaleToZero(stopped.Host(0, 0))
	f.Patch(stopped, `spec: {stop: "yes"}`)
	f.Patch(troubleshooting, `spec: {troubleshoot: "yes"}`)
	f.FailReadinessProbe(troubleshooting.Host(0, 0))

	healer := f.StartHealer()
	f.AssertRestarted(f.HealSentinelHost())
	for _, installation := range []*operator.Installation{stopped, troubleshooting, loading} {
		f.AssertRepairEvents(healer.Output(), installation)
	}
	f.NewHealCommand().ExpectExitCode(0)
}

func TestHealerWaitsForTheOperatorAfterAnEdit(t *testing.T) {
	t.Parallel()
	for name, editAtLock := range map[string]bool{"before the fault": false, "as the healer takes the lock": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, operator.NewCHI("events", 1, 1))
			f.InstallHealer()
			healer := f.StartHealer()
			f.Operator.Configure(func(s *operator.Settings) { s.Disabled = true })
			expectedGeneration := f.GetResource(f.Installation).GetGeneration() + 1
			editResource := func() { f.Patch(f.Installation, `spec: {taskID: manual}`) }
			if editAtLock {
				isLeaseCreation := proxy.MatchNth(1, proxy.MatchRequest("create", "leases"))
				f.Proxy.AddRequestHook(func(r proxy.Request) proxy.Fault {
					if isLeaseCreation(r) {
						editResource()
					}
					return proxy.NoFault
				})
			} else {
				editResource()
			}
			f.DeleteStatefulSet(f.Host(0, 0))
			healer.WaitOutput("the operator to act|repairing")
			f.AssertRepairEvents(healer.Output(), f.Installation)
			f.Operator.Configure(func(s *operator.Settings) { s.Disabled = false })
			f.WaitUntil("the reconcile, or an edit by the healer", func() bool {
				return slices.Contains(f.GetStatus(f.Installation).TaskIDsCompleted, "manual") ||
					f.GetResource(f.Installation).GetGeneration() != expectedGeneration
			})
			assert.Equal(t, "generation", f.GetResource(f.Installation).GetGeneration(), expectedGeneration)
		})
	}
}

func TestHealerSkipsAnInstallationLockedByARollout(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 2, 2))
	f.InstallHealer()
	restartedHost, notReadyHost := f.Host(0, 0), f.Host(1, 0)
	healer := f.StartHealer()
	f.Behaviors.EditHost(restartedHost, func(b *testenv.HostBehavior) { b.CreateDuration = time.Hour })
	rollout := f.NewRolloutCommand("restart", "--host", restartedHost, "--yes", "--settle", "0s").Start()
	f.WaitUntil("the delete", func() bool { return len(f.Oracle.RestartOrder()) == 1 })
	f.FailReadinessProbe(notReadyHost)
	healer.WaitOutput(`"cause":"locked"`)
	sentinel := f.HealSentinelHost()
	f.AssertRestarted(restartedHost, sentinel)
	f.AssertRepairEvents(healer.Output(), f.Installation, "locked")

	f.Behaviors.EditHost(restartedHost, func(b *testenv.HostBehavior) { b.CreateDuration = 0 })
	rollout.ExpectExitCode(0)
	f.WaitForRecovery(notReadyHost, 1)
}
