package safety_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// assertFindings compares findings in the form "severity name hosts". The first must contain substring.
func assertFindings(t *testing.T, findings []Finding, substring string, expected ...string) {
	t.Helper()
	var actual []string
	for _, f := range findings {
		actual = append(actual, strings.TrimSpace(fmt.Sprintf("%s %s %s", f.Severity, f.Name, strings.Join(f.Hosts, ""))))
	}
	assert.Equal(t, "findings", actual, expected, cmpopts.EquateEmpty())
	if len(findings) > 0 {
		assert.Contains(t, findings[0].Message+"; "+findings[0].Fix, substring)
	}
}

func TestCheckRestartReportsEachFindingOnceWithItsFix(t *testing.T) {
	shortenGracePeriod := func(h *Host, _ time.Time) { h.StatefulSet.GracePeriod = 30 * time.Second }
	removeGrant := func(h *Host, _ time.Time) { h.ProbeResult.MissingGrants = []string{"SYSTEM FLUSH"} }
	newOperator := func(version string) Operator { return Operator{Status: Completed, Version: version} }
	for _, c := range []struct {
		name                string
		given               *Builder
		expected, substring string
	}{
		{"no fault", NewCHI(2, 2).WithKeeper(NewCHK(3)), "", ""},
		{
			"short probe", NewCHI(2).WithAll(SetRestartProbe("liveness", 90*time.Second)), "warning short-probe ab",
			"over 1m30s to load; give the pod template a startupProbe",
		},
		{"long probe", NewCHI(2).WithAll(SetRestartProbe("startup", 5*time.Minute)), "", ""},
		{"short grace", NewCHI(2).With("b", shortenGracePeriod), "warning short-grace b", "terminationGracePeriodSeconds"},
		{
			"Keeper starts and stops quickly", NewCHK(3).WithAll(shortenGracePeriod, SetRestartProbe("liveness", time.Minute)),
			"", "",
		},
		{"replicas on one node", NewCHI(2, 2).With("ab", SetNode("n1")), "warning shared-node ab", "anti-affinity"},
		{"shards on one node", NewCHI(2, 2).With("ac", SetNode("n1")), "", ""},
		{
			"local tables", NewCHI(2).WithAll(AddTable("x", "MergeTree"), AddTable("y", "TinyLog")), "warning not-replicated ab",
			"db.x, db.y",
		},
		{
			"tables that store nothing", NewCHI(2).WithAll(AddTable("x", "Distributed"), AddTable("y", "SharedMergeTree")), "",
			"",
		},
		{"missing grant", NewCHI(2).WithAll(removeGrant), "warning sql-grant ab", "GRANT SYSTEM FLUSH ON *.*"},
		{
			"spec.restart", NewCHI(2).WithOperator(Operator{RestartRequested: true}), "warning restart-set",
			"remove spec.restart",
		},
		{"pod status only", NewCHI(2).WithHealthSource(FromPodStatus), "warning probe-pod", "drop --probe pod"},
		{
			"operator does not drain", NewCHI(2).WithOperator(newOperator("0.27.2")), "warning operator-version",
			"upgrade it to 0.27.3",
		},
		{"operator fixed", NewCHI(2).WithOperator(newOperator("0.27.3")), "", ""},
		{
			"operator ignores suspend", NewCHI(2).WithOperator(newOperator("0.24.3")),
			"warning operator-version", "spec.suspend",
		},
		{"operator ignores quorum", NewCHK(3).WithOperator(newOperator("0.27.3")), "warning operator-version", "quorum"},
		{
			"Keeper has no headroom", NewCHI(2).WithKeeper(NewCHK(3).With("c", RemovePod)), "warning keeper-headroom",
			"chk/keeper loses quorum",
		},
		{
			"unsupported",
			NewCHI().WithInstallation(func(installation *Installation) { installation.Unsupported = "is too old" }),
			"blocker unsupported", "too old",
		},
		{"a permanent denial", NewCHI(2).WithAll(RemoveVolumes), "blocker cannot-return ab", "dataVolumeClaimTemplate"},
		{"no quorum", NewCHI(2).WithKeeper(NewCHK(3).WithAll(RemovePod)), "blocker keeper-down ab", "describe a"},
		{"an indeterminate denial", NewCHI(2).With("a", StartBackup), "hold backup ab", "let it finish"},
		{
			"a transient denial", NewCHI(2).With("b", StartNewPod, RespondToProbe, MarkReady), "delay last-replica a",
			"settling",
		},
		{
			"a waived denial", NewCHI(2).WithAll(RemoveVolumes).WithWaiver(CannotReturn, ""), "warning cannot-return ab",
			"waived: its data",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			expected := slices.DeleteFunc([]string{c.expected}, func(s string) bool { return s == "" })
			assertFindings(t, CheckRestart(c.given.Evaluate().Installation, c.given.Policy), c.substring, expected...)
		})
	}
}

func TestFindingsAreSortedBySeverity(t *testing.T) {
	builder := NewCHI(2, 2, 1).With("a", StartBackup).With("c", SetLoadJobs(1)).With("d", SetNode("node-c")).
		With("e", RemoveStatefulSet, RemovePod).With("b", RemoveVolumes)
	assertFindings(t, CheckRestart(builder.Evaluate().Installation, builder.Policy), "PersistentVolumeClaim",
		"blocker cannot-return b", "hold backup abcd", "hold cannot-return e",
		"delay last-replica d", "delay starting c", "warning shared-node cd")
}

func TestCheckHostWarnsAboutImageChanges(t *testing.T) {
	for _, c := range []struct {
		name      string
		given     *Builder
		substring string
		expected  []string
	}{
		{"a full release", NewCHI(2).UpgradeTo("25.4.1.1"), "", nil},
		{"the same floating tag", NewCHI(2).WithAll(SetImageTag("25.3")).UpgradeTo("25.3"), "", nil},
		{"a floating tag with a digest", NewCHI(2).UpgradeTo("25.4" + digest), "", nil},
		{"a floating tag", NewCHI(2).UpgradeTo("25.4"), "different builds", []string{"warning floating-tag"}},
		{"no release", NewCHI(2).UpgradeTo("latest"), "cannot be ruled out", []string{"warning unknown-version"}},
		{"a new format", NewCHI(2).UpgradeTo("25.8.1.1"), "see ClickHouse#84171", []string{"warning format-change"}},
		{"an undo", NewCHI(2).UndoTo("25.2.1.1"), "25.2.1.1 may be unable to read", []string{"warning going-back a"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			var findings Findings
			findings.CheckHost(c.given.NewRequest("a"))
			assertFindings(t, findings.Sorted(), c.substring, c.expected...)
		})
	}
}

func TestLongListsAreTruncated(t *testing.T) {
	for names, expected := range map[string]string{"a": "a", "abcd": "a, b, c, d", "abcde": "a, b, c and 2 more"} {
		assert.Equal(t, names, FormatTruncatedList(strings.Split(names, "")), expected)
	}
}
