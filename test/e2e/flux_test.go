package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

// removeKubectlFields has the effect of a Flux apply on spec.suspend: Flux adopts the fields of each
// manager whose name begins with "kubectl", and the API server then removes those that Git lacks.
func removeKubectlFields(f *fixture.Fixture) {
	for _, entry := range f.GetResource(f.Installation).GetManagedFields() {
		fields, err := json.Marshal(entry.FieldsV1)
		f.RequireNoError(err)
		if strings.HasPrefix(entry.Manager, "kubectl") && strings.Contains(string(fields), `"f:suspend"`) {
			f.Patch(f.Installation, `spec: {suspend: null}`)
		}
	}
}

func TestFluxApplyDuringAnUpgradeLeavesTheOperatorSuspended(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	f.NewUpgradeCommand("--pause-after-canary").ExpectExitCode(4)

	removeKubectlFields(f)
	if !f.IsOperatorSuspended() {
		t.Fatal("spec.suspend was removed, so the operator restarts the remaining host with no check")
	}
	f.NewFastRolloutCommand("resume", "events").ExpectExitCode(0)
	f.AssertOperatorResumed()
	f.AssertRestarted(f.Hosts()...)
}
