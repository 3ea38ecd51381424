package bench

import (
	"slices"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

// BenchmarkPrePull rolls three installations of 16 x 2 side by side, with one node a host and pulls of 30s:
// an upgrade, an upgrade with --pre-pull=false, and a restart.
func BenchmarkPrePull(b *testing.B) {
	const shardCount, hostCount, tag = 16, 32, "25.4.2.31"
	upgrade := []string{"rollout", "events", "--image", "clickhouse/clickhouse-server:" + tag, "--soak=0", "--wait=false"}
	variants := []struct {
		name string
		args []string
		env  *testenv.Env
		run  *testenv.RunningCommand
	}{
		{name: "pre-pull", args: upgrade},
		{name: "no-pre-pull", args: slices.Concat(upgrade, []string{"--pre-pull=false"})},
		{name: "restart", args: []string{"rollout", "restart", "events"}},
	}
	for i := range variants {
		env := testenv.New(b, testenv.WithNodeCount(hostCount))
		env.Timeout = time.Hour
		env.Install(operator.NewCHI("events", shardCount, hostCount/shardCount))
		env.Behaviors.EditAll(func(s *testenv.HostBehavior) {
			s.CreateDuration, s.StopDuration, s.StartDuration = 0, stopDuration, startDuration
		})
		env.Behaviors.EditTag(tag, func(s *testenv.HostBehavior) { s.PullDuration = 30 * time.Second })
		variants[i].env = env
	}
	for i, v := range variants {
		v.env.Proxy.ResetCounts()
		variants[i].run = v.env.NewPluginCommand(append(v.args, "--yes")...).Start()
	}
	b.ReportMetric(0, "ns/op")
	for _, v := range variants {
		b.ReportMetric(v.run.ExpectExitCode(0).Duration.Seconds(), v.name+"-s")
		var totalDowntime time.Duration
		for _, restart := range v.env.Oracle.Restarts() {
			totalDowntime += restart.ReadyTime.Sub(restart.DeleteTime)
		}
		b.ReportMetric(totalDowntime.Seconds()/hostCount, v.name+"-delete-to-ready-s")
		b.Log(v.name, v.env.Proxy.Counts().Total, v.env.Proxy.Counts().Requests)
	}
}
