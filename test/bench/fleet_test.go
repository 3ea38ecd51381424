package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

// BenchmarkNodeDrain empties a node that has one host of each of 16 shards, with the plugin and with kubectl.
// A restart takes 4 s, so that kubectl, which retries a refused eviction every 5 s, loses little time to that interval.
func BenchmarkNodeDrain(b *testing.B) {
	const shardCount = 16
	installFleet := func(option testenv.Option) (*testenv.Env, string) {
		env := testenv.New(b, option)
		env.Timeout = 10 * time.Minute
		node := env.InstallOnNode(operator.NewCHI("events", shardCount, 2), func(_, replica int) bool { return replica == 0 })
		env.Behaviors.EditAll(func(s *testenv.HostBehavior) {
			s.CreateDuration, s.StopDuration, s.StartDuration = 0, time.Second, 3*time.Second
		})
		return env, node
	}
	pluginEnv, node := installFleet(testenv.WithDedicatedCluster())
	plugin := pluginEnv.NewPluginCommand("drain", node, "--yes").ExpectExitCode(0)
	kubectlEnv, node := installFleet(testenv.WithClusterOf(pluginEnv))
	kubectl := kubectlEnv.NewKubectlCommand("drain", node).ExpectExitCode(0)
	for _, env := range []*testenv.Env{pluginEnv, kubectlEnv} {
		if count := len(env.Oracle.Restarts()); count != shardCount {
			b.Fatalf("%d restarts in %s, expected %d", count, env.Namespace, shardCount)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(plugin.Duration.Seconds(), "plugin-s")
	b.ReportMetric(kubectl.Duration.Seconds(), "kubectl-s")
	b.ReportMetric(kubectl.Duration.Seconds()/plugin.Duration.Seconds(), "x-faster")
}

// BenchmarkFleetPlan plans a restart of 200 installations of two hosts each, in four namespaces.
func BenchmarkFleetPlan(b *testing.B) {
	const namespaceCount, installationCount = 4, 200
	envs := []*testenv.Env{testenv.New(b, testenv.WithDedicatedCluster(), testenv.WithMemorySampling())}
	for len(envs) < namespaceCount {
		envs = append(envs, testenv.New(b, testenv.WithClusterOf(envs[0])))
	}
	var installations []*operator.Installation
	for i := range installationCount {
		env := envs[i%namespaceCount]
		env.Timeout = 10 * time.Minute
		installations = append(installations, env.Create(operator.NewCHI(fmt.Sprintf("tenant%d", i), 1, 2)))
	}
	for i, installation := range installations {
		envs[i%namespaceCount].WaitInService(installation)
		envs[i%namespaceCount].WaitStatus(installation, "Completed")
	}
	for b.Loop() {
		envs[0].Proxy.ResetCounts()
		result := envs[0].NewPluginCommand("rollout", "restart", "-A", "--dry-run").ExpectExitCode(0)
		if !strings.Contains(result.Stdout, "Restart 400 hosts of 200 installations") {
			b.Fatalf("the plan does not cover the fleet:\n%s", result.Stdout)
		}
		reportResult(b, result)
		b.Log(result.Duration, envs[0].Proxy.Counts().Requests)
	}
}
