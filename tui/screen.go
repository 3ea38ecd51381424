package tui

import (
	"cmp"
	"slices"
	"strings"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/tui/text"
)

const (
	// A window below this size shows only renderCompact's summary.
	minWidth, minHeight = 50, 14
	// minBodyHeight is the number of rows that the header must leave for the page.
	minBodyHeight = 5
)

func (m *model) View() tea.View {
	lines := m.renderScreen()
	lines = lines[:min(len(lines), m.height)]
	for i, line := range lines {
		lines[i] = ansi.Truncate(line, m.width, "…")
	}
	return tea.View{Content: strings.Join(lines, "\n"), AltScreen: true}
}

func (m *model) renderScreen() []string {
	if m.isTooSmall() {
		return m.renderCompact()
	}
	var v *installationView
	if m.page != listPage {
		v = m.newOpenView()
	}
	top, bottom := m.renderHeader(v), m.renderFooter()
	top = top[:min(len(top), m.height-len(bottom)-minBodyHeight)]
	height := m.height - len(top) - len(bottom)

	var body []string
	switch {
	case m.dialog != nil:
		body = m.renderPaged(m.dialog.title, m.renderDialog(), height)
	case m.showHelp:
		body = m.renderPaged("Help", m.renderHelp(), height)
	case m.page == listPage:
		body = m.renderList(height)
	case m.page == logPage:
		body = m.renderPaged(m.getLogTitle(), m.renderLog(), height)
	case m.page == hostPage:
		body = m.renderPaged(m.host, m.renderHost(v), height)
	default:
		body = m.renderShards(v, height)
	}
	return slices.Concat(top, fitToHeight(body, height), bottom)
}

func (m *model) isTooSmall() bool { return m.width < minWidth || m.height < minHeight }

// fitToHeight returns exactly height lines.
func fitToHeight(lines []string, height int) []string {
	return append(lines, make([]string, max(0, height-len(lines)))...)[:height]
}

// renderCompact renders one line for each installation.
func (m *model) renderCompact() []string {
	t := &m.theme
	lines := []string{t.faint.renderf("Too small: needs %dx%d", minWidth, minHeight)}
	if m.frame.Stale != "" {
		lines = append(lines, m.renderFreshness(nil))
	}
	views, _ := m.filterInstallations()
	for _, v := range views {
		state := v.getWorstState()
		counts := t.plain.renderf(" %d/%d %s", v.healthyCount, v.hostCount, v.Ref)
		lines = append(lines, t.getShardStyle(state).render(string(state))+counts)
	}
	return lines
}

// renderDivider renders a horizontal line with title on the left and the styled text right on the right.
func (m *model) renderDivider(title, right string) string {
	t := &m.theme
	left := t.faint.render("── ") + t.bold.render(title) + " "
	if right != "" {
		right = " " + right + t.faint.render(" ──")
	}
	return left + t.faint.render(strings.Repeat("─", max(0, m.width-ansi.StringWidth(left+right)))) + right
}

// renderPosition renders the range of visible rows, or nothing if all rowCount rows are visible.
func (m *model) renderPosition(from, to, rowCount int) string {
	if to-from >= rowCount {
		return ""
	}
	return m.theme.faint.renderf("%d-%d of %d", from+1, to, rowCount)
}

// renderPaged renders a divider and up to height-1 of lines, starting at scrollOffset.
func (m *model) renderPaged(title string, lines []string, height int) []string {
	m.maxScrollOffset = max(0, len(lines)-(height-1))
	from := min(m.scrollOffset, m.maxScrollOffset)
	to := min(len(lines), from+height-1)
	return append([]string{m.renderDivider(title, m.renderPosition(from, to, len(lines)))}, lines[from:to]...)
}

// renderShards renders shardsPage: the hosts, and below them the rollout.
func (m *model) renderShards(v *installationView, height int) []string {
	rollout := m.renderRollout(max(3, height*2/5))
	rollout = rollout[:min(len(rollout), height-3)]
	height -= len(rollout)
	var hosts []string
	switch {
	case v.Unsupported != "":
		message := m.theme.warning.render(v.Ref.String() + " " + v.Unsupported)
		hosts = append([]string{m.renderDivider("Shards", "")}, wrapWithIndent("", message, m.width)...)
	case len(v.hostCells) == 0:
		hosts = []string{m.renderDivider("Shards", ""), "No host matches."}
	case m.showTable:
		hosts = m.renderTable(v, height)
	default:
		hosts = m.renderGrid(v, height)
		hosts = append(hosts, m.renderUnhealthyHosts(v, height-len(hosts))...)
	}
	return append(fitToHeight(hosts, height), rollout...)
}

func (m *model) renderFooter() []string {
	t := &m.theme
	lines := m.renderNotices()
	if m.dialog != nil && m.dialog.prompt != "" {
		lines = wrapWithIndent("", t.bold.render(m.dialog.prompt), m.width)
	}
	if m.filter.Focused() {
		return append(lines, m.filter.View())
	}
	renderHint := func(k key.Binding) string { return t.bold.render(k.Help().Key) + " " + t.faint.render(k.Help().Desc) }
	left, right := "", renderHint(m.keys.help)+"  "+renderHint(m.keys.quit)
	if m.filter.Value() != "" {
		left = t.info.render("filter: "+m.filter.Value()) + "  "
	}
	for _, k := range m.listKeyHints() {
		if k.Enabled() && ansi.StringWidth(left+renderHint(k)+right)+3 <= m.width {
			left += renderHint(k) + "  "
		}
	}
	return append(lines, justifyLine(left, right, m.width-1))
}

// renderHeader renders the header of the open installation or, if v is nil, of the whole scope.
func (m *model) renderHeader(v *installationView) []string {
	t := &m.theme
	renderField := func(name, value string) string { return "  " + t.faint.render(name) + " " + t.plain.render(value) }
	title, namespace := "Installations", cmp.Or(m.opts.Observe.Namespace, "all")
	if v != nil {
		title, namespace = v.Ref.String(), v.Namespace
	}
	right := m.renderFreshness(v)
	if m.opts.ReadOnly {
		right = t.faint.render("read-only  ") + right
	}
	left := t.bold.render(title) + renderField("context", m.opts.Context) + renderField("namespace", namespace)
	lines := []string{justifyLine(left, right, m.width)}
	if m.frame.Stale != "" {
		lines = append(lines, t.failure.render("! "+m.frame.Stale+"; retrying"))
	}
	if v != nil {
		lines = append(lines, m.renderSummary(v)...)
	}
	for _, warning := range m.frame.Warnings {
		lines = append(lines, t.faint.render("! "+warning))
	}
	return lines
}

// renderFreshness renders the age of the data. Objects are watched, but servers are probed at intervals.
func (m *model) renderFreshness(v *installationView) string {
	t := &m.theme
	live := t.success.render("live")
	switch {
	case m.frame.Stale != "":
		return t.failure.render("STALE for " + text.FormatAge(m.staleSince, m.frame.Now))
	case m.opts.Observe.HealthSource == safety.FromPodStatus:
		return live + t.warning.render(", pod status only")
	case v != nil && v.unprobedCount > 0:
		return live + t.faint.render(", probing "+text.FormatCount(v.unprobedCount, "server"))
	case v == nil || v.oldestProbeTime.IsZero():
		return live
	default:
		return live + t.faint.render(", probes ≤"+text.FormatAge(v.oldestProbeTime, m.frame.Now)+" old")
	}
}
