//go:build operator

// Package operator tests the plugin against a real Altinity operator, in the disposable cluster that
// OPERATOR_KUBECONFIG names. See docs/testing.md.
package operator

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

const (
	olderImage    = "clickhouse/clickhouse-server:24.8"
	newerImage    = "clickhouse/clickhouse-server:25.3"
	containerPath = "/spec/templates/podTemplates/0/spec/containers/0/"
)

// The scenarios run in order on one installation, which takes minutes to create.
func TestWithRealOperator(t *testing.T) {
	restartOperator := requireEnv(t, "OPERATOR_RESTART")
	c := installCluster(t)
	runRollout := func(code int, args ...string) {
		c.Helper()
		c.runPlugin(code, slices.Concat([]string{"rollout"}, args, []string{"--yes", "--soak", "5s"})...)
	}
	assertOperatorResumed := func(image string) {
		c.Helper()
		assert.Equal(c, "status", c.getField(".status.status"), "Completed")
		assert.Equal(c, "spec.suspend", c.getField(".spec.suspend"), "")
		assert.Equal(c, "hosts that run "+image, c.listHostsWithImage(image), listAllHosts())
	}
	getImageChange := func() (from, to string) {
		if len(c.listHostsWithImage(newerImage)) > 0 {
			return newerImage, olderImage
		}
		return olderImage, newerImage
	}

	c.runScenario("restart", func() {
		runRollout(0, "restart", "trial")
		c.assertRestarts(listAllHosts()...)
	})

	c.runScenario("undo of a partial upgrade", func() {
		from, to := getImageChange()
		runRollout(0, "trial", "--image", to, "--replica", "0", "--waive", "downgrade")
		half := c.listHostsWithImage(to)
		c.assertRestarts("chi-trial-main-0-0", "chi-trial-main-1-0")
		runRollout(0, "undo", "trial")
		c.assertRestarts(half...)
		assertOperatorResumed(from)
	})

	c.runScenario("image upgrade", func() {
		_, to := getImageChange()
		runRollout(0, "trial", "--image", to, "--waive", "downgrade")
		c.assertRestarts(listAllHosts()...)
		assertOperatorResumed(to)
	})

	c.runScenario("operator restart", func() {
		if out, err := c.newCommand("sh", "-c", restartOperator).CombinedOutput(); err != nil {
			c.Fatalf("%s: %v\n%s", restartOperator, err, out)
		}
		// An operator restart may trigger no reconcile, so force one. The short timeout speeds up later reconciles.
		c.triggerReconcile(`"reconcile": {"configMapPropagationTimeout": 1},`)
		c.assertRestarts()
	})

	c.runScenario("resources change under the user's own suspend", func() {
		image, _ := getImageChange()
		memory := "200Mi"
		if strings.Contains(c.getField(".spec.templates"), memory) {
			memory = "0.25Gi"
		}
		c.runKubectl("patch", "chi", "trial", "--type", "json", "-p", fmt.Sprintf(`[
			{"op": "add", "path": "/spec/suspend", "value": "yes"},
			{"op": "add", "path": "%sresources", "value": {"requests": {"cpu": "0.01", "memory": %q}}}
		]`, containerPath, memory))
		runRollout(0, "trial")
		c.assertRestarts(listAllHosts()...)
		c.triggerReconcile(`"suspend": null,`)
		c.assertRestarts()
		assertOperatorResumed(image)
	})

	c.runScenario("rollout after an aborted reconcile", func() {
		_, to := getImageChange()
		c.runKubectl("apply", "-f", "testdata/deny-policy.yaml")
		c.waitUntil("the admission policy to take effect", func() bool {
			return c.newCommand("kubectl", "-n", namespace, "annotate", "configmap", "chi-trial-deploy-confd-main-1-0",
				"a=b", "--dry-run=server").Run() != nil
		})
		c.runKubectl("patch", "chi", "trial", "--type", "json", "-p",
			fmt.Sprintf(`[{"op": "add", "path": "%simage", "value": %q}]`, containerPath, to))
		c.waitForStatus("Aborted")
		c.runKubectl("delete", "-f", "testdata/deny-policy.yaml")
		updatedCount := len(c.listHostsWithImage(to))
		if updatedCount == 0 || updatedCount == len(shardByHost) {
			c.Fatalf("the operator updated %d of %d hosts, expected some but not all", updatedCount, len(shardByHost))
		}
		runRollout(0, "trial", "--waive", "downgrade")
		c.assertRestarts(listAllHosts()...)
		assertOperatorResumed(to)
	})

	c.runScenario("heal restores a deleted StatefulSet", func() {
		const host = "chi-trial-main-1-1"
		c.runKubectl("delete", "statefulset", host, "--cascade=foreground")
		c.runPlugin(0, "heal", "trial")
		c.waitForStatus("Completed")
		c.assertRestarts(host)
	})
}
