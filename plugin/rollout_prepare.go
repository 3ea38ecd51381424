package plugin

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

type prepareOptions struct {
	*environment
	dryRun bool
	reason string
}

func newPrepareCommand(env *environment) *cobra.Command {
	o := &prepareOptions{environment: env}
	cmd := &cobra.Command{
		Use:   "prepare TARGET",
		Short: "Suspend the operator, so that your next edit waits for a rollout",
		Long: `Suspend the operator, so that it does not roll your next edit itself. Make the edit with Helm,
Argo CD, Flux, Terraform or kubectl, and then run "rollout TARGET". "rollout abort" resumes the
operator instead.`,
		Example: `  kubectl clickhouse rollout prepare events
  helm upgrade events ./chart --values production.yaml
  kubectl clickhouse rollout events`,
		Args: requireTarget, ValidArgsFunction: env.completeTarget,
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), args) },
	}
	addDryRunFlag(cmd.Flags(), &o.dryRun, "Check that the operator can be suspended, and write nothing")
	cmd.Flags().Func("reason", reasonUsage, parseInto(&o.reason, parseReason))
	return cmd
}

func (o *prepareOptions) run(ctx context.Context, args []string) error {
	s, err := o.resolveScope(ctx, args, false)
	if err != nil {
		return err
	}
	opts := observe.Options{Policy: safety.DefaultPolicy(), HealthSource: safety.FromPodStatus}
	session, closeSession, err := o.openSession(ctx, s, opts, func(e rollout.Event) {
		if e.Reason != rollout.OperatorSuspended {
			printLine(o.ErrOut, "%s", e.Message)
		}
	})
	if err != nil {
		return err
	}
	defer closeSession()
	if err := session.Prepare(ctx, o.dryRun, o.reason); err != nil {
		return err
	}
	if o.dryRun {
		printLine(o.Out, "%s: the operator can be suspended (dry run)", s.target)
		return nil
	}
	printLine(o.Out, "%s: the operator is suspended, and may report Aborted until it is resumed.", s.target)
	printLine(o.Out, "Make the edit, then run: %s", o.formatCommand("rollout", s.target))
	if installation := session.Observer.Installation(s.target); installation != nil &&
		installation.Operator.GitOpsTool == altinity.ArgoCD {
		printLine(o.Out, "Argo CD shows Aborted as Degraded, unless argocd-cm has the health override from the manual.")
	}
	return nil
}
