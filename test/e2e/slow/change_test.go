//go:build slow

package slow

import (
	"bytes"
	"strings"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
)

func TestChangeThatIsKilledAfterAnyKindOfWriteIsResumedOrAborted(t *testing.T) {
	t.Parallel()
	const change = `spec: {configuration: {settings: {max_connections: 123}},
  templates: {podTemplates: [{name: server, spec: {containers: [{name: clickhouse, image: "` + fixture.UpgradedImage + `"}]}}]}}`
	for _, write := range []struct{ name, resource, text string }{
		{"record", "configmaps", "runner"},
		{"suspend", "clickhouseinstallations", "/spec/suspend"},
		{"manifest", "clickhouseinstallations", "max_connections"},
		{"files", "configmaps", "chop-generated-settings.xml"},
		{"template", "statefulsets", "OnDelete"},
		{"suppression", "configmaps", "-suppression/"},
		{"task ID", "clickhouseinstallations", "/spec/taskID"},
	} {
		for _, verb := range []string{"resume", "abort"} {
			t.Run(write.name+"/"+verb, func(t *testing.T) {
				t.Parallel()
				f := fixture.New(t, operator.NewCHI("events", 1, 2))
				file := f.WriteManifest(change)
				f.KillAfterWrite(f.NewFastRolloutCommand("--filename", file), func(r proxy.Request) bool {
					return !r.DryRun && r.Resource == write.resource && bytes.Contains(r.Body, []byte(write.text))
				})

				f.NewRolloutCommand(verb).ExpectExitCode(0)
				if verb == "abort" {
					assert.Equal(t, "suppressed while suspended", f.IsOperatorSuspended() && isSuppressed(f), false)
					f.WaitUntil("the operator to be idle", func() bool {
						return f.IsOperatorSuspended() || f.GetStatus(f.Installation).Status == "Completed"
					})
					f.NewFastRolloutCommand("--filename", file).ExpectExitCode(0)
				}
				f.AssertOperatorResumed()
				f.AssertRunningImage(fixture.UpgradedImage, f.Hosts()...)
				f.AssertRestarted(f.Hosts()...)
				assert.Equal(t, "suppressed at the end", isSuppressed(f), false)
			})
		}
	}
}

func isSuppressed(f *fixture.Fixture) bool {
	storage := f.NewKubectlCommand("get", "configmap", "chi-storage-events", "-o=json").ExpectExitCode(0)
	return strings.Contains(storage.Stdout, "-suppression/")
}
