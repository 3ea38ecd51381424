//go:build slow

package slow

import (
	"fmt"
	"os"
	"regexp"
	"syscall"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/terminal"
)

func TestTUIShowsAnOutageAsStaleAndRecovers(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 2, 2), testenv.WithDedicatedCluster())
	term := terminal.Start(t, f.Env, f.NewPluginCommand("tui", "-A", "--read-only").WithEnv("NO_COLOR=1"), 120, 40)
	term.WaitForScreen(`read-only  live(?s:.*)2 full`)

	// A library's log line, or a credential plugin's, goes to this descriptor.
	stderr, err := os.OpenFile(fmt.Sprintf("/proc/%d/fd/2", term.Process.Pid), os.O_WRONLY|os.O_APPEND, 0)
	f.RequireNoError(err)
	fmt.Fprintln(stderr, "a stray log line")
	f.RequireNoError(stderr.Close())

	endOutage := f.Proxy.StartOutage()
	term.WaitForScreen(`STALE for \d+s\s+! the API server does not respond`)
	f.FailReadinessProbe(f.Host(0, 0))
	endOutage()
	term.WaitForScreen(`live(?s:.*)1 full  1 reduced`)
	term.SendKeys("\x1b")
	term.WaitForScreen(`namespace all(?s:.*)> ` + f.Namespace + ` +chi/events +Reduced`)

	assert.NotContains(t, term.Raw(), "stray")
	colorPattern := regexp.MustCompile(`\x1b\[(\d*;)*[349][0-8](;\d+)*m`)
	assert.Equal(t, "color escape sequence under NO_COLOR", colorPattern.FindString(term.Raw()), "")
	f.RequireNoError(term.Process.Signal(syscall.SIGTERM))
	term.ExpectExitCode(0)
	term.WaitForScreen(`^\s*a stray log line\s*$`)
}
