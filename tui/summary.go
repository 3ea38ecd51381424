package tui

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/tui/text"
)

const maxCauses = 3

// renderSummary renders the header lines on an installation's shards, Keepers, operator and shared causes.
func (m *model) renderSummary(v *installationView) []string {
	t := &m.theme
	var lines []string
	addLine := func(label, value string) { lines = append(lines, t.faint.render(padRight(label, 9))+value) }
	keepers := v.Keepers
	if len(v.Shards) > 0 && v.Shards[0].HasReplicas() {
		hosts := t.faint.renderf("   %d of %s healthy", v.healthyCount, text.FormatCount(v.hostCount, "host"))
		addLine("Shards", m.renderShardCounts(v)+hosts)
	}
	if v.HasEnsemble() {
		keepers = append([]*safety.Installation{v.Installation}, keepers...)
	}
	for _, keeper := range keepers {
		addLine("Keeper", t.plain.render(keeper.Name+": ")+m.renderQuorum(keeper)+m.renderRoles(keeper))
	}
	addLine("Operator", m.renderOperator(v.Operator)+t.faint.render("   Version ")+m.renderVersions(v))
	if v.Operator.Status == safety.Aborted && v.Operator.Error != "" {
		lines = append(lines, t.warning.render("! the operator reports: "+v.Operator.Error))
	}

	if silences := m.frame.rollouts[v.Ref].healing.ListSilences(v.Now); len(silences) > 0 {
		addLine("Healer", m.renderSilences(silences))
	}

	causes := v.FindSharedCauses()
	for i, cause := range causes {
		if i == maxCauses && len(causes) > maxCauses+1 {
			return append(lines, t.warning.renderf("! and %d more shared causes", len(causes)-i))
		}
		if len(cause.Hosts) == 0 {
			lines = append(lines, t.warning.render("! "+cause.Reason))
		} else if _, h := v.FindHost(cause.Hosts[0]); !isUnprobed(h) {
			lines = append(lines, t.warning.renderf("! %s: %s", text.FormatCount(len(cause.Hosts), "host"), cause.Reason))
		}
	}
	return lines
}

func (m *model) renderShardCounts(v *installationView) string {
	var parts []string
	for _, state := range []safety.ShardState{
		safety.ShardFull, safety.ShardReduced, safety.ShardReadOnly, safety.ShardDown,
		safety.ShardUnknown, safety.ShardStopped,
	} {
		count, countStyle := v.shardCounts[state], m.theme.getShardStyle(state)
		if count == 0 && (state == safety.ShardReadOnly || state == safety.ShardUnknown || state == safety.ShardStopped) {
			continue
		}
		if count == 0 {
			countStyle = m.theme.faint
		}
		label := strings.Replace(strings.ToLower(string(state)), "readonly", "read-only", 1)
		parts = append(parts, countStyle.renderf("%d %s", count, label))
	}
	return strings.Join(parts, "  ")
}

// renderQuorum renders an ensemble's quorum status and its allowed disruptions.
func (m *model) renderQuorum(keeper *safety.Installation) string {
	t := &m.theme
	if keeper.StoppedBy != "" {
		return t.faint.render("stopped")
	}
	q := keeper.Quorum()
	switch {
	case q.Status == safety.Denied:
		return t.failure.render("NO QUORUM, " + q.Reason)
	case q.Status == safety.DecisionUnknown:
		return t.warning.render("quorum unknown, " + q.Reason)
	case q.DisruptionsAllowed == 0:
		return t.warning.renderf("%d of %d serving, headroom 0", q.ServingCount, q.VoterCount)
	default:
		return t.success.renderf("%d of %d serving, headroom %d", q.ServingCount, q.VoterCount, q.DisruptionsAllowed)
	}
}

func (m *model) renderRoles(keeper *safety.Installation) string {
	var roles strings.Builder
	for s, h := range keeper.Hosts() {
		if !h.IsMember {
			continue
		}
		state := h.Health.State
		roles.WriteString("  " + m.theme.getHostStyle(state).render(glyphs[state]))
		roles.WriteString(m.theme.plain.render(" " + cmp.Or(string(s.RoleOf(h)), string(state))))
	}
	return roles.String()
}

func (m *model) renderOperator(op safety.Operator) string {
	t := &m.theme
	switch {
	case op.Suspended:
		return t.info.render("suspended")
	case op.Status == safety.Completed:
		return t.plain.render(op.Status)
	case op.Status == safety.Aborted:
		return t.failure.render(op.Status)
	default:
		return t.warning.render(cmp.Or(op.Status, "no status yet"))
	}
}

// renderVersions renders the version or, if there are several, the legend of the grid's version glyphs.
func (m *model) renderVersions(v *installationView) string {
	t := &m.theme
	if len(v.versions) < 2 {
		return t.plain.render(cmp.Or(strings.Join(v.versions, ""), "-"))
	}
	var line strings.Builder
	line.WriteString(t.warning.render("mixed"))
	for i, version := range v.versions {
		glyph, glyphStyle := t.getVersionGlyph(i)
		line.WriteString("  " + glyphStyle.render(glyph) + t.plain.renderf(" %s ×%d", version, v.hostCountByVersion[version]))
	}
	return line.String()
}

// getGlyph returns h's glyph and its style.
func (m *model) getGlyph(v *installationView, h *safety.Host) (string, style) {
	t, state := &m.theme, h.Health.State
	glyph, glyphStyle := glyphs[state], t.getHostStyle(state)
	switch {
	case state == safety.Healthy && h.Pod.ExcludedByPlugin:
		glyph, glyphStyle = excludedGlyph, t.info
	case state == safety.Healthy && len(v.versions) > 1:
		glyph, glyphStyle = t.getVersionGlyph(slices.Index(v.versions, v.getVersion(h)))
	}
	if isUnprobed(h) || v.Stale != "" {
		glyphStyle = t.faint
	}
	return glyph, glyphStyle
}
