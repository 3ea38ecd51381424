package plugin

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/nodedrain"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

type drainOptions struct {
	*rolloutOptions
	nodeSelector string
}

// drainReport precedes the plans in the JSON output of `drain`.
type drainReport struct {
	metav1.TypeMeta `json:",inline"`
	Nodes           nodedrain.Nodes  `json:"nodes"`
	Hosts           []nodedrain.Host `json:"hosts"`
	Warnings        []string         `json:"warnings,omitempty"`
}

func newDrainCommand(env *environment) *cobra.Command {
	o := &drainOptions{rolloutOptions: newRolloutOptions(env, record.Restart)}
	cmd := &cobra.Command{
		Use:   "drain (NODE... | -l SELECTOR)",
		Short: "Cordon nodes, and move their ClickHouse and Keeper hosts",
		Long: `Cordon nodes, and move every ClickHouse and Keeper host off them, in all namespaces.
Different shards move together, under the rules of a restart. Other pods are left to "kubectl drain".

A host whose data is tied to its node is refused before any cordon. Repeating the command resumes it.`,
		Example: `  kubectl clickhouse drain worker-3 --dry-run
  kubectl clickhouse drain worker-3 --yes
  kubectl clickhouse drain -l pool=old`,
		Args: o.checkNodeArgs, ValidArgsFunction: o.completeNode,
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), args) },
	}
	addLabelSelectorFlag(cmd, &o.nodeSelector, "Drain the nodes that match this label `selector`")
	o.addRunFlags(cmd)
	return cmd
}

func (o *drainOptions) checkNodeArgs(_ *cobra.Command, args []string) error {
	if (len(args) == 0) == (o.nodeSelector == "") {
		return rollout.NewUsageError("either NODE or -l SELECTOR is required, and not both")
	}
	return nil
}

func (o *drainOptions) completeNode(
	cmd *cobra.Command, _ []string, _ string,
) ([]cobra.Completion, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	s, err := o.resolveScope(ctx, nil, true)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	nodes, _ := nodedrain.SelectNodes(ctx, s.client, "") // on error there are no completions
	return nodes.ListNames(), cobra.ShellCompDirectiveNoFileComp
}

func (o *drainOptions) run(ctx context.Context, args []string) (err error) {
	if err := o.completeOutput(); err != nil {
		return err
	}
	s, err := o.resolveScope(ctx, nil, false)
	if err != nil {
		return err
	}
	nodes, err := o.resolveNodes(ctx, s, args)
	if err != nil {
		return err
	}
	runner := o.newSequenceRunner(s.client)
	defer func() { runner.finish(err) }()
	remainder, err := o.planDrain(ctx, s, nodes, runner)
	if err != nil {
		return err
	}
	permissionErr := nodes.CheckCordonPermission(ctx, s.client)
	if o.request.DryRun {
		return o.finishDryRun(remainder, permissionErr)
	}
	if permissionErr != nil {
		return permissionErr
	}
	var summaries []string
	if uncordoned := nodes.ListUncordoned(); len(uncordoned) > 0 {
		summaries = append(summaries, "Cordon "+safety.FormatTruncatedList(uncordoned.ListNames()))
	}
	if err := runner.confirmPlans(ctx, summaries...); err != nil {
		return err
	}
	o.rolloutStarted = true
	if err := o.drainNodes(ctx, s, nodes, runner); err != nil {
		uncordon := "`kubectl uncordon " + strings.Join(nodes.ListNames(), " ") + "`"
		hint := "To resume, repeat the command. The nodes stay cordoned; " + o.addConnectionFlags(uncordon) + " ends that."
		return &hintError{rollout.ConvertToStopped(err), hint}
	}
	return nil
}

func (o *drainOptions) resolveNodes(ctx context.Context, s scope, args []string) (nodedrain.Nodes, error) {
	if o.nodeSelector != "" {
		return nodedrain.SelectNodes(ctx, s.client, o.nodeSelector)
	}
	return nodedrain.FindNodes(ctx, s.client, args)
}

// planDrain prints what runs on nodes and the plans. remainder says what the plans would leave there, if anything.
func (o *drainOptions) planDrain(
	ctx context.Context, s scope, nodes nodedrain.Nodes, runner *sequenceRunner,
) (remainder string, err error) {
	inventory, err := nodedrain.ReadInventory(ctx, s.client, nodes, s.namespace)
	if err != nil {
		return "", err
	}
	targets, err := nodedrain.FindTargets(ctx, s.client, nodes, inventory)
	if err != nil {
		return "", err
	}
	report := &drainReport{newTypeMeta("NodeDrain"), nodes, inventory.Hosts, targets.Warnings}
	if !inventory.IsComplete {
		report.Warnings = append(report.Warnings, "you may not list pods in every namespace, so some hosts may be missed")
	}
	if err := o.printDrainReport(report); err != nil {
		return "", err
	}
	o.request.Selector.DrainedNodes = nodes.ListNames()
	return inventory.DescribeRemainder(targets.Refs), runner.createPlans(ctx, rollout.SequenceOptions{
		Entries: o.newEntries(targets.Refs), AllNamespaces: targets.AllNamespaces, CheckPlan: nodedrain.CheckPlan,
	})
}

func (o *drainOptions) printDrainReport(report *drainReport) error {
	for _, warning := range report.Warnings {
		printLine(o.ErrOut, "warning: %s", warning)
	}
	if o.output.printer != nil {
		return o.printPlanObject(report)
	}
	printLine(o.Out, "Drain %s, with %s of ClickHouse or Keeper (context %s)",
		safety.FormatTruncatedList(report.Nodes.ListNames()), formatCount(len(report.Hosts), "host"), o.describeContext())
	fmt.Fprintln(o.Out)
	return nil
}

// finishDryRun only warns of permissionErr, because planning needs no write permission.
func (o *drainOptions) finishDryRun(remainder string, permissionErr error) error {
	if permissionErr != nil {
		printLine(o.ErrOut, "warning: %s", permissionErr)
	}
	if remainder != "" {
		return &rollout.RefusedError{Reason: "the drain could not complete: " + remainder}
	}
	return nil
}

// drainNodes cordons nodes, executes the plans, and verifies with a new list that no host remains.
func (o *drainOptions) drainNodes(ctx context.Context, s scope, nodes nodedrain.Nodes, runner *sequenceRunner) error {
	printEvent := func(reason rollout.Reason, message string) {
		runner.progress.printEvent(rollout.Event{Time: s.client.Now(), Reason: reason, Message: message})
	}
	for _, node := range nodes.ListUncordoned() {
		if err := nodedrain.Cordon(ctx, s.client, node.Name); err != nil {
			return err
		}
		printEvent(nodedrain.NodeCordoned, "cordoned node "+node.Name)
	}
	if err := runner.executePlans(ctx); err != nil {
		return err
	}
	inventory, err := nodedrain.ReadInventory(ctx, s.client, nodes, s.namespace)
	if err != nil {
		return err
	}
	if remainder := inventory.DescribeRemainder(nil); remainder != "" {
		return &incompleteError{"the drain is incomplete: " + remainder}
	}
	runner.progress.setInstallation(nil)
	printEvent(nodedrain.NodesDrained,
		"no ClickHouse or Keeper host remains on "+safety.FormatTruncatedList(nodes.ListNames()))
	return nil
}
