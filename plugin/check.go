package plugin

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

type checkOptions struct {
	scopeOptions
	output        outputFlags
	labelSelector string
}

// checkReport is the output of `check -o json`.
type checkReport struct {
	metav1.TypeMeta `json:",inline"`
	Installations   []checkedInstallation `json:"installations"`
}

type checkedInstallation struct {
	safety.Ref `json:",inline"`
	Findings   []safety.Finding `json:"findings"`
}

func newCheckCommand(env *environment) *cobra.Command {
	o := &checkOptions{environment: env}
	cmd := &cobra.Command{
		Use:   "check [TARGET...]",
		Short: "Show what would block or endanger a rollout, and the fix",
		Long: `Show what would block or endanger a rolling restart, each with its fix. Nothing is changed.

A blocker prevents a rollout from starting, and a hold blocks some hosts while the others
restart: the exit code is 3 if there is either. A delay is transient. Under a read-only role,
the missing write permissions are one warning.`,
		Example: `  kubectl clickhouse check events
  kubectl clickhouse check -A -o json`,
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), args) },
	}
	o.addFlags(cmd)
	addLabelSelectorFlag(cmd, &o.labelSelector, installationSelectorUsage)
	o.settings.addRuleFlags(cmd)
	o.output.addListFlags(cmd)
	return cmd
}

func (o *checkOptions) run(ctx context.Context, args []string) error {
	if err := o.output.complete(); err != nil {
		return err
	}
	s, err := o.resolveFleet(ctx, args, fleetFlags{o.allNamespaces, o.labelSelector})
	if err != nil {
		return err
	}
	opts := o.settings.newObserverOptions(o.access)
	opts.IncludeRuleInputs = true
	observer, err := o.startObserver(ctx, s, opts)
	if err != nil {
		return err
	}
	defer observer.Close()
	observer.ProbeAll(ctx)

	report := &checkReport{TypeMeta: newTypeMeta("Check"), Installations: []checkedInstallation{}}
	permissions := make(map[string][]safety.Finding) // by namespace
	blocked := 0
	for _, installation := range observer.Snapshot().Installations {
		permissionFindings, cached := permissions[installation.Namespace]
		if !cached {
			permissionFindings, err = rollout.CheckPermissions(ctx, s.client, installation.Ref, record.Restart)
			if err != nil {
				return err
			}
			permissions[installation.Namespace] = permissionFindings
		}
		store := record.Store{Client: s.client, Ref: installation.Ref}
		stored, others, err := rollout.CheckRecord(ctx, store)
		if err != nil {
			return err
		}
		outdated, err := rollout.CheckUpToDate(ctx, s.client, installation, observer.EffectiveSpec(installation.Ref), stored)
		if err != nil {
			return err
		}
		others = append(others, outdated...)
		if len(permissionFindings) == 0 {
			others = append(others, rollout.CheckStorage(ctx, store)...)
			others = append(others, rollout.CheckRestartAdmission(ctx, s.client, installation, opts.Policy)...)
		}
		others = append(others, safety.CheckRestart(installation, opts.Policy)...)
		others = append(others, safety.SummarizeViewerPermissions(permissionFindings, installation.Namespace)...)
		findings := append([]safety.Finding{}, safety.SortFindings(others)...) // not nil, so that JSON has []
		if slices.ContainsFunc(findings, isBlocking) {
			blocked++
		}
		for i := range findings {
			findings[i].Fix = o.addConnectionFlags(findings[i].Fix)
		}
		report.Installations = append(report.Installations, checkedInstallation{installation.Ref, findings})
	}
	if err := o.printReport(report, s); err != nil || blocked == 0 {
		return err
	}
	return &rollout.RefusedError{Reason: "found a blocker or a hold in " + formatCount(blocked, "installation")}
}

func isBlocking(f safety.Finding) bool {
	return f.Severity == safety.Blocker || f.Severity == safety.Hold
}

func (o *checkOptions) printReport(report *checkReport, s scope) error {
	if o.output.printer != nil {
		return o.output.printReport(o.Out, report)
	}
	if len(report.Installations) == 0 {
		fmt.Fprintln(o.ErrOut, s.describeEmptyResult())
	}
	for i, installation := range report.Installations {
		if i > 0 {
			fmt.Fprintln(o.Out)
		}
		if len(installation.Findings) == 0 {
			printLine(o.Out, "%s in %s: nothing found", installation.Ref, installation.Namespace)
			continue
		}
		printLine(o.Out, "%s in %s:", installation.Ref, installation.Namespace)
		printFindings(o.Out, installation.Findings, o.output.isWide())
	}
	return nil
}

// printFindings prints findings. Unless all is set, it prints at most 5 consecutive ones of one name and severity.
func printFindings(out io.Writer, findings []safety.Finding, all bool) {
	const maxPerName = 5
	sameNameCount := 0
	for i, f := range findings {
		sameNameCount++
		if i == 0 || f.Name != findings[i-1].Name || f.Severity != findings[i-1].Severity {
			sameNameCount = 1
		}
		if !all && sameNameCount > maxPerName {
			if sameNameCount == maxPerName+1 {
				printLine(out, "  %-8s %s: there are more; -o wide shows all", f.Severity, f.Name)
			}
			continue
		}
		printLine(out, "  %-8s %s: %s", f.Severity, f.Name, f.Message)
		if len(f.Hosts) > 0 {
			printLine(out, "           on   %s", safety.FormatTruncatedList(f.Hosts))
		}
		if f.Fix != "" {
			printLine(out, "           fix  %s", f.Fix)
		}
	}
}
