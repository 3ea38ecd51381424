package plugin

import (
	"context"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/tui"
)

type tuiOptions struct {
	scopeOptions
	readOnly bool
}

func newTUICommand(env *environment) *cobra.Command {
	o := &tuiOptions{environment: env}
	cmd := &cobra.Command{
		Use:   "tui [TARGET]",
		Short: "Monitor shards, ensembles and rollouts live",
		Long: `Monitor the health of shards and Keeper ensembles live, with any running rollout.

Keys restart or heal a host, and pause or resume a rollout. Each action shows its plan and
prompts for confirmation. Press ? for the key bindings.`,
		Example: `  kubectl clickhouse tui events
  kubectl clickhouse tui -A --read-only`,
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), args) },
	}
	addBoolFlag(cmd.Flags(), &o.readOnly, "read-only", "", "Disable the keys that modify the cluster")
	o.addFlags(cmd)
	o.settings.addRuleFlags(cmd)
	return cmd
}

func (o *tuiOptions) run(ctx context.Context, args []string) error {
	_, inIsTerminal := getTerminalFD(o.In)
	_, outIsTerminal := getTerminalFD(o.Out)
	if !inIsTerminal || !outIsTerminal || os.Getenv("TERM") == "dumb" {
		return rollout.NewUsageError("tui requires a terminal; `kubectl clickhouse status` prints the same data")
	}
	s, err := o.resolveScope(ctx, args, o.allNamespaces)
	if err != nil {
		return err
	}
	opts := o.settings.newObserverOptions(o.access)
	opts.Namespace, opts.Target = s.namespace, s.target
	return tui.Run(ctx, tui.Options{
		Client: s.client, Context: o.describeContext(), Observe: opts, ReadOnly: o.readOnly,
		Override: o.settings.applyTo, PrintPlan: o.writePlan, AddResumeHint: o.withResumeHint,
		CompleteFix: o.addConnectionFlags, In: o.In, Out: unwrapStream(o.Out).(io.Writer),
	})
}

func (o *tuiOptions) writePlan(out io.Writer, session *rollout.Session, plan *rollout.Plan) error {
	env := *o.environment
	env.Out = out
	return (&rolloutOptions{environment: &env}).printPlan(session, plan)
}
