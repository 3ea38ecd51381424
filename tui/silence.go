package tui

import "github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"

// renderSilences renders the first of silences, which must not be empty, and the count of the others.
func (m *model) renderSilences(silences []record.Silence) string {
	line := m.theme.info.render(silences[0].String())
	if len(silences) > 1 {
		line += m.theme.faint.renderf(" (and %d more)", len(silences)-1)
	}
	return line
}
