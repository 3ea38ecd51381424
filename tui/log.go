package tui

import (
	"errors"
	"math"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/tui/text"
)

const (
	logPollInterval = 5 * time.Second
	maxLogLines     = 200
	// scrollToEnd is the scrollOffset that shows the last line, however many are added.
	scrollToEnd = math.MaxInt32
)

type logSource struct {
	hostRef
	previous bool
}

// hostLog holds the last lines of the open log.
type hostLog struct {
	source   logSource
	lines    []string
	err      error
	readTime time.Time
	reading  bool
}

func (m *model) openLog(previous bool) {
	if m.page != logPage {
		m.pageBeforeLog = m.page
	}
	m.page, m.scrollOffset = logPage, scrollToEnd
	m.log = hostLog{source: logSource{hostRef{m.ref, m.host}, previous}}
}

// refreshLog returns a command that reads the open log, or nil if no read is due. The lines are not replaced while
// the user has scrolled up to read them.
func (m *model) refreshLog() tea.Cmd {
	if m.page != logPage || m.log.reading || time.Since(m.log.readTime) < logPollInterval ||
		m.scrollOffset != scrollToEnd {
		return nil
	}
	result := hostLog{source: m.log.source}
	_, h := m.frame.findInstallation(m.ref).FindHost(m.host)
	switch {
	case h == nil || h.Pod == nil:
		result.err = errors.New("the host has no pod")
	case result.source.previous && h.Pod.ServerContainer.RestartCount == 0:
		result.err = errors.New("its container has not restarted, so there is no previous log")
	}
	m.log.reading = true
	ctx, client := m.ctx, m.opts.Client
	return func() tea.Msg {
		if result.err == nil {
			log := probe.Log{Client: client, Namespace: result.source.Namespace, Pod: h.Pod, Previous: result.source.previous}
			result.lines, result.err = log.ReadTail(ctx, maxLogLines)
		}
		result.readTime = time.Now()
		return result
	}
}

func (m *model) getLogTitle() string {
	if m.log.source.previous {
		return "Previous log of " + m.host
	}
	return "Log of " + m.host
}

func (m *model) renderLog() []string {
	t := &m.theme
	switch {
	case apierrors.IsForbidden(m.log.err):
		return wrapWithIndent("", t.warning.render("you may not get pods/log; the role kubectl-clickhouse-on-call may"), m.width)
	case m.log.err != nil:
		return wrapWithIndent("", t.warning.render(kube.FormatCause(m.log.err)), m.width)
	case m.log.readTime.IsZero():
		return []string{t.faint.render("reading…")}
	case len(m.log.lines) == 0:
		return []string{t.faint.render("the log is empty")}
	}
	var lines []string
	for _, line := range m.log.lines {
		lineStyle := t.plain
		if strings.Contains(line, "<Error>") || strings.Contains(line, "<Fatal>") {
			lineStyle = t.warning
		}
		for part := range strings.SplitSeq(ansi.Hardwrap(text.EscapeControlChars(line), m.width, true), "\n") {
			lines = append(lines, lineStyle.render(part))
		}
	}
	return lines
}
