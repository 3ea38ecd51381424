package plugin

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// scopeOptions holds the flags of the commands whose scope can be a whole namespace.
type scopeOptions struct {
	*environment
	allNamespaces bool
	settings      settingFlags
	access        observe.Access
}

func (o *scopeOptions) addFlags(cmd *cobra.Command) {
	addBoolFlag(cmd.Flags(), &o.allNamespaces, "all-namespaces", "A", "Include the installations of every namespace")
	addAccessFlags(cmd, &o.access)
	cmd.ValidArgsFunction = o.completeTarget
}

type statusOptions struct {
	scopeOptions
	output        outputFlags
	watch         bool
	labelSelector string
}

func newStatusCommand(env *environment) *cobra.Command {
	o := &statusOptions{environment: env}
	cmd := &cobra.Command{
		Use:   "status [TARGET...]",
		Short: "Show the health of shards, ensembles and hosts",
		Long: `Show the health of shards and Keeper ensembles, worst first, with the reason for each
unhealthy host. SPARE is the number of disruptions allowed. -o wide lists every host.`,
		Example: `  kubectl clickhouse status
  kubectl clickhouse status events -o wide
  kubectl clickhouse status -A -o json
  kubectl clickhouse status events --watch`,
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), args) },
	}
	o.addFlags(cmd)
	addLabelSelectorFlag(cmd, &o.labelSelector, installationSelectorUsage)
	o.settings.addHealthFlags(cmd)
	o.output.addListFlags(cmd)
	addBoolFlag(cmd.Flags(), &o.watch, "watch", "w", "Print each change of state as a line, until interrupted")
	return cmd
}

func (o *statusOptions) run(ctx context.Context, args []string) error {
	complete := o.output.complete
	if o.watch {
		complete = o.output.completeStream
	}
	if err := complete(); err != nil {
		return err
	}
	s, err := o.resolveFleet(ctx, args, fleetFlags{o.allNamespaces, o.labelSelector})
	if err != nil {
		return err
	}
	var (
		records map[safety.Ref]record.ListResult
		group   errgroup.Group
	)
	group.Go(func() (err error) {
		records, err = record.List(ctx, s.client, s.namespace)
		return err
	})
	opts := o.settings.newObserverOptions(o.access)
	opts.Watch = o.watch
	observer, err := o.startObserver(ctx, s, opts)
	if err != nil {
		return err
	}
	defer observer.Close()
	if o.output.format != "name" {
		observer.ProbeAll(ctx)
	}
	if err := errors.Join(group.Wait(), ctx.Err()); err != nil {
		return err
	}

	if o.watch {
		return o.printChanges(ctx, s, observer)
	}
	snapshot := observer.SnapshotWithKeepers()
	if o.output.format == "name" {
		snapshot = observer.Snapshot()
	}
	report := newStatusReport(snapshot, records, opts.HealthSource)
	report.NoHeaders = o.output.noHeaders
	for i, installation := range snapshot.Installations {
		listed, spec := records[installation.Ref], observer.EffectiveSpec(installation.Ref)
		report.Installations[i].Findings, err = rollout.CheckUpToDate(ctx, s.client, installation, spec, listed.Record)
		if err := errors.Join(listed.Err, err); err != nil {
			printLine(o.ErrOut, "warning: %s", err)
		}
	}
	switch {
	case o.output.printer != nil:
		return o.output.printReport(o.Out, report)
	case len(report.Installations) == 0:
		fmt.Fprintln(o.ErrOut, s.describeEmptyResult())
	case o.output.isWide():
		report.printHosts(o.Out, s.namespace)
	default:
		report.printShards(o.Out, s.namespace)
	}
	return nil
}
