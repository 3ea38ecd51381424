package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

// commitPodTemplate suspends the operator and replaces the pod template in one write, as a GitOps commit would.
func commitPodTemplate(f *fixture.Fixture, containers ...corev1.Container) {
	const patch = `{spec: {suspend: "yes", templates: {podTemplates: [{name: server, spec: {containers: %s}}]}}}`
	text, err := json.Marshal(containers)
	f.RequireNoError(err)
	f.Patch(f.Installation, fmt.Sprintf(patch, text))
	f.WaitStatus(f.Installation, "Aborted")
}

func TestUpgradeRestartsEachHostOnceAndResumesTheOperator(t *testing.T) {
	t.Parallel()
	const latestImage = fixture.ServerRepository + "latest"
	for name, c := range map[string]struct {
		installation *operator.Installation
		image        string
	}{
		"chi/events": {operator.NewCHI("events", 2, 2), fixture.UpgradedImage},
		"chk/keeper": {operator.NewCHK("keeper", 3), "clickhouse/clickhouse-keeper:25.4.2.31"},
		// The API server defaults imagePullPolicy to Always for the tag latest, and to IfNotPresent for other tags.
		"chi/from-latest": {operator.NewCHI("from-latest", 1, 2).WithImage(latestImage), fixture.UpgradedImage},
		"chi/to-latest":   {operator.NewCHI("to-latest", 1, 2), latestImage},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, c.installation)
			// With the tag latest, the version rules use the version that the server reports, which is 18.16.
			result := f.NewFastRolloutCommand(name, "--image", c.image, "--waive=version-skew").ExpectExitCode(0)
			assert.Contains(t, result.Output, "hosts are done and healthy, after", "the operator's reconcile took")
			assert.Equal(t, "image changes in:\n"+result.Output, strings.Count(result.Output, "-> "+c.image), 1)
			f.AssertOperatorResumed()
			f.AssertRunningImage(c.image, f.Hosts()...)

			f.Patch(f.Installation, `spec: {taskID: later}`)
			f.WaitForTask("later")
			f.AssertRestarted(f.Hosts()...)

			f.Proxy.ResetCounts()
			assert.Contains(t, f.NewFastRolloutCommand(name, "--image", c.image).ExpectExitCode(0).Output, "Nothing to do")
			f.AssertNoWrites()
		})
	}
}

func TestUpgradeComparesNormalizedImageReferences(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	assert.Contains(t, f.NewFastRolloutCommand("events").ExpectExitCode(0).Output, "Nothing to do")
	result := f.NewFastRolloutCommand("events", "--image", "docker.io/"+fixture.InstalledImage).ExpectExitCode(0)
	assert.Contains(t, result.Output, "Nothing to do")
	f.AssertNoWrites()
}

func TestGitOpsCommitOfResourcesAndSidecarIsRolledAndLeftSuspended(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2).
		WithMergePatch(`metadata: {annotations: {argocd.argoproj.io/tracking-id: events}}`).
		WithPodSpec(func(pod *corev1.PodSpec) {
			pod.Containers[0].Resources.Limits = corev1.ResourceList{"cpu": resource.MustParse("4")}
			pod.Containers = append(pod.Containers, corev1.Container{Name: "backup", Image: "backup:1"})
		}))
	assert.Contains(t, f.NewUpgradeCommand().ExpectExitCode(3).Output, "Argo CD owns chi/events", "rollout prepare")
	f.AssertNoWrites()

	commitPodTemplate(f,
		corev1.Container{Name: "clickhouse", Image: fixture.InstalledImage, Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{"memory": resource.MustParse("2048Mi")},
		}},
		corev1.Container{Name: "backup", Image: "backup:2"})
	generation := f.GetResource(f.Installation).GetGeneration()
	assert.Contains(t, f.NewFastRolloutCommand("events").ExpectExitCode(0).Output,
		"requests.memory none -> 2Gi", "limits.cpu 4 -> none", "backup:1 -> backup:2", "left spec.suspend to whoever set it")
	assert.Equal(t, "generation", f.GetResource(f.Installation).GetGeneration(), generation)

	f.Patch(f.Installation, `spec: {suspend: null, taskID: merged}`)
	f.WaitForTask("merged")
	f.AssertRestarted(f.Hosts()...)
	for _, host := range f.Hosts() {
		resources := f.Pod(host).Spec.Containers[0].Resources
		assert.Equal(t, "count of limits of "+host, len(resources.Limits), 0)
		assert.Equal(t, "memory request of "+host, resources.Requests.Memory().String(), "2Gi")
	}
}

func TestUndoOfAnUnfinishedUpgradeRestartsOnlyTheUpgradedHosts(t *testing.T) {
	t.Parallel()
	for name, abort := range map[string]bool{"paused": false, "aborted": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, operator.NewCHI("events", 2, 2))
			f.NewUpgradeCommand("--pause-after-canary").ExpectExitCode(4)
			upgraded := slices.Collect(maps.Keys(f.Oracle.RestartCounts()))
			if len(upgraded) != 1 {
				t.Fatalf("upgraded %v, expected only the canary", upgraded)
			}
			if abort {
				result := f.NewPluginCommand("rollout", "abort", "events").ExpectExitCode(0)
				assert.Contains(t, result.Output, "the operator stays suspended")
			}
			f.AssertOperatorSuspended()

			f.Oracle.ResetRestarts()
			assert.Contains(t, f.NewFastRolloutCommand("undo", "events").ExpectExitCode(0).Output, "going-back")
			f.AssertRestarted(upgraded...)
			f.AssertRunningImage(fixture.InstalledImage, f.Hosts()...)
			f.AssertOperatorResumed()
			assert.Contains(t, f.NewFastRolloutCommand("events").ExpectExitCode(0).Output, "Nothing to do")
		})
	}
}

func TestUpgradeFinishesTheReconcileThatTheOperatorAborted(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 3, 2))
	f.Operator.Configure(func(s *operator.Settings) { s.AbortAtHost = 5 })
	f.SetImage(f.Installation, fixture.UpgradedImage)
	f.WaitStatus(f.Installation, "Aborted")
	f.AssertRestarted(f.Hosts()[:4]...)

	assert.Contains(t, f.NewFastRolloutCommand("events").ExpectExitCode(0).Output, "Roll out to 2 hosts")
	f.AssertRestarted(f.Hosts()...)
	f.AssertRunningImage(fixture.UpgradedImage, f.Hosts()...)
	f.AssertOperatorResumed()
}

func TestUpgradeWithWaitFalseExitsBeforeTheReconcileCompletes(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.Operator.Configure(func(s *operator.Settings) { s.BlockAtHost = 1 })
	result := f.NewUpgradeCommand("--wait=false").ExpectExitCode(0)
	assert.Contains(t, result.Output, "reconcile continues in the background")
	f.WaitStatus(f.Installation, "InProgress")
	f.Operator.Configure(func(s *operator.Settings) { s.BlockAtHost = 0 })
	f.WaitStatus(f.Installation, "Completed")
	f.AssertOperatorResumed()
	f.AssertRestarted(f.Hosts()...)
}
