package tui

import (
	"fmt"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestLogPageOpensAtItsEndAndStopsRefreshingWhileScrolledUp(t *testing.T) {
	m := newTestModel(t, newOptions(), newFixture(2, 2).buildFrame(), 80, 24)
	pressKeys(m, "\nP")
	log := hostLog{source: m.log.source, readTime: time.Now().Add(-time.Minute)}
	for i := range 100 {
		log.lines = append(log.lines, fmt.Sprint("line ", i))
	}
	pressKeys(m, "k")
	m.log = log
	assert.Matches(t, getScreenText(m), "Previous log of chi-events-main-0-0", "^line 99$")

	pressKeys(m, "k")
	assert.NotContains(t, getScreenText(m), "line 99")
	assert.Equal(t, "reading while scrolled up", m.log.reading, false)
	pressKeys(m, "G")
	assert.Equal(t, "reading at the end", m.log.reading, true)
	pressKeys(m, "~")
	assert.Equal(t, "page after Escape", m.page, shardsPage)
}
