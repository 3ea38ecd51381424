//go:build unix

package tui

import (
	"io"
	"syscall"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func getCPUTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	assert.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkFrame measures the rendering of a new frame of 4,000 hosts during a rollout, in a 200 x 60 window.
func BenchmarkFrame(b *testing.B) {
	f := newUpgradeFixture(2000, 2).buildFrame()
	for _, c := range []struct{ name, keys string }{
		{"list", ""}, {"grid", "\nG"}, {"table", "\ntG"}, {"filter", "\n/healthy zone-a\n"}, {"host", "\n\n"},
	} {
		b.Run(c.name, func(b *testing.B) {
			m := newTestModel(b, newOptions(), f, 200, 60)
			pressKeys(m, c.keys)
			before := getCPUTime(b)
			for b.Loop() {
				m.Update(f)
				m.View()
			}
			// CPU time, unlike wall time, does not depend on the machine's load.
			perFrame := (getCPUTime(b) - before) / time.Duration(b.N)
			b.ReportMetric(perFrame.Seconds()*1e3, "cpu-ms/frame")
			if perFrame > 16*time.Millisecond {
				b.Errorf("a frame takes %s, expected at most 16ms", perFrame)
			}
		})
	}
}

// BenchmarkIdleScreen measures the program without its observer, at 4,000 hosts and one frame per minFrameInterval.
func BenchmarkIdleScreen(b *testing.B) {
	f := newFixture(2000, 2).buildFrame()
	m := newTestModel(b, newOptions(), f, 200, 60)
	pressKeys(m, "\n")
	program := tea.NewProgram(m,
		tea.WithInput(nil), tea.WithOutput(io.Discard), tea.WithWindowSize(200, 60), tea.WithoutSignalHandler())
	result := make(chan error)
	go func() {
		_, err := program.Run()
		result <- err
	}()
	before, ticks := getCPUTime(b), time.Tick(minFrameInterval)
	for b.Loop() {
		for range 40 {
			<-ticks
			f.Now = f.Now.Add(minFrameInterval)
			program.Send(f)
		}
	}
	percent := 100 * float64(getCPUTime(b)-before) / float64(b.Elapsed())
	b.ReportMetric(percent, "%core")
	if percent > 5 {
		b.Errorf("an idle screen uses %.1f%% of a core, expected at most 5%%", percent)
	}
	program.Quit()
	assert.NoError(b, <-result)
}
