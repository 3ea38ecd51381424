package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

// newRecipeCommand returns a shell that runs the first sh block after heading in a page of docs.
func newRecipeCommand(f *fixture.Fixture, page, heading string) *testenv.Command {
	text, err := os.ReadFile(filepath.Join(f.GetManifestPath(""), "..", page))
	f.RequireNoError(err)
	_, section, _ := strings.Cut(string(text), heading+"\n")
	_, block, _ := strings.Cut(section, "```sh\n")
	script, _, isFound := strings.Cut(block, "```")
	if !isFound {
		f.RequireNoError(fmt.Errorf("%s has no sh block after %q", page, heading))
	}
	command := f.NewKubectlCommand().WithEnv("PATH=" + f.BinDirectory() + ":/usr/bin:/bin")
	command.Path, command.Args = "/bin/sh", []string{"sh", "-c", script}
	return command
}

// finishJob sets the status that the Job controller sets once the Job's pod has exited with exitCode.
func finishJob(t *testing.T, f *fixture.Fixture, name string, exitCode int) {
	jobs, now := f.Client.BatchV1().Jobs(f.Namespace), metav1.Now()
	job, err := jobs.Get(t.Context(), name, metav1.GetOptions{})
	f.RequireNoError(err)
	job.Status = batchv1.JobStatus{StartTime: &now, Failed: 1}
	conditions := []batchv1.JobConditionType{batchv1.JobFailureTarget, batchv1.JobFailed}
	if exitCode == 0 {
		job.Status = batchv1.JobStatus{StartTime: &now, CompletionTime: &now, Succeeded: 1}
		conditions = []batchv1.JobConditionType{batchv1.JobSuccessCriteriaMet, batchv1.JobComplete}
	}
	for _, condition := range conditions {
		job.Status.Conditions = append(job.Status.Conditions,
			batchv1.JobCondition{Type: condition, Status: corev1.ConditionTrue})
	}
	_, err = jobs.UpdateStatus(t.Context(), job, metav1.UpdateOptions{})
	f.RequireNoError(err)
}

func TestJobRecipeReportsTheOutcomeOfItsOwnJob(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	runRecipe := func(jobFlags ...string) int {
		command := newRecipeCommand(f, "permissions.md", "## A rollout as a Job")
		command.Dir = filepath.Join(f.GetManifestPath(""), "..", "..")
		recipe := command.Start()
		recipe.WaitOutput("job.batch/clickhouse-rollout (created|unchanged)")
		args := append(f.ReadManifestArgs("rollout-job.yaml"), "--settle=0s", "--soak=0s")
		finishJob(t, f, "clickhouse-rollout", f.NewPluginCommand(append(args, jobFlags...)...).Run().ExitCode)
		return recipe.Wait().ExitCode
	}
	assert.Equal(t, "exit code after a rollout", runRecipe(), 0)
	f.AssertAllRestartedAndInService()
	// The previous rollout is Done, and the previous Job is Complete.
	assert.Equal(t, "exit code after a refused downgrade", runRecipe("--image=clickhouse/clickhouse-server:24.8"), 1)
}
