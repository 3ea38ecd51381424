package bench

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

// BenchmarkQueryDrain reports the time from a host's exclusion from its Services to its delete, on ClickHouse 26.7.
func BenchmarkQueryDrain(b *testing.B) {
	const restartCount = 5
	for _, c := range []struct {
		name   string
		isBusy bool
		flags  []string
	}{
		{name: "idle"},
		{name: "busy", isBusy: true, flags: []string{"--waive=volatile-data"}}, // which skips the quiet period
	} {
		b.Run(c.name, func(b *testing.B) {
			env := testenv.New(b, testenv.WithDedicatedCluster())
			chi := env.Install(operator.NewCHI("events", 1, 2).WithModernServers())
			if c.isBusy {
				env.StartPooledLoad(chi)
			}
			getDurations := recordDrainDurations(env)
			env.Proxy.ResetCounts()
			for range restartCount {
				args := append([]string{"rollout", "restart", "events", "--yes", "--settle=1s"}, c.flags...)
				env.NewPluginCommand(args...).ExpectExitCode(0)
				env.Oracle.ResetRestarts()
			}
			durations := getDurations()
			b.ReportMetric(durations[len(durations)/2].Seconds(), "median-s")
			b.ReportMetric(durations[len(durations)-1].Seconds(), "max-s")
			b.ReportMetric(float64(env.Proxy.Counts().Total)/float64(len(durations)), "requests/host")
		})
	}
}

// recordDrainDurations measures from the last patch of each pod to its delete. getDurations returns them sorted.
func recordDrainDurations(env *testenv.Env) (getDurations func() []time.Duration) {
	var (
		mu         sync.Mutex
		durations  []time.Duration
		patchTimes = map[string]time.Time{}
	)
	env.Proxy.AddRequestHook(func(r proxy.Request) proxy.Fault {
		mu.Lock()
		defer mu.Unlock()
		switch r.String() {
		case "patch pods":
			patchTimes[r.Name] = time.Now()
		case "delete pods":
			durations = append(durations, time.Since(patchTimes[r.Name]))
		}
		return proxy.NoFault
	})
	return func() []time.Duration {
		mu.Lock()
		defer mu.Unlock()
		return slices.Sorted(slices.Values(durations))
	}
}
