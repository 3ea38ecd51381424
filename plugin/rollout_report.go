package plugin

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// The states that are reported and never stored.
const (
	plannedState  record.State = "Planned"  // by --dry-run
	replacedState record.State = "Replaced" // in text only; JSON has Aborted and "replaced"
)

// rolloutReport is the JSON form of a rollout in every command's output. It is separate from record.Rollout, so that
// either can change without the other.
type rolloutReport struct {
	Number         int               `json:"number"`
	Type           record.Kind       `json:"type"`
	State          record.State      `json:"state"`
	Reason         string            `json:"reason,omitempty"`
	StopReason     record.StopReason `json:"stopReason,omitempty"`
	IsReplaced     bool              `json:"replaced,omitempty"` // a later rollout ended it
	By             []string          `json:"by,omitempty"`
	Started        *metav1.Time      `json:"started,omitempty"`
	HostsDone      *metav1.Time      `json:"hostsDone,omitempty"` // before the operator is resumed
	Ended          *metav1.Time      `json:"ended,omitempty"`
	Selection      string            `json:"selection,omitempty"`
	Changes        []string          `json:"changes,omitempty"`
	Waived         []string          `json:"waived,omitempty"`
	MaxUnavailable int               `json:"window"`
	Settings       []string          `json:"settings,omitempty"` // of the latest run
	Digest         string            `json:"digest,omitempty"`

	Total      int  `json:"total"`
	Done       int  `json:"done"`
	Failed     int  `json:"failed"`
	ETASeconds *int `json:"etaSeconds,omitempty"`

	Waits []waitReport       `json:"waits,omitempty"`
	Hosts []hostEntryReport  `json:"hosts,omitempty"`
	Log   []auditEntryReport `json:"log,omitempty"`
}

type waitReport struct {
	Host   string       `json:"host,omitempty"`
	Reason string       `json:"reason"`
	Since  *metav1.Time `json:"since,omitempty"`
	Phase  string       `json:"phase,omitempty"`
}

type hostEntryReport struct {
	Name    string       `json:"name"`
	Phase   string       `json:"phase"`
	Started *metav1.Time `json:"started,omitempty"`
	Ended   *metav1.Time `json:"ended,omitempty"`
	Message string       `json:"note,omitempty"`
}

func newRolloutReport(r *record.Rollout, now time.Time, withHosts bool) *rolloutReport {
	counts := r.CountHosts()
	report := &rolloutReport{
		Number: r.Number, Type: r.Kind, State: r.State, Reason: r.Reason, IsReplaced: r.IsReplaced(), By: r.Actors,
		Started: newTimestamp(r.Started), HostsDone: newTimestamp(r.HostsDone), Ended: newTimestamp(r.Ended),
		Selection: r.Selection, Waived: r.WaiverFlags(), MaxUnavailable: r.MaxUnavailable,
		Total: counts.Total, Done: counts.Done, Failed: counts.Failed, StopReason: r.StopReason, Settings: r.CheckFlags(),
	}
	if r.ScopeDigest != "" {
		report.Digest = rollout.DigestRollout(r)
	}
	for _, change := range r.Changes {
		for _, difference := range safety.DiffContainers(change.From, change.To) {
			report.Changes = append(report.Changes, difference.String())
		}
	}
	report.Changes = append(report.Changes, r.SpecChange.Subjects...)
	slices.Sort(report.Changes)
	report.Changes = slices.Compact(report.Changes)
	if remaining, known := rollout.EstimateRemainingTime(r, now); known && r.State == record.Running {
		report.ETASeconds = new(int(remaining.Seconds()))
	}
	for _, wait := range r.Waits {
		report.Waits = append(report.Waits, waitReport{wait.Host, wait.Reason, newTimestamp(wait.Since), wait.Phase})
	}
	if withHosts {
		report.Log = newAuditReports(r.AuditLog)
		for _, h := range r.Hosts {
			report.Hosts = append(report.Hosts,
				hostEntryReport{h.Name, h.Phase.String(), newTimestamp(h.Started), newTimestamp(h.Ended), h.Message})
		}
	}
	return report
}

func (r *rolloutReport) getDisplayState() record.State {
	if r.IsReplaced {
		return replacedState
	}
	return r.State
}

func (r *rolloutReport) formatSummary() string {
	line := fmt.Sprintf("%s %d is %s, with %d of %s done",
		r.Type, r.Number, r.getDisplayState(), r.Done, formatCount(r.Total, "host"))
	if r.Reason != "" {
		line += ": " + r.Reason
	}
	return line
}
