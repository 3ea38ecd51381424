package plugin

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	redrawInterval = 200 * time.Millisecond
	// Without a terminal, a wait is logged after logWaitDelay, and then every logWaitInterval.
	logWaitDelay    = time.Second
	logWaitInterval = time.Minute
)

// progressPrinter prints a running rollout: on a terminal as events above a progress bar, in a pipe as plain lines,
// and with -o json as one object per line.
type progressPrinter struct {
	out        io.Writer
	json       bool
	fd         int
	isTerminal bool
	now        func() time.Time

	mu           sync.Mutex
	lastRedraw   time.Time
	footerLines  []string // the lines at the bottom of the terminal
	lastLogged   map[waitKey]time.Time
	installation *safety.Ref // the one being rolled, if the command has several
	pullSummary  string      // empty unless images remain to be pulled
}

type waitKey struct{ host, reason string }

// streamLine is one line of -o json, after the plan.
type streamLine struct {
	metav1.TypeMeta `json:",inline"`
	rollout.Event
	Installation *safety.Ref    `json:"installation,omitempty"` // if the command has several
	Phase        string         `json:"phase,omitempty"`        // of a waiting host
	Rollout      *rolloutReport `json:"rollout,omitempty"`
	ExitCode     *int           `json:"exitCode,omitempty"`
}

func newProgressPrinter(env *environment, o *outputFlags, now func() time.Time) *progressPrinter {
	p := &progressPrinter{out: env.Out, json: o.printer != nil, now: now}
	p.fd, p.isTerminal = getTerminalFD(env.Out)
	p.isTerminal = p.isTerminal && !p.json && os.Getenv("TERM") != "dumb"
	return p
}

// setInstallation attributes the following lines to ref, which may be nil.
func (p *progressPrinter) setInstallation(ref *safety.Ref) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drawFooter(nil)
	p.installation = ref
}

func (p *progressPrinter) printEvent(e rollout.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	footer := p.footerLines
	p.drawFooter(nil)
	p.writeLine(streamLine{TypeMeta: newTypeMeta("Event"), Event: e})
	p.drawFooter(footer)
}

func (p *progressPrinter) writeLine(line streamLine) {
	if p.json {
		line.Installation = p.installation
		_ = printJSONLine(p.out, line) // a write error must not stop the run; Main reports it
		return
	}
	if line.Reason == rollout.RolloutStopped {
		return // reportError prints the same message
	}
	text := formatHostMessage(line.Host, line.Message, line.Phase)
	if line.Reason.IsWarning() {
		text = "warning: " + text
	}
	printLine(p.out, "%s  %s", line.Time.Local().Format(time.TimeOnly), text)
}

// formatHostMessage returns "HOST: MESSAGE [PHASE]", without the parts that are empty.
func formatHostMessage(host, message, phase string) string {
	if host != "" {
		message = host + ": " + message
	}
	if phase != "" {
		message += " [" + phase + "]"
	}
	return message
}

// formatWait returns the reason of wait, with its age.
func formatWait(wait record.Wait, now time.Time) string {
	if wait.Since.IsZero() {
		return wait.Reason
	}
	return wait.Reason + " (" + formatAge(wait.Since, now) + ")"
}

// observeRun is called after every Run.Step, and updates the output at most once per redrawInterval.
func (p *progressPrinter) observeRun(run *rollout.Run) {
	if time.Since(p.lastRedraw) >= redrawInterval {
		p.lastRedraw = time.Now()
		p.pullSummary = formatPullSummary(run.CountPulls())
		p.updateWaits(run.Rollout(), run.Waits())
	}
}

func formatPullSummary(doneCount, totalCount int) string {
	if doneCount == totalCount {
		return ""
	}
	return fmt.Sprintf(", %d/%d image pulls", doneCount, totalCount)
}

func (p *progressPrinter) updateWaits(r *record.Rollout, waits []record.Wait) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.now()
	if p.isTerminal {
		p.drawFooter(p.renderFooter(r, waits, now))
		return
	}
	logged := make(map[waitKey]time.Time, len(waits))
	for _, wait := range waits {
		key := waitKey{wait.Host, wait.Reason}
		last, wasLogged := p.lastLogged[key]
		switch {
		case wasLogged && now.Sub(last) < logWaitInterval:
			logged[key] = last
		case now.Sub(wait.Since) >= logWaitDelay:
			logged[key] = now
			if wasLogged {
				wait.Reason = formatWait(wait, now)
			}
			event := rollout.Event{Time: now, Reason: "Waiting", Host: wait.Host, Message: wait.Reason}
			p.writeLine(streamLine{TypeMeta: newTypeMeta("Wait"), Event: event, Phase: wait.Phase})
		}
	}
	p.lastLogged = logged
}

func (p *progressPrinter) renderFooter(r *record.Rollout, waits []record.Wait, now time.Time) []string {
	width, height, err := term.GetSize(p.fd)
	if err != nil || width == 0 {
		width, height = 80, 24
	}
	counts := r.CountHosts()
	done := counts.Done
	summary := fmt.Sprintf("%d/%d hosts", done, len(r.Hosts))
	if counts.Failed > 0 {
		summary += fmt.Sprintf(", %d failed", counts.Failed)
	}
	summary += p.pullSummary
	if remaining, known := rollout.EstimateRemainingTime(r, now); known && done < len(r.Hosts) {
		summary += ", ETA " + formatAge(now, now.Add(remaining))
	}
	lines := []string{renderBar(done, len(r.Hosts), width) + summary}

	rowCount := min(len(waits), max(1, height-4))
	for _, wait := range waits[:rowCount] {
		message := escapeControlChars(formatHostMessage(wait.Host, wait.Reason, wait.Phase))
		lines = append(lines, fmt.Sprintf("  %6s  %s", formatAge(wait.Since, now), message))
	}
	if rowCount < len(waits) {
		lines = append(lines, fmt.Sprintf("  and %d more", len(waits)-rowCount))
	}
	for i, line := range lines {
		lines[i] = ansi.Truncate(line, width-1, "...") // drawFooter erases one row per line, so no line may wrap
	}
	return lines
}

func renderBar(done, total, width int) string {
	bar := progressbar.NewOptions(max(total, 1),
		progressbar.OptionSetWriter(io.Discard), progressbar.OptionSetWidth(min(40, width/3)),
		progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false))
	_ = bar.Set(done) // cannot fail: the writer is io.Discard, and done <= total
	_ = bar.RenderBlank()
	return strings.TrimRight(strings.TrimLeft(bar.String(), "\r"), " ") + " "
}

// drawFooter replaces the footer at the bottom of the terminal with lines.
func (p *progressPrinter) drawFooter(lines []string) {
	var text strings.Builder
	if len(p.footerLines) > 0 {
		text.WriteString("\r" + ansi.CursorUp(len(p.footerLines)) + ansi.EraseScreenBelow)
	}
	for _, line := range lines {
		text.WriteString(line + "\n")
	}
	p.footerLines = lines
	if text.Len() > 0 {
		fmt.Fprint(p.out, text.String())
	}
}

func (p *progressPrinter) clearFooter() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drawFooter(nil)
}

// printResult clears the footer, and ends a JSON stream with the outcome. r is nil if no rollout was started.
func (p *progressPrinter) printResult(r *record.Rollout, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drawFooter(nil)
	if !p.json {
		return
	}
	line := streamLine{TypeMeta: newTypeMeta("Result"), ExitCode: new(getExitCode(err))}
	line.Time, line.Reason = p.now(), rollout.RolloutDone
	if err != nil {
		line.Reason, line.Message = rollout.RolloutStopped, err.Error()
	}
	if r != nil {
		line.Rollout = newRolloutReport(r, p.now(), false)
	}
	p.writeLine(line)
}
