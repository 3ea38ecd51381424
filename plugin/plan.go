package plugin

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/aymanbagabas/go-udiff"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// planReport is the output of `--dry-run -o json`, and the first line of a run's JSON stream.
type planReport struct {
	metav1.TypeMeta `json:",inline"`
	Context         string               `json:"context"`
	Installation    safety.Ref           `json:"installation"`
	Rollout         *rolloutReport       `json:"rollout,omitempty"` // absent if there is nothing to do
	Resumed         bool                 `json:"resumed"`
	Digest          string               `json:"digest"`
	EstimateSeconds *int                 `json:"estimateSeconds,omitempty"` // absent without history
	Steps           []rollout.PlanEntry  `json:"steps"`
	Differences     []rollout.Difference `json:"differences,omitempty"`
	Findings        []safety.Finding     `json:"findings,omitempty"`
}

// printPlan prints a plan, which is nil if there is nothing to do.
func (o *rolloutOptions) printPlan(session *rollout.Session, plan *rollout.Plan) error {
	report := &planReport{
		TypeMeta: newTypeMeta("Plan"), Context: o.describeContext(), Installation: session.Ref, Steps: []rollout.PlanEntry{},
	}
	report.Digest = session.IdentifyPlan(plan).Digest
	if plan != nil && plan.HasEstimate {
		report.EstimateSeconds = new(int(plan.Estimate.Round(time.Second).Seconds()))
	}
	if plan != nil {
		report.Rollout = newRolloutReport(plan.Rollout, plan.Rollout.Started, false)
		if o.request.DryRun {
			report.Rollout.State, report.Rollout.ETASeconds = plannedState, nil
		}
		report.Steps = append(report.Steps, plan.Entries...)
		report.Resumed, report.Differences, report.Findings = plan.Resumed, plan.Differences, plan.Findings
	}
	switch {
	case o.output.printer != nil:
		return o.printPlanObject(report)
	case plan == nil && o.request.Kind == record.Restart:
		printLine(o.Out, "Nothing to do: every selected host of %s started after the --started-before time.", session.Ref)
	case plan == nil:
		printLine(o.Out, "Nothing to do: the selected hosts of %s match its spec.", session.Ref)
		installation := session.Observer.Installation(session.Ref)
		if installation != nil && len(installation.Operator.PendingEdits) > 0 {
			printLine(o.Out, "The operator has yet to reconcile: %s.",
				strings.Join(installation.Operator.PendingEdits, "; "))
		}
	default:
		report.printTable(o.Out, plan, o.request.DryRun || o.output.isWide(), o.output.isWide())
	}
	return nil
}

func (p *planReport) printTable(out io.Writer, plan *rollout.Plan, allHosts, allFindings bool) {
	const maxHosts = 12
	r := plan.Rollout
	verbs := map[record.Kind]string{record.Restart: "Restart", record.Upgrade: "Roll out to", record.Undo: "Roll back"}
	verb := verbs[r.Kind]
	if p.Resumed {
		verb = fmt.Sprintf("Resume %s %d, with", r.Kind, r.Number)
	}
	printLine(out, "%s %s of %s (namespace %s, context %s)",
		verb, formatCount(len(p.Steps), "host"), p.Installation, p.Installation.Namespace, p.Context)
	printLine(out, "%s", describeConcurrency(r, len(p.Steps)))
	if waived := r.Settings.WaiverFlags(); len(waived) > 0 {
		printLine(out, "Waived: %s", strings.Join(waived, " "))
	}
	if flags := r.CheckFlags(); len(flags) > 0 {
		printLine(out, "Settings: %s", strings.Join(flags, " "))
	}
	if change := plan.StoppedChange; change != nil {
		printLine(out, "Each host keeps the template that it runs, and %s %d stays %s.",
			change.Kind, change.Number, change.State)
	}
	if len(p.Steps) > 0 {
		printLine(out, "%s", describeEstimate(plan))
	}
	if len(p.Differences) > 0 {
		fmt.Fprintln(out)
	}
	for _, d := range p.Differences {
		printDifference(out, d)
	}

	table := [][]string{{"  #", "HOST", "SHARD", "STATE", "REASON", "WAITS FOR"}}
	for i, entry := range p.Steps {
		if i == maxHosts && !allHosts {
			table = append(table, []string{"", fmt.Sprintf("and %d more", len(p.Steps)-i), "", "", "", ""})
			break
		}
		table = append(table, []string{
			"  " + strconv.Itoa(i+1), entry.Host, entry.Shard, string(entry.State), entry.Reason, entry.BlockedBy,
		})
	}
	if len(p.Steps) > 0 {
		fmt.Fprintln(out)
		printTable(out, table)
	}
	if len(p.Findings) > 0 {
		fmt.Fprintln(out)
		printFindings(out, p.Findings, allFindings)
	}
	fmt.Fprintln(out)
}

// printDifference prints a short difference on one line, and any other as a diff.
func printDifference(out io.Writer, d rollout.Difference) {
	const maxLineLength = 100
	if d.Subject == "" || len(d.Change) <= maxLineLength && !strings.Contains(d.Change, "\n") {
		printLine(out, "  %s", d.Change)
	} else {
		printLine(out, "  %s", d.Subject)
		for line := range strings.Lines(udiff.Unified("", "", endLine(d.From), endLine(d.To))) {
			if line != "--- \n" && line != "+++ \n" {
				printLine(out, "    %s", strings.TrimRight(line, "\r\n"))
			}
		}
	}
	if len(d.Hosts) > 0 {
		printLine(out, "    on %s", safety.FormatTruncatedList(d.Hosts))
	}
	if d.Effect != "" {
		printLine(out, "    It %s.", d.Effect)
	}
}

// endLine terminates the last line of text, if it has any.
func endLine(text string) string {
	if text == "" {
		return ""
	}
	return strings.TrimSuffix(text, "\n") + "\n"
}

func describeConcurrency(r *record.Rollout, hostCount int) string {
	description := fmt.Sprintf("Up to %d at once", r.MaxUnavailable)
	switch {
	case hostCount == 0:
		return "No host needs a restart; the operator will be resumed."
	case r.QuorumRecovery:
		return "There is no quorum: the members that are down are replaced together, and those that respond are not stopped."
	case r.MaxUnavailable == 1:
		description = "One at a time"
	}
	switch {
	case !r.Soaked && r.Settings.Soak > 0:
		description += fmt.Sprintf(", after a canary has soaked for %s", r.Settings.Soak)
	case !r.Soaked && r.MaxUnavailable > 1:
		description += ", after a canary"
	}
	if r.Kind != record.Restart {
		description += "; the operator is suspended meanwhile"
	}
	return description + "."
}
