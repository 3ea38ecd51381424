package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

const insertsPerSecond = 10

// installRealCluster creates the cluster of the demo and the sandbox.
func installRealCluster(env *testenv.Env) *operator.Installation {
	fmt.Println("Starting 3 ZooKeeper members as chk/keeper, and 2 shards x 2 ClickHouse replicas as chi/events.")
	return env.InstallWithKeeper(operator.NewCHI("events", 2, 2).WithRealServers(), 3)
}

type sandboxOptions struct {
	fleet                       string
	shards, replicas            int
	startDuration, stopDuration time.Duration
}

func newSandboxCommand() *cobra.Command {
	var s sandboxOptions
	cmd := &cobra.Command{
		Use: "sandbox", Short: "Keep a cluster up until Ctrl-C", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if s.fleet != "" {
				_, err := fmt.Sscanf(s.fleet+"\n", "%dx%d\n", &s.shards, &s.replicas)
				if err != nil || s.shards < 1 || s.replicas < 1 {
					return fmt.Errorf("--fleet %q: expected SHARDSxREPLICAS, such as 16x2", s.fleet)
				}
			}
			return runWithCleanups(cmd.Context(), s.run)
		},
	}
	cmd.Flags().StringVar(&s.fleet, "fleet", "", "run `SHARDSxREPLICAS` fake hosts instead of real servers")
	cmd.Flags().DurationVar(&s.startDuration, "start-time", 2*time.Second, "how long a restarted host loads")
	cmd.Flags().DurationVar(&s.stopDuration, "stop-time", time.Second, "how long a fake host takes to stop")
	return cmd
}

func (s *sandboxOptions) run(t testenv.T) {
	fmt.Println("Starting etcd, kube-apiserver and kube-controller-manager.")
	env := testenv.New(t, testenv.WithDedicatedCluster(), testenv.WithoutOracleCheck())
	bin := env.BinDirectory()
	env.Behaviors.EditAll(func(behavior *testenv.HostBehavior) {
		behavior.StartDuration, behavior.StopDuration = s.startDuration, s.stopDuration
	})
	if s.fleet == "" {
		env.StartLoad(installRealCluster(env), insertsPerSecond).Stop() // creates a replicated table
	} else {
		fmt.Printf("Starting 3 fake members as chk/keeper, and %s fake hosts as chi/events.\n", s.fleet)
		env.InstallWithKeeper(operator.NewCHI("events", s.shards, s.replicas), 3)
	}
	fmt.Printf(`
In another terminal:

  export KUBECONFIG=%s
  export PATH=%s:$PATH
  kubectl clickhouse status

Ctrl-C removes everything.
`, env.Kubeconfig, bin)
	<-t.Context().Done()
}
