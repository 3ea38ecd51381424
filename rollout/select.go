package rollout

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// Selector selects hosts. A host must match every field that is set, and one
// value of each. The rules always consider all hosts.
type Selector struct {
	Clusters, Shards, Replicas, Hosts, Nodes []string
	// StartedBefore is a time in RFC 3339, or an age such as 24h.
	StartedBefore string
	// DrainedNodes is like Nodes, and makes a restart a node drain. A node may have no host.
	DrainedNodes []string
	// IsShared is set if the selector applies to several installations, so that a value may match no host of one.
	IsShared bool
}

type criterion struct {
	flag     string
	values   []string
	getValue func(*safety.Shard, *safety.Host) string
}

func (sel Selector) listCriteria() []criterion {
	nodes := slices.Concat(sel.Nodes, sel.DrainedNodes)
	return []criterion{
		{"clickhouse-cluster", sel.Clusters, func(s *safety.Shard, _ *safety.Host) string { return s.Cluster }},
		{"shard", sel.Shards, func(s *safety.Shard, _ *safety.Host) string { return s.Name }},
		{"replica", sel.Replicas, func(_ *safety.Shard, h *safety.Host) string { return h.Replica }},
		{"host", sel.Hosts, func(_ *safety.Shard, h *safety.Host) string { return h.Name }},
		{"node", nodes, func(_ *safety.Shard, h *safety.Host) string { return cmp.Or(h.Pod, new(safety.Pod)).Node }},
	}
}

// String returns the selector as flags. Equal strings select the same hosts.
func (sel Selector) String() string {
	var flags []string
	if len(sel.DrainedNodes) > 0 {
		flags = append(flags, "drain")
	}
	for _, c := range sel.listCriteria() {
		if len(c.values) > 0 {
			flags = append(flags, "--"+c.flag+" "+strings.Join(slices.Sorted(slices.Values(c.values)), ","))
		}
	}
	if sel.StartedBefore != "" {
		flags = append(flags, "--started-before "+sel.StartedBefore)
	}
	return strings.Join(flags, " ")
}

// ListSelectorValues returns, sorted, what a selector's flag could match in an installation.
func ListSelectorValues(installation *safety.Installation, flag string) []string {
	var values []string
	for _, c := range new(Selector).listCriteria() {
		for s, h := range installation.Hosts() {
			if value := c.getValue(s, h); c.flag == flag && value != "" {
				values = append(values, value)
			}
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}

// ParseCutoff reads StartedBefore. It is zero if that is not set.
func (sel Selector) ParseCutoff(now time.Time) (time.Time, error) {
	if sel.StartedBefore == "" {
		return time.Time{}, nil
	}
	if age, err := time.ParseDuration(sel.StartedBefore); err == nil && age >= 0 {
		return now.Add(-age), nil
	}
	cutoff, err := time.Parse(time.RFC3339, sel.StartedBefore)
	if err != nil {
		return cutoff, NewUsageError(
			"--started-before %q is neither an age such as 24h nor a time such as 2027-01-02T15:04:05Z", sel.StartedBefore)
	}
	return cutoff, nil
}

// SelectHosts returns the hosts that match, one replica of every shard before the
// second of any. A value that matches no host is an error, because it may be a typo.
// An empty result because of StartedBefore is not.
func (sel Selector) SelectHosts(installation *safety.Installation) ([]*safety.Host, error) {
	cutoff, err := sel.ParseCutoff(installation.Now)
	if err != nil {
		return nil, err
	}
	excluded := make(map[string]bool)
	for _, c := range sel.listCriteria() {
		if err := c.excludeUnmatched(installation, excluded); err != nil && !sel.mayMatchNothing() {
			return nil, err
		}
	}
	var batches [][]*safety.Host // batch i holds the i-th selected host of each shard
	countByShard, matched := make(map[*safety.Shard]int), false
	for s, h := range installation.Hosts() {
		matched = matched || !excluded[h.Name]
		server := cmp.Or(h.Pod, new(safety.Pod)).ServerContainer
		if excluded[h.Name] || !cutoff.IsZero() && server.Running && !server.StartedAt.Before(cutoff) {
			continue
		}
		if countByShard[s] == len(batches) {
			batches = append(batches, nil)
		}
		batches[countByShard[s]] = append(batches[countByShard[s]], h)
		countByShard[s]++
	}
	if !matched && !sel.mayMatchNothing() {
		return nil, NewUsageError("no host of %s matches %s", installation.Ref, sel)
	}
	return slices.Concat(batches...), nil
}

func (sel Selector) mayMatchNothing() bool { return sel.IsShared || len(sel.DrainedNodes) > 0 }

// checkValues is the validation of SelectHosts for a shared selector: each value must match in some installation.
func (sel Selector) checkValues(installations []*safety.Installation) error {
	if len(sel.DrainedNodes) > 0 {
		return nil
	}
	for _, c := range sel.listCriteria() {
		for _, value := range c.values {
			single := criterion{c.flag, []string{value}, c.getValue}
			hasValue := func(installation *safety.Installation) bool {
				return single.excludeUnmatched(installation, make(map[string]bool)) == nil
			}
			if !slices.ContainsFunc(installations, hasValue) {
				return NewUsageError("--%s %q matches no host of the selected installations", c.flag, value)
			}
		}
	}
	hasMatch := func(installation *safety.Installation) bool {
		_, err := sel.SelectHosts(installation)
		return err == nil
	}
	if sel.String() != "" && !slices.ContainsFunc(installations, hasMatch) {
		return NewUsageError("no host of the selected installations matches %s", sel)
	}
	return nil
}

// excludeUnmatched adds the hosts that match no value to excluded, also if it returns an error.
func (c criterion) excludeUnmatched(installation *safety.Installation, excluded map[string]bool) error {
	if len(c.values) == 0 {
		return nil
	}
	matched := make(map[string]bool, len(c.values))
	for _, value := range c.values {
		matched[strings.ToLower(strings.TrimSpace(value))] = false
	}
	for s, h := range installation.Hosts() {
		value := c.getValue(s, h)
		names := []string{strings.ToLower(value)}
		if c.flag == "host" {
			names = append(names, altinity.PodName(value)) // as `kubectl get pods` shows it
		}
		isMatch := false
		for _, name := range names {
			if _, selected := matched[name]; selected && name != "" {
				matched[name], isMatch = true, true
			}
		}
		excluded[h.Name] = excluded[h.Name] || !isMatch
	}
	for _, value := range c.values {
		if !matched[strings.ToLower(strings.TrimSpace(value))] {
			return NewUsageError("--%s %q matches no host of %s, which has %s",
				c.flag, value, installation.Ref, safety.FormatTruncatedList(ListSelectorValues(installation, c.flag)))
		}
	}
	return nil
}
