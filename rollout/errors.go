package rollout

import (
	"fmt"
	"slices"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// UsageError means that a request is invalid for this installation.
type UsageError struct{ error }

// NewUsageError formats a UsageError.
func NewUsageError(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

// RefusedError means that a rollout was not started, and nothing was changed.
type RefusedError struct{ Reason string }

func (e *RefusedError) Error() string { return e.Reason }

func newRefusedError(format string, args ...any) error {
	return &RefusedError{fmt.Sprintf(format, args...)}
}

// NoRecordError wraps the RefusedError of a request that needs a recorded rollout, where there is none.
type NoRecordError struct{ error }

func (e NoRecordError) Unwrap() error { return e.error }

// CheckBlockers returns a RefusedError if the first of the sorted findings is a blocker.
func CheckBlockers(findings []safety.Finding) error {
	if len(findings) == 0 || findings[0].Severity != safety.Blocker {
		return nil
	}
	return newRefusedError("refused by %s", describeFinding(findings[0]))
}

// CheckHolds returns a RefusedError if a hold would keep the plan from completing. A plan that can start with an
// unhealthy host passes, because that host's restart may clear the holds on its peers.
func (p *Plan) CheckHolds() error {
	index := slices.IndexFunc(p.Findings, func(f safety.Finding) bool { return f.Severity == safety.Hold })
	mayClearHolds := func(entry PlanEntry) bool { return entry.State != safety.Healthy && entry.BlockedBy == "" }
	if index < 0 || slices.ContainsFunc(p.Entries, mayClearHolds) {
		return nil
	}
	return newRefusedError("the rollout could not complete: held by %s", describeFinding(p.Findings[index]))
}

func describeFinding(finding safety.Finding) string {
	message := finding.Message
	if len(finding.Hosts) == 1 {
		message = finding.Hosts[0] + ": " + message
	}
	if finding.Fix != "" {
		message += "; " + finding.Fix
	}
	return finding.Name + ": " + message
}

// StoppedError means that a rollout ended with work left.
type StoppedError struct {
	State  record.State
	Reason string
}

func (e *StoppedError) Error() string { return fmt.Sprintf("rollout %s: %s", e.State, e.Reason) }

// GetOutcomeError returns nil for a rollout that is Done, and otherwise a StoppedError.
func GetOutcomeError(rollout *record.Rollout) error {
	if rollout.State == record.Done {
		return nil
	}
	return &StoppedError{rollout.State, rollout.Reason}
}
