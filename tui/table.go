package tui

import (
	"cmp"
	"slices"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/tui/text"
)

// wideTableWidth is the minimum window width at which the table has the SHARD, VERSION, LAG and NODE columns.
const wideTableWidth = 110

func (m *model) renderHeading(names ...string) []string {
	for i, name := range names {
		names[i] = m.theme.faint.render(name)
	}
	return names
}

// highlightRow indents lines, and marks lines[index] as the cursor's row. An index of -1 marks none.
func (m *model) highlightRow(lines []string, index int) []string {
	for i, line := range lines {
		lines[i] = "  " + line
		if i == index {
			lines[i] = m.theme.cursor.render(padRight("> "+ansi.Strip(line), m.width))
		}
	}
	return lines
}

func (m *model) renderTable(v *installationView, height int) []string {
	t, cells := &m.theme, v.sortWorstFirst()
	index := findHostIndex(cells, m.host)
	from, to := getVisibleRange(len(cells), index, height-2)
	rows := [][]string{m.renderHeading("HOST", "STATE", "FOR", "SHARD", "VERSION", "LAG", "NODE", "REASON")}
	for _, s := range cells[from:to] {
		rows = append(rows, []string{
			t.plain.render(s.Name), m.renderHostState(v, s), cmp.Or(text.FormatAge(s.StateSince(), v.Now), "-"),
			t.getShardStyle(s.shardState).render(s.shard.String()), t.plain.render(cmp.Or(v.getVersion(s.Host), "-")),
			formatLag(s), t.plain.render(cmp.Or(getNodeName(s.Host), "-")), m.renderReason(s),
		})
	}
	if m.width < wideTableWidth {
		for i := range rows {
			rows[i] = slices.Delete(rows[i], 3, 7)
		}
	}
	// Minimum widths for STATE and FOR keep the columns from shifting when a state changes.
	lines := alignColumns(rows, 0, len("x Terminating"), len("9m59s"))
	divider := m.renderDivider("Hosts, worst first", m.renderPosition(from, to, len(cells)))
	return append([]string{divider}, m.highlightRow(lines, 1+index-from)...)
}

// renderUnhealthyHosts lists the worst hosts in at most height lines.
func (m *model) renderUnhealthyHosts(v *installationView, height int) []string {
	unhealthy := slices.DeleteFunc(v.sortWorstFirst(), func(s hostCell) bool {
		return s.isNominal() || isUnprobed(s.Host)
	})
	if len(unhealthy) == 0 || height < 2 {
		return nil
	}
	rowCount := min(len(unhealthy), height-1)
	var rows [][]string
	for _, s := range unhealthy[:rowCount] {
		rows = append(rows, []string{
			m.theme.plain.render(s.Name), m.renderHostState(v, s), text.FormatAge(s.StateSince(), v.Now), m.renderReason(s),
		})
	}
	divider := m.renderDivider("Unhealthy", m.renderPosition(0, rowCount, len(unhealthy)))
	return append([]string{divider}, m.highlightRow(alignColumns(rows), -1)...)
}

func (m *model) renderHostState(v *installationView, s hostCell) string {
	glyph, glyphStyle := m.getGlyph(v, s.Host)
	return glyphStyle.render(glyph + " " + string(s.Health.State))
}

func (m *model) renderReason(s hostCell) string {
	reason := cmp.Or(s.Health.Reason, s.getRole())
	if s.Undeclared {
		reason = "(no longer declared) " + reason
	}
	return m.theme.plain.render(reason)
}

// formatLag returns a host's replication delay, or "-" if no probe has measured it.
func formatLag(s hostCell) string {
	if s.ProbeResult == nil || s.ProbeResult.Tables == nil {
		return "-"
	}
	return s.Lag().Round(time.Second).String()
}
