package plugin

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
)

func newPauseCommand(env *environment) *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use:   "pause TARGET",
		Short: "Pause a rollout once its hosts in flight have finished",
		Long: `Request a running rollout to finish the hosts whose pods it has deleted, start no more, and exit.
It works from any machine. "rollout resume" continues the rollout.`,
		Example: "  kubectl clickhouse rollout pause events",
		Args:    requireTarget, ValidArgsFunction: env.completeTarget,
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := env.resolveScope(cmd.Context(), args, false)
			if err != nil {
				return err
			}
			r, err := rollout.RequestStop(cmd.Context(), s.newRecordStore(), false, reason)
			if err != nil {
				return err
			}
			if r.State == record.Running {
				printLine(env.Out, "%s: requested %s %d to pause once its hosts in flight have finished",
					s.target, r.Kind, r.Number)
			} else {
				printLine(env.Out, "%s: %s %d is %s already", s.target, r.Kind, r.Number, r.State)
			}
			return nil
		},
	}
	cmd.Flags().Func("reason", reasonUsage, parseInto(&reason, parseReason))
	return cmd
}

type abortOptions struct {
	*environment
	access observe.Access
	output outputFlags
	yes    bool
	reason string
}

func newAbortCommand(env *environment) *cobra.Command {
	o := &abortOptions{environment: env}
	cmd := &cobra.Command{
		Use:   "abort TARGET",
		Short: "End a rollout permanently, and clean up after it",
		Long: `End a rollout permanently. Hosts whose pods were deleted are finished, and the others are not
modified. An operator that the rollout suspended stays suspended: see "rollout undo".
After "rollout prepare" alone, the operator is resumed.`,
		Example: "  kubectl clickhouse rollout abort events",
		Args:    requireTarget, ValidArgsFunction: env.completeTarget,
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), args) },
	}
	addAccessFlags(cmd, &o.access)
	cmd.Flags().Func("reason", reasonUsage, parseInto(&o.reason, parseReason))
	addBoolFlag(cmd.Flags(), &o.yes, "yes", "y", "Do not prompt before the operator is left to apply a prepared edit")
	return cmd
}

func (o *abortOptions) run(ctx context.Context, args []string) error {
	s, err := o.resolveScope(ctx, args, false)
	if err != nil {
		return err
	}
	r, requestErr := rollout.RequestStop(ctx, s.newRecordStore(), true, o.reason)
	hasNoRecord := errors.As(requestErr, new(rollout.NoRecordError))
	if requestErr != nil && !hasNoRecord {
		return requestErr
	}
	progress := newProgressPrinter(o.environment, &o.output, s.client.Now)
	defer progress.clearFooter()
	opts := new(settingFlags).newObserverOptions(o.access)
	session, closeSession, err := o.openSession(ctx, s, opts, progress.printEvent)
	if err != nil {
		return err
	}
	defer closeSession()
	if hasNoRecord {
		return o.abortWithoutRecord(ctx, session, progress, requestErr)
	}

	if err := o.confirmPendingEdit(ctx, session); err != nil {
		return err
	}
	err = session.AbortRollout(ctx, progress.observeRun)
	progress.clearFooter()
	if held, ok := errors.AsType[*record.HeldError](err); ok && held.Holder == session.Record.Runner {
		printLine(o.Out, "%s: requested %s to abort %s %d once its hosts in flight have finished",
			s.target, held.Holder, r.Kind, r.Number)
		return nil
	}
	if err != nil {
		return err
	}
	printLine(o.Out, "%s: %s", s.target, newRolloutReport(session.Record.Current, s.client.Now(), false).formatSummary())
	return nil
}

// confirmPendingEdit prompts if the abort would leave a prepared edit to the operator's own rollout.
func (o *abortOptions) confirmPendingEdit(ctx context.Context, session *rollout.Session) error {
	if !session.HasPreparedEdit() {
		return nil
	}
	printLine(o.ErrOut, "%s was edited after `rollout prepare`. The operator will apply that edit itself, "+
		"and restart hosts for it with none of this plugin's checks.", session.Ref)
	if installation := session.Observer.Installation(session.Ref); installation != nil {
		for _, edit := range installation.Operator.PendingEdits {
			printLine(o.ErrOut, "  %s", edit)
		}
	}
	if o.yes {
		return nil
	}
	return o.confirm(ctx, "Resume the operator?")
}

// abortWithoutRecord cleans up after a run whose record was deleted. It returns refusal if that run left nothing.
func (o *abortOptions) abortWithoutRecord(
	ctx context.Context, session *rollout.Session, progress *progressPrinter, refusal error,
) error {
	installation := session.Observer.Installation(session.Ref)
	if installation == nil {
		return observe.NewDeletedError(session.Ref)
	}
	hosts, isSuspended := rollout.ListHostsWithOverrides(installation), installation.Operator.SuspendedByPlugin
	if len(hosts) == 0 && !isSuspended {
		return refusal
	}
	err := session.AbortWithoutRecord(ctx, progress.observeRun)
	progress.clearFooter()
	if err != nil {
		return err
	}
	printLine(o.Out, "%s: no rollout is recorded; cleaned up %s", session.Ref, formatCount(len(hosts), "host"))
	if isSuspended {
		printLine(o.Out, "The operator stays suspended: run `rollout %s` to continue, or add --image to revert.", session.Ref)
	}
	return nil
}
