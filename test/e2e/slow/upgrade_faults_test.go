//go:build slow

package slow

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/oracle"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

func TestUpgradeIsRefusedByACRDThatDropsSuspend(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2), testenv.WithDedicatedCluster())
	const (
		schemaless = `{"type":"object","x-kubernetes-preserve-unknown-fields":true}`
		patch      = `[{"op":"add","path":"/spec/versions/0/schema/openAPIV3Schema/properties","value":{"spec":{
			"type":"object",
			"properties":{"configuration":` + schemaless + `,"defaults":` + schemaless + `,"templates":` + schemaless + `}}}}]`
	)
	definitions := f.Dynamic.Resource(schema.GroupVersionResource{
		Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions",
	})
	name := f.Installation.Kind.Resource.GroupResource().String()
	_, err := definitions.Patch(t.Context(), name, types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
	f.RequireNoError(err)
	f.WaitUntil("the new schema", func() bool {
		dryRun := f.NewKubectlCommand("patch", "chi/events", "--type=merge", "--dry-run=server",
			"-o=jsonpath={.spec.suspend}", `-p={"spec":{"suspend":"yes"}}`).Run()
		return dryRun.ExitCode == 0 && dryRun.Stdout == ""
	})

	f.Proxy.ResetCounts()
	assert.Contains(t, f.NewUpgradeCommand().ExpectExitCode(3).Output, "the installed CRD has no spec.suspend")
	f.AssertNoWrites()

	// Suspending the operator repeats the dry run, so an outage during the plan's dry run does not bypass the check.
	f.Proxy.AddRequestHook(proxy.FailMatching(func(r proxy.Request) bool {
		return r.DryRun && f.Proxy.Counts().Writes == 0
	}, proxy.Unavailable))
	assert.Contains(t, f.NewUpgradeCommand().ExpectExitCode(1).Output, "the installed CRD has no spec.suspend")
	assert.Equal(t, "generation", f.GetResource(f.Installation).GetGeneration(), 1)
	f.AssertRestarted()
}

// killUpgradeAfterWrite runs an upgrade, and kills it when the API server has applied its nth write, not counting
// Events and Leases. It returns the count of those writes, which is less than n if the run completed.
func killUpgradeAfterWrite(f *fixture.Fixture, n int) int {
	var writes atomic.Int64
	started := make(chan *testenv.RunningCommand, 1)
	defer f.Proxy.AddResponseHook(func(r proxy.Request, _ int) {
		if r.IsWrite() && r.Resource != "events" && r.Resource != "leases" && writes.Add(1) == int64(n) {
			(<-started).Kill()
		}
	})()
	run := f.NewUpgradeCommand().Start()
	started <- run
	run.Wait()
	return int(writes.Load())
}

func TestUpgradeSurvivesAKillAfterEveryWrite(t *testing.T) {
	t.Parallel()
	writeCount := killUpgradeAfterWrite(fixture.New(t, operator.NewCHI("events", 1, 2)), 0)
	if writeCount < 12 {
		t.Fatalf("an upgrade of two hosts made %d writes, expected at least 12", writeCount)
	}
	for n := 1; n <= writeCount; n++ {
		for _, verb := range []string{"resume", "abort"} {
			t.Run(fmt.Sprint(verb, " after ", n), func(t *testing.T) {
				t.Parallel()
				f := fixture.New(t, operator.NewCHI("events", 1, 2))
				killUpgradeAfterWrite(f, n)
				// Other tests cover the 20s wait for a killed run's Lease.
				leases := f.Client.CoordinationV1().Leases(f.Namespace)
				f.RequireNoError(leases.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))

				result := f.NewRolloutCommand(verb).Run()
				// There is nothing to resume or abort before the rollout is recorded, and after its end is.
				if result.ExitCode != 0 && (result.ExitCode != 3 || !strings.Contains(result.Output, "has no ")) {
					t.Fatalf("exit code %d, expected 0:\n%s", result.ExitCode, result.Output)
				}
				assert.Empty(t, "violations after:\n"+result.Output, f.ListViolations())
				if verb == "resume" && len(f.Oracle.Restarts()) == 0 { // the first writes precede the record
					f.NewUpgradeCommand().ExpectExitCode(0)
				}
				if verb == "resume" {
					if result.ExitCode != 0 {
						f.NewUpgradeCommand().ExpectExitCode(0)
					}
					f.AssertRestarted(f.Hosts()...)
					f.AssertRunningImage(fixture.UpgradedImage, f.Hosts()...)
					f.AssertOperatorResumed()
				}
			})
		}
	}
}

func TestResumeNeverRevertsAHostThatMayHaveRunTheNewVersion(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	canary := f.Host(0, 0)
	f.AllowLeftOutOfService(canary)
	f.Behaviors.EditHost(canary, func(b *testenv.HostBehavior) { b.CreateDuration = time.Hour })
	run := f.NewUpgradeCommand().Start()
	run.WaitOutput("deleted its pod")
	run.Kill()

	// While no run observes the host, the new version runs, and then its next pod cannot pull the image.
	f.Behaviors.EditHost(canary, func(b *testenv.HostBehavior) { b.CreateDuration = 0 })
	f.WaitPod(canary, "the new version", func(pod *corev1.Pod) bool {
		return pod.Spec.Containers[0].Image == fixture.UpgradedImage && oracle.IsReady(pod)
	})
	f.Behaviors.EditHost(canary, func(b *testenv.HostBehavior) { b.FailImagePull = true })
	f.DeletePod(canary)

	result := f.NewFastRolloutCommand("resume", "events").ExpectExitCode(4)
	assert.Contains(t, result.Output, canary+" failed", "cannot pull")
	assert.Equal(t, "template image", f.GetTemplateImage(canary), fixture.UpgradedImage)
}
