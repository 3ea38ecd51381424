package plugin

import (
	"strings"
	"testing"
	"time"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func formatError(err error) string {
	streams, _, _, stderr := genericiooptions.NewTestIOStreams()
	(&environment{IOStreams: streams}).reportError(nil, err)
	return stderr.String()
}

func TestFailedUpgradeOffersAnotherImageAndUndoBeforeResume(t *testing.T) {
	installation := safetytest.NewCHI(2).Evaluate().Installation
	r := &record.Rollout{
		Kind: record.Upgrade, Hosts: []record.Host{{Name: "a", Phase: record.Failed}},
		Changes: []record.Change{{From: safetytest.NewContainers("25.3"), To: safetytest.NewContainers("25.typo")}},
	}
	halted := &rollout.StoppedError{State: record.Halted, Reason: "a failed"}
	err := new(environment).withFailureHint(t.Context(), halted, scope{target: installation.Ref}, installation, r)
	assert.Equal(t, "output", strings.Split(formatError(err), "\n"), []string{
		"error: rollout Halted: a failed",
		"For the cause: kubectl clickhouse describe a -n db",
		"To correct the image: kubectl clickhouse rollout chi/events --image IMAGE -n db",
		"To go back: kubectl clickhouse rollout undo chi/events -n db",
		"To resume: kubectl clickhouse rollout resume chi/events -n db",
		"",
	})
}

func TestPausedRolloutIsNotPrintedAsAnError(t *testing.T) {
	paused := &rollout.StoppedError{State: record.Paused, Reason: "canary a is done"}
	assert.Equal(t, "output", formatError(paused), "rollout Paused: canary a is done\n")
}

func TestReplacedRolloutIsNotShownAsAborted(t *testing.T) {
	for reason, expected := range map[string]string{"replaced by rollout 2": "is Replaced", "by ada": "is Aborted"} {
		r := &record.Rollout{State: record.Aborted, Reason: reason}
		assert.Contains(t, newRolloutReport(r, time.Now(), false).formatSummary(), expected)
	}
}
