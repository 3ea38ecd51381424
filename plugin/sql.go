package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// resultFlushInterval bounds how long a row stays in the output buffer.
const resultFlushInterval = time.Second

type sqlOptions struct {
	*environment
	query     probe.Query
	selector  rollout.Selector
	access    observe.Access
	format    string
	noHeaders bool
	yes       bool
}

// resultItem is the column names of a host's result, or one of its rows.
type resultItem struct {
	columns []string
	values  []any
}

func newSQLCommand(env *environment) *cobra.Command {
	o := &sqlOptions{environment: env, format: "table"}
	cmd := &cobra.Command{
		Use:   "sql TARGET|HOST -q QUERY",
		Short: "Run one query on each host, and print one table",
		Long: `Run one query on each selected host, and print the rows in host order, with a host column.

The query is read-only unless --write is given. Each host that fails is reported, and the
exit code is then 1.`,
		Example: `  kubectl clickhouse sql events -q 'SELECT version(), uptime()'
  kubectl clickhouse sql events --shard 3 -q 'SELECT * FROM system.merges' -o json
  kubectl clickhouse sql chi-events-main-0-1-0 --write -q 'SYSTEM START FETCHES'`,
		Args: requireTarget, ValidArgsFunction: env.completeTarget,
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), args) },
	}
	flags := cmd.Flags()
	flags.FuncP("query", "q", "The SQL `statement`", parseInto(&o.query.Text, parseText))
	addBoolFlag(flags, &o.query.AllowWrites, "write", "", "Allow a statement that changes something, after confirmation")
	addBoolFlag(flags, &o.yes, "yes", "y", "Do not prompt for confirmation")
	flags.FuncP("output", "o", "Output `format`: table, csv, or json with one object per line",
		parseInto(&o.format, parseResultFormat))
	registerFixedCompletions(cmd, "output", resultFormats...)
	addNoHeadersFlag(cmd, &o.noHeaders)
	addSelectorFlags(cmd, env, &o.selector)
	addAccessFlags(cmd, &o.access)
	return cmd
}

func (o *sqlOptions) run(ctx context.Context, args []string) error {
	if o.query.Text == "" {
		return rollout.NewUsageError("-q QUERY is required")
	}
	if err := probe.CheckReadOnly(o.query.Text); err != nil && !o.query.AllowWrites {
		return &rollout.RefusedError{Reason: err.Error() + ", so it is not known to be read-only; pass --write to run it"}
	}
	selection, err := o.selectHosts(ctx, args, o.selector, observe.Options{Access: o.access})
	if err != nil {
		return err
	}
	defer selection.observer.Close()
	ref := selection.target
	if !slices.ContainsFunc(selection.hosts, func(h *safety.Host) bool { return h.IsReplica }) {
		return rollout.NewUsageError("%s runs only Keeper, which takes no SQL", ref)
	}
	if o.query.AllowWrites && !o.yes {
		if _, isInteractive := getTerminalFD(o.In); !isInteractive {
			return &rollout.RefusedError{Reason: "there is no terminal to confirm on; pass --yes"}
		}
		question := fmt.Sprintf("Run %q on %s of %s in namespace %s, context %q?",
			o.query.Text, formatCount(len(selection.hosts), "host"), ref, ref.Namespace, o.describeContext())
		if err := o.promptForConfirmation(ctx, question); err != nil {
			return err
		}
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	streams := startHostStreams(ctx, selection.hosts, func(h *safety.Host, send func(resultItem) error) error {
		return o.queryHost(ctx, selection, h, send)
	})
	return o.printResults(ctx, streams)
}

func (o *sqlOptions) queryHost(
	ctx context.Context, selection *hostSelection, h *safety.Host, send func(resultItem) error,
) error {
	if h.Pod == nil || !h.Pod.ServerContainer.Running || h.Node.Unreachable {
		return fmt.Errorf("it is %s: %s", h.Health.State, h.Health.Reason)
	}
	server, err := selection.observer.ConnectToServer(ctx, selection.target, h)
	if err != nil {
		return err
	}
	return server.RunQuery(ctx, o.query, probe.Result{
		OnColumns: func(names []string) error { return send(resultItem{columns: names}) },
		OnRow:     func(values []any) error { return send(resultItem{values: values}) },
	})
}

// printResults prints the rows of every stream, and then the error of each host that failed.
func (o *sqlOptions) printResults(ctx context.Context, streams []*hostStream[resultItem]) error {
	printer := newResultPrinter(o.getBlockingOutput(), o.format, o.noHeaders)
	ticker := time.NewTicker(resultFlushInterval)
	defer ticker.Stop()
	var outputErr error
	var failures []string
	for _, stream := range streams {
		var hostErr error
		if outputErr == nil {
			hostErr, outputErr = printHostResult(printer, stream, ticker.C)
		}
		if outputErr != nil && !o.query.AllowWrites {
			return wrapOutputError(outputErr)
		}
		// A write continues on every host, whether or not its result can be printed.
		for range stream.items {
			continue
		}
		if err := errors.Join(hostErr, stream.err); err != nil {
			failures = append(failures, stream.host.Name+": "+err.Error())
		}
	}
	outputErr = errors.Join(outputErr, printer.flush())
	if ctx.Err() != nil && !o.query.AllowWrites {
		return ctx.Err()
	}
	for _, failure := range failures {
		printLine(o.ErrOut, "%s", failure)
	}
	if o.query.AllowWrites {
		printLine(o.ErrOut, "The statement succeeded on %s.", formatCount(len(streams)-len(failures), "host"))
	}
	return errors.Join(newFailedHostsError("the query", len(failures), len(streams)), wrapOutputError(outputErr))
}

// printHostResult prints stream until it ends, or until either error occurs.
func printHostResult(
	printer resultPrinter, stream *hostStream[resultItem], flushTicks <-chan time.Time,
) (hostErr, outputErr error) {
	for outputErr == nil {
		select {
		case <-flushTicks:
			outputErr = printer.flush()
		case item, isOpen := <-stream.items:
			if !isOpen {
				return nil, nil
			}
			if item.values != nil {
				outputErr = printer.printRow(stream.host.Name, item.values)
			} else if err := printer.setColumns(item.columns); err != nil {
				return err, nil
			}
		}
	}
	return nil, outputErr
}
