package e2e

import (
	"strings"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

func TestHealOnceReportsAndThenRepairs(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.InstallHealer()
	host := f.Host(0, 1)
	assert.Contains(t, f.NewHealCommand().ExpectExitCode(0).Stdout, "no pod needs repair", `"probedHosts":2`)
	f.FailReadinessProbe(host)
	f.WaitPastNotReadyThreshold(host)

	f.Proxy.ResetCounts()
	result := f.NewHealCommand("--not-ready-for", "1h").ExpectExitCode(4)
	assert.Contains(t, result.Stderr, "still broken: "+host+" is Sick")
	result = f.NewHealCommand("events", "--dry-run").ExpectExitCode(4)
	assert.Contains(t, result.Stdout, `"would repair"`, `"action":"restart"`)
	f.AssertNoWrites()
	f.AssertRepairEvents(f.NewHealCommand("chi/events").ExpectExitCode(0).Stdout, f.Installation, "restart "+host)
	f.AssertRestarted(host)
	f.WaitInService(f.Installation)
	assert.Matches(t, f.NewRolloutCommand("history").ExpectExitCode(0).Stdout, `Z +healer +restart .* `+host+" was Sick")
}

func TestHealerDoesNotCountAnAttemptThatDeletedNoPod(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 1))
	f.InstallHealer()
	host := f.Host(0, 0)
	f.FailReadinessProbe(host)
	f.WaitPastNotReadyThreshold(host)
	// The host recovers while the healer records the attempt.
	f.Proxy.AddRequestHook(func(r proxy.Request) proxy.Fault {
		if r.IsWrite() && r.Resource == "configmaps" {
			f.EditCurrentPodBehavior(host, func(b *testenv.HostBehavior) { b.FailReadinessProbe = false })
			f.WaitReady(host)
		}
		return proxy.NoFault
	})
	assert.Contains(t, f.NewHealCommand().ExpectExitCode(0).Stdout, `"repairing"`, `"not restarted"`)
	f.AssertRestarted()
	assert.NotContains(t, f.GetHealingRecord(), host)
}

func TestTwoHealersRepairAHostOnce(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.InstallHealer()
	first, second := f.StartHealer(), f.StartHealer()
	// Although neither replica is serving, they must be restarted one at a time.
	f.FailReadinessProbe(f.Hosts()...)
	for _, host := range f.Hosts() {
		f.WaitForRecovery(host, 1)
	}
	f.AssertRestarted(f.Hosts()...)
	assert.Equal(t, "logged restarts", strings.Count(first.Output()+second.Output(), `"action":"restart"`), 2)
	assert.Equal(t, "max hosts in flight", f.Oracle.MaxInFlight(), 1)
}

func TestHealRejectsIncompatibleFlags(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	for _, args := range [][]string{
		{"--silence", "1h"},
		{"events", "--silence", "1h", "--watch"},
		{"events", "--silence", "-1h"},
		{"events", "--host", "a"},
		{"--listen", "127.0.0.1:0"},
		{"events", "--reason", "maintenance"},
		{"events", "--silence", "1h", "--reason", " "},
		{"--probe-interval", "10ms"},
		{"-o", "yaml"},
		{"events", "-A"},
	} {
		f.NewPluginCommand(append([]string{"heal"}, args...)...).ExpectExitCode(2)
	}
}
