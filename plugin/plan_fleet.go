package plugin

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// maxDetailedPlans is the number of installations above which their plans are printed as one summary.
const maxDetailedPlans = 5

// printPlans prints the plan of each installation, or a summary of many.
func (o *rolloutOptions) printPlans(sequence *rollout.Sequence) error {
	if len(sequence.Entries) > maxDetailedPlans && o.output.printer == nil && !o.output.isWide() {
		o.printFleetPlan(sequence)
		return nil
	}
	for _, entry := range sequence.Entries {
		if entry.Plan == nil && o.output.printer == nil && (len(sequence.Entries) > 1 || o.isNodeDrain()) {
			printLine(o.Out, "%s in namespace %s: %s.", entry.Ref, entry.Ref.Namespace, describeAction(entry))
		} else if err := o.printPlan(entry.Session, entry.Plan); err != nil {
			return err
		}
	}
	return nil
}

func (o *rolloutOptions) isNodeDrain() bool { return len(o.request.Selector.DrainedNodes) > 0 }

// printPlanObject prints report with the printer of -o, or as a line of a run's JSON stream.
func (o *rolloutOptions) printPlanObject(report any) error {
	if o.request.DryRun {
		return o.output.printReport(o.Out, report)
	}
	return printJSONLine(o.Out, report)
}

// printFleetPlan prints one row for each installation, and each difference and finding once.
func (o *rolloutOptions) printFleetPlan(sequence *rollout.Sequence) {
	planned := sequence.ListPlannedEntries()
	printLine(o.Out, "%s (context %s)", describeFleet(planned), o.describeContext())
	printLine(o.Out, "One installation at a time, until one fails. -o wide shows each plan.")
	table := [][]string{{"  #", "NAMESPACE", "INSTALLATION", "HOSTS", "ACTION"}}
	for _, entry := range sequence.Entries {
		index, hostCount := "", 0
		if entry.Plan != nil {
			index, hostCount = strconv.Itoa(slices.Index(planned, entry)+1), len(entry.Plan.Entries)
		}
		table = append(table, []string{
			"  " + index, entry.Ref.Namespace, entry.Ref.String(), strconv.Itoa(hostCount), describeAction(entry),
		})
	}
	fmt.Fprintln(o.Out)
	printTable(o.Out, table)
	fmt.Fprintln(o.Out)
	for _, difference := range mergeDifferences(planned) {
		printDifference(o.Out, difference)
	}
	printFindings(o.Out, mergeFindings(planned), false)
	fmt.Fprintln(o.Out)
}

func describeFleet(planned []*rollout.SequenceEntry) string {
	hostCount := 0
	for _, entry := range planned {
		hostCount += len(entry.Plan.Entries)
	}
	return fmt.Sprintf("Restart %s of %s", formatCount(hostCount, "host"), formatCount(len(planned), "installation"))
}

func describeAction(entry *rollout.SequenceEntry) string {
	if entry.Finished != nil {
		return "skipped; an earlier run of this command finished it at " + entry.Finished.Ended.UTC().Format(time.RFC3339)
	}
	if entry.Plan == nil {
		return "nothing to do"
	}
	r := entry.Plan.Rollout
	words := []string{string(r.Kind)}
	if entry.Plan.Resumed {
		words = []string{"resume", string(r.Kind), strconv.Itoa(r.Number)}
	}
	return strings.Join(append(words, r.Settings.WaiverFlags()...), " ")
}

func mergeDifferences(planned []*rollout.SequenceEntry) []rollout.Difference {
	var merged []rollout.Difference
	for _, entry := range planned {
		for _, difference := range entry.Plan.Differences {
			index := slices.IndexFunc(merged, func(d rollout.Difference) bool { return d.Change == difference.Change })
			if index < 0 {
				merged = append(merged, difference)
			} else {
				merged[index].Hosts = slices.Concat(merged[index].Hosts, difference.Hosts)
			}
		}
	}
	return merged
}

// mergeFindings lists installations in place of hosts, whose names are not unique across namespaces.
func mergeFindings(planned []*rollout.SequenceEntry) []safety.Finding {
	var merged []safety.Finding
	for _, entry := range planned {
		for _, finding := range entry.Plan.Findings {
			index := slices.IndexFunc(merged, func(f safety.Finding) bool {
				return f.Severity == finding.Severity && f.Name == finding.Name && f.Message == finding.Message
			})
			if index < 0 {
				index, finding.Hosts = len(merged), nil
				merged = append(merged, finding)
			}
			merged[index].Hosts = append(merged[index].Hosts, entry.Ref.Namespace+"/"+entry.Ref.String())
		}
	}
	return safety.SortFindings(merged)
}
