package tui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/tui/text"
)

const (
	eventPollInterval = 5 * time.Second
	maxEvents         = 10
	maxTables         = 20
)

type hostRef struct {
	safety.Ref
	host string
}

// hostEvents holds the Kubernetes Events of the open host, newest first.
type hostEvents struct {
	source   hostRef
	list     []observe.HostEvent
	err      error
	readTime time.Time
	reading  bool
}

// refreshEvents returns a command that lists the open host's Events, or nil if no read is due.
func (m *model) refreshEvents() tea.Cmd {
	source := hostRef{m.ref, m.host}
	switch {
	case m.page != hostPage:
		return nil
	case m.events.source != source:
		m.events = hostEvents{source: source}
	case m.events.reading || time.Since(m.events.readTime) < eventPollInterval:
		return nil
	}
	m.events.reading = true
	ctx, client := m.ctx, m.opts.Client
	return func() tea.Msg {
		events := hostEvents{source: source}
		events.list, events.err = observe.ListHostEvents(ctx, client, source.Ref, source.host)
		events.readTime = time.Now()
		return events
	}
}

func (m *model) renderHost(v *installationView) []string {
	shard, h := v.FindHost(m.host)
	if h == nil {
		return []string{"This host no longer exists."}
	}
	s := hostCell{Host: h, shard: shard}
	return slices.Concat(m.renderHostFields(v, s), m.renderRuleResults(v, s), m.renderReplicaStatuses(h), m.renderEvents())
}

func (m *model) renderHostFields(v *installationView, s hostCell) []string {
	t := &m.theme
	var lines []string
	addField := func(name, value string) {
		lines = append(lines, wrapWithIndent(t.faint.render(padRight(name, 9)), value, m.width)...)
	}

	state := m.renderHostState(v, s)
	if age := text.FormatAge(s.StateSince(), v.Now); age != "" {
		state += " for " + age
	}
	if s.Health.Reason != "" || s.Undeclared {
		state += ": " + m.renderReason(s)
	}
	addField("State", state)
	if s.IsMember {
		addField("Role", t.plain.render(cmp.Or(s.getRole(), "none")))
	}
	if s.IsReplica {
		status := v.SummarizeShard(s.shard)
		shardState := t.getShardStyle(status.DisplayState()).render(string(status.DisplayState()))
		addField("Shard", fmt.Sprintf("%s is %s, %d of %d healthy, %s allowed",
			t.plain.render(s.shard.String()), shardState, status.HealthyCount, status.HostCount,
			text.FormatCount(status.DisruptionsAllowed, "disruption")))
		addField("Lag", formatLag(s))
	}
	addField("Version", t.plain.render(cmp.Or(s.Version(), "-"))+t.faint.render("  "+s.Image()))
	if s.Pod != nil {
		node := t.plain.render(cmp.Or(s.Pod.Node, "none yet"))
		if s.Node.Unreachable {
			node += t.failure.render("  not ready")
		}
		if s.Node.Cordoned {
			node += t.warning.render("  cordoned")
		}
		addField("Node", node)
		restarts := text.FormatCount(int(s.Pod.ServerContainer.RestartCount), "restart")
		addField("Pod", t.plain.renderf("%s, %s", s.Pod.Name, restarts))
	}
	for _, advice := range v.DiagnoseHost(s.Host, safety.Evidence{}) {
		if advice.Cause != s.Health.Reason {
			addField("Cause", t.plain.render(advice.Cause))
		}
		addField("Fix", t.plain.render(m.opts.CompleteFix(advice.Fix)))
	}
	return lines
}

// renderRuleResults renders each rule's result for a restart of s: first those that do not allow it, with evidence.
func (m *model) renderRuleResults(v *installationView, s hostCell) []string {
	t, p := &m.theme, m.frame.rollouts[m.ref]
	others := p.getHostsInFlight()
	delete(others, s.Name)
	results := safety.DisruptionRequest{
		Policy: m.opts.Observe.Policy, Installation: v.Installation, Shard: s.shard, Host: s.Host, InFlight: others,
	}.EvaluateRules()

	decision := t.success.render("Yes")
	if _, blocked := results.FindBlockingResult(); blocked {
		decision = t.failure.render("No")
	} else if p.IsResumable() {
		decision = t.warning.renderf("Not while %s %d is unfinished", p.Kind, p.Number)
	}
	lines := []string{"", t.bold.render("May it be restarted now? ") + decision}
	var allowed []string
	for _, r := range results {
		label := t.failure.renderf("  ✗ %s  ", r.Rule)
		switch {
		case r.Decision == safety.Allowed:
			allowed = append(allowed, t.success.render("✓ ")+padRight(string(r.Rule), 17))
			continue
		case r.Waived:
			label = t.warning.renderf("  ~ %s (waived)  ", r.Rule)
		case r.Decision == safety.DecisionUnknown:
			label = t.warning.renderf("  ? %s  ", r.Rule)
		}
		evidence := t.plain.render(r.Evidence)
		if r.Fix != "" {
			evidence += t.faint.render("; " + m.opts.CompleteFix(r.Fix))
		}
		lines = append(lines, wrapWithIndent(label, evidence, m.width)...)
	}
	for row := range slices.Chunk(allowed, max(1, (m.width-1)/21)) {
		lines = append(lines, "  "+strings.Join(row, "  "))
	}
	return lines
}

func (m *model) renderReplicaStatuses(h *safety.Host) []string {
	t, statuses := &m.theme, h.ReplicaStatuses()
	if len(statuses) == 0 {
		return nil
	}
	var rows [][]string
	for _, status := range statuses[:min(len(statuses), maxTables)] {
		rows = append(rows, []string{
			t.plain.render("  " + status.Table), t.warning.render(status.DescribeState()), t.plain.render(status.FetchError),
		})
	}
	if len(statuses) > maxTables {
		rows = append(rows, []string{t.faint.renderf("  and %d more", len(statuses)-maxTables)})
	}
	return append([]string{"", t.bold.render("Tables that are read-only or behind")}, alignColumns(rows)...)
}

func (m *model) renderEvents() []string {
	t, events := &m.theme, m.events
	lines := []string{"", t.bold.render("Events")}
	switch {
	case events.err != nil:
		message := t.warning.render("cannot be read: " + kube.FormatCause(events.err))
		return append(lines, wrapWithIndent("  ", message, m.width)...)
	case events.readTime.IsZero():
		return append(lines, t.faint.render("  reading…"))
	case len(events.list) == 0:
		return append(lines, t.faint.render("  none"))
	}
	for _, e := range events.list[:min(len(events.list), maxEvents)] {
		eventStyle := t.plain
		if e.IsWarning {
			eventStyle = t.warning
		}
		label := t.faint.renderf("  %-6s ", text.FormatAge(e.Time, m.frame.Now))
		message := eventStyle.render(e.Reason + ": " + e.Message)
		lines = append(lines, wrapWithIndent(label, message, m.width)...)
	}
	return lines
}
