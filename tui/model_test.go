package tui

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"

	tea "charm.land/bubbletea/v2"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestKeysMoveTheCursor(t *testing.T) {
	for keys, expected := range map[string]string{
		"l": "0-1", "lll": "1-0", "hk": "0-0", "lj": "10-1", "ljk": "0-1", "G": "128-2", "Glj": "128-2", "Gg": "0-0",
		"n": "0-2", "nn": "1-2", "Gn": "0-2", "t\n": "57-0", "tj": "57-1", "tjj": "57-2", "ltt\n": "0-1",
		"/main/57 sick\n\n": "57-2",
	} {
		m := newTestModel(t, newOptions(), newZoneOutageFixture().buildFrame(), 120, 40)
		pressKeys(m, "\n"+keys)
		assert.Equal(t, fmt.Sprintf("host after keys %q", keys), m.host, "chi-events-main-"+expected)
	}
}

func TestCursorStaysOnItsHostWhenTheTableReorders(t *testing.T) {
	f := newFixture(3, 2)
	m := newTestModel(t, newOptions(), f.buildFrame(), 120, 40)
	pressKeys(m, "\ntj")
	setCrashing(f.getHost(2, 1))
	m.Update(f.buildFrame())
	assert.Contains(t, getScreenText(m), "> chi-events-main-0-1")
}

func TestTypingAFilterTriggersNoKeyBinding(t *testing.T) {
	m := newTestModel(t, newOptions(), newUpgradeFixture(9, 2).buildFrame(), 120, 40)
	pressKeys(m, "\n/rHpq?")
	assert.Equal(t, "filter", m.filter.Value(), "rHpq?")
	assert.Equal(t, "dialog or help is open", m.dialog != nil || m.showHelp, false)
	assert.Matches(t, getScreenText(m), `^/rHpq\? *$`)
}

func TestPastedTextTriggersNoKeyBinding(t *testing.T) {
	m := newTestModel(t, newOptions(), newFixture(2, 2).buildFrame(), 80, 24)
	pressKeys(m, "\nlll")
	m.Update(tea.PasteMsg{Content: "h"})
	assert.Equal(t, "host", m.host, "chi-events-main-1-1")
	assert.Equal(t, "unfocused filter", m.filter.Value(), "")
	pressKeys(m, "/")
	m.Update(tea.PasteMsg{Content: "zone-a"})
	assert.Equal(t, "focused filter", m.filter.Value(), "zone-a")
}

func TestScrollingStopsAtTheFirstAndLastLine(t *testing.T) {
	for keys, expected := range map[string]string{"k": "1-8", "jj": "3-10", "Gj": "9-16", "Gjk": "8-15", "G??": "1-8"} {
		m := newTestModel(t, newOptions(), newFixture(2, 2).buildFrame(), 80, 14)
		pressKeys(m, "\n?"+keys)
		assert.Contains(t, getScreenText(m), " "+expected+" of 16 ")
	}
}

func TestReadOnlyRemovesTheActions(t *testing.T) {
	opts := newOptions()
	opts.ReadOnly = true
	m := newTestModel(t, opts, newUpgradeFixture(9, 2).buildFrame(), 120, 40)
	for _, keys := range []string{"\nrHp", "\nrHp", "~?"} {
		pressKeys(m, keys)
		assert.Empty(t, fmt.Sprintf("actions after keys %q", keys), m.actions)
		assert.NotContains(t, getScreenText(m), "r restart", "pause", "H heal")
	}
}

func TestDeletedInstallationReturnsToTheList(t *testing.T) {
	f := newFixture(2, 2).buildFrame()
	m := newTestModel(t, newOptions(), f, 80, 24)
	pressKeys(m, "\n\n")
	f.Installations = f.Installations[1:]
	m.Update(f)
	assert.Contains(t, getScreenText(m), "chi/events no longer exists")
}

func TestWaitShowsTheHostPhase(t *testing.T) {
	f := newUpgradeFixture(9, 2)
	f.rollout.Waits[0].Phase = "DrainingQueries"
	m := newTestModel(t, newOptions(), f.buildFrame(), 120, 40)
	pressKeys(m, "\n")
	assert.Contains(t, getScreenText(m), "chi-events-main-5-0  [DrainingQueries] 2 queries are still running")
}

func TestStalledTerminalDoesNotBlockAnAction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &action{send: func(tea.Msg) { <-t.Context().Done() }}
		a.reportStatus("stopped %s", "a-host")
		assert.Equal(t, "status", a.getStatus(), "stopped a-host")
	})
}

func TestOnlyAYesToAVisiblePlanConfirms(t *testing.T) {
	for _, c := range []struct {
		keysBeforePlan, keys string
		height               int
		expected             bool
	}{
		{keys: "y", height: 24, expected: true},
		{keys: "jjY", height: 24, expected: true},
		{keys: "\ny", height: 24},
		{keys: "ny", height: 24},
		{keys: "~y", height: 24},
		{keysBeforePlan: "y", height: 24},
		{keys: "y", height: 5},
	} {
		synctest.Test(t, func(t *testing.T) {
			m := newTestModel(t, newOptions(), newFixture(2, 2).buildFrame(), 80, 24)
			messages, confirmed := make(chan tea.Msg, 2), false
			m.send = func(msg tea.Msg) { messages <- msg }
			m.startAction("Restart", func(ctx context.Context, a *action) error {
				confirmed = a.confirmPlan(ctx, "the plan", "Restart") == nil
				return nil
			})
			pressKeys(m, c.keysBeforePlan)
			m.Update(<-messages)
			m.Update(tea.WindowSizeMsg{Width: 80, Height: c.height})
			pressKeys(m, c.keys)
			synctest.Wait()
			assert.Equal(t, fmt.Sprintf("confirmed with %+v", c), confirmed, c.expected)
		})
	}
}
