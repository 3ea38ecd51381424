package plugin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
)

const recordPollInterval = time.Second

type rolloutStatusOptions struct {
	*environment
	output   outputFlags
	watch    bool
	timeout  time.Duration
	revision int
}

// rolloutStatusReport is the output of `rollout status --watch=false -o json`.
type rolloutStatusReport struct {
	metav1.TypeMeta `json:",inline"`
	Rollout         *rolloutReport `json:"rollout"`
}

func newRolloutStatusCommand(env *environment) *cobra.Command {
	o := &rolloutStatusOptions{environment: env, watch: true}
	cmd := &cobra.Command{
		Use:   "status TARGET",
		Short: "Show the progress of the latest rollout, and exit with its exit code",
		Example: `  kubectl clickhouse rollout status events
  kubectl clickhouse rollout status events --watch=false -o json`,
		Args: requireTarget, ValidArgsFunction: env.completeTarget,
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), args) },
	}
	addBoolFlag(cmd.Flags(), &o.watch, "watch", "w", "Wait until the rollout ends")
	cmd.Flags().Func("timeout", "Stop waiting after this `duration`", parseInto(&o.timeout, parseDuration))
	cmd.Flags().Func("revision", "Show the rollout with this `number`, and wait for it to start (default the latest)",
		parseInto(&o.revision, parseCount))
	o.output.addFlags(cmd)
	return cmd
}

func (o *rolloutStatusOptions) run(ctx context.Context, args []string) error {
	complete := o.output.complete
	if o.watch {
		complete = o.output.completeStream
	}
	if err := complete(); err != nil {
		return err
	}
	s, err := o.resolveScope(ctx, args, false)
	if err != nil {
		return err
	}
	reader := &record.StatusReader{Store: s.newRecordStore()}
	if _, err := reader.ReadCurrent(ctx); err != nil {
		return err
	}
	waitCtx := ctx
	if o.timeout > 0 {
		var cancel context.CancelFunc
		waitCtx, cancel = context.WithTimeout(ctx, o.timeout)
		defer cancel()
	}
	r, err := o.selectRollout(waitCtx, s, reader)
	if err != nil {
		return err
	}
	if o.watch {
		r, err = o.waitForRollout(waitCtx, s, reader, r)
		if err != nil {
			return err
		}
	}

	report := newRolloutReport(r, s.client.Now(), true)
	switch {
	case o.output.printer == nil:
		printLine(o.Out, "%s: %s", s.target, report.formatSummary())
		for _, wait := range r.Waits {
			printLine(o.Out, "  %s", formatHostMessage(wait.Host, formatWait(wait, s.client.Now()), wait.Phase))
		}
	case !o.watch:
		if err := o.output.printReport(o.Out, &rolloutStatusReport{newTypeMeta("RolloutStatus"), report}); err != nil {
			return err
		}
	}
	return o.withResumeHint(getOutcome(r), s.target)
}

// selectRollout returns the latest rollout, or that of --revision. Under --watch, it waits for that one to start.
func (o *rolloutStatusOptions) selectRollout(
	ctx context.Context, s scope, reader *record.StatusReader,
) (*record.Rollout, error) {
	stored := reader.Record
	hasStarted := func() bool {
		current := stored.Current
		return current != nil && (current.Number > o.revision ||
			current.Number == o.revision && current.State != record.Prepared)
	}
	if o.watch && o.revision != 0 && !hasStarted() {
		printLine(o.ErrOut, "Waiting for rollout %d of %s to start.", o.revision, s.target)
	}
	for o.watch && o.revision != 0 && !hasStarted() {
		if !kube.Sleep(ctx, recordPollInterval) {
			return nil, &incompleteError{fmt.Sprintf("rollout %d of %s has not started", o.revision, s.target)}
		}
		_, err := reader.ReadCurrent(ctx)
		if kube.IsFatal(err) {
			return nil, err
		}
		if err == nil {
			stored = reader.Record
		}
	}
	for _, r := range stored.Rollouts() {
		if o.revision == 0 || r.Number == o.revision {
			return r, nil
		}
	}
	if o.revision != 0 {
		return nil, fmt.Errorf("the history of %s has no rollout %d", s.target, o.revision)
	}
	return nil, fmt.Errorf("%s has no recorded rollout", s.target)
}

// getOutcome extends rollout.GetOutcomeError to a rollout that is still running.
func getOutcome(r *record.Rollout) error {
	if r.State == record.Running {
		return &rollout.StoppedError{State: r.State, Reason: "it has not ended yet"}
	}
	return rollout.GetOutcomeError(r)
}

// waitForRollout prints the progress of r until it ends, and returns its last state. It retries transient read errors.
func (o *rolloutStatusOptions) waitForRollout(
	ctx context.Context, s scope, reader *record.StatusReader, r *record.Rollout,
) (*record.Rollout, error) {
	progress := newProgressPrinter(o.environment, &o.output, s.client.Now)
	for waits := r.Waits; r.State == record.Running; {
		progress.updateWaits(r, waits)
		if !kube.Sleep(ctx, recordPollInterval) {
			break
		}
		latest, err := reader.ReadCurrent(ctx)
		if err == nil && latest == nil {
			err = kube.PermanentError("the record of " + s.target.String() + " was deleted")
		}
		if kube.IsFatal(err) {
			progress.printResult(r, err)
			return r, err
		}
		if err != nil {
			waits = []record.Wait{{Reason: "its record cannot be read: " + kube.FormatCause(err)}}
			continue
		}
		// Another rollout may have started between two reads, so find r by its number.
		rollouts := reader.Record.Rollouts()
		index := slices.IndexFunc(rollouts, func(other *record.Rollout) bool { return other.Number == r.Number })
		latest = rollouts[max(0, index)]
		for i, h := range latest.Hosts {
			if len(latest.Hosts) == len(r.Hosts) && h.Phase != r.Hosts[i].Phase && !h.Ended.IsZero() {
				progress.printEvent(rollout.NewHostResultEvent(h))
			}
		}
		r, waits = latest, latest.Waits
	}
	progress.printResult(r, getOutcome(r))
	return r, nil
}
