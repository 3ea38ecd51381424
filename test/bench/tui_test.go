package bench

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/terminal"
)

// BenchmarkTUI measures the TUI with 387 hosts, on a terminal that responds to no query.
func BenchmarkTUI(b *testing.B) {
	const runs, idleDuration = 5, 30 * time.Second
	env, chi := fleet{shards: newUniformShards(129, 3, stopDuration)}.install(b)
	env.Timeout = 2 * time.Minute
	newCommand := func() *testenv.Command { return env.NewPluginCommand("tui", "events") }
	newCommand() // builds the plugin before the first measurement

	var (
		term                           *terminal.Terminal
		firstFrameDelays, updateDelays []time.Duration
		started                        time.Time
	)
	for range runs {
		if term != nil {
			term.SendKeys("q")
			term.ExpectExitCode(0)
		}
		started = time.Now()
		term = terminal.Start(b, env, newCommand(), 120, 40)
		term.WaitForScreen(` 128 . . .`)
		firstFrameDelays = append(firstFrameDelays, time.Since(started))
	}
	term.WaitForScreen(`129 full`)
	b.ReportMetric(time.Since(started).Seconds(), "all-probed-s")

	before := readCPUTime(b, term.Process.Pid)
	time.Sleep(idleDuration)
	b.ReportMetric(100*float64(readCPUTime(b, term.Process.Pid)-before)/float64(idleDuration), "idle-%core")

	// Each measurement starts before the pod status is written, so it includes kubelet and API server latency.
	for i := range runs {
		started = time.Now()
		env.Behaviors.EditHost(chi.Host(i, 0), func(s *testenv.HostBehavior) { s.FailReadinessProbe = true })
		term.WaitForScreen(fmt.Sprintf(` %d reduced`, i+1))
		updateDelays = append(updateDelays, time.Since(started))
	}
	slices.Sort(firstFrameDelays)
	b.ReportMetric(firstFrameDelays[runs/2].Seconds(), "first-frame-s")
	b.ReportMetric(slices.Max(updateDelays).Seconds(), "max-update-s")
	b.ReportMetric(0, "ns/op")
}

// readCPUTime returns the user and system time that a running process has used.
func readCPUTime(b *testing.B, pid int) (used time.Duration) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	assert.NoError(b, err)
	_, rest, _ := strings.Cut(string(stat), ") ")
	for _, field := range strings.Fields(rest)[11:13] {
		ticks, err := strconv.Atoi(field)
		assert.NoError(b, err)
		used += time.Duration(ticks) * 10 * time.Millisecond
	}
	return used
}
