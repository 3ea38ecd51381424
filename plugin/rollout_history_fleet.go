package plugin

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// fleetHistoryReport is the output of `rollout history -o json` for several TARGETs, -l or -A.
type fleetHistoryReport struct {
	metav1.TypeMeta `json:",inline"`
	Installations   []installationHistory `json:"installations"`
}

type installationHistory struct {
	safety.Ref `json:",inline"`
	Rollouts   []*rolloutReport `json:"rollouts"`
}

func (o *historyOptions) checkArgs(cmd *cobra.Command, args []string) error {
	if o.revision != 0 && (o.fleet.isSet() || len(splitTargets(args)) > 1) {
		return rollout.NewUsageError("--revision requires one TARGET")
	}
	if o.fleet.isSet() {
		return nil
	}
	return requireTarget(cmd, args)
}

// printFleetHistory prints every readable record of s, and then returns the errors of the others.
func (o *historyOptions) printFleetHistory(ctx context.Context, s scope) error {
	refs, err := s.listRefs(ctx)
	if err != nil {
		return err
	}
	records, err := record.List(ctx, s.client, s.namespace)
	if err != nil {
		return err
	}
	report := &fleetHistoryReport{TypeMeta: newTypeMeta("HistoryList"), Installations: []installationHistory{}}
	var errs []error
	for _, ref := range refs {
		stored, exists := records[ref]
		if !exists {
			stored.Record = new(record.Record)
		}
		if stored.Err != nil {
			errs = append(errs, stored.Err)
			continue
		}
		history := installationHistory{ref, o.listReports(stored.Record, s.client.Now())}
		report.Installations = append(report.Installations, history)
	}
	return errors.Join(append(errs, o.printFleetReport(report))...)
}

func (o *historyOptions) printFleetReport(report *fleetHistoryReport) error {
	if o.output.printer != nil {
		return o.output.printReport(o.Out, report)
	}
	table := [][]string{append([]string{"NAMESPACE", "INSTALLATION"}, newHistoryHeader()...)}
	for _, installation := range report.Installations {
		for _, r := range installation.Rollouts {
			table = append(table, append([]string{installation.Namespace, installation.String()}, formatHistoryRow(r)...))
		}
	}
	if len(table) == 1 {
		fmt.Fprintln(o.ErrOut, "No selected installation has a recorded rollout.")
		return nil
	}
	printTable(o.Out, table)
	for _, installation := range report.Installations {
		if o.output.isWide() && len(installation.Rollouts) > 0 {
			fmt.Fprintln(o.Out)
			printLine(o.Out, "%s in namespace %s:", installation.Ref, installation.Namespace)
			for _, r := range installation.Rollouts {
				o.printHosts(r)
			}
		}
	}
	return nil
}
