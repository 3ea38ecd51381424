package tui

import (
	"fmt"
	"strings"

	"charm.land/lipgloss/v2"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/tui/text"
)

// style is a pair of SGR sequences. All text from the cluster is rendered through one, which escapes it.
type style struct{ prefix, suffix string }

// newStyle caches the sequences of base, because lipgloss.Style.Render is too slow for thousands of cells a frame.
func newStyle(base lipgloss.Style) style {
	prefix, suffix, _ := strings.Cut(base.Render("*"), "*")
	return style{prefix, suffix}
}

func (s style) render(value string) string {
	return s.prefix + text.EscapeControlChars(value) + s.suffix
}

func (s style) renderf(format string, args ...any) string {
	return s.render(fmt.Sprintf(format, args...))
}

type theme struct{ plain, bold, faint, cursor, success, info, warning, failure, otherVersion style }

// These colors have a contrast of at least 3:1 on both white and black. The view therefore does not query the
// background color, which some terminals do not report.
const green, blue, amber, red, violet = "#2da44e", "#218bff", "#bf8700", "#fa4549", "#a475f9"

func newTheme() theme {
	base := lipgloss.NewStyle()
	return theme{
		bold:         newStyle(base.Bold(true)),
		faint:        newStyle(base.Faint(true)),
		cursor:       newStyle(base.Reverse(true).Bold(true)),
		success:      newStyle(base.Foreground(lipgloss.Color(green))),
		info:         newStyle(base.Foreground(lipgloss.Color(blue))),
		warning:      newStyle(base.Foreground(lipgloss.Color(amber))),
		failure:      newStyle(base.Foreground(lipgloss.Color(red)).Bold(true)),
		otherVersion: newStyle(base.Foreground(lipgloss.Color(violet))),
	}
}

// glyphs distinguish the states without color.
var glyphs = map[safety.State]string{
	safety.Missing: "□", safety.Crashing: "✗", safety.Stuck: "#", safety.Sick: "!", safety.Terminating: "↓",
	safety.Degraded: "▲", safety.Unknown: "?", safety.Starting: "↑", safety.Stopped: "-", safety.Healthy: "●",
}

const (
	excludedGlyph = "○" // healthy, and excluded from its Services
	filteredGlyph = "·"
)

// versionGlyphs are the glyphs of healthy hosts, by version index. Higher indexes share the last one.
var versionGlyphs = []string{glyphs[safety.Healthy], "◆", "■"}

func (t *theme) getHostStyle(state safety.State) style {
	switch state {
	case safety.Healthy:
		return t.success
	case safety.Starting, safety.Terminating:
		return t.info
	case safety.Degraded, safety.Unknown:
		return t.warning
	case safety.Stopped:
		return t.faint
	}
	return t.failure
}

func (t *theme) getShardStyle(state safety.ShardState) style {
	switch state {
	case safety.ShardFull:
		return t.success
	case safety.ShardDown, safety.ShardReadOnly:
		return t.failure
	case safety.ShardStopped:
		return t.faint
	}
	return t.warning
}

func (t *theme) renderState(state safety.State) string {
	return t.getHostStyle(state).render(glyphs[state] + " " + string(state))
}

// getVersionGlyph returns the glyph and style of a healthy host whose version has the given index.
func (t *theme) getVersionGlyph(index int) (string, style) {
	if index <= 0 {
		return versionGlyphs[0], t.success
	}
	return versionGlyphs[min(index, len(versionGlyphs)-1)], t.otherVersion
}
