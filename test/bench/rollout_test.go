package bench

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/cli"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

const (
	stopDuration  = 2 * time.Second
	startDuration = 8 * time.Second
)

// fleet describes the installation and the options of a benchmark.
type fleet struct {
	shards         [][]time.Duration // the restart duration of each host
	maxUnavailable int               // 0 selects the default
	latency        time.Duration
}

// install creates the fleet and a CHK on a dedicated control plane.
func (f fleet) install(b *testing.B) (*testenv.Env, *operator.Installation) {
	env := testenv.New(b, testenv.WithDedicatedCluster(), testenv.WithMemorySampling())
	env.Timeout = time.Hour
	sizes := make([]int, len(f.shards))
	for i, shard := range f.shards {
		sizes[i] = len(shard)
	}
	chi := env.InstallWithKeeper(operator.NewCHI("events", len(sizes), 1).WithShardSizes(sizes...), 3)
	for i, shard := range f.shards {
		for j, restartDuration := range shard {
			env.Behaviors.EditHost(chi.Host(i, j), func(s *testenv.HostBehavior) {
				s.CreateDuration, s.StopDuration, s.StartDuration = 0, stopDuration, restartDuration-stopDuration
			})
		}
	}
	if f.latency > 0 {
		env.Proxy.AddRequestHook(proxy.AddLatency(f.latency))
	}
	return env, chi
}

// measureRollout runs one rollout, and reports its duration relative to computeMinDuration.
func (f fleet) measureRollout(b *testing.B, env *testenv.Env, chi *operator.Installation, args ...string) {
	if f.maxUnavailable > 0 {
		args = append(args, "--max-unavailable", strconv.Itoa(f.maxUnavailable))
	}
	env.Proxy.ResetCounts()
	result := env.NewPluginCommand(append(args, "--yes")...).ExpectExitCode(0)
	counts, hosts := env.Proxy.Counts(), float64(len(chi.Hosts()))

	var totalDowntime time.Duration
	restarts := env.Oracle.Restarts()
	for _, restart := range restarts {
		totalDowntime += restart.ReadyTime.Sub(restart.DeleteTime)
	}
	if len(restarts) != len(chi.Hosts()) {
		b.Fatalf("%d restarts, expected one for each of %d hosts", len(restarts), len(chi.Hosts()))
	}
	minDuration := computeMinDuration(f.shards, cmp.Or(f.maxUnavailable, max(1, min(len(f.shards)/2, 16))))
	reportResult(b, result)
	b.ReportMetric(minDuration.Seconds(), "floor-s")
	b.ReportMetric(result.Duration.Seconds()/minDuration.Seconds(), "x-floor")
	b.ReportMetric(totalDowntime.Seconds()/hosts, "delete-to-ready-s")
	b.ReportMetric(float64(counts.Total)/hosts, "requests/host")
	b.ReportMetric(float64(counts.BytesWritten)/hosts, "written-B/host")
	b.Log(counts.Requests)
}

func reportResult(b *testing.B, result cli.Result) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(result.Duration.Seconds(), "s")
	b.ReportMetric(result.CPUTime.Seconds(), "cpu-s")
	b.ReportMetric(float64(result.PeakRSS)/1e6, "peak-MB")
}

// newRandomShards returns shards of two to five replicas. One host in ten takes up to a minute to start.
func newRandomShards(shards int) [][]time.Duration {
	random := rand.New(rand.NewPCG(1, 2))
	durationsByShard := make([][]time.Duration, shards)
	for i := range durationsByShard {
		for range 2 + random.IntN(4) {
			restartDuration := stopDuration + time.Duration(1+random.IntN(8))*time.Second
			if random.IntN(10) == 0 {
				restartDuration += time.Duration(random.IntN(50)) * time.Second
			}
			durationsByShard[i] = append(durationsByShard[i], restartDuration)
		}
	}
	return durationsByShard
}

func BenchmarkRestart(b *testing.B) {
	const restartDuration = stopDuration + startDuration
	for _, c := range []struct {
		name string
		fleet
	}{
		{"16x2", fleet{shards: newUniformShards(16, 2, restartDuration)}},
		{"129x3", fleet{shards: newUniformShards(129, 3, restartDuration), maxUnavailable: 32}},
		{"uneven", fleet{shards: newRandomShards(30)}},
		{"16x2-latency", fleet{shards: newUniformShards(16, 2, restartDuration), latency: 100 * time.Millisecond}},
	} {
		b.Run(c.name, func(b *testing.B) {
			env, chi := c.install(b)
			c.measureRollout(b, env, chi, "rollout", "restart", "events")
		})
	}
}

// The fake operator's reconcile time is not representative, so BenchmarkUpgrade passes --wait=false.
func BenchmarkUpgrade(b *testing.B) {
	f := fleet{shards: newUniformShards(129, 3, stopDuration+startDuration), maxUnavailable: 32}
	env, chi := f.install(b)
	f.measureRollout(b, env, chi, "rollout", "events", "--image", "clickhouse/clickhouse-server:25.4",
		"--soak", "0", "--wait=false")
}

func BenchmarkSettingChange(b *testing.B) {
	f := fleet{shards: newUniformShards(16, 2, stopDuration+startDuration)}
	env, chi := f.install(b)
	env.NewPluginCommand("rollout", "prepare", "events").ExpectExitCode(0)
	env.Patch(chi, `spec: {configuration: {settings: {max_connections: 123}}}`)
	f.measureRollout(b, env, chi, "rollout", "events", "--soak", "0", "--wait=false")
}

// Benchmark4002Hosts takes about half an hour and 8 GB.
func Benchmark4002Hosts(b *testing.B) {
	f := fleet{shards: newUniformShards(1334, 3, stopDuration+startDuration), maxUnavailable: 32}
	env, chi := f.install(b)
	b.Run("status", func(b *testing.B) { reportResult(b, env.NewPluginCommand("status").ExpectExitCode(0)) })
	b.Run("restart", func(b *testing.B) { f.measureRollout(b, env, chi, "rollout", "restart", "events") })
	b.Run("history", func(b *testing.B) { measureCommand(b, env, "rollout", "history", "events") })
	b.Run("record", func(b *testing.B) {
		stored := env.NewKubectlCommand("get", "configmap", "kubectl-clickhouse.chi.events", "-o", "json").ExpectExitCode(0)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(len(stored.Stdout))/1e3, "json-kB")
	})
}

func BenchmarkKeeper(b *testing.B) {
	for _, members := range []int{3, 5} {
		b.Run(fmt.Sprint(members), func(b *testing.B) {
			env := testenv.New(b, testenv.WithDedicatedCluster(), testenv.WithMemorySampling())
			env.InstallWithKeeper(operator.NewCHI("events", 16, 2), members)
			env.Behaviors.EditAll(func(s *testenv.HostBehavior) {
				s.CreateDuration, s.StopDuration, s.StartDuration = 0, stopDuration, startDuration
			})
			reportResult(b, env.NewPluginCommand("rollout", "restart", "chk/keeper", "--yes").ExpectExitCode(0))
			b.ReportMetric(float64(members)*(stopDuration+startDuration).Seconds(), "floor-s")
		})
	}
}
