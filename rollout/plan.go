package rollout

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// Plan is a rollout's order of hosts, with the rule results as of one snapshot.
type Plan struct {
	Rollout *record.Rollout
	Resumed bool
	Entries []PlanEntry
	// Differences holds each difference once, with the hosts that have it.
	Differences []Difference
	Findings    []safety.Finding
	// Estimate is the expected duration. HasEstimate is false if no earlier restart of a host is recorded.
	Estimate    time.Duration
	HasEstimate bool
	// StoppedChange is the paused or halted change during which this restart runs, or nil.
	StoppedChange *record.Rollout

	content changeContent
}

// PlanEntry is one host that remains to be restarted or verified.
type PlanEntry struct {
	Host   string       `json:"host"`
	Shard  string       `json:"shard"`
	State  safety.State `json:"state"`
	Reason string       `json:"reason"`
	// BlockedBy is the rule result that would keep it from being stopped now.
	BlockedBy string `json:"waits,omitempty"`
}

// Difference is one thing that a rollout changes. Credentials are masked.
type Difference struct {
	Change string   `json:"change"` // the whole difference as one line
	Hosts  []string `json:"hosts"`
	// Subject, From and To are set for a difference other than images and resources. An absent value is empty.
	Subject string `json:"subject,omitempty"`
	From    string `json:"from,omitempty"`
	To      string `json:"to,omitempty"`
	// Effect says how the difference reaches the hosts, unless that is only by their restart.
	Effect string `json:"effect,omitempty"`
}

// newPlan evaluates the rules for each remaining host of a rollout.
func newPlan(installation *safety.Installation, rollout *record.Rollout, options *PlanOptions) *Plan {
	plan, rules := &Plan{Rollout: rollout, Resumed: options.Resumed != nil}, newSafetyPlan(rollout)
	var findings safety.Findings
	findings.CheckInstallation(installation, rules.Operation)
	for i := range rollout.Hosts {
		entry := &rollout.Hosts[i]
		if shard, h := installation.FindHost(entry.Name); h != nil && entry.Phase == record.Stopping {
			plan.addEntry(shard, h, getChange(rollout, entry), "in flight when the last run ended", "")
		}
	}
	pending := sortPendingHosts(installation, rollout)
	for _, entry := range pending {
		change := getChange(rollout, entry)
		request := rules.NewRequest(installation, entry.Name, change.To)
		if request.Host == nil {
			findings.AddRuleResult(safety.NewHostRemoved(), entry.Name)
			continue
		}
		findings.CheckHost(request)
		blockedBy := ""
		if result, isBlocked := request.EvaluateRules().FindBlockingResult(); isBlocked {
			blockedBy = result.String()
		}
		plan.addEntry(request.Shard, request.Host, change, describeRestartReason(request, entry, change), blockedBy)
	}
	if rollout.Kind != record.Restart && !hasResumedOperator(installation, rollout) {
		findings.CheckOperatorResume(installation, rules, len(pending) > 0)
	}
	plan.Differences = append(plan.Differences, options.Rendered.Differences...)
	plan.Findings, plan.StoppedChange = findings.Sorted(), options.StoppedChange
	if change := plan.StoppedChange; change != nil {
		plan.Findings = safety.SortFindings(append(plan.Findings, checkInterimRestart(installation, rollout, change)...))
	}
	plan.HasEstimate = setExpectedDurations(rollout, options.History)
	if plan.HasEstimate {
		plan.Estimate = estimateDuration(installation, plan, options.History)
	}
	return plan
}

func describeRestartReason(request safety.DisruptionRequest, entry *record.Host, change record.Change) string {
	reason := "restart"
	if request.Operation != safety.Restart {
		reason = describeChange(entry, change)
	}
	switch {
	case request.Policy.IsDown(request.Host, request.Installation.Now):
		reason += "; down, so it goes first"
	case request.Host.Role() == safety.Leader:
		reason += "; the leader goes last"
	}
	return reason
}

// describeChange names the parts of a host that differ from its desired state.
func describeChange(entry *record.Host, change record.Change) string {
	var parts []string
	for _, difference := range safety.DiffContainers(change.From, change.To) {
		if difference.Field != "" {
			parts = append(parts, string(difference.Kind))
		}
	}
	if len(parts) == 0 && entry.TemplateHash != entry.PreviousTemplateHash {
		parts = append(parts, "pod template")
	}
	if entry.NeedsConfiguration {
		parts = append(parts, "configuration")
	}
	slices.Sort(parts)
	return cmp.Or(strings.Join(slices.Compact(parts), ", "), "outdated pod")
}

func (p *Plan) addEntry(shard *safety.Shard, h *safety.Host, change record.Change, reason, blockedBy string) {
	p.Entries = append(p.Entries, PlanEntry{h.Name, shard.String(), h.Health.State, reason, blockedBy})
	for _, difference := range safety.DiffContainers(change.From, change.To) {
		if difference.Field == "" {
			continue // the rendered differences show an added container
		}
		text := difference.String()
		i := slices.IndexFunc(p.Differences, func(d Difference) bool { return d.Change == text })
		if i < 0 {
			i = len(p.Differences)
			p.Differences = append(p.Differences, Difference{Change: text})
		}
		p.Differences[i].Hosts = append(p.Differences[i].Hosts, h.Name)
	}
}
