package tui

import (
	"slices"
	"strings"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/tui/text"
)

const maxLabelWidth = 16

// grid arranges shards in rows. A cell is a shard's name and one glyph for each replica.
type grid struct {
	labelWidth, cellWidth int
	rows                  []gridRow
}

// gridRow is either a row of one cluster's shards or a heading with the cluster's name.
type gridRow struct {
	cluster string
	shards  []shardCell
}

func newGrid(v *installationView, width int) grid {
	var g grid
	maxReplicas := 0
	for _, s := range v.shards {
		g.labelWidth = max(g.labelWidth, min(maxLabelWidth, ansi.StringWidth(s.Name)))
		maxReplicas = max(maxReplicas, len(s.Hosts))
	}
	g.cellWidth = g.labelWidth + 2*maxReplicas + 3
	columns := max(1, width/g.cellWidth)
	hasHeadings := v.Shards[0].Cluster != v.Shards[len(v.Shards)-1].Cluster
	for rest := v.shards; len(rest) > 0; {
		n := slices.IndexFunc(rest, func(s shardCell) bool { return s.Cluster != rest[0].Cluster })
		if n < 0 {
			n = len(rest)
		}
		if hasHeadings {
			g.rows = append(g.rows, gridRow{cluster: rest[0].Cluster})
		}
		for shards := range slices.Chunk(rest[:n], columns) {
			g.rows = append(g.rows, gridRow{shards: shards})
		}
		rest = rest[n:]
	}
	return g
}

// locateHost returns the row and the column of a host's shard, and the host's index in that shard.
func (g grid) locateHost(s hostCell) (row, column, replica int) {
	for row, r := range g.rows {
		if column := slices.IndexFunc(r.shards, func(c shardCell) bool { return c.Shard == s.shard }); column >= 0 {
			return row, column, findHostIndex(r.shards[column].hostCells, s.Name)
		}
	}
	return 0, 0, 0
}

// moveInGrid returns the index in v.hostCells to which msg moves the cursor from index.
func (m *model) moveInGrid(msg tea.KeyPressMsg, v *installationView, index int) int {
	k := &m.keys
	switch {
	case key.Matches(msg, k.left):
		return max(0, index-1)
	case key.Matches(msg, k.right):
		return min(len(v.hostCells)-1, index+1)
	case key.Matches(msg, k.first, k.last):
		return m.moveCursor(msg, index, len(v.hostCells))
	}
	g := newGrid(v, m.width)
	g.rows = slices.DeleteFunc(g.rows, func(r gridRow) bool { return r.shards == nil })
	row, column, replica := g.locateHost(v.hostCells[index])
	shards := g.rows[m.moveCursor(msg, row, len(g.rows))].shards
	cells := shards[min(column, len(shards)-1)].hostCells
	return findHostIndex(v.hostCells, cells[min(replica, len(cells)-1)].Name)
}

// renderGrid renders the grid and, below it, a line on the host under the cursor.
func (m *model) renderGrid(v *installationView, height int) []string {
	t, g, cursor := &m.theme, newGrid(v, m.width), v.hostCells[findHostIndex(v.hostCells, m.host)]
	index, _, _ := g.locateHost(cursor)
	from, to := getVisibleRange(len(g.rows), index, height-2)
	title := "Shards"
	if !cursor.IsReplica {
		title = "Members"
	}
	lines := []string{m.renderDivider(title, m.renderPosition(from, to, len(g.rows)))}
	for _, row := range g.rows[from:to] {
		var line strings.Builder
		if row.shards == nil {
			line.WriteString(t.bold.render("cluster " + row.cluster))
		}
		for _, s := range row.shards {
			m.renderShard(&line, v, g, s, cursor.Host)
		}
		lines = append(lines, line.String())
	}

	parts := []string{"> " + t.bold.render(cursor.Name), m.renderHostState(v, cursor)}
	for _, field := range []string{
		text.FormatAge(cursor.StateSince(), v.Now), cursor.Health.Reason, cursor.getRole(),
		v.getVersion(cursor.Host), getNodeName(cursor.Host),
	} {
		if field != "" {
			parts = append(parts, t.plain.render(field))
		}
	}
	return append(lines, strings.Join(parts, "  "))
}

func (m *model) renderShard(line *strings.Builder, v *installationView, g grid, s shardCell, cursor *safety.Host) {
	t := &m.theme
	labelStyle := t.getShardStyle(s.state)
	if s.state == safety.ShardFull || s.state == safety.ShardUnknown {
		labelStyle = t.faint // highlight only shards with an unhealthy host
	}
	name := ansi.Truncate(s.Name, g.labelWidth, "…")
	line.WriteString(strings.Repeat(" ", 1+g.labelWidth-ansi.StringWidth(name)) + labelStyle.render(name))
	gap := " "
	for _, h := range s.Hosts {
		glyph, glyphStyle := m.getGlyph(v, h)
		switch {
		case h == cursor:
			line.WriteString(t.cursor.render("[" + glyph + "]"))
			gap = ""
			continue
		case !slices.ContainsFunc(s.hostCells, func(s hostCell) bool { return s.Host == h }):
			glyph, glyphStyle = filteredGlyph, t.faint
		}
		line.WriteString(gap + glyphStyle.render(glyph))
		gap = " "
	}
	line.WriteString(gap + strings.Repeat(" ", g.cellWidth-g.labelWidth-2*len(s.Hosts)-2))
}
