package plugin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/heal"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/nodedrain"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// defaultProbeInterval is below the idle timeout of common load balancers (60s), so that the tunnels stay open.
	defaultProbeInterval = 45 * time.Second
	minProbeInterval     = time.Second
	// probesPerPermissionCheck is the interval of the permission checks, in probe intervals.
	probesPerPermissionCheck = 10
)

type healOptions struct {
	scopeOptions
	watch, dryRun, json, yes bool
	drainCordoned            bool
	probeInterval            time.Duration
	listen, reason           string
	silence                  *time.Duration
	hosts                    []string

	promptMu sync.Mutex // held during a prompt
}

func newHealCommand(env *environment) *cobra.Command {
	o := &healOptions{environment: env, probeInterval: defaultProbeInterval}
	cmd := &cobra.Command{
		Use:   "heal [TARGET]",
		Short: "Repair sustained failures, once or continuously",
		Long: `Repair sustained failures: restart a host that stays NotReady or read-only, restore a missing
StatefulSet, Service or ConfigMap, scale up a StatefulSet at zero replicas, clean up after a
killed run, and requeue a reconcile that an API error aborted.

It probes every host. If a cause is shared or a restart cannot fix it, it reports the cause
instead. Without --watch, it prompts for confirmation on a terminal, and exits with 4 if a
fault remains.`,
		Example: `  kubectl clickhouse heal events --dry-run
  kubectl clickhouse heal -A --watch -o json --listen :8080
  kubectl clickhouse heal events --silence 2h --host chi-events-main-0-1 --reason "replacing a disk"`,
		Annotations: map[string]string{logsFlagWarningsAnnotation: "true"},
		RunE:        func(cmd *cobra.Command, args []string) error { return o.run(cmd, args) },
	}
	flags := cmd.Flags()
	addBoolFlag(flags, &o.watch, "watch", "w", "Run continuously")
	addBoolFlag(flags, &o.drainCordoned, "drain-cordoned", "",
		"With --watch, move the hosts off the nodes that are cordoned or tainted for removal")
	addBoolFlag(flags, &o.yes, "yes", "y", "Do not prompt for confirmation")
	flags.Func("probe-interval", "Probe each healthy host once per this `duration`",
		parseInto(&o.probeInterval, parsePositiveDuration))
	flags.Lookup("probe-interval").DefValue = defaultProbeInterval.String()
	addDryRunFlag(flags, &o.dryRun, "Only report what would be repaired")
	flags.FuncP("output", "o", "Log format, `text|json`", parseInto(&o.json, parseChoice("text", "json")))
	flags.Lookup("output").DefValue = "text"
	flags.StringVar(&o.listen, "listen", "", "With --watch, serve /healthz, /readyz and /metrics on this `address`")
	flags.Func("silence",
		"Disable every healer for TARGET for this `duration`, and reset its attempts; 0 ends a silence",
		func(text string) error {
			o.silence = new(time.Duration)
			return parseInto(o.silence, parseDuration)(text)
		})
	flags.Func("reason", "With --silence, record this `text` as the reason", parseInto(&o.reason, parseSilenceReason))
	addListFlag(flags, &o.hosts, "host", "With --silence, only the hosts with these `names`")
	registerCompletion(cmd, "host", env.completeSelector("host"))
	registerFixedCompletions(cmd, "output", "text", "json")
	o.addFlags(cmd)
	o.settings.addRuleFlags(cmd)
	return cmd
}

func (o *healOptions) validate(args []string) error {
	switch {
	case o.silence != nil && (len(args) == 0 || o.watch || o.dryRun):
		return rollout.NewUsageError("--silence requires a TARGET, and cannot be combined with --watch or --dry-run")
	case o.silence == nil && len(o.hosts) > 0:
		return rollout.NewUsageError("--host requires --silence")
	case o.silence == nil && o.reason != "":
		return rollout.NewUsageError("--reason requires --silence")
	case o.listen != "" && !o.watch:
		return rollout.NewUsageError("--listen requires --watch")
	case o.drainCordoned && !o.watch:
		return rollout.NewUsageError("--drain-cordoned requires --watch")
	case o.probeInterval < minProbeInterval:
		return rollout.NewUsageError("--probe-interval must be at least %s", minProbeInterval)
	}
	return nil
}

func (o *healOptions) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	if err := o.validate(args); err != nil {
		return err
	}
	log := slog.New(slog.NewTextHandler(o.Out, nil))
	if o.json {
		log = slog.New(slog.NewJSONHandler(jsonEscaper{o.Out}, nil))
	}
	for _, warning := range listFlagWarnings(cmd, listFlagValues(cmd, o.args)) {
		log.Warn(warning)
	}
	s, err := o.resolveScope(ctx, args, o.allNamespaces)
	if err != nil {
		return err
	}
	opts := o.settings.newObserverOptions(o.access)
	opts.Namespace, opts.Target, opts.Watch, opts.IncludeRuleInputs = s.namespace, s.target, true, true
	opts.IdleProbeInterval = o.probeInterval
	observer, err := observe.Start(ctx, s.client, opts)
	if err != nil {
		return err
	}
	defer observer.Close()
	if o.silence != nil {
		return o.setSilence(ctx, s, observer.Installation(s.target), log)
	}

	for _, warning := range observer.Snapshot().Warnings {
		log.Warn(warning)
	}
	if opts.HealthSource == safety.FromPodStatus {
		log.Warn("--probe pod: read-only tables are not detected, and a host that is loading its tables is " +
			"indistinguishable from one that is stuck")
	}
	healer := &heal.Healer{
		Client: s.client, Observer: observer, Namespace: s.namespace, Policy: opts.Policy, DryRun: o.dryRun,
		Log: log, Metrics: heal.NewMetrics(observer.Snapshot),
	}
	if o.watch {
		return o.runContinuously(ctx, healer)
	}
	return o.runOnce(ctx, healer)
}

func (o *healOptions) runOnce(ctx context.Context, healer *heal.Healer) error {
	_, canRead := getTerminalFD(o.In)
	_, canPrompt := getTerminalFD(o.ErrOut)
	if canRead && canPrompt && !o.yes {
		healer.Confirm = o.confirmRepairs
	}
	_ = healer.CheckPermissions(ctx) // it logs them, and a healthy installation needs none
	healer.Observer.ProbeAll(ctx)
	if err := healer.RunOnce(ctx); err != nil {
		return err
	}
	installations, probedCount := healer.Observer.Snapshot().Installations, 0
	for _, installation := range installations {
		for _, h := range installation.Hosts() {
			if h.ProbeSucceeded() {
				probedCount++
			}
		}
	}
	healer.Log.Info("no pod needs repair", "installations", len(installations), "probedHosts", probedCount)
	return nil
}

func (o *healOptions) confirmRepairs(ctx context.Context, ref safety.Ref, repairs []heal.Repair) error {
	o.promptMu.Lock()
	defer o.promptMu.Unlock()
	if err := ctx.Err(); err != nil { // an earlier prompt was interrupted
		return err
	}
	for _, repair := range repairs {
		printLine(o.ErrOut, "  %s: %s", strings.TrimSpace(string(repair.Action)+" "+repair.Host), repair.Evidence)
	}
	err := o.promptForConfirmation(ctx, fmt.Sprintf("Make %s of %s in namespace %s, context %q?",
		formatCount(len(repairs), "repair"), ref, ref.Namespace, o.describeContext()))
	if errors.As(err, new(*rollout.RefusedError)) { // other repairs may have been made
		return &rollout.RefusedError{Reason: "not confirmed; these repairs of " + ref.String() + " were not made"}
	}
	return err
}

func (o *healOptions) runContinuously(ctx context.Context, healer *heal.Healer) error {
	if err := healer.CheckPermissions(ctx); err != nil {
		return &rollout.RefusedError{Reason: err.Error()}
	}
	healer.Observer.ProbeAll(ctx)
	if err := healer.CheckReadiness(); err != nil {
		healer.Log.Error("not ready", "evidence", err.Error())
	}
	if o.listen != "" {
		server, err := serveMetrics(o.listen, healer)
		if err != nil {
			return err
		}
		defer server.Close()
	}
	healer.Log.Info("watching", "installations", len(healer.Observer.Snapshot().Installations), "dryRun", o.dryRun)
	var drains sync.WaitGroup
	if o.drainCordoned {
		monitor := &nodedrain.Monitor{
			Client: healer.Client, Observer: healer.Observer, DryRun: o.dryRun, Log: healer.Log,
			ObserverOptions: o.settings.newObserverOptions(o.access), Override: o.settings.applyTo,
		}
		drains.Go(func() { monitor.Run(ctx) })
	}
	healer.Run(ctx, probesPerPermissionCheck*o.probeInterval)
	drains.Wait()
	healer.Log.Info("stopped")
	return nil
}
