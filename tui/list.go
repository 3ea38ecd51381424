package tui

import (
	"slices"
	"strings"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/tui/text"
)

// filterInstallations returns the installations that match the filter, and the cursor's index among them.
func (m *model) filterInstallations() (views []*installationView, index int) {
	var words []string
	if m.page == listPage {
		words = strings.Fields(strings.ToLower(m.filter.Value()))
	}
	for _, installation := range m.frame.Installations {
		v := newInstallationView(installation, "")
		if matchesAllWords(words, v.Namespace, v.Ref.String(), string(v.getWorstState())) {
			views = append(views, v)
		}
	}
	return views, max(0, slices.IndexFunc(views, func(v *installationView) bool { return v.Ref == m.ref }))
}

func (m *model) renderList(height int) []string {
	t := &m.theme
	views, index := m.filterInstallations()
	switch {
	case len(m.frame.Installations) == 0 && m.opts.Observe.Namespace != "":
		return []string{
			"", t.plain.renderf("No installations found in namespace %s.", m.opts.Observe.Namespace),
			"Any that is created will appear here. To look elsewhere, use -n or -A.",
		}
	case len(m.frame.Installations) == 0:
		return []string{"", "No installations found. Any that is created will appear here."}
	case len(views) == 0:
		return []string{"", "No installation matches."}
	}

	rows := [][]string{m.renderHeading("NAMESPACE", "NAME", "STATE", "HEALTHY", "OPERATOR", "DETAIL")}
	from, to := getVisibleRange(len(views), index, height-2)
	for _, v := range views[from:to] {
		var detail string
		switch {
		case v.Unsupported != "":
			detail = t.warning.render(v.Unsupported)
		case v.unprobedCount > 0:
			detail = t.faint.render("probing " + text.FormatCount(v.unprobedCount, "server"))
		case v.HasEnsemble() && !v.HasEmbeddedEnsemble():
			detail = m.renderQuorum(v.Installation)
		default:
			detail = m.renderShardCounts(v)
		}
		if p := m.frame.rollouts[v.Ref]; p.IsResumable() {
			counts := p.CountHosts()
			detail = t.info.renderf("%s %s %d/%d", p.Kind, p.State, counts.Done, counts.Total) + "  " + detail
		}
		state := v.getWorstState()
		rows = append(rows, []string{
			t.plain.render(v.Namespace), t.bold.render(v.Ref.String()), t.getShardStyle(state).render(string(state)),
			t.plain.renderf("%d/%d", v.healthyCount, v.hostCount), m.renderOperator(v.Operator), detail,
		})
	}
	if !slices.ContainsFunc(views, func(v *installationView) bool { return v.Namespace != m.opts.Observe.Namespace }) {
		for i := range rows {
			rows[i] = rows[i][1:]
		}
	}
	position := justifyLine("", m.renderPosition(from, to, len(views)), m.width)
	return append([]string{position}, m.highlightRow(alignColumns(rows), 1+index-from)...)
}
