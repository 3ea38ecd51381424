package tui

import (
	"maps"
	"slices"
	"strings"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"
)

// padRight appends spaces to the styled string s until it is width cells wide.
func padRight(s string, width int) string {
	return s + strings.Repeat(" ", max(0, width-ansi.StringWidth(s)))
}

// justifyLine puts left and right at the two ends of a line of width cells, and truncates left if they do not fit.
func justifyLine(left, right string, width int) string {
	available := max(0, width-ansi.StringWidth(right)-2)
	return padRight(ansi.Truncate(left, available, "…"), available+2) + right
}

// alignColumns joins styled cells into lines. Column i is as wide as its widest cell, and at least minWidths[i].
func alignColumns(rows [][]string, minWidths ...int) []string {
	widths := maps.Collect(slices.All(minWidths))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], ansi.StringWidth(cell))
		}
	}
	lines := make([]string, len(rows))
	for rowIndex, row := range rows {
		for i, cell := range row[:len(row)-1] {
			lines[rowIndex] += padRight(cell, widths[i]+2)
		}
		lines[rowIndex] += row[len(row)-1]
	}
	return lines
}

// wrapWithIndent wraps the styled string s to width cells. The first line starts with label, and the others are
// indented by its width.
func wrapWithIndent(label, s string, width int) []string {
	indent := ansi.StringWidth(label)
	lines := strings.Split(lipgloss.Wrap(s, max(10, width-indent), ""), "\n")
	for i := range lines {
		lines[i] = label + lines[i]
		label = strings.Repeat(" ", indent)
	}
	return lines
}

// getVisibleRange returns the range of rowCount rows that fits in height lines, with the row at cursor near the middle.
func getVisibleRange(rowCount, cursor, height int) (from, to int) {
	from = max(0, min(cursor-height/2, rowCount-height))
	return from, min(rowCount, from+max(0, height))
}
