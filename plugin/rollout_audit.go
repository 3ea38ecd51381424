package plugin

import (
	"io"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
)

// auditEntryReport is the JSON form of a record.AuditEntry.
type auditEntryReport struct {
	Time       *metav1.Time       `json:"time"`
	Action     record.AuditAction `json:"action"`
	By         string             `json:"by,omitempty"`
	Reason     string             `json:"reason,omitempty"`
	Flags      []string           `json:"flags,omitempty"`
	StopReason record.StopReason  `json:"stopReason,omitempty"`
	Message    string             `json:"message,omitempty"`
}

func newAuditReports(log record.AuditLog) []auditEntryReport {
	var reports []auditEntryReport
	for _, e := range log {
		reports = append(reports,
			auditEntryReport{newTimestamp(e.Time), e.Action, e.Actor, e.Reason, e.Flags, e.StopReason, e.Message})
	}
	return reports
}

// appendAuditRows adds a row to table for each of entries.
func appendAuditRows(table [][]string, revision string, entries []auditEntryReport) [][]string {
	for _, e := range entries {
		details := slices.Concat([]string{string(e.StopReason), e.Message}, []string{strings.Join(e.Flags, " ")})
		details = slices.DeleteFunc(details, func(s string) bool { return s == "" })
		table = append(table, []string{
			formatTimestamp(e.Time), revision, string(e.Action), e.By, e.Reason, strings.Join(details, ": "),
		})
	}
	return table
}

// printAuditTable prints rows from appendAuditRows in order of time, after an empty line.
func printAuditTable(out io.Writer, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	slices.SortStableFunc(rows, func(a, b []string) int { return strings.Compare(a[0], b[0]) })
	printLine(out, "")
	printTable(out, append([][]string{{"TIME", "REVISION", "ACTION", "BY", "REASON", "DETAILS"}}, rows...))
}
