package plugin

import (
	"strings"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestInvalidDiagnosisCommandsFailBeforeAnyRequest(t *testing.T) {
	for command, expected := range map[string]struct {
		exitCode int
		message  string
	}{
		"describe":                        {exitUsage, "expected one HOST"},
		"describe chi/events":             {exitUsage, "expected one HOST"},
		"describe a -o name":              {exitUsage, `no output format "name"`},
		"logs events -f -p":               {exitUsage, "--follow cannot be combined with --previous"},
		"logs events --tail -2":           {exitUsage, "expected an integer"},
		"sql events":                      {exitUsage, "-q QUERY is required"},
		"sql events -q SELECT -o yaml":    {exitUsage, "expected table, csv or json"},
		"sql events -q DROP":              {exitRefused, "pass --write"},
		"status -w -o yaml":               {exitUsage, "cannot be streamed"},
		"status -o custom-columns=NAME":   {exitUsage, "HEADER:.field"},
		"restart events --yes":            {exitUsage, "use `kubectl clickhouse rollout restart TARGET"},
		"upgrade events --image server:1": {exitUsage, "use `kubectl clickhouse rollout TARGET --image IMAGE"},
	} {
		exitCode, stderr := runWithoutKubeconfig(t, strings.Fields(command)...)
		assert.Equal(t, "exit code of "+command, exitCode, expected.exitCode)
		assert.Contains(t, stderr, expected.message)
	}
}

func TestEachCommandOfAFixGetsTheConnectionFlagsThatItAccepts(t *testing.T) {
	env := &environment{connectionFlags: []string{"--context=prod", "--sql-user=admin"}}
	assert.Equal(t, "fix",
		env.addConnectionFlags("`kubectl clickhouse describe a`, `kubectl clickhouse logs a`, `kubectl edit b`, `other`"),
		"`kubectl clickhouse describe a --context=prod --sql-user=admin`, `kubectl clickhouse logs a --context=prod`, "+
			"`kubectl edit b --context=prod`, `other`")
}

func TestStatusShowsARecentRestartAndAReadOnlyShard(t *testing.T) {
	restart := func(h *safety.Host, now time.Time) {
		h.Pod.ServerContainer.StartedAt = now.Add(-3 * time.Minute)
		h.Pod.ServerContainer.LastExit = &safety.ContainerExit{Code: 137, Reason: "OOMKilled"}
	}
	readOnly := safetytest.SetReplicaStatus(safety.ReplicaStatus{Table: "db.t", ReadOnly: true})
	var out strings.Builder
	buildStatusReport(safetytest.NewCHI(2, 2).With("a", restart).With("cd", readOnly)).printShards(&out, "db")
	assert.Matches(t, out.String(), `ReadOnly +0/2`, `Full +2/2 +1 +a \(restarted 3m ago, after exit code 137 \(OOMKilled\)\)$`)
}

func TestStatusTrackerReportsEachChangeOnce(t *testing.T) {
	var tracker statusTracker
	assertChanges := func(builder *safetytest.Builder, expected ...string) {
		t.Helper()
		var actual []string
		snapshot := &safety.Snapshot{Installations: []*safety.Installation{builder.Evaluate().Installation}}
		for _, change := range tracker.findChanges(snapshot) {
			_, line, _ := strings.Cut(change.formatLine("db"), " chi/events ")
			actual = append(actual, line)
		}
		assert.Equal(t, "changes", actual, expected)
	}
	assertChanges(safetytest.NewCHI(2), "operator Completed")
	assertChanges(safetytest.NewCHI(2))
	assertChanges(safetytest.NewCHI(2).With("b", safetytest.RemovePod),
		"b Healthy -> Missing: no pod", "main/0 Full -> Reduced: 1 of 2 healthy")
	assertChanges(safetytest.NewCHI(1), "main/0 Reduced -> Full: 1 of 1 healthy", "b Missing -> Removed")
}
