//go:build operator

package operator

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/cli"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/load"
)

const (
	namespace   = "default"
	labelPrefix = "clickhouse.altinity.com/"
	waitTimeout = 8 * time.Minute
)

var shardByHost = map[string]string{
	"chi-trial-main-0-0": "0", "chi-trial-main-0-1": "0",
	"chi-trial-main-1-0": "1", "chi-trial-main-1-1": "1",
}

// cluster is the installation under test, and a record of its pods that is independent of the plugin.
type cluster struct {
	*testing.T
	kubeconfig, plugin string
	client             *kube.Client
	httpClient         *http.Client

	mu        sync.Mutex
	pods      map[string]*corev1.Pod
	processes map[string]sets.Set[string] // by host, since the last takeRestartCounts
	outages   sets.Set[string]            // shards that had no Ready pod
}

func requireEnv(t *testing.T, variable string) string {
	t.Helper()
	if os.Getenv(variable) == "" {
		t.Fatalf("set %s; see docs/testing.md", variable)
	}
	return os.Getenv(variable)
}

// installCluster creates the installation if it is missing, and waits for the operator to complete it.
func installCluster(t *testing.T) *cluster {
	c := &cluster{
		T: t, kubeconfig: requireEnv(t, "OPERATOR_KUBECONFIG"),
		pods: map[string]*corev1.Pod{}, processes: map[string]sets.Set[string]{}, outages: sets.New[string](),
	}
	config, err := clientcmd.BuildConfigFromFlags("", c.kubeconfig)
	assert.NoError(t, err)
	c.client, err = kube.New(config)
	assert.NoError(t, err)
	c.plugin, err = cli.InstallPlugin(t.TempDir())
	assert.NoError(t, err)
	dialHost := func(ctx context.Context, _, address string) (net.Conn, error) {
		host, _, _ := strings.Cut(address, ":")
		return probe.NewTunnelDialer(c.client)(ctx, probe.Address{Namespace: namespace, Pod: host + "-0", Port: 8123})
	}
	c.httpClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: dialHost}}

	if c.runKubectl("get", "chi", "trial", "--ignore-not-found") == "" {
		c.runKubectl("apply", "-f", "testdata/installation.yaml")
		overlay := os.Getenv("OPERATOR_OVERLAY")
		if overlay != "" {
			c.runKubectl("patch", "chi", "trial", "--type", "json", "--patch-file", overlay)
		}
		c.patchInstallation(`{"spec": {"suspend": null}}`)
	}
	c.waitForStatus("Completed")

	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &corev1.Pod{},
		ListerWatcher: cache.NewFilteredListWatchFromClient(c.client.Core.RESTClient(), "pods", namespace,
			func(o *metav1.ListOptions) { o.LabelSelector = labelPrefix + "chi=trial" }),
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: c.handlePodEvent, UpdateFunc: func(_, pod any) { c.handlePodEvent(pod) },
		},
	})
	go informer.RunWithContext(t.Context())
	c.waitUntil("every host to serve", func() bool { return len(c.listHostsInService()) == len(shardByHost) })
	c.takeRestartCounts()
	return c
}

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func getProcessID(pod *corev1.Pod) string {
	restarts := int32(0)
	for _, status := range pod.Status.ContainerStatuses {
		restarts += status.RestartCount
	}
	return fmt.Sprint(pod.UID, restarts)
}

func (c *cluster) handlePodEvent(obj any) {
	pod := obj.(*corev1.Pod)
	host := strings.TrimSuffix(pod.Name, "-0")
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pods[host] = pod
	c.processes[host] = c.processes[host].Union(sets.New(getProcessID(pod)))
	for other, pod := range c.pods {
		if shardByHost[other] == shardByHost[host] && isReady(pod) {
			return
		}
	}
	c.outages.Insert(shardByHost[host])
}

// takeRestartCounts returns the restart count of each host and the shards that had no Ready pod, and resets both.
func (c *cluster) takeRestartCounts() (map[string]int, []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts, outages := map[string]int{}, sets.List(c.outages)
	for host, pod := range c.pods {
		counts[host], c.processes[host] = len(c.processes[host])-1, sets.New(getProcessID(pod))
	}
	c.outages.Clear()
	return counts, outages
}

// assertRestarts asserts that each host in once restarted once, and that no other host restarted.
func (c *cluster) assertRestarts(once ...string) {
	c.Helper()
	counts, outages := c.takeRestartCounts()
	for host := range shardByHost {
		expected := 0
		if slices.Contains(once, host) {
			expected = 1
		}
		assert.Equal(c, "restarts of "+host, counts[host], expected)
	}
	assert.Empty(c, "shards that had no Ready replica", outages)
}

func listAllHosts() []string { return slices.Sorted(maps.Keys(shardByHost)) }

// listHostsWithImage returns the hosts whose pod has an image.
func (c *cluster) listHostsWithImage(image string) []string {
	return c.filterHosts(func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image == image })
}

func (c *cluster) listHostsInService() []string {
	return c.filterHosts(func(pod *corev1.Pod) bool { return isReady(pod) && pod.Labels[labelPrefix+"ready"] == "yes" })
}

func (c *cluster) filterHosts(match func(*corev1.Pod) bool) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(listAllHosts(), func(host string) bool { return c.pods[host] == nil || !match(c.pods[host]) })
}

func (c *cluster) query(ctx context.Context, host, sql string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+host, strings.NewReader(sql))
	if err != nil {
		return "", err
	}
	resp, err := c.httpClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", resp.Status, body)
	}
	return string(body), err
}

// runScenario runs body under insert load, and then asserts that every replica has every acknowledged insert.
func (c *cluster) runScenario(name string, body func()) {
	parent := c.T
	defer func() { c.T = parent }()
	passed := parent.Run(name, func(t *testing.T) {
		c.T = t
		target := load.Target{
			Name: "trial", ShardByHost: shardByHost, ListHostsInService: c.listHostsInService, Query: c.query,
		}
		for host := range shardByHost {
			_, err := c.query(t.Context(), host, "DROP TABLE IF EXISTS "+load.Table)
			assert.NoError(t, err)
		}
		target.Name += fmt.Sprint(time.Now().Unix())
		traffic, err := load.Start(t.Context(), target, 3)
		assert.NoError(t, err)
		defer traffic.Stop()
		body()
		report, err := traffic.Verify(t.Context(), time.Minute)
		t.Logf("load: %+v", report)
		assert.NoError(t, err)
		if report.Acknowledged == 0 {
			t.Error("no insert was acknowledged")
		}
	})
	if !passed {
		parent.FailNow() // the next scenario depends on the final state of this one
	}
}

func (c *cluster) newCommand(name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(c.Context(), name, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.kubeconfig)
	return cmd
}

func (c *cluster) runKubectl(args ...string) string {
	c.Helper()
	out, err := c.newCommand("kubectl", append([]string{"-n", namespace}, args...)...).CombinedOutput()
	if err != nil {
		c.Fatalf("kubectl %v: %v\n%s", args, err, out)
	}
	return string(out)
}

func (c *cluster) patchInstallation(patch string) {
	c.runKubectl("patch", "chi", "trial", "--type", "merge", "-p", patch)
}

func (c *cluster) getField(path string) string {
	return c.runKubectl("get", "chi", "trial", "-o", "jsonpath={"+path+"}")
}

// runPlugin runs the plugin, and fails the test unless it exits with code.
func (c *cluster) runPlugin(code int, args ...string) {
	c.Helper()
	cmd := c.newCommand(c.plugin, append(args, "-n", namespace)...)
	out, _ := cmd.CombinedOutput()
	c.Logf("$ kubectl clickhouse %s\n%s", strings.Join(args, " "), out)
	if cmd.ProcessState.ExitCode() != code {
		c.Fatalf("exit code %d, expected %d", cmd.ProcessState.ExitCode(), code)
	}
}

func (c *cluster) waitUntil(description string, condition func() bool) {
	c.Helper()
	err := wait.PollUntilContextTimeout(c.Context(), 500*time.Millisecond, waitTimeout, true,
		func(context.Context) (bool, error) { return condition(), nil })
	if err != nil {
		c.Fatalf("waiting for %s: %v", description, err)
	}
}

func (c *cluster) waitForStatus(status string) {
	c.Helper()
	c.waitUntil("status "+status, func() bool { return c.getField(".status.status") == status })
}

// triggerReconcile sets a new taskID, and waits until the operator has completed that reconcile.
func (c *cluster) triggerReconcile(edits string) {
	c.Helper()
	task := fmt.Sprint("trial-", time.Now().Unix())
	c.patchInstallation(fmt.Sprintf(`{"spec": {%s "taskID": %q}}`, edits, task))
	c.waitUntil("task "+task, func() bool { return strings.Contains(c.getField(".status.taskIDsCompleted"), task) })
	c.waitForStatus("Completed")
}
