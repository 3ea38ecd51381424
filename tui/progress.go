package tui

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/tui/text"
)

// endedRolloutTTL is how long a rollout stays on the screen after it has ended.
const endedRolloutTTL = 10 * time.Minute

// renderRollout renders the open installation's rollout in at most height lines.
func (m *model) renderRollout(height int) []string {
	t, p, now := &m.theme, m.frame.rollouts[m.ref], m.frame.Now
	var details []string
	if p.readError != "" {
		details = append(details, t.warning.render("its record cannot be read: "+p.readError))
	}
	if p.Rollout == nil || !p.IsResumable() && now.Sub(p.Ended) > endedRolloutTTL {
		if details == nil {
			return nil
		}
		return append([]string{m.renderDivider("Rollout", "")}, details...)
	}

	actor := ""
	if len(p.Actors) > 0 {
		actor = t.faint.render("by " + p.Actors[len(p.Actors)-1])
	}
	lines := []string{m.renderDivider(fmt.Sprintf("Rollout %d: %s", p.Number, p.Kind), actor), m.renderProgressBar(p)}
	if p.Reason != "" {
		details = append(details, wrapWithIndent("", t.warning.render(p.Reason), m.width)...)
	}
	details = append(details, alignColumns(m.renderWaits(p))...)
	if available := height - len(lines); len(details) > available && available > 1 {
		details = append(details[:available-1], t.faint.renderf("and %d more", len(details)-available+1))
	}
	lines = append(lines, details...)
	return lines[:min(len(lines), height)]
}

func (m *model) renderProgressBar(p rolloutProgress) string {
	t, counts, now := &m.theme, p.CountHosts(), m.frame.Now
	color, state := t.warning, string(p.State)
	switch {
	case p.isRunning() && p.stopping:
		state = "Stopping"
	case p.isRunning():
		color = t.info
	case p.State == record.Done:
		color = t.success
	case p.State == record.Halted:
		color = t.failure
	}
	width := min(40, m.width/4)
	done := max(min(1, counts.Done), width*counts.Done/max(1, counts.Total))
	line := color.render(state+" "+strings.Repeat("█", done)) + t.faint.render(strings.Repeat("░", width-done)) +
		t.plain.renderf(" %d/%d hosts", counts.Done, counts.Total)
	if counts.Failed > 0 {
		line += t.failure.renderf("  %d failed", counts.Failed)
	}
	if !p.isRunning() {
		if !p.Ended.IsZero() {
			line += t.faint.render("  " + text.FormatAge(p.Ended, now) + " ago")
		}
		return line
	}
	if remaining, known := rollout.EstimateRemainingTime(p.Rollout, now); known && counts.Done < counts.Total {
		line += "  ETA " + text.FormatAge(now, now.Add(remaining))
	}
	return line + t.faint.render("  began "+text.FormatAge(p.Started, now)+" ago")
}

// renderWaits returns a row for each failed host, and then one for each wait, the oldest first.
func (m *model) renderWaits(p rolloutProgress) [][]string {
	t := &m.theme
	var rows [][]string
	for _, h := range p.Hosts {
		if h.Phase == record.Failed {
			rows = append(rows, []string{"", t.plain.render(h.Name), t.failure.render("failed: " + h.Message)})
		}
	}
	if !p.isRunning() {
		return rows
	}
	compareSince := func(x, y record.Wait) int { return x.Since.Compare(y.Since) }
	for _, w := range slices.SortedStableFunc(slices.Values(p.Waits), compareSince) {
		reason := t.plain.render(w.Reason)
		if w.Phase != "" {
			reason = t.info.renderf("[%s] ", w.Phase) + reason
		}
		row := []string{text.FormatAge(w.Since, m.frame.Now), t.plain.render(w.Host), reason}
		if w.Host == "" {
			row = slices.Delete(row, 1, 2)
		}
		rows = append(rows, row)
	}
	return rows
}

// getHostsInFlight returns the hosts that a running rollout has recorded as Stopping.
func (p rolloutProgress) getHostsInFlight() map[string]bool {
	hosts := make(map[string]bool)
	if p.isRunning() {
		for _, h := range p.Hosts {
			if h.Phase == record.Stopping {
				hosts[h.Name] = true
			}
		}
	}
	return hosts
}
