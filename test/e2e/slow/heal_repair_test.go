//go:build slow

package slow

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/oracle"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

func TestHealerRestartsASingleReplicaThatStaysNotReady(t *testing.T) {
	t.Parallel()
	const threshold = 8 * time.Second
	f := fixture.New(t, operator.NewCHI("events", 2, 1))
	f.InstallHealer()
	stuck, flapping := f.Host(0, 0), f.Host(1, 0)
	healer := f.StartHealer("--not-ready-for", threshold.String())

	f.FailReadinessProbe(flapping)
	f.EditCurrentPodBehavior(flapping, func(b *testenv.HostBehavior) { b.FailReadinessProbe = false })
	f.EditCurrentPodBehavior(stuck, func(b *testenv.HostBehavior) { b.FailReadinessProbe, b.DropSQL = true, true })
	f.WaitNotReady(stuck)
	thresholdTime, oldUID := f.GetNotReadyTime(stuck).Add(threshold), f.Pod(stuck).UID
	f.WaitUntil("the healer to report one Sick host", func() bool {
		return strings.Contains(f.GetHealerEndpoint(healer, "/metrics"), `state="Sick"} 1`) && oracle.IsReady(f.Pod(flapping))
	})
	// A brief Ready interval must not reset the host's unhealthy duration.
	f.Behaviors.EditPod(oldUID, func(b *testenv.HostBehavior) { b.FailReadinessProbe, b.DropSQL = false, false })
	f.WaitReady(stuck)
	f.Behaviors.EditPod(oldUID, func(b *testenv.HostBehavior) { b.FailReadinessProbe, b.DropSQL = true, true })

	f.WaitForRecovery(stuck, 1)
	healer.WaitOutput(`"recovered"`)
	delay := f.Oracle.Restarts()[0].DeleteTime.Sub(thresholdTime)
	if delay < 0 || delay > 30*time.Second {
		t.Errorf("restarted %s after the threshold at %s, expected 0s to 30s", delay, thresholdTime)
	}
	f.AssertRestarted(stuck)
	f.AssertRepairEvents(healer.Output(), f.Installation, "restart "+stuck)
	assert.Equal(t, "status.status", f.GetStatus(f.Installation).Status, "Completed")
	assert.Contains(t, f.GetHealingRecord(), string(oldUID), "NotReady since")
}

func TestHealOnceFinishesWhatAKilledRolloutLeft(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.InstallHealer()
	f.Behaviors.EditAll(func(b *testenv.HostBehavior) { b.CreateDuration = time.Hour })
	const image = fixture.ServerRepository + "25.8"
	rollout := f.NewPluginCommand("rollout", "events", "--image", image, "--yes", "--settle=0s", "--pre-pull=false").Start()
	f.WaitUntil("the first delete", func() bool { return len(f.Oracle.RestartOrder()) == 1 })
	host := f.Oracle.RestartOrder()[0]
	f.WaitPod(host, "to be replaced", func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image == image })
	assert.Contains(t, f.NewHealCommand().ExpectExitCode(5).Stdout, `"cause":"locked"`)

	rollout.Kill()
	f.Behaviors.EditAll(func(b *testenv.HostBehavior) { b.CreateDuration = 0 })
	f.WaitReady(host)
	assert.Contains(t, f.NewHealCommand().ExpectExitCode(0).Stdout, `"action":"finish"`)
	f.WaitInService(f.Installation)
	f.AssertRestarted(host)
}

func TestHealOnceFailsDuringAnAPIOutage(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 1))
	f.InstallHealer()
	f.Operator.Configure(func(s *operator.Settings) { s.BlockAtHost = 1 })
	f.DeleteStatefulSet(f.Host(0, 0))
	healer := f.NewHealCommand().Start()
	healer.WaitOutput("the operator's reconcile")
	defer f.Proxy.StartOutage()()
	assert.Contains(t, healer.ExpectExitCode(1).Stderr, "the API server does not respond")
}

func TestHealerStopsAfterThreeAttemptsAcrossAKill(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 1))
	f.InstallHealer()
	host := f.Host(0, 0)
	f.Oracle.Allow(oracle.RestartedTwice, host)
	healer := f.StartHealer()
	for attempt := 1; attempt <= 3; attempt++ {
		f.FailReadinessProbe(host)
		f.WaitForRecovery(host, attempt)
		// A fault injected before the healer logs the recovery would count as a failed repair.
		healer.WaitOutput(fmt.Sprintf(`(?s)("recovered".*){%d}`, 1+(attempt+1)%2))
		if attempt == 2 {
			healer.Kill()
			healer = f.StartHealer()
		}
	}
	f.FailReadinessProbe(host)
	healer.WaitOutput(`"cause":"gave-up"`)
	restarts := f.Oracle.Restarts()
	if len(restarts) != 3 {
		t.Fatalf("%d restarts, expected 3", len(restarts))
	}
	// The backoff starts when an attempt is recorded, shortly before its delete.
	interval := restarts[2].DeleteTime.Sub(restarts[1].DeleteTime)
	if interval < 15*time.Second {
		t.Errorf("attempt 3 came %s after attempt 2, expected about 20s", interval)
	}

	f.NewHealCommand("events", "--silence", "0").ExpectExitCode(0)
	f.WaitForRecovery(host, 4)
}

func TestHealerIsNotBlockedByALoadingHost(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t)
	f.InstallHealer()
	chk := f.Install(operator.NewCHK("keeper", 3))
	chi := f.Install(operator.NewCHI("events", 2, 1).WithKeeper(chk))
	slow, other, member := chi.Host(0, 0), chi.Host(1, 0), chk.Host(0, 2)
	f.Behaviors.EditAll(func(b *testenv.HostBehavior) { b.StartDuration = 0 })
	f.StartHealer()
	restartWithBlockedStartup := func(host string) {
		oldUID := f.Pod(host).UID
		f.Behaviors.EditPod(oldUID, func(b *testenv.HostBehavior) { b.StartDuration = 0 })
		f.Behaviors.EditHost(host, func(b *testenv.HostBehavior) { b.StartDuration = time.Hour })
		f.FailReadinessProbe(host)
		f.WaitPod(host, "to be replaced", func(pod *corev1.Pod) bool { return pod.UID != oldUID })
	}
	restartWithBlockedStartup(slow)
	sentinel := f.HealSentinelHost() // in another installation
	restartWithBlockedStartup(other) // in another shard
	f.ScaleToZero(member)            // in a linked installation, which the CHI's lock also covers
	f.WaitUntil("the member's scale-up", func() bool { return *f.GetStatefulSet(member).Spec.Replicas == 1 })
	f.WaitReady(member)

	for _, host := range chi.Hosts() {
		f.Behaviors.EditHost(host, func(b *testenv.HostBehavior) { b.StartDuration = 0 })
	}
	f.WaitInService(chi)
	f.AssertRestarted(slow, sentinel, other)
}

func TestHealerRunsAsAService(t *testing.T) {
	t.Parallel()
	f := fixture.NewEmpty(t, testenv.WithDedicatedCluster())
	f.InstallHealer()
	rolesPath, healerPath := f.GetManifestPath("roles.yaml"), f.GetManifestPath("healer.yaml")
	f.NewKubectlCommand("apply", "-n", f.Namespace, "-f", rolesPath, "-f", healerPath).ExpectExitCode(0)
	f.NewKubectlCommand("create", "clusterrolebinding", "healer", "--clusterrole", "kubectl-clickhouse-heal",
		"--serviceaccount", f.Namespace+":clickhouse-healer").ExpectExitCode(0)
	other := fixture.New(t, operator.NewCHK("keeper", 3), testenv.WithClusterOf(f.Env))
	chi := f.Install(operator.NewCHI("events", 2, 2))
	f.FailReadinessProbe(chi.Host(0, 0))
	healer := f.StartHealer("-A")
	f.WaitForRecovery(chi.Host(0, 0), 1) // from a fault that predates the healer

	endOutage := f.Proxy.StartOutage()
	healer.WaitOutput(`"paused"`)
	assert.Contains(t, f.GetHealerEndpoint(healer, "/healthz"), "ok")
	assert.Contains(t, f.GetHealerEndpoint(healer, "/metrics"), "kubectl_clickhouse_view_stale 1")
	endOutage()
	healer.WaitOutput("is reachable again")

	later := other.Install(operator.NewCHI("later", 1, 1))
	other.EditCurrentPodBehavior(later.Host(0, 0), func(b *testenv.HostBehavior) { b.FailReadinessProbe = true })
	healer.WaitOutput(`"recovered".*chi/later`)
	formatSeries := func(name, labels string, value int) string {
		return fmt.Sprintf("kubectl_clickhouse_%s{%s} %d\n", name, labels, value)
	}
	chiLabels := fmt.Sprintf(`installation="chi/events",namespace=%q`, f.Namespace)
	assert.Contains(t, f.GetHealerEndpoint(healer, "/metrics"),
		formatSeries("hosts", chiLabels+`,state="Healthy"`, 4),
		formatSeries("shard_headroom", chiLabels+`,shard="main/1"`, 1),
		formatSeries("repairs_total", `action="restart",`+chiLabels, 1),
		formatSeries("repairs_total", `action="scale-up",`+chiLabels, 0),
		formatSeries("quorum_headroom", fmt.Sprintf(`installation="chk/keeper",namespace=%q`, other.Namespace), 1))

	for _, kind := range []oracle.Kind{oracle.StatefulSetRemoved, oracle.LastReplica, oracle.RestartedTwice} {
		other.Oracle.Allow(kind) // caused by deleting the installation
	}
	resources := f.Dynamic.Resource(later.Kind.Resource).Namespace(later.Namespace)
	f.RequireNoError(resources.Delete(t.Context(), later.Name, metav1.DeleteOptions{}))
	f.WaitUntil("the series of chi/later to be removed", func() bool {
		return !strings.Contains(f.GetHealerEndpoint(healer, "/metrics"), "chi/later")
	})

	healer.Signal(syscall.SIGTERM)
	assert.Contains(t, healer.ExpectExitCode(0).Stdout, `"stopped"`)
}

func TestIdleHealerProbesOverOpenTunnels(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 3, 2))
	f.InstallHealer()
	healer := f.StartHealer("--probe-interval=2s")
	f.Proxy.ResetCounts()
	timestampPattern, timestamps := regexp.MustCompile(`last_probe_timestamp_seconds\{.*`), sets.New[string]()
	f.WaitUntil("four rounds of probes", func() bool {
		return timestamps.Insert(timestampPattern.FindString(f.GetHealerEndpoint(healer, "/metrics"))).Len() > 4
	})
	for request, count := range f.Proxy.Counts().Requests {
		if !strings.HasPrefix(request, "watch ") && !strings.HasSuffix(request, "reviews") {
			t.Errorf("%d requests to %s, expected only watches and permission checks", count, request)
		}
	}
}

func TestHealOnceMakesEachRepair(t *testing.T) {
	t.Parallel()
	// Each case injects a fault into host, and returns the repair that the healer must report.
	for name, injectFault := range map[string]func(t *testing.T, f *fixture.Fixture, host string) string{
		"scale-up": func(_ *testing.T, f *fixture.Fixture, host string) string {
			f.ScaleToZero(host)
			return "scale-up " + host
		},
		"scale-up after a conflict": func(t *testing.T, f *fixture.Fixture, host string) string {
			f.ScaleToZero(host)
			isFirstPatch := proxy.MatchNth(1, proxy.MatchRequest("patch", "statefulsets"))
			f.Proxy.AddRequestHook(func(r proxy.Request) proxy.Fault {
				if isFirstPatch(r) {
					_, err := f.Client.AppsV1().StatefulSets(f.Namespace).Patch(t.Context(), host, types.MergePatchType,
						[]byte(`{"metadata":{"annotations":{"changed":"yes"}}}`), metav1.PatchOptions{})
					f.RequireNoError(err)
				}
				return proxy.NoFault
			})
			return "scale-up " + host
		},
		"recreate": func(_ *testing.T, f *fixture.Fixture, host string) string {
			f.DeleteStatefulSet(host)
			return "recreate " + host
		},
		"recreate a Service": func(_ *testing.T, f *fixture.Fixture, host string) string {
			f.NewKubectlCommand("delete", "service", host).ExpectExitCode(0)
			return "recreate " + host
		},
		"recreate a ConfigMap": func(_ *testing.T, f *fixture.Fixture, _ string) string {
			f.NewKubectlCommand("delete", "configmap", "chi-events-common-configd").ExpectExitCode(0)
			return "recreate " + f.Host(0, 0)
		},
		"requeue": func(_ *testing.T, f *fixture.Fixture, _ string) string {
			f.Operator.Configure(func(s *operator.Settings) { s.AbortAtHost = 2 })
			f.Patch(f.Installation, `spec: {taskID: aborted}`)
			f.WaitStatus(f.Installation, "Aborted")
			return "requeue"
		},
		"force-delete": func(_ *testing.T, f *fixture.Fixture, host string) string {
			f.EditCurrentPodBehavior(host, func(b *testenv.HostBehavior) { b.NeverRemovePod = true })
			f.DeletePod(host)
			// A pod is overdue 10s after its deletionTimestamp.
			f.WaitUntil("the pod to be overdue", func() bool {
				return time.Since(f.Pod(host).DeletionTimestamp.Time) > 12*time.Second
			})
			return "force-delete " + host
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, operator.NewCHI("events", 1, 2).WithPodSpec(func(pod *corev1.PodSpec) {
				pod.TerminationGracePeriodSeconds = new(int64(1))
			}))
			f.InstallHealer()
			expected := injectFault(t, f, f.Host(0, 1))
			f.AssertRepairEvents(f.NewHealCommand("--not-ready-for=0s").ExpectExitCode(0).Stdout, f.Installation, expected)
			f.WaitStatus(f.Installation, "Completed")
			f.WaitInService(f.Installation)
			f.AssertRestarted()
		})
	}
}
