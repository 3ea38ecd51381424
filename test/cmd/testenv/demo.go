package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/load"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

const upgradeImage = "clickhouse/clickhouse-server:25.8"

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use: "demo", Short: "Restart and upgrade a real cluster under load", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runWithCleanups(cmd.Context(), runDemo) },
	}
}

func runDemo(t testenv.T) {
	fmt.Println("Starting etcd, kube-apiserver and kube-controller-manager.")
	env := testenv.New(t, testenv.WithDedicatedCluster())
	// In a real cluster, the initial delay of the readiness probe is at least this long.
	env.Behaviors.EditAll(func(s *testenv.HostBehavior) { s.StartDuration = 2 * time.Second })
	events := installRealCluster(env)
	fmt.Printf("Sending %d inserts and as many reads a second through the Service.\n", insertsPerSecond)
	traffic := env.StartLoad(events, insertsPerSecond)

	runPlugin(env, "status")
	runPlugin(env, "rollout", "restart", "events", "--yes")
	reportRestarts(t, env, events)
	fmt.Println("\nThe fake kubelet runs one ClickHouse binary for every image, so this upgrade changes only the tag.")
	runPlugin(env, "rollout", "events", "--image", upgradeImage, "--yes", "--soak", "5s")
	reportRestarts(t, env, events)
	for _, host := range events.Hosts() {
		pod := env.Pod(host)
		if pod == nil || pod.Spec.Containers[0].Image != upgradeImage {
			t.Errorf("%s does not run %s", host, upgradeImage)
		}
	}

	report, err := traffic.Verify(t.Context(), 30*time.Second)
	fmt.Printf("\nInserts: %d acknowledged, %d failed, %d missing from a replica\n",
		report.Acknowledged, report.FailedInserts, report.Missing)
	fmt.Printf("Reads: %d succeeded, %d failed\n", report.Reads, report.FailedReads)
	for _, failure := range report.Errors {
		fmt.Println("  " + failure)
	}
	env.RequireNoError(err)

	runQueryDrainDemo(t, env)
	fmt.Printf("\nSafety violations, such as a shard left without a replica: %d\n", len(env.ListViolations()))
}

// runQueryDrainDemo needs an installation of its own, because the server that can stop its listeners cannot replicate.
func runQueryDrainDemo(t testenv.T, env *testenv.Env) {
	fmt.Println("\nStarting 2 replicas of ClickHouse 26.7 as chi/reports.")
	// A host with a written Buffer table waits for this long before its delete. The default is 30s.
	env.Behaviors.EditAll(func(b *testenv.HostBehavior) { b.Config = "<keep_alive_timeout>3</keep_alive_timeout>" })
	reports := env.Install(operator.NewCHI("reports", 1, 2).WithModernServers())
	fmt.Printf("Sending Distributed queries of %s, and inserts on pooled native and HTTP connections.\n",
		load.QueryDuration)
	traffic := env.StartPooledLoad(reports)
	runPlugin(env, "rollout", "restart", "reports", "--yes", "--settle", "5s")
	reportRestarts(t, env, reports)

	report, err := traffic.Verify(t.Context())
	env.RequireNoError(err)
	fmt.Printf("\nDistributed queries: %d sent, %d failed\n", report.Queries, report.FailedQueries)
	fmt.Printf("Pooled inserts: %d acknowledged, %d failed, %d lost\n",
		report.Acknowledged, report.FailedInserts, report.Missing)
	for _, failure := range report.QueryErrors {
		fmt.Println("  " + failure)
	}
	if report.Missing > 0 {
		t.Errorf("%d acknowledged inserts were lost, expected 0", report.Missing)
	}
}

// runPlugin runs the plugin through kubectl, and copies its output to stdout.
func runPlugin(env *testenv.Env, args ...string) {
	fmt.Printf("\n$ kubectl clickhouse %s\n", strings.Join(args, " "))
	cmd := env.NewKubectlCommand(append([]string{"clickhouse"}, args...)...)
	cmd.Echo = os.Stdout
	cmd.ExpectExitCode(0)
}

func reportRestarts(t testenv.T, env *testenv.Env, installation *operator.Installation) {
	fmt.Printf("\nAt most %d hosts were down at a time:\n", env.Oracle.MaxInFlight())
	counts := env.Oracle.RestartCounts()
	for _, host := range installation.Hosts() {
		fmt.Printf("  %s  restarts: %d\n", host, counts[host])
		if counts[host] != 1 {
			t.Errorf("%s was restarted %d times, expected 1", host, counts[host])
		}
	}
	env.Oracle.ResetRestarts()
}
