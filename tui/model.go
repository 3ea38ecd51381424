package tui

import (
	"context"
	"slices"
	"time"

	"charm.land/bubbles/v2/key"
	"charm.land/bubbles/v2/textinput"
	tea "charm.land/bubbletea/v2"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

type page int

const (
	listPage   page = iota // every installation
	shardsPage             // one installation, as a grid or a table
	hostPage
	logPage
)

// model is the UI state. While the program runs, only Bubble Tea's event loop accesses it.
type model struct {
	ctx   context.Context // canceled when the view closes
	opts  Options
	send  func(tea.Msg)
	keys  keyMap
	theme theme

	width, height int
	frame         frame
	staleSince    time.Time

	// The cursor is stored by name, so that it stays on its host when the rows are reordered.
	page      page
	ref       safety.Ref
	host      string
	showTable bool
	showHelp  bool
	filter    textinput.Model
	events    hostEvents

	log           hostLog
	pageBeforeLog page

	// The scroll position, in lines, of a host's page, a plan or the help. renderPaged sets the maximum.
	scrollOffset, maxScrollOffset int

	actions []*action // the actions that have not ended
	dialog  *action   // the action whose dialog is open
	notice  notice
}

func newModel(ctx context.Context, opts Options, first frame) *model {
	m := &model{ctx: ctx, opts: opts, keys: newKeyMap(opts.ReadOnly), theme: newTheme(), filter: textinput.New()}
	m.filter.Prompt = "/"
	m.filter.SetStyles(textinput.Styles{}) // the defaults blink, and assume a dark background
	m.setFrame(first)
	if opts.Observe.Target != (safety.Ref{}) {
		m.openInstallation(opts.Observe.Target)
	} else if len(first.Installations) == 1 {
		m.openInstallation(first.Installations[0].Ref)
	}
	return m
}

func (m *model) Init() tea.Cmd { return nil }

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	var cmd tea.Cmd
	switch msg := msg.(type) {
	case frame:
		m.setFrame(msg)
	case tea.WindowSizeMsg:
		m.width, m.height = msg.Width, msg.Height
	case tea.KeyPressMsg:
		cmd = m.handleKey(msg)
	case hostEvents:
		if msg.source == m.events.source {
			m.events = msg
		}
	case hostLog:
		if msg.source == m.log.source {
			m.log = msg
		}
	case planMsg:
		msg.action.plan, msg.action.prompt = msg.plan, msg.prompt
	case actionEndedMsg:
		m.handleActionEnded(msg.action)
	default:
		m.filter, cmd = m.filter.Update(msg)
	}
	return m, tea.Batch(cmd, m.refreshEvents(), m.refreshLog())
}

func (m *model) setFrame(f frame) {
	m.frame = f
	switch {
	case f.Stale == "":
		m.staleSince = time.Time{}
	case m.staleSince.IsZero():
		m.staleSince = f.Now
	}
	if m.page != listPage && f.findInstallation(m.ref) == nil {
		m.page = listPage
		m.filter.Reset()
		m.showNotice(m.theme.warning, m.ref.String()+" no longer exists")
	}
}

func (m *model) openInstallation(ref safety.Ref) {
	if m.frame.findInstallation(ref) != nil {
		m.page, m.ref, m.host = shardsPage, ref, ""
		m.filter.Reset()
	}
}

// newOpenView returns the view of the open installation, which exists on every page except listPage.
func (m *model) newOpenView() *installationView {
	return newInstallationView(m.frame.findInstallation(m.ref), m.filter.Value())
}

func (m *model) handleKey(msg tea.KeyPressMsg) tea.Cmd {
	k := &m.keys
	switch {
	case m.filter.Focused() && msg.String() != "ctrl+c":
		return m.handleFilterKey(msg)
	case key.Matches(msg, k.quit):
		return tea.Quit
	case m.dialog != nil:
		m.handleDialogKey(msg)
	case m.showHelp && key.Matches(msg, k.help, k.back), !m.showHelp && key.Matches(msg, k.help):
		m.showHelp = !m.showHelp
		m.scrollOffset = 0
	case m.showHelp:
		m.scrollPage(msg)
	case key.Matches(msg, k.back):
		m.navigateBack()
	case key.Matches(msg, k.filter) && m.page != hostPage && m.page != logPage:
		return m.filter.Focus()
	case m.page == listPage:
		m.handleListKey(msg)
	default:
		m.handleInstallationKey(msg)
	}
	return nil
}

func (m *model) handleFilterKey(msg tea.KeyPressMsg) (cmd tea.Cmd) {
	switch msg.Code {
	case tea.KeyEscape:
		m.filter.Reset()
		m.filter.Blur()
	case tea.KeyEnter, tea.KeyUp, tea.KeyDown:
		m.filter.Blur()
	default:
		m.filter, cmd = m.filter.Update(msg)
	}
	return cmd
}

func (m *model) navigateBack() {
	m.notice = notice{}
	switch {
	case m.page == logPage:
		m.page, m.scrollOffset = m.pageBeforeLog, 0
	case m.page == hostPage:
		m.page = shardsPage
	case m.filter.Value() != "":
		m.filter.Reset()
	default:
		m.page = listPage
	}
}

func (m *model) handleListKey(msg tea.KeyPressMsg) {
	views, index := m.filterInstallations()
	if len(views) == 0 {
		return
	}
	m.ref = views[m.moveCursor(msg, index, len(views))].Ref
	if key.Matches(msg, m.keys.open) {
		m.openInstallation(m.ref)
	}
}

func (m *model) handleInstallationKey(msg tea.KeyPressMsg) {
	k, v := &m.keys, m.newOpenView()
	switch {
	case key.Matches(msg, k.pause):
		m.pauseOrResume()
	case key.Matches(msg, k.keeper) && len(v.Keepers) > 0:
		m.openInstallation(v.Keepers[0].Ref)
	case m.page == hostPage, m.page == logPage:
		m.scrollPage(msg)
		m.handleHostKey(msg)
	case len(v.hostCells) > 0:
		m.handleShardsKey(msg, v)
	}
}

func (m *model) handleShardsKey(msg tea.KeyPressMsg, v *installationView) {
	k, cells := &m.keys, m.listHostsInDisplayOrder(v)
	index := findHostIndex(cells, m.host)
	switch {
	case key.Matches(msg, k.layout):
		// m.host stays empty until the cursor moves, so that the table opens on its worst host.
		m.showTable = !m.showTable
		return
	case key.Matches(msg, k.open):
		m.page, m.scrollOffset = hostPage, 0
	case key.Matches(msg, k.next):
		after := slices.Concat(cells[index+1:], cells[:index+1])
		if i := slices.IndexFunc(after, func(s hostCell) bool { return !s.isNominal() }); i >= 0 {
			index = (index + 1 + i) % len(cells)
		} else {
			m.showNotice(m.theme.plain, "No host is unhealthy")
		}
	case m.showTable:
		index = m.moveCursor(msg, index, len(cells))
	default:
		index = m.moveInGrid(msg, v, index)
	}
	m.host = cells[index].Name
	m.handleHostKey(msg)
}

func (m *model) handleHostKey(msg tea.KeyPressMsg) {
	switch {
	case key.Matches(msg, m.keys.restart):
		m.startAction("Restart "+m.host, restartHost(m.host))
	case key.Matches(msg, m.keys.heal):
		m.startAction("Heal "+m.host, repairHost(m.host))
	case key.Matches(msg, m.keys.log, m.keys.previousLog):
		m.openLog(key.Matches(msg, m.keys.previousLog))
	}
}

func (m *model) listHostsInDisplayOrder(v *installationView) []hostCell {
	if m.showTable {
		return v.sortWorstFirst()
	}
	return v.hostCells
}

// moveCursor returns the row, from 0 to rowCount-1, to which msg moves the cursor from index.
func (m *model) moveCursor(msg tea.KeyPressMsg, index, rowCount int) int {
	k := &m.keys
	switch {
	case key.Matches(msg, k.up):
		index--
	case key.Matches(msg, k.down):
		index++
	case key.Matches(msg, k.pageUp):
		index -= m.height / 2
	case key.Matches(msg, k.pageDown):
		index += m.height / 2
	case key.Matches(msg, k.first):
		index = 0
	case key.Matches(msg, k.last):
		index = rowCount
	}
	return max(0, min(index, rowCount-1))
}

func (m *model) scrollPage(msg tea.KeyPressMsg) {
	m.scrollOffset = m.moveCursor(msg, min(m.scrollOffset, m.maxScrollOffset), m.maxScrollOffset+1)
	if m.page == logPage && m.dialog == nil && !m.showHelp && m.scrollOffset == m.maxScrollOffset {
		m.scrollOffset = scrollToEnd
	}
}
