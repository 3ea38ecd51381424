package tui

import (
	"slices"

	"charm.land/bubbles/v2/key"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

type keyMap struct {
	up, down, left, right, pageUp, pageDown, first, last key.Binding
	open, back, layout, filter, next, keeper             key.Binding
	log, previousLog                                     key.Binding
	restart, heal, pause, yes, no                        key.Binding
	help, quit                                           key.Binding
}

func newKeyMap(readOnly bool) keyMap {
	bind := func(label, description string, keys ...string) key.Binding {
		return key.NewBinding(key.WithKeys(keys...), key.WithHelp(label, description))
	}
	k := keyMap{
		up: bind("↑ k", "up", "up", "k"), down: bind("↓ j", "down", "down", "j"),
		left: bind("← h", "left", "left", "h"), right: bind("→ l", "right", "right", "l"),
		pageUp:   bind("pgup ^b", "page up", "pgup", "ctrl+b", "ctrl+u"),
		pageDown: bind("pgdn ^f", "page down", "pgdown", "ctrl+f", "ctrl+d"),
		first:    bind("home g", "first", "home", "g"), last: bind("end G", "last", "end", "G"),
		open: bind("enter", "open", "enter"), back: bind("esc", "back", "esc"),
		layout: bind("t", "table or grid", "t", "tab"), filter: bind("/", "filter", "/"),
		next: bind("n", "next unhealthy", "n"), keeper: bind("K", "its Keeper", "K"),
		log: bind("L", "log", "L"), previousLog: bind("P", "previous log", "P"),
		restart: bind("r", "restart", "r"), heal: bind("H", "heal", "H"), pause: bind("p", "pause or resume", "p"),
		yes: bind("y", "yes", "y", "Y"), no: bind("n", "no", "n", "N", "esc", "enter"),
		help: bind("?", "help", "?"), quit: bind("q", "quit", "q", "ctrl+c"),
	}
	for _, action := range []*key.Binding{&k.restart, &k.heal, &k.pause} {
		action.SetEnabled(!readOnly)
	}
	return k
}

// withHelpText returns a copy of b with another description.
func withHelpText(b key.Binding, description string) key.Binding {
	b.SetHelp(b.Help().Key, description)
	return b
}

// listKeyHints returns the bindings to show in the footer, the most useful first.
func (m *model) listKeyHints() []key.Binding {
	k := &m.keys
	switch {
	case m.dialog != nil && m.dialog.prompt != "":
		return []key.Binding{k.yes, k.no}
	case m.dialog != nil || m.showHelp:
		return []key.Binding{k.back}
	case m.page == logPage:
		return []key.Binding{k.back, k.log, k.previousLog}
	case m.page == listPage:
		return []key.Binding{k.open, k.filter}
	}
	var hints []key.Binding
	p := m.frame.rollouts[m.ref]
	switch {
	case p.isRunning():
		hints = append(hints, withHelpText(k.pause, "pause"))
	case p.IsResumable():
		hints = append(hints, withHelpText(k.pause, "resume"))
	}
	switch {
	case m.page == hostPage:
		return append(hints, k.back, k.log, k.previousLog, k.restart, k.heal)
	case m.showTable:
		hints = append(hints, k.open, withHelpText(k.layout, "grid"))
	default:
		hints = append(hints, k.open, withHelpText(k.layout, "table"))
	}
	return append(hints, k.filter, k.restart, k.heal, k.log, k.next, k.back)
}

func (m *model) renderHelp() []string {
	k, t := &m.keys, &m.theme
	var rows [][]string
	for _, column := range [][]key.Binding{
		{k.up, k.down, k.left, k.right, k.pageUp, k.pageDown, k.first, k.last},
		{k.open, k.back, k.layout, k.filter, k.next, k.keeper, k.help, k.quit},
		{k.log, k.previousLog, withHelpText(k.restart, "restart the host"), withHelpText(k.heal, "heal the host"), k.pause},
	} {
		for i, b := range slices.DeleteFunc(column, func(b key.Binding) bool { return !b.Enabled() }) {
			if i == len(rows) {
				rows = append(rows, nil)
			}
			rows[i] = append(rows[i], t.bold.render(b.Help().Key), padRight(b.Help().Desc, 14))
		}
	}
	var states [][]string
	for group := range slices.Chunk(safety.States, 5) {
		var row []string
		for _, state := range group {
			row = append(row, t.renderState(state))
		}
		states = append(states, row)
	}
	note := "An action shows its plan and asks first. Quitting interrupts it."
	if m.opts.ReadOnly {
		note = "--read-only: no key changes anything."
	}
	return slices.Concat(alignColumns(rows), []string{""}, alignColumns(states), []string{
		t.info.render(excludedGlyph) + " Healthy, and held out of its Services by a rollout",
		t.otherVersion.render(versionGlyphs[1]+" "+versionGlyphs[2]) + " Healthy, on another version",
		"", "A filter's words must all match: host, shard, state, reason, node or version.", note,
	})
}
