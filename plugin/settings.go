package plugin

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// settingFlags stores the given flags as a list of changes, so that they can be applied to the default settings and
// to those of a resumed rollout.
type settingFlags struct{ changes []func(*record.Settings) }

func (f *settingFlags) applyTo(settings *record.Settings) {
	for _, change := range f.changes {
		change(settings)
	}
}

// newObserverOptions returns the observer options for the default settings with these flags applied.
func (f *settingFlags) newObserverOptions(access observe.Access) observe.Options {
	settings := record.DefaultSettings()
	f.applyTo(&settings)
	return observe.Options{Policy: settings.Policy, HealthSource: settings.HealthSource(), Access: access}
}

// parseSetting returns a flag callback that records a change of the field that getField selects.
func (f *settingFlags) parseSetting[T any](
	parse func(string) (T, error), getField func(*record.Settings) *T,
) func(string) error {
	return func(text string) error {
		parsed, err := parse(text)
		f.changes = append(f.changes, func(s *record.Settings) { *getField(s) = parsed })
		return err
	}
}

func (f *settingFlags) addDurationFlag(
	flags *pflag.FlagSet, name, usage string,
	parse func(string) (time.Duration, error), getField func(*record.Settings) *time.Duration,
) {
	flags.Func(name, usage, f.parseSetting(parse, getField))
	if d := *getField(new(record.DefaultSettings())); d > 0 {
		flags.Lookup(name).DefValue = strings.Replace(d.String(), "m0s", "m", 1)
	}
}

// addHealthFlags adds the flags that affect a host's health state.
func (f *settingFlags) addHealthFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	f.addDurationFlag(flags, "max-lag", "A host whose replication delay exceeds this `duration` is Degraded",
		parseDuration, func(s *record.Settings) *time.Duration { return &s.MaxLag })
	f.addDurationFlag(flags, "not-ready-for", "A host counts as down once it has been Sick for this `duration`",
		parseDuration, func(s *record.Settings) *time.Duration { return &s.NotReadyTimeout })
	flags.Func("probe", "Health source, `sql|pod`: probe the servers, or use only pod status",
		f.parseSetting(parseChoice("sql", "pod"), func(s *record.Settings) *bool { return &s.PodStatusOnly }))
	flags.Lookup("probe").DefValue = "sql"
	registerFixedCompletions(cmd, "probe", "sql", "pod")
}

// addRuleFlags adds the flags that affect whether a host may be stopped.
func (f *settingFlags) addRuleFlags(cmd *cobra.Command) {
	f.addHealthFlags(cmd)
	flags := cmd.Flags()
	f.addDurationFlag(flags, "settle",
		"Minimum ready time: a ClickHouse host counts as a peer once it has been healthy for this `duration`",
		parseDuration, func(s *record.Settings) *time.Duration { return &s.MinReadyTime })
	flags.BoolFunc("allow-downtime", "Also restart one-replica shards, and ensembles that allow no disruption",
		f.parseSetting(parseBool, func(s *record.Settings) *bool { return &s.AllowDowntime }))
	flags.Func("waive", "Waive `RULE[=SCOPE]`, where SCOPE is a host, database.table or data directory; may be repeated",
		f.addWaivers)
	markRepeatable(flags.Lookup("waive"))
	registerFixedCompletions(cmd, "waive", safety.ListWaivableRules()...)
}

func (f *settingFlags) addWaivers(text string) error {
	items := []string{text} // a scope is not split, because a table name can contain a comma
	if !strings.Contains(text, "=") {
		items = strings.Split(text, ",")
	}
	for _, item := range items {
		waiver, err := safety.ParseWaiver(item)
		if err != nil {
			return err
		}
		f.changes = append(f.changes, func(s *record.Settings) {
			if !slices.Contains(s.Waivers, waiver) {
				s.Waivers = append(slices.Clip(s.Waivers), waiver)
			}
		})
	}
	return nil
}

// addRunFlags adds the flags that configure a rollout.
func (f *settingFlags) addRunFlags(cmd *cobra.Command) {
	f.addRuleFlags(cmd)
	flags := cmd.Flags()
	f.addChangeControlFlags(flags)
	flags.Func("max-unavailable",
		"At most `N|N%` hosts in flight, never two of one shard (default half the shards, 1 to 16)",
		f.parseSetting(parseMaxUnavailable, func(s *record.Settings) **intstr.IntOrString { return &s.MaxUnavailable }))
	flags.Func("max-failures", "Start no new host once more than this `number` of hosts have failed",
		f.parseSetting(parseCount, func(s *record.Settings) *int { return &s.MaxFailures }))
	flags.Lookup("max-failures").DefValue = "0"
	flags.Func("check-sql", "Run this `query` on each restarted host; any row, error or timeout blocks that host",
		f.parseSetting(parseText, func(s *record.Settings) *string { return &s.CheckSQL }))
	f.addDurationFlag(flags, "soak",
		"The canary must stay healthy for this `duration` (default 2m for a changed pod, 0 for a restart)",
		parseDuration, func(s *record.Settings) *time.Duration { return &s.Soak })
	f.addDurationFlag(flags, "drain-timeout", "Maximum `duration` of the query drain and of the flushes",
		parsePositiveDuration, func(s *record.Settings) *time.Duration { return &s.DrainTimeout })
	f.addDurationFlag(flags, "stop-timeout",
		"Grace period of each pod deletion, as a `duration` (default the pod's, at least 2m)",
		parsePositiveDuration, func(s *record.Settings) *time.Duration { return &s.StopTimeout })
	f.addDurationFlag(flags, "blocked-timeout",
		"Maximum `duration` to wait when all remaining hosts are blocked and none is recovering",
		parsePositiveDuration, func(s *record.Settings) *time.Duration { return &s.BlockedTimeout })
	f.addDurationFlag(flags, "timeout", "Start no new host after this `duration`",
		parseDuration, func(s *record.Settings) *time.Duration { return &s.Timeout })
	flags.BoolFunc("pause-after-canary", "Pause after the canary, until resumed",
		f.parseSetting(parseBool, func(s *record.Settings) *bool { return &s.PauseAfterCanary }))
	flags.BoolFunc("force-delete", "Force-delete a pod that is past its grace period, even if its stop is unconfirmed",
		f.parseSetting(parseBool, func(s *record.Settings) *bool { return &s.ForceDelete }))
	flags.BoolFunc("pre-pull", "Pull each host's new images on its node before the host is stopped",
		f.parseSetting(parseNegatedBool, func(s *record.Settings) *bool { return &s.NoPrePull }))
	flags.Lookup("pre-pull").DefValue = "true"
	flags.BoolFunc("wait", "Wait for the operator's reconcile after resuming it",
		f.parseSetting(parseNegatedBool, func(s *record.Settings) *bool { return &s.NoWait }))
	flags.Lookup("wait").DefValue = "true"
}

func parseNegatedBool(text string) (bool, error) {
	value, err := parseBool(text)
	return !value, err
}

func parseMaxUnavailable(text string) (*intstr.IntOrString, error) {
	digits, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	n, err := strconv.ParseInt(digits, 10, 32)
	switch {
	case err != nil || n < 1 || percent && n > 100:
		return nil, errors.New("expected a number from 1, or a percentage from 1% to 100%")
	case percent:
		return new(intstr.FromString(strconv.Itoa(int(n)) + "%")), nil
	}
	return new(intstr.FromInt32(int32(n))), nil
}

func addSelectorFlags(cmd *cobra.Command, env *environment, selector *rollout.Selector) {
	flags := cmd.Flags()
	addListFlag(flags, &selector.Clusters, "clickhouse-cluster", "Only the ClickHouse clusters with these `names`")
	addListFlag(flags, &selector.Shards, "shard", "Only the shards with these `names`")
	addListFlag(flags, &selector.Replicas, "replica", "Only the replicas with these `names`, in each shard")
	addListFlag(flags, &selector.Hosts, "host", "Only the hosts with these StatefulSet or pod `names`")
	addListFlag(flags, &selector.Nodes, "node", "Only the hosts on the nodes with these `names`")
	flags.Func("started-before", "Only the hosts that started before this `time|age`: RFC 3339, or a duration ago",
		func(text string) (err error) {
			selector.StartedBefore, err = parseText(text)
			if err == nil {
				_, err = selector.ParseCutoff(time.Now())
			}
			return err
		})
	for _, flag := range []string{"clickhouse-cluster", "shard", "replica", "host", "node"} {
		registerCompletion(cmd, flag, env.completeSelector(flag))
	}
}
