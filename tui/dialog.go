package tui

import (
	"context"
	"slices"
	"strings"
	"time"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/tui/text"
)

// The messages that an action sends to the model.
type (
	// planMsg displays a plan. If prompt is empty, the plan cannot be confirmed.
	planMsg struct {
		action       *action
		plan, prompt string
	}
	redrawMsg      struct{}
	actionEndedMsg struct{ action *action }
)

const (
	noticeTTL      = 15 * time.Second
	maxNoticeLines = 3
)

// notice is the message above the key hints.
type notice struct {
	style  style
	text   string
	expiry time.Time // zero if it stays until dismissed
}

func (m *model) showNotice(s style, message string) {
	m.notice = notice{s, message, m.frame.Now.Add(noticeTTL)}
}

func (m *model) renderNotices() []string {
	var lines []string
	for _, a := range m.actions {
		if a.confirmed {
			lines = append(lines, m.theme.info.render(a.title+": ")+m.theme.plain.render(a.getStatus()))
		}
	}
	if n := m.notice; n.text != "" && (n.expiry.IsZero() || m.frame.Now.Before(n.expiry)) {
		lines = append(wrapWithIndent("", n.style.render(n.text), m.width), lines...)
	}
	return lines[:min(len(lines), maxNoticeLines)]
}

func (m *model) pauseOrResume() {
	p := m.frame.rollouts[m.ref]
	switch {
	case p.isRunning():
		m.startAction("Pause "+m.ref.String(), pauseRollout)
	case p.IsResumable():
		m.startAction("Resume "+m.ref.String(), resumeRollout)
	default:
		m.showNotice(m.theme.plain, m.ref.String()+" has no unfinished rollout")
	}
}

// startAction runs work on a new goroutine, for the open installation, and opens its dialog.
func (m *model) startAction(title string, work func(context.Context, *action) error) {
	if m.isTooSmall() {
		return // its plan could not be shown
	}
	ctx, cancel := context.WithCancel(m.ctx)
	a := &action{
		opts: m.opts, ref: m.ref, title: title, send: m.send, cancel: cancel,
		confirmation: make(chan struct{}), done: make(chan struct{}),
	}
	m.actions = append(m.actions, a)
	m.dialog, m.notice, m.scrollOffset = a, notice{}, 0
	go func() {
		defer cancel()
		a.err = work(ctx, a)
		close(a.done)
		a.send(actionEndedMsg{a})
	}()
}

func (m *model) handleDialogKey(msg tea.KeyPressMsg) {
	a := m.dialog
	switch {
	case key.Matches(msg, m.keys.yes) && a.prompt != "" && !m.isTooSmall():
		a.confirmed = true
		a.status.Store(new("starting"))
		close(a.confirmation)
	case key.Matches(msg, m.keys.no):
		a.cancel()
	default:
		m.scrollPage(msg)
		return
	}
	m.dialog, m.scrollOffset = nil, 0
}

func (m *model) handleActionEnded(a *action) {
	m.actions = slices.DeleteFunc(m.actions, func(other *action) bool { return other == a })
	a.ended, a.prompt = true, ""
	if !a.confirmed {
		return
	}
	if a.err != nil {
		m.notice = notice{style: m.theme.warning, text: a.title + ": " + a.err.Error()}
		return
	}
	m.showNotice(m.theme.success, a.title+": "+a.getStatus())
}

func (m *model) renderDialog() []string {
	t, a := &m.theme, m.dialog
	var lines []string
	switch {
	case a.ended && a.err != nil:
		lines = append(wrapWithIndent("", t.failure.render(a.err.Error()), m.width), "Nothing was changed.", "")
	case !a.ended && a.plan == "":
		status := wrapWithIndent("", t.faint.render(a.getStatus()), m.width)
		return append([]string{"Probing the servers for a plan…"}, status...)
	}
	for line := range strings.Lines(a.plan) {
		// Continuation lines are indented, so that they are not mistaken for table rows.
		const indent = 8
		line = text.EscapeControlChars(strings.TrimRight(line, "\n"))
		if ansi.StringWidth(line) <= m.width {
			lines = append(lines, line)
		} else {
			head, tail := ansi.Truncate(line, indent, ""), ansi.TruncateLeft(line, indent, "")
			lines = append(lines, wrapWithIndent(head, tail, m.width)...)
		}
	}
	return lines
}
