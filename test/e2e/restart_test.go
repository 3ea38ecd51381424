package e2e

import (
	"encoding/json"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/creack/pty"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/oracle"
)

func TestRestartStopsOneReplicaOfEveryShardFirst(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 0, 0).WithShardSizes(3, 2))
	resourceVersion := f.GetResource(f.Installation).GetResourceVersion()
	result := f.NewKubectlCommand("clickhouse", "rollout", "restart", "events", "--yes", "--settle=0s").ExpectExitCode(0)
	expectedOrder := []string{f.Host(0, 0), f.Host(1, 0), f.Host(0, 1), f.Host(1, 1), f.Host(0, 2)}
	assert.Equal(t, "order", f.Oracle.RestartOrder(), expectedOrder)
	for _, restart := range f.Oracle.Restarts() {
		assert.Equal(t, restart.Host+" was in its Services when it was deleted", restart.InService, false)
		assert.Equal(t, "grace period", restart.GracePeriod, 2*time.Minute)
	}
	assert.Equal(t, "resourceVersion", f.GetResource(f.Installation).GetResourceVersion(), resourceVersion)
	assert.Matches(t, result.Stdout, `^\d\d:\d\d:\d\d  chi-events-main-0-0: deleted its pod$`, `5 hosts done in`)
	assert.NotContains(t, result.Stdout, "\x1b")
}

func TestRestartPlanSelectsHostsAndWritesNothing(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 2, 2).WithCluster("logs", 1, 2))
	newestHost, node := f.Host(1, 1), f.Kubelet.NodeOf(f.Host(0, 0)).Name
	f.ReplacePod(newestHost)
	f.WaitReady(newestHost)
	isOnOtherNode := func(host string) bool { return f.Kubelet.NodeOf(host).Name != node }
	for flags, expected := range map[string][]string{
		"--clickhouse-cluster=logs":           {f.Host(2, 0), f.Host(2, 1)},
		"--shard=1":                           {f.Host(1, 0), f.Host(1, 1)},
		"--shard=0 --replica=1":               {f.Host(0, 1), f.Host(2, 1)},
		"--host=" + newestHost + "-0":         {newestHost},
		"--node=" + node:                      slices.DeleteFunc(f.Hosts(), isOnOtherNode),
		"--started-before=1h":                 f.HostsExcept(newestHost),
		"--shard=0,1 --replica 0 --replica 1": f.Hosts(),
	} {
		args := append(strings.Fields(flags), "--dry-run", "-o=jsonpath={.steps[*].host}")
		result := f.NewRolloutCommand("restart", args...).ExpectExitCode(0)
		assert.ElementsMatch(t, flags, strings.Fields(result.Stdout), expected)
	}
	assert.Matches(t, f.NewRolloutCommand("restart", "--dry-run").ExpectExitCode(0).Stdout,
		`^Restart 6 hosts of chi/events \(namespace env-\d+, context \S+\)`,
		`^  1 +chi-events-main-0-0 +main/0 +Healthy +restart`,
		"warning +short-grace")
	assert.Matches(t, f.NewRestartCommand("--started-before=100h").ExpectExitCode(0).Stdout, "^Nothing to do")
	f.AssertNoWrites()

	f.NewRestartCommand("--shard=1").ExpectExitCode(0)
	f.AssertRestarted(f.Host(1, 0), f.Host(1, 1))

	f.FailReadinessProbe(newestHost)
	result := f.NewRestartCommand("--shard=1", "--started-before=1h").ExpectExitCode(3)
	assert.Matches(t, result.Stderr, "no selected host is old enough, but "+newestHost+" is ")
}

// startOnTerminal starts cmd on a pseudo-terminal, and sends it keys. The returned function gets all that cmd has
// written to the terminal, including text that it has erased since.
func startOnTerminal(t *testing.T, cmd *testenv.Command, keys string) (*testenv.RunningCommand, func() string) {
	t.Helper()
	master, tty, err := pty.Open()
	assert.NoError(t, err)
	t.Cleanup(func() { master.Close() })
	defer tty.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	run := cmd.Start()
	_, err = io.WriteString(master, keys)
	assert.NoError(t, err)
	var (
		mu     sync.Mutex
		output []byte
	)
	go func() {
		for chunk := make([]byte, 4096); ; {
			n, err := master.Read(chunk)
			if err != nil {
				return
			}
			mu.Lock()
			output = append(output, chunk[:n]...)
			mu.Unlock()
		}
	}()
	return run, func() string {
		mu.Lock()
		defer mu.Unlock()
		return string(output)
	}
}

func TestRestartPromptsAndShowsProgressOnATerminal(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	assert.Matches(t, f.NewRolloutCommand("restart").ExpectExitCode(3).Stderr, "no terminal to confirm on; pass --yes")
	for _, keys := range []string{"\n", "no\n", "\x04"} {
		run, getOutput := startOnTerminal(t, f.NewRolloutCommand("restart"), keys)
		run.ExpectExitCode(3)
		f.WaitUntil("the refusal", func() bool { return strings.Contains(getOutput(), "not confirmed") })
		assert.Matches(t, getOutput(), `Restart 2 hosts of chi/events in namespace env-\d+, context "\S+"\? \[y/N\]`)
	}
	f.AssertNoWrites()

	unblockStartup := f.BlockStartup(f.Host(0, 1))
	run, getOutput := startOnTerminal(t, f.NewRolloutCommand("restart", "--settle=0s"), "y\n")
	f.WaitUntil("the second host to load", func() bool {
		return strings.Contains(getOutput(), "s  chi-events-main-0-1: starting")
	})
	assert.Matches(t, getOutput(), `50% \|.*\| 1/2 hosts, ETA \d+`)
	unblockStartup()
	run.ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
}

func TestRestartStreamsJSONLines(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	var actualLines []string
	for text := range strings.Lines(f.NewRestartCommand("-o=json").ExpectExitCode(0).Stdout) {
		var line struct {
			APIVersion, Kind, Reason, Host string
			ExitCode                       *int
			Rollout                        struct{ Done int }
		}
		assert.NoError(t, json.Unmarshal([]byte(text), &line))
		assert.Equal(t, "apiVersion", line.APIVersion, "kubectl-clickhouse/v1")
		if line.Kind == "Result" {
			assert.Equal(t, "exitCode", line.ExitCode, new(0))
			assert.Equal(t, "done", line.Rollout.Done, 2)
		}
		if line.Kind != "Wait" {
			actualLines = append(actualLines, strings.TrimSpace(line.Kind+" "+line.Reason+" "+line.Host))
		}
	}
	assert.Equal(t, "lines", actualLines, []string{
		"Plan", "Event RolloutStarted",
		"Event HostStopped chi-events-main-0-0", "Event HostDone chi-events-main-0-0",
		"Event HostStopped chi-events-main-0-1", "Event HostDone chi-events-main-0-1",
		"Event RolloutDone", "Result RolloutDone",
	})
	result := f.NewRolloutCommand("restart", "-o=json").ExpectExitCode(3)
	assert.Matches(t, result.Stdout, `\{"kind":"Result".*pass --yes.*"exitCode":3\}\n\z`)
}

func TestRestartWorksWithoutTunnels(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.NewRestartCommand("--connect=direct").ExpectExitCode(0)
	f.AssertAllRestartedAndInService()

	f.Oracle.ResetRestarts()
	f.Behaviors.EditAll(func(b *testenv.HostBehavior) { b.DropSQL = true })
	assert.Matches(t, f.NewRestartCommand("--probe=pod").ExpectExitCode(0).Stdout, "probe-pod: only pod status is trusted")
	f.AssertAllRestartedAndInService()
	assert.Equal(t, "tunnels", f.Proxy.Counts().Requests["connect pods/portforward"], 0)
}

func TestRestartNeverFallsBackToPodStatus(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.Behaviors.EditHost(f.Host(0, 1), func(b *testenv.HostBehavior) { b.DropSQL = true })
	result := f.NewRestartCommand("--blocked-timeout=2s").ExpectExitCode(4)
	assert.Matches(t, result.Stderr, "last-replica: chi-events-main-0-1 is Unknown")
	f.AssertRestarted()
}

func TestRestartOfAnOnlyReplicaNeedsAllowDowntime(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 0, 0).WithShardSizes(2, 1))
	result := f.NewRestartCommand().ExpectExitCode(3)
	assert.Matches(t, result.Stderr, "refused by last-replica: chi-events-main-1-0: .*--allow-downtime")
	f.AssertNoWrites()
	f.Oracle.Allow(oracle.LastReplica, f.Host(1, 0))
	f.NewRestartCommand("--allow-downtime").ExpectExitCode(0)
	f.AssertAllRestartedAndInService()
}

func TestRestartWaiverCoversOnlyItsRuleAndHost(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2).WithoutVolume())
	result := f.NewRestartCommand().ExpectExitCode(3)
	assert.Matches(t, result.Stderr, "refused by cannot-return: its data is on no PersistentVolumeClaim")
	assert.Matches(t, f.NewRestartCommand("--waive=last-replica").ExpectExitCode(3).Stderr, "refused by cannot-return")
	result = f.NewRestartCommand("--waive=cannot-return=" + f.Host(0, 0)).ExpectExitCode(3)
	assert.Matches(t, result.Stderr, "refused by cannot-return: "+f.Host(0, 1))
	f.AssertNoWrites()
	result = f.NewRestartCommand("--waive=cannot-return").ExpectExitCode(0)
	assert.Matches(t, result.Stdout, "^Waived: --waive cannot-return$")
	f.AssertAllRestartedAndInService()
	assert.Matches(t, f.NewRolloutCommand("history").ExpectExitCode(0).Stdout, "--waive cannot-return$")
}

func TestRestartBlocksAHostWhoseLocalVolumeIsCordoned(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2), testenv.WithLocalVolumes())
	f.RequireNoError(f.Kubelet.NodeOf(f.Host(0, 0)).Cordon(t.Context(), true))
	result := f.NewRestartCommand("--host="+f.Host(0, 0), "--blocked-timeout=1s").ExpectExitCode(4)
	assert.Matches(t, result.Stderr, "cannot-return: its local volume is on cordoned node .*uncordon")
	f.AssertRestarted()
}

func TestRestartRefusesAHostWhoseSecretIsMissing(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2).WithPodSpec(func(pod *corev1.PodSpec) {
		pod.Volumes = []corev1.Volume{{Name: "tls", Secret: &corev1.SecretVolumeSource{SecretName: "certs"}}}
		pod.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "tls", MountPath: "/tls"}}
	}))
	result := f.NewRestartCommand().ExpectExitCode(3)
	assert.Matches(t, result.Stderr, "refused by cannot-return: .*certs, which it mounts, is gone")
	f.AssertNoWrites()
}

func TestRestartIsRefusedWhileTheOperatorHasAnUnfinishedReconcile(t *testing.T) {
	t.Parallel()
	for rule, c := range map[string]struct {
		settings func(*operator.Settings)
		status   string
	}{
		"operator-busy":  {func(s *operator.Settings) { s.BlockAtHost = 1 }, "InProgress"},
		"operator-armed": {func(s *operator.Settings) { s.AbortAtHost = 1 }, "Aborted"},
	} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, operator.NewCHI("events", 1, 2))
			f.Operator.Configure(c.settings)
			f.Patch(f.Installation, "spec: {taskID: again}")
			f.WaitStatus(f.Installation, c.status)
			assert.Matches(t, f.NewRestartCommand().ExpectExitCode(3).Stderr, "refused by "+rule)
			f.AssertNoWrites()
		})
	}
}

// The simulation tests what these flags do, and this test that the command line passes them to the run.
func TestRestartFlagsReachTheRunAndItsRecord(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 2, 2))
	result := f.NewRestartCommand(
		"--soak=1s", "--pause-after-canary", "--settle=1h", "--max-failures=1", "--max-unavailable=42%").ExpectExitCode(4)
	assert.Matches(t, result.Output, "stayed healthy for 1s", "rollout Paused: canary chi-events-main-0-0 is done")
	result = f.NewKubectlCommand("get", "configmap", f.RecordName(), "-o=jsonpath={.data.rollout}").ExpectExitCode(0)
	assert.Contains(t, result.Stdout, `"settle":3600000000000`, `"maxFailures":1`, `"maxUnavailable":"42%"`)

	// The canary's peer must wait 1h for --settle, so only --timeout can end this run.
	result = f.NewRolloutCommand("resume", "--timeout=1s").ExpectExitCode(4)
	assert.Contains(t, result.Output, "--timeout of 1s has passed")
}
