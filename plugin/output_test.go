package plugin

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestControlCharactersFromServersAreEscaped(t *testing.T) {
	const (
		input    = "täble\x1b[2J\r\n\t\u009b\u202e\xffend"
		expected = "täble\ufffd[2J   \ufffd\ufffd\ufffdend\n"
	)
	waits := []record.Wait{{Host: "a", Reason: input}}
	for name, write := range map[string]func(*progressPrinter){
		"table": func(p *progressPrinter) { printTable(p.out, [][]string{{"a", input}}) },
		"error": func(p *progressPrinter) { (&environment{ErrOut: p.out}).reportError(nil, errors.New(input)) },
		"event": func(p *progressPrinter) { p.printEvent(rollout.Event{Message: input}) },
		"log":   func(p *progressPrinter) { p.updateWaits(new(record.Rollout), waits) },
		"bar": func(p *progressPrinter) {
			p.isTerminal = true
			p.updateWaits(new(record.Rollout), waits)
		},
	} {
		var out strings.Builder
		write(&progressPrinter{out: &out, now: time.Now, fd: -1})
		if !strings.HasSuffix(out.String(), expected) {
			t.Errorf("%s output is %q, expected the suffix %q", name, out.String(), expected)
		}
	}
}

func TestReportsEscapeControlCharacters(t *testing.T) {
	const (
		input   = "täble\x1b\x7f\u009b\u202e"
		escaped = `täble\u001b\u007f\u009b\u202e`
	)
	outputs := make(map[string]string)
	for _, format := range []string{"json", "yaml", "jsonpath={.rollout.waits[0].reason}", "go-template={{.rollout}}"} {
		var flags outputFlags
		flags.addFlags(new(cobra.Command))
		flags.format = format
		assert.NoError(t, flags.complete())
		var out strings.Builder
		report := &rolloutStatusReport{newTypeMeta("RolloutStatus"), &rolloutReport{Waits: []waitReport{{Reason: input}}}}
		assert.NoError(t, flags.printReport(&out, report))
		assert.Contains(t, out.String(), escaped)
		outputs[format] = out.String()
	}
	var decoded rolloutStatusReport
	assert.NoError(t, yaml.Unmarshal([]byte(outputs["json"]), &decoded))
	assert.Equal(t, "reason decoded from JSON", decoded.Rollout.Waits[0].Reason, input)

	var stream strings.Builder
	(&progressPrinter{out: &stream, json: true}).printEvent(rollout.Event{Message: input})
	assert.Contains(t, stream.String(), escaped)
}

func TestLogRepeatsALongWaitEveryMinuteWithItsAge(t *testing.T) {
	var out strings.Builder
	startTime := time.Date(2027, 1, 2, 3, 0, 0, 0, time.Local)
	now := startTime
	p := &progressPrinter{out: &out, now: func() time.Time { return now }}
	for ; now.Sub(startTime) < 90*time.Second; now = now.Add(redrawInterval) {
		p.updateWaits(nil, []record.Wait{{Host: "a", Reason: "starting", Since: startTime}})
	}
	assert.Equal(t, "log", out.String(), "03:00:01  a: starting\n03:01:01  a: starting (61s)\n")
}

func TestWaitShowsTheHostPhase(t *testing.T) {
	r := &record.Rollout{Waits: []record.Wait{{Host: "a", Reason: "2 queries", Phase: "DrainingQueries"}}}
	for _, c := range []struct {
		json, isTerminal bool
		expected         string
	}{
		{expected: "a: 2 queries [DrainingQueries]\n"},
		{isTerminal: true, expected: "a: 2 queries [DrainingQueries]\n"},
		{json: true, expected: `"message":"2 queries","phase":"DrainingQueries"`},
	} {
		var out strings.Builder
		p := &progressPrinter{out: &out, now: time.Now, fd: -1, json: c.json, isTerminal: c.isTerminal}
		p.updateWaits(r, r.Waits)
		assert.Contains(t, out.String(), c.expected)
	}
	assert.Equal(t, "phase in the report", newRolloutReport(r, time.Now(), false).Waits[0].Phase, "DrainingQueries")
}
