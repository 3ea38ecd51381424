package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/terminal"
)

func startTUI(t *testing.T, f *fixture.Fixture, args ...string) *terminal.Terminal {
	t.Helper()
	command := f.NewPluginCommand(append([]string{"tui", "--settle", "0s", "--not-ready-for", "2s"}, args...)...)
	return terminal.Start(t, f.Env, command, 120, 40)
}

func TestTUIRestartsAndHealsOnlyWhatIsSafeAndConfirmed(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	chi := f.Install(operator.NewCHI("events", 2, 2).WithKeeper(f.Install(operator.NewCHK("keeper", 3))))
	term := startTUI(t, f)
	term.WaitForScreen(`chi/events +Full +4/4(?s:.*)chk/keeper +Full +3/3`)
	term.SendKeys("\r")
	term.WaitForScreen(`2 full(?s:.*)3 of 3 serving, headroom 1.*leader`)

	term.SendKeys("r")
	term.WaitForScreen(`Restart 1 host of chi/events in namespace .*\[y/N\]`)
	term.SendKeys("n")
	term.WaitForScreen(`0\[●\]●`)
	term.SendKeys("lr")
	term.WaitForScreen(`Restart ` + chi.Host(0, 1) + `(?s:.*)\[y/N\]`)
	term.SendKeys("y")
	term.WaitForScreen(`Done █+ 1/1 hosts`)
	term.SendKeys("\r")
	term.WaitForScreen(`May it be restarted now\? Yes(?s:.*)Events\s+\d+s`)
	term.SendKeys("\x1b")
	term.WaitForScreen(`── Shards`)

	f.EditCurrentPodBehavior(chi.Host(1, 0), func(b *testenv.HostBehavior) { b.FailReadinessProbe = true })
	term.WaitForScreen(`1 full  1 reduced(?s:.*)` + chi.Host(1, 0) + ` +! Sick`)
	term.SendKeys("nl\r")
	term.WaitForScreen(`May it be restarted now\? No\s+✗ last-replica`)
	term.SendKeys("\x1b")
	term.WaitForScreen(`(?m)^> ` + chi.Host(1, 1) + `(?s:.*)! Sick +([3-9]|\d\d+)s`)
	term.SendKeys("hH")
	term.WaitForScreen(`restart: Sick for(?s:.*)\[y/N\]`)
	term.SendKeys("y")
	term.WaitForScreen(`it is now Healthy`)

	if !strings.Contains(term.Raw(), "\x1b[38;5;") {
		t.Error("the output has no 256-color escape sequence")
	}
	term.Resize(80, 24)
	term.WaitForScreen(`(?m)^enter open.{54} \? help  q quit`)
	term.SendKeys("q")
	term.ExpectExitCode(0)
	assert.Equal(t, "order", f.Oracle.RestartOrder(), []string{chi.Host(0, 1), chi.Host(1, 0)})
}

func TestTUIRefusesAShardsOnlyReplica(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 1))
	term := startTUI(t, f, "events")
	term.WaitForScreen(`1 full`)
	term.SendKeys("r")
	term.WaitForScreen(`refused by last-replica(?s:.*)Nothing was changed`)
	term.SendKeys("yq")
	term.ExpectExitCode(0)
	f.AssertRestarted()
}

func TestTUIPausesAndResumesAnotherProcessRolloutAndQuitsLikeSIGINT(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 2, 2))
	setStartDuration := func(duration time.Duration) {
		f.Behaviors.EditAll(func(b *testenv.HostBehavior) { b.StartDuration = duration })
	}
	term := startTUI(t, f, "events")
	setStartDuration(time.Hour)
	run := f.NewPluginCommand("rollout", "restart", "events", "--yes", "--settle", "0s").Start()
	term.WaitForScreen(`Running ░+ 0/4 hosts.*\s+\d+s +chi-events-main-`)
	term.WaitForScreen(`↑ Starting`)
	term.SendKeys("H")
	term.WaitForScreen(`is locked by.*\s+Nothing was changed`)
	term.SendKeys("np")
	term.WaitForScreen(`Pause the rollout of chi/events.*\[y/N\]`)
	term.SendKeys("y")
	term.WaitForScreen(`Stopping ░+`)
	setStartDuration(0)
	run.ExpectExitCode(4)

	term.WaitForScreen(`Paused █+░+ 1/4 hosts(?s:.*)p resume`)
	setStartDuration(time.Hour)
	term.SendKeys("p")
	term.WaitForScreen(`Resume restart 1, with 3 hosts(?s:.*)\[y/N\]`)
	term.SendKeys("y")
	term.WaitForScreen(`↑ Starting`)
	term.SendKeys("q")
	term.ExpectExitCode(4)
	term.WaitForScreen(`To resume: kubectl clickhouse rollout resume chi/events`)

	setStartDuration(0)
	f.NewPluginCommand("rollout", "resume", "events").ExpectExitCode(0)
	f.AssertRestarted(f.Hosts()...)
}

func TestTUIWithoutATerminalPointsToStatus(t *testing.T) {
	t.Parallel()
	result := fixture.NewEmpty(t).NewPluginCommand("tui").ExpectExitCode(2)
	assert.Contains(t, result.Stderr, "kubectl clickhouse status")
}

// A TUI library that queries the background color in its init function delays every command by seconds.
func TestOtherCommandsNeverQueryTheTerminal(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	term := terminal.Start(t, f.Env, f.NewPluginCommand("--help"), 120, 40)
	term.ExpectExitCode(0)
	assert.NotContains(t, term.Raw(), "\x1b")
	assert.Contains(t, term.Raw(), "tui")
}
