package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
)

// lineKind is the third column of a transcript.
type lineKind string

const (
	userLine      lineKind = "user"  // a command or a manual action
	faultLine     lineKind = "fault" // an injected fault
	fleetLine     lineKind = "fleet" // an action of the kubelet, a controller, the operator or Raft
	readLine      lineKind = "read"  // a rollout.Cluster call that does not write to Kubernetes
	writeLine     lineKind = "write" // a rollout.Cluster call that does
	eventLine     lineKind = "event" // a rollout.Event
	phaseLine     lineKind = "phase" // a new record.Host.Phase
	waitLine      lineKind = "wait"  // a new entry of Run.Waits
	exitLine      lineKind = "exit"  // the outcome of a process
	violationLine lineKind = "VIOLATION"
)

// transcript is the log of one simulation.
type transcript struct {
	lines []transcriptLine
	// trailingReads holds, by host, the indexes of the read lines that follow its last line of another kind.
	trailingReads map[string][]int
}

type transcriptLine struct {
	elapsed     time.Duration
	host        string // empty for the installation as a whole
	kind        lineKind
	text        string
	message     string // of an Event or a wait, as the plugin prints it
	repeatCount int
}

func newTranscript() *transcript { return &transcript{trailingReads: make(map[string][]int)} }

// addLine appends line. A read that repeats one of its host's trailing reads only increments repeatCount,
// which collapses a polling loop.
func (t *transcript) addLine(line transcriptLine) {
	if line.kind != readLine {
		delete(t.trailingReads, line.host)
		t.lines = append(t.lines, line)
		return
	}
	for _, i := range t.trailingReads[line.host] {
		if t.lines[i].text == line.text {
			t.lines[i].repeatCount++
			return
		}
	}
	t.trailingReads[line.host] = append(t.trailingReads[line.host], len(t.lines))
	t.lines = append(t.lines, line)
}

// String returns one row per line: virtual seconds, host, kind and text.
func (t *transcript) String() string {
	var text strings.Builder
	for _, line := range t.lines {
		fmt.Fprintf(&text, "%8.2f  %-5s %-5s  %s", line.elapsed.Seconds(), cmp.Or(line.host, "-"), line.kind, line.text)
		if line.repeatCount > 0 {
			fmt.Fprintf(&text, " (x%d)", line.repeatCount+1)
		}
		text.WriteByte('\n')
	}
	return text.String()
}

// logf adds a line to the transcript, if the simulation has one.
func (f *fleet) logf(host string, kind lineKind, format string, args ...any) {
	if f.transcript != nil {
		f.transcript.addLine(transcriptLine{elapsed: f.elapsed, host: host, kind: kind, text: fmt.Sprintf(format, args...)})
	}
}

// logMessage logs an Event or a wait. label is the Event's reason or the host's phase, and may be empty.
func (f *fleet) logMessage(host string, kind lineKind, label, message string) {
	if f.transcript == nil {
		return
	}
	line := transcriptLine{elapsed: f.elapsed, host: host, kind: kind, text: message, message: message}
	if label != "" {
		line.text = "[" + label + "] " + message
	}
	f.transcript.addLine(line)
}

// logCall logs a rollout.Cluster call with its error, and returns err.
func (f *fleet) logCall(host string, kind lineKind, call string, err error) error {
	switch {
	case f.transcript == nil:
		return err
	case err != nil:
		f.logf(host, kind, "%s -> error: %v", call, err)
	default:
		f.logf(host, kind, "%s", call)
	}
	return err
}

// progressLog holds the host phases and the waits of a run as they were last logged.
type progressLog struct {
	phases []record.Phase // by index in record.Rollout.Hosts
	waits  []record.Wait
}

// logChanges logs the host phases and the waits of run that differ from the previous call.
func (l *progressLog) logChanges(f *fleet, run *rollout.Run) {
	if f.transcript == nil {
		return
	}
	hosts := run.Rollout().Hosts
	if l.phases == nil {
		l.phases = make([]record.Phase, len(hosts))
	}
	for i := range hosts {
		if l.phases[i] != hosts[i].Phase {
			l.phases[i] = hosts[i].Phase
			f.logf(hosts[i].Name, phaseLine, "%s", hosts[i].Phase)
		}
	}

	waits := run.Waits()
	for _, wait := range waits {
		isLogged := func(logged record.Wait) bool {
			return logged.Host == wait.Host && logged.Phase == wait.Phase && logged.Reason == wait.Reason
		}
		if !slices.ContainsFunc(l.waits, isLogged) {
			f.logMessage(wait.Host, waitLine, wait.Phase, wait.Reason)
		}
	}
	for _, logged := range l.waits {
		if !slices.ContainsFunc(waits, func(wait record.Wait) bool { return wait.Host == logged.Host }) {
			f.logf(logged.Host, waitLine, "(none)")
		}
	}
	l.waits = waits
}
