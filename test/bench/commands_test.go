package bench

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/cli"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

// measureCommand reports the median of five runs.
func measureCommand(b *testing.B, env *testenv.Env, args ...string) {
	const runs = 5
	env.Proxy.ResetCounts()
	var results []cli.Result
	for range runs {
		results = append(results, env.NewPluginCommand(args...).ExpectExitCode(0))
	}
	slices.SortFunc(results, func(x, y cli.Result) int { return cmp.Compare(x.Duration, y.Duration) })
	reportResult(b, results[runs/2])
	b.ReportMetric(float64(env.Proxy.Counts().Total)/runs, "requests")
}

func measureCommands(b *testing.B, env *testenv.Env, commands ...string) {
	for _, command := range commands {
		b.Run(command, func(b *testing.B) { measureCommand(b, env, strings.Fields(command)...) })
	}
}

func BenchmarkReadOnlyCommands(b *testing.B) {
	for _, c := range []struct {
		name string
		fleet
	}{
		{"16x2", fleet{shards: newUniformShards(16, 2, stopDuration)}},
		{"129x3", fleet{shards: newUniformShards(129, 3, stopDuration)}},
		{"129x3-latency", fleet{shards: newUniformShards(129, 3, stopDuration), latency: 100 * time.Millisecond}},
	} {
		b.Run(c.name, func(b *testing.B) {
			env, chi := c.install(b)
			measureCommands(b, env, "status", "status --probe pod", "check", "rollout restart events --dry-run")
			env.NewPluginCommand("rollout", "restart", "events", "--yes", "--host", chi.Host(0, 0)).ExpectExitCode(0)
			measureCommands(b, env, "rollout status events", "rollout history events")
			env.NewPluginCommand("rollout", "prepare", "events").ExpectExitCode(0)
			env.Patch(chi, `spec: {configuration: {settings: {max_connections: 123}}}`)
			measureCommands(b, env, "rollout events --dry-run")
		})
	}
}

func BenchmarkManyInstallations(b *testing.B) {
	env := testenv.New(b, testenv.WithDedicatedCluster(), testenv.WithMemorySampling())
	var installations []*operator.Installation
	for i := range 200 {
		installations = append(installations, env.Create(operator.NewCHI(fmt.Sprint("team-", i), 1, 2)))
	}
	for _, chi := range installations {
		env.WaitReady(chi.Hosts()...)
	}
	measureCommands(b, env, "status -A", "status -A --probe pod")
}

func BenchmarkStartUp(b *testing.B) {
	measureCommands(b, testenv.New(b, testenv.WithMemorySampling()), "--help", "version")
}
