package tui

import (
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

var rewrite = flag.Bool("rewrite", false, "rewrite the screens in testdata")

func TestScreens(t *testing.T) {
	stale := newFixture(4, 2)
	stale.stale = "the API server does not respond: connection refused"
	clusters := newFixture(5, 3)
	for _, s := range clusters.chi.Shards[3:] {
		s.Cluster, s.Name, s.Hosts = "archive", "cold-"+s.Name, s.Hosts[:2]
	}
	for name, c := range map[string]struct {
		frame         frame
		width, height int
		keys          string
	}{
		"healthy":           {newFixture(129, 3).buildFrame(), 120, 40, "\n"},
		"zone-outage":       {newZoneOutageFixture().buildFrame(), 120, 40, "\n"},
		"zone-outage-table": {newZoneOutageFixture().buildFrame(), 120, 24, "\nt"},
		"zone-outage-small": {newZoneOutageFixture().buildFrame(), 80, 24, "\nG"},
		"filter":            {newZoneOutageFixture().buildFrame(), 80, 24, "\n/crash\n"},
		"lost-quorum":       {newLostQuorumFixture().buildFrame(), 120, 24, "\n"},
		"lost-quorum-list":  {newLostQuorumFixture().buildFrame(), 120, 14, ""},
		"lost-quorum-host":  {newLostQuorumFixture().buildFrame(), 80, 40, "\n\n"},
		"lost-quorum-raft":  {newLostQuorumFixture().buildFrame(), 80, 24, "\nK"},
		"rollout":           {newUpgradeFixture(129, 3).buildFrame(), 120, 40, "\n"},
		"rollout-small":     {newUpgradeFixture(129, 3).buildFrame(), 80, 24, "\n"},
		"clusters":          {clusters.buildFrame(), 80, 14, "\nllj"},
		"stale":             {stale.buildFrame(), 80, 14, "\n"},
		"help":              {newFixture(2, 2).buildFrame(), 80, 24, "\n?"},
		"empty":             {frame{}, 80, 24, "j\n"},
		"tiny":              {newZoneOutageFixture().buildFrame(), 30, 5, "\n"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newTestModel(t, newOptions(), c.frame, c.width, c.height)
			pressKeys(m, c.keys)
			actual := regexp.MustCompile(`(?m) +$`).ReplaceAllString(getScreenText(m), "") + "\n"
			path := filepath.Join("testdata", name+".txt")
			if *rewrite {
				assert.NoError(t, os.WriteFile(path, []byte(actual), 0o644))
			}
			expected, err := os.ReadFile(path)
			assert.NoError(t, err)
			assert.Equal(t, path+" (-rewrite updates it)", strings.Split(actual, "\n"), strings.Split(string(expected), "\n"))
		})
	}
}

func TestEveryPageFitsEveryWindow(t *testing.T) {
	crowded := newUpgradeFixture(12, 40)
	crowded.stale = "the API server does not respond"
	for _, f := range []frame{newLostQuorumFixture().buildFrame(), crowded.buildFrame()} {
		f.Warnings = []string{"a", "b", "c", "d", "e", "f"}
		for _, keys := range []string{"", "\n", "\nG", "\ntG", "\n\nG", "?", "\n/nothing", "\np", "\nL"} {
			for _, width := range []int{0, 1, 49, 50, 80, 300} {
				for _, height := range []int{0, 1, 13, 14, 15, 24, 90} {
					m := newTestModel(t, newOptions(), f, width, height)
					m.send = func(tea.Msg) {}
					pressKeys(m, keys)
					lines := strings.Split(getScreenText(m), "\n")
					for _, line := range lines {
						if ansi.StringWidth(line) > width || len(lines) > max(1, height) {
							t.Fatalf("keys %q at %dx%d overflows:\n%s", keys, width, height, getScreenText(m))
						}
					}
					if !m.isTooSmall() && !m.filter.Focused() && !strings.HasSuffix(lines[height-1], "q quit") {
						t.Fatalf("keys %q at %dx%d has no key hints:\n%s", keys, width, height, getScreenText(m))
					}
				}
			}
		}
	}
}

func TestControlCharactersFromServersAreEscaped(t *testing.T) {
	const controlText = "X\x1b]0;owned\a\x1b[2J\r\n\u202e\u009b"
	f := newUpgradeFixture(9, 2)
	h := f.getHost(0, 0)
	setVersion(h, controlText)
	h.Pod.Node = controlText
	h.ProbeResult.ReplicaStatuses = []safety.ReplicaStatus{{Table: controlText, ReadOnly: true, FetchError: controlText}}
	f.chi.Shards[0].Name, f.chi.Shards[0].Cluster = controlText, controlText
	f.chi.Operator = safety.Operator{Status: safety.Aborted, Error: controlText}
	f.chk.Operator.Status, f.chk.Shards[0].Hosts[0].ProbeResult.Role = controlText, controlText
	f.rollout.Actors, f.rollout.Reason, f.rollout.Kind = []string{controlText}, controlText, controlText
	f.rollout.Waits[0].Reason, f.rollout.Waits[0].Phase = controlText, controlText
	f.rollout.Hosts[1].Phase, f.rollout.Hosts[1].Message = record.Failed, controlText
	opts := newOptions()
	opts.Context = controlText

	styles := regexp.MustCompile(`\x1b\[[0-9;]*m`)
	for _, keys := range []string{"", "\n", "\nt", "\n\n", "\nK", "\nL"} {
		m := newTestModel(t, opts, f.buildFrame(), 200, 60)
		pressKeys(m, keys)
		event := observe.HostEvent{Reason: controlText, Message: controlText, Time: now}
		m.Update(hostEvents{source: m.events.source, readTime: now, list: []observe.HostEvent{event}})
		m.Update(hostLog{source: m.log.source, readTime: now, lines: []string{controlText}})
		actual := styles.ReplaceAllString(m.View().Content, "")
		assert.NotContains(t, actual, "\x1b", "\a", "\r", "\u202e", "\u009b")
		assert.Contains(t, actual, "owned")
		assert.Equal(t, fmt.Sprintf("newline count after keys %q", keys), strings.Count(actual, "\n"), 59)
	}
}

func TestStatesDifferWithoutColor(t *testing.T) {
	seen := map[string]bool{
		"": true, excludedGlyph: true, filteredGlyph: true, versionGlyphs[1]: true, versionGlyphs[2]: true,
	}
	for _, state := range safety.States {
		if seen[glyphs[state]] {
			t.Errorf("%s has no unique glyph", state)
		}
		seen[glyphs[state]] = true
	}
}

func TestColorsHaveContrastOnWhiteAndBlack(t *testing.T) {
	linearize := func(channel uint32) float64 { return math.Pow((float64(channel)/0xffff+0.055)/1.055, 2.4) }
	for _, color := range []string{green, blue, amber, red, violet} {
		r, g, b, _ := lipgloss.Color(color).RGBA()
		luminance := 0.2126*linearize(r) + 0.7152*linearize(g) + 0.0722*linearize(b) // as WCAG 2 defines it
		if contrast := min(1.05/(luminance+0.05), (luminance+0.05)/0.05); contrast < 3 {
			t.Errorf("%s has a contrast of %.1f, expected at least 3", color, contrast)
		}
	}
}
