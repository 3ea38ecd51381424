package plugin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// waitProbeInterval applies to the groups with an unhealthy host. The observer's own interval grows to 15s.
	waitProbeInterval = time.Second
	// snapshotInterval limits how often a command that watches evaluates a large fleet.
	snapshotInterval = 100 * time.Millisecond
)

type waitOptions struct {
	*environment
	settings settingFlags
	access   observe.Access
	timeout  time.Duration
}

func newWaitCommand(env *environment) *cobra.Command {
	o := &waitOptions{environment: env}
	cmd := &cobra.Command{
		Use:   "wait TARGET",
		Short: "Wait until every host is Healthy and up to date",
		Long: `Wait until every host is Healthy and runs what the spec asks for, whoever rolls it out.
The exit code is 0 then, and 4 at --timeout. Each change of the reason is printed.`,
		Example: `  kubectl apply -f events.yaml && kubectl clickhouse wait events --timeout 30m`,
		Args:    requireTarget, ValidArgsFunction: env.completeTarget,
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), args) },
	}
	cmd.Flags().Func("timeout", "Stop waiting after this `duration` (default no limit)",
		parseInto(&o.timeout, parseDuration))
	o.settings.addHealthFlags(cmd)
	addAccessFlags(cmd, &o.access)
	return cmd
}

func (o *waitOptions) run(ctx context.Context, args []string) error {
	s, err := o.resolveScope(ctx, args, false)
	if err != nil {
		return err
	}
	opts := o.settings.newObserverOptions(o.access)
	opts.Watch = true
	observer, err := o.startObserver(ctx, s, opts)
	if err != nil {
		return err
	}
	defer observer.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var deadline <-chan time.Time
	if o.timeout > 0 {
		deadline = time.After(o.timeout)
	}
	observer.ProbeAll(ctx)
	observer.StartProbing()
	go func() {
		for kube.Sleep(ctx, waitProbeInterval) {
			observer.ProbeUnhealthy(ctx)
		}
	}()
	return o.waitForConvergence(ctx, observer, s.target, deadline)
}

func (o *waitOptions) waitForConvergence(
	ctx context.Context, observer *observe.Observer, ref safety.Ref, deadline <-chan time.Time,
) error {
	var (
		convergence safety.Convergence
		lastReason  safety.ReasonKey
	)
	for {
		installation := observer.Installation(ref)
		if installation == nil {
			return observe.NewDeletedError(ref)
		}
		if err := errors.Join(observer.CheckWatchPermissions(), ctx.Err()); err != nil {
			return err
		}
		result := convergence.Check(installation)
		switch {
		case result.IsPermitted():
			printLine(o.Out, "%s: every host is Healthy and up to date", ref)
			return nil
		case result.Persistence == safety.Permanent:
			return &incompleteError{result.Evidence + "; " + result.Fix}
		case result.Reason != lastReason:
			lastReason = result.Reason
			printLine(o.Out, "%s: waiting: %s", ref, result.Evidence)
		}
		select {
		case <-time.After(snapshotInterval):
		case <-deadline:
			return &incompleteError{fmt.Sprintf("timed out after %s: %s; %s", o.timeout, result.Evidence, result.Fix)}
		}
	}
}
