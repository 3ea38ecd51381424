package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/terminal"
)

func TestOnCallRoleLeadsFromAPodNameToTheCause(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 4, 2))
	f.InstallServiceAccount("roles.yaml", "on-call")
	f.BindClusterRole("look")
	crashing := f.Host(2, 1)
	f.StartCrashLoop(crashing)

	assert.Contains(t, f.NewServiceAccountCommand("describe", crashing).ExpectExitCode(0).Stdout, "you may not read its log")
	assert.Contains(t, f.NewServiceAccountCommand("logs", "events").ExpectExitCode(1).Stderr, "kubectl-clickhouse-on-call")
	f.BindClusterRole("on-call")
	f.WaitUntil("the binding", func() bool { return f.IsAllowed("get", "pods/log", f.Namespace) })
	f.FailOnForbiddenRequest()

	result := f.NewServiceAccountCommand("describe", "pod/"+crashing+"-0", "-v", "9").ExpectExitCode(0)
	assert.Matches(t, result.Stdout, "^State: +Crashing", "^Cause: +exit code 70 .*injected crash$",
		"^Fix: .*`kubectl clickhouse logs "+crashing+" --tail 100 -n "+f.Namespace+"`$")
	assert.Equal(t, "tunnels in\n"+result.Stderr, strings.Count(result.Stderr, "/portforward"), 1)
	assert.NotContains(t, result.Stderr, "Bearer")
	assert.Matches(t, f.NewServiceAccountCommand("logs", crashing+"-0", "--previous", "--tail=1").ExpectExitCode(0).Stdout,
		`\A\[`+crashing+`\] .*injected crash\n\z`)
	assert.Contains(t, f.NewServiceAccountCommand("describe", "events").ExpectExitCode(2).Stderr, f.Host(0, 0))

	term := terminal.Start(t, f.Env, f.NewServiceAccountCommand("tui", "events"), 120, 40)
	term.WaitForScreen(`7 of 8 hosts healthy`)
	term.SendKeys("nP")
	term.WaitForScreen(`Previous log of ` + crashing + `(?s:.*)injected crash`)
	term.SendKeys("q")
	term.ExpectExitCode(0)
}

func TestLogsAndStatusFollowAHostToItsNextPod(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	host := f.Host(0, 1)
	logs := f.NewPluginCommand("logs", "events", "--follow").Start()
	status := f.NewPluginCommand("status", "events", "--watch").Start()
	logs.WaitOutput(`\[` + host + `\] .*Ready for connections`)
	status.WaitOutput("chi/events operator Completed")

	unblockStartup := f.BlockStartup(host)
	f.ReplacePod(host)
	status.WaitOutput(host + ` \w+ -> Starting`)
	unblockStartup()
	logs.WaitOutput(`\[` + host + `\] .*termination signal(?s:.*)\[` + host + `\] .*Ready for connections`)
	status.WaitOutput(`main/0 Full -> Reduced(?s:.*)` + host + ` \w+ -> Healthy`)
	logs.Signal(syscall.SIGINT)
	status.Signal(syscall.SIGINT)
	assert.Equal(t, "startup lines", strings.Count(logs.ExpectExitCode(0).Stdout, "Ready for connections"), 3)
	status.ExpectExitCode(0)
}

func TestSQLChangesNothingWithoutWrite(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 2, 1).WithRealServers())
	runSQL := func(exitCode int, query string, flags ...string) string {
		return f.NewPluginCommand(append([]string{"sql", "events", "-q", query}, flags...)...).ExpectExitCode(exitCode).Output
	}
	const create = "CREATE TABLE t ENGINE = Log AS SELECT 7 AS n"
	assert.Contains(t, runSQL(3, create, "--write"), "pass --yes")
	assert.Contains(t, runSQL(0, create, "--write", "--yes"), "succeeded on 2 hosts")
	for _, query := range []string{
		"DROP TABLE t", "INSERT INTO t SELECT 1", "SYSTEM STOP FETCHES", "SELECT 1 SETTINGS readonly = 0",
	} {
		assert.Contains(t, runSQL(3, query), "pass --write")
	}
	assert.Contains(t, runSQL(1, "SELECT * FROM file('a.csv', 'CSV', 'a Int8')"), "readonly mode")
	assert.Equal(t, "rows", runSQL(0, "SELECT * FROM t", "-o", "csv"),
		"host,n\n"+f.Host(0, 0)+",7\n"+f.Host(1, 0)+",7\n")
}

func TestSQLReportsEachHostThatFails(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 2, 2))
	f.ScaleToZero(f.Host(0, 0))
	f.EditCurrentPodBehavior(f.Host(1, 0), func(b *testenv.HostBehavior) { b.DropSQL = true })
	result := f.NewPluginCommand("sql", "events", "-q", "SELECT 1 AS n", "--no-headers").ExpectExitCode(1)
	assert.Equal(t, "rows", result.Stdout, f.Host(0, 1)+"   1\n"+f.Host(1, 1)+"   1\n")
	assert.Matches(t, result.Stderr, "^"+f.Host(0, 0)+": it is Missing", "^"+f.Host(1, 0)+": ", "failed on 2 of 4 hosts")

	result = f.NewPluginCommand("sql", f.Host(0, 1), "-q", "SELECT 1").WithEnv("CLICKHOUSE_USER=nobody").ExpectExitCode(1)
	assert.Contains(t, result.Stderr, `refuses user "nobody"`)
}

func TestWaitEndsAfterTheOperatorsOwnRollout(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2), testenv.WithoutOracleCheck())
	f.NewPluginCommand("wait", "events").ExpectExitCode(0)
	unblockStartup := f.BlockStartup(f.Host(0, 1))
	f.SetImage(f.Installation, fixture.UpgradedImage)
	run := f.NewPluginCommand("wait", "events").Start()
	run.WaitOutput(f.Host(0, 1) + " is Starting")
	assert.Contains(t, f.NewPluginCommand("wait", "events", "--timeout=1ms").ExpectExitCode(4).Stderr,
		"timed out", "`kubectl clickhouse describe "+f.Host(0, 1))
	unblockStartup()
	run.ExpectExitCode(0)
	assert.Equal(t, "hosts", f.GetStatusOutput("-o", "custom-columns=STATE:.state,IMAGE:.image", "--no-headers"),
		strings.Repeat("Healthy   "+fixture.UpgradedImage+"\n", 2))
	assert.Equal(t, "names", f.GetStatusOutput("-o", "name"), "chi/events\n")
	assert.Contains(t, f.NewPluginCommand("__complete", "status", "-n", f.Namespace).ExpectExitCode(0).Stdout, f.Namespace)
}
