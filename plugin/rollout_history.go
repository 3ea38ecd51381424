package plugin

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

type historyOptions struct {
	*environment
	output   outputFlags
	revision int
	fleet    fleetFlags
}

// historyReport is the output of `rollout history -o json`, oldest first.
type historyReport struct {
	metav1.TypeMeta `json:",inline"`
	Rollouts        []*rolloutReport   `json:"rollouts"`
	Repairs         []auditEntryReport `json:"repairs,omitempty"` // the healer's restarts
}

func newHistoryCommand(env *environment) *cobra.Command {
	o := &historyOptions{environment: env}
	cmd := &cobra.Command{
		Use:   "history (TARGET... | -l SELECTOR | -A)",
		Short: "List past rollouts, with their users, reasons and settings, and the healer's restarts",
		Example: `  kubectl clickhouse rollout history events
  kubectl clickhouse rollout history events --revision 1
  kubectl clickhouse rollout history -A`,
		Args: o.checkArgs, ValidArgsFunction: env.completeTarget,
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), args) },
	}
	cmd.Flags().Func("revision", "Show each host of the rollout with this `number`", parseInto(&o.revision, parseCount))
	o.fleet.addFlags(cmd)
	o.output.addFlags(cmd)
	return cmd
}

func (o *historyOptions) run(ctx context.Context, args []string) error {
	if err := o.output.complete(); err != nil {
		return err
	}
	s, err := o.resolveFleet(ctx, args, o.fleet)
	if err != nil {
		return err
	}
	if s.target == (safety.Ref{}) {
		return o.printFleetHistory(ctx, s)
	}
	reader := &record.StatusReader{Store: s.newRecordStore()}
	if _, err := reader.ReadCurrent(ctx); err != nil {
		return err
	}
	report := &historyReport{TypeMeta: newTypeMeta("History"), Rollouts: o.listReports(reader.Record, s.client.Now())}
	if o.revision == 0 {
		report.Repairs = newAuditReports(reader.Record.Repairs)
	}
	auditRows := appendAuditRows(nil, "healer", report.Repairs)
	switch {
	case len(report.Rollouts) == 0 && o.revision != 0:
		return fmt.Errorf("the history of %s has no rollout %d", s.target, o.revision)
	case o.output.printer != nil:
		return o.output.printReport(o.Out, report)
	case len(report.Rollouts) == 0:
		printLine(o.ErrOut, "%s has no recorded rollout.", s.target)
		printAuditTable(o.Out, auditRows)
		return nil
	}

	table := [][]string{newHistoryHeader()}
	for _, r := range report.Rollouts {
		auditRows = appendAuditRows(auditRows, strconv.Itoa(r.Number), r.Log)
		table = append(table, formatHistoryRow(r))
	}
	printTable(o.Out, table)
	printAuditTable(o.Out, auditRows)
	if o.revision != 0 || o.output.isWide() {
		for _, r := range report.Rollouts {
			o.printHosts(r)
		}
	}
	return nil
}

// listReports returns the rollouts that --revision selects, oldest first.
func (o *historyOptions) listReports(stored *record.Record, now time.Time) []*rolloutReport {
	reports := []*rolloutReport{}
	for _, r := range slices.Backward(stored.Rollouts()) {
		if o.revision == 0 || r.Number == o.revision {
			reports = append(reports, newRolloutReport(r, now, true))
		}
	}
	return reports
}

func newHistoryHeader() []string {
	return []string{"REVISION", "TYPE", "STATE", "STARTED", "TOOK", "HOSTS", "BY", "WHAT"}
}

func formatHistoryRow(r *rolloutReport) []string {
	changes := slices.Concat(r.Changes, []string{r.Selection}, r.Waived)
	changes = slices.DeleteFunc(changes, func(s string) bool { return s == "" })
	return []string{
		strconv.Itoa(r.Number), string(r.Type), string(r.getDisplayState()),
		formatTimestamp(r.Started), formatElapsed(r.Started, r.Ended),
		fmt.Sprintf("%d/%d", r.Done, r.Total), strings.Join(slices.Compact(r.By), ", "), strings.Join(changes, "; "),
	}
}

func (o *historyOptions) printHosts(r *rolloutReport) {
	fmt.Fprintln(o.Out)
	printLine(o.Out, "%s", r.formatSummary())
	if len(r.Hosts) < r.Total {
		printLine(o.Out, "Its per-host times were dropped to keep the record small.")
		return
	}
	table := [][]string{{"HOST", "PHASE", "STARTED", "TOOK", "NOTE"}}
	for _, h := range r.Hosts {
		table = append(table, []string{
			h.Name, h.Phase, formatTimestamp(h.Started), formatElapsed(h.Started, h.Ended), h.Message,
		})
	}
	printTable(o.Out, table)
}

func formatTimestamp(t *metav1.Time) string {
	if t == nil {
		return "-"
	}
	return t.UTC().Format(time.RFC3339)
}

func formatElapsed(from, to *metav1.Time) string {
	if from == nil || to == nil {
		return "-"
	}
	return formatAge(from.Time, to.Time)
}
