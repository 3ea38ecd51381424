package plugin

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// defaultTailLineCount applies to several hosts, as kubectl's does to a selector.
	defaultTailLineCount = 10
	logReconnectBackoff  = time.Second
)

type logsOptions struct {
	*environment
	selector         rollout.Selector
	follow, previous bool
	since            time.Duration
	tailLineCount    *int // nil for the default
}

func newLogsCommand(env *environment) *cobra.Command {
	o := &logsOptions{environment: env}
	cmd := &cobra.Command{
		Use:   "logs TARGET|HOST",
		Short: "Print the servers' logs, prefixed by host",
		Long: `Print the logs of the selected hosts' server containers, prefixed by host. The lines that this
plugin's probes cause are omitted. --follow continues when a container or a pod is replaced.`,
		Example: `  kubectl clickhouse logs chi-events-main-0-1-0 --previous --tail 100
  kubectl clickhouse logs events --shard 3 --since 10m --follow`,
		Args: requireTarget, ValidArgsFunction: env.completeTarget,
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), args) },
	}
	flags := cmd.Flags()
	addBoolFlag(flags, &o.follow, "follow", "f", "Print new lines until interrupted")
	addBoolFlag(flags, &o.previous, "previous", "p", "Print the log of each container's previous run")
	flags.Func("since", "Only the lines of the last `duration`", parseInto(&o.since, parsePositiveDuration))
	flags.Func("tail", "Only the last `number` of lines of each host; -1 for all (default 10 for several hosts)",
		parseInto(&o.tailLineCount, parseTail))
	addSelectorFlags(cmd, env, &o.selector)
	return cmd
}

func parseTail(text string) (*int, error) {
	if word := normalizeValue(text); word == "-1" || word == "all" {
		return new(probe.AllLines), nil
	}
	count, err := parseCount(text)
	return &count, err
}

func (o *logsOptions) run(ctx context.Context, args []string) error {
	if o.follow && o.previous {
		return rollout.NewUsageError("--follow cannot be combined with --previous, whose container has exited")
	}
	opts := observe.Options{HealthSource: safety.FromPodStatus, Watch: o.follow}
	selection, err := o.selectHosts(ctx, args, o.selector, opts)
	if err != nil {
		return err
	}
	defer selection.observer.Close()
	lineCount := probe.AllLines
	if o.tailLineCount != nil {
		lineCount = *o.tailLineCount
	} else if len(selection.hosts) > 1 && o.since == 0 {
		lineCount = defaultTailLineCount
	}
	log := probe.Log{Client: selection.client, Namespace: selection.target.Namespace, Previous: o.previous}
	if o.since > 0 {
		log.Since = selection.client.Now().Add(-o.since)
	}
	if o.follow {
		return o.followLogs(ctx, selection, log, lineCount)
	}
	return o.printLogs(ctx, selection, log, lineCount)
}

// printLogs prints the hosts' logs one after another.
func (o *logsOptions) printLogs(ctx context.Context, selection *hostSelection, template probe.Log, lineCount int) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var hosts []*safety.Host
	for _, h := range selection.hosts {
		if !o.previous || h.Pod != nil && h.Pod.ServerContainer.RestartCount > 0 {
			hosts = append(hosts, h)
		}
	}
	if len(hosts) == 0 {
		return errors.New("no selected host has a previous container; the log of a deleted pod is not kept")
	}
	streams := startHostStreams(ctx, hosts, func(h *safety.Host, send func(string) error) error {
		if h.Pod == nil {
			return errors.New("it has no pod")
		}
		log := template
		log.Pod = h.Pod
		return log.Stream(ctx, lineCount, false, send)
	})
	out, failedCount := bufio.NewWriter(o.getBlockingOutput()), 0
	for _, stream := range streams {
		for line := range stream.items {
			if _, err := out.WriteString(formatLogLine(stream.host.Name, line)); err != nil {
				return wrapOutputError(err)
			}
		}
		if err := out.Flush(); err != nil {
			return wrapOutputError(err)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if apierrors.IsForbidden(stream.err) {
			return errLogsForbidden
		}
		if stream.err != nil {
			printLine(o.ErrOut, "%s: %s", stream.host.Name, kube.FormatCause(stream.err))
			failedCount++
		}
	}
	return newFailedHostsError("reading the log", failedCount, len(streams))
}

var errLogsForbidden = errors.New("you may not get pods/log; have the role kubectl-clickhouse-on-call bound to you")

func formatLogLine(host, line string) string {
	return "[" + host + "] " + escapeControlChars(line) + "\n"
}

// followLogs prints the lines of every host as they arrive, until ctx is canceled.
func (o *logsOptions) followLogs(ctx context.Context, selection *hostSelection, log probe.Log, lineCount int) error {
	followCtx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var (
		hosts    sync.WaitGroup
		outputMu sync.Mutex
	)
	out := o.getBlockingOutput()
	for _, h := range selection.hosts {
		hosts.Go(func() {
			stop(o.followHost(followCtx, selection, h.Name, log, lineCount, func(line string) error {
				outputMu.Lock()
				defer outputMu.Unlock()
				if _, err := fmt.Fprint(out, formatLogLine(h.Name, line)); err != nil {
					stop(wrapOutputError(err))
				}
				return followCtx.Err()
			}))
		})
	}
	hosts.Wait()
	if err := context.Cause(followCtx); ctx.Err() == nil && !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// followHost streams the log of each container that the host runs. It returns an error only if no retry can succeed.
func (o *logsOptions) followHost(
	ctx context.Context, selection *hostSelection, hostName string, log probe.Log, lineCount int,
	onLine func(string) error,
) error {
	var lastWarning string
	for isFirstAttempt := true; ; isFirstAttempt = false {
		if ctx.Err() != nil || !isFirstAttempt && !kube.Sleep(ctx, logReconnectBackoff) {
			return nil
		}
		installation := selection.observer.Installation(selection.target)
		if installation == nil {
			return observe.NewDeletedError(selection.target)
		}
		_, h := installation.FindHost(hostName)
		if h == nil || h.Pod == nil || !h.Pod.HasServerStarted() {
			continue
		}
		if log.Pod != nil && log.Pod.ServerContainer.ID != h.Pod.ServerContainer.ID {
			log.Since, lineCount = time.Time{}, probe.AllLines
		} else if log.Pod != nil && !h.Pod.ServerContainer.Running && lastWarning == "" {
			continue // its log has been read to the end
		}
		log.Pod = h.Pod
		err := log.Stream(ctx, lineCount, true, func(line string) error {
			log.Since, lineCount = selection.client.Now(), probe.AllLines
			return onLine(line)
		})
		switch {
		case apierrors.IsForbidden(err):
			return errLogsForbidden
		case err == nil || ctx.Err() != nil:
			// The container has exited, which the pod's status shows later. Its last lines must not be repeated.
			log.Since, lineCount, lastWarning = selection.client.Now().Add(time.Second), probe.AllLines, ""
		case kube.FormatCause(err) != lastWarning:
			lastWarning = kube.FormatCause(err)
			printLine(o.ErrOut, "warning: %s: %s; retrying", hostName, strings.TrimSpace(lastWarning))
		}
	}
}
