// Package host is the state machine of one host's restart.
//
// It performs no I/O and has no clock. Step takes a State and an Input, and returns the
// next State and a list of actions for the caller to execute. The transition table is in phase.go.
package host

import (
	"cmp"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// State is everything that the state machine remembers about one host.
type State struct {
	Name     string
	Phase    Phase
	Progress Progress
	// Cause is the rule result behind Canceling, Deferred or TerminationBlocked.
	// It is nil if the restart was canceled through no fault of the host.
	Cause *safety.RuleResult
	// Backlog is what the closest peer lacks of the host's latest watermark.
	Backlog safety.Backlog
	// WasModified is set once the host has left the precheck stage for any phase but Canceling.
	WasModified bool
	// IsServing is set once the new pod has been verified and is back in its Services.
	IsServing bool

	wait          Wait
	phaseDuration time.Duration
	notBefore     time.Time // the next step is delayed until then
	request       requestState
	written       writtenOverrides
	predelete     predeleteState
	startup       startupState
	verification  verificationState
}

// Progress is the part of a State that the record stores, so that it survives the process.
type Progress struct {
	// IsStopping is stored before the delete is sent.
	IsStopping    bool
	OldPodUID     string
	Started       time.Time
	Baseline      safety.Baseline
	RestartCount  int32 // of the server container, when the host last failed
	WasDown       bool
	NewVersionRan bool
	Reverted      bool // the desired state is Input.From, because the host cannot start on Input.To
	Message       string
}

// Wait is what a host is waiting for.
type Wait struct {
	Reason string
	Since  time.Time
}

// Wait returns what the host is waiting for. The error of a request that is being retried takes precedence.
func (s *State) Wait() Wait { return cmp.Or(s.request.failure, s.wait) }

// New returns the state of a host that the scheduler has selected.
func New(name string, progress Progress) State {
	return State{Name: name, Phase: CheckingPreconditions, Progress: progress}
}

// NewResumed returns the state of a host that an earlier process recorded as stopping. That process may or
// may not have deleted the pod. The host is never reverted, since the new version may have run unobserved.
func NewResumed(name string, progress Progress) State {
	return State{Name: name, Phase: Terminating, Progress: progress, startup: startupState{revertForbidden: true}}
}

// NewAdopted returns the state of a pending host whose pod someone else has replaced.
func NewAdopted(name string, progress Progress) State {
	state := New(name, progress)
	state.startup = startupState{adopted: true, revertForbidden: true}
	return state
}

// NewCleanup returns the state of a host that only needs its leftover overrides removed.
func NewCleanup(name string) State { return State{Name: name, Phase: CleaningUp} }

// Input is what the caller knows at one step.
type Input struct {
	Installation *safety.Installation
	// Elapsed is the time since the previous step. It is zero during an API outage, so that no timeout expires.
	Elapsed time.Duration
	Options Options
	// From and To are the host's states before and after the change. They are nil for a plain restart.
	From, To *safety.DesiredState
	// IsCanary is set until a host of the rollout has been verified.
	IsCanary bool
	// InFlight holds the hosts that count as down, whatever the snapshot says.
	InFlight map[string]bool
	// FailedPeer is set while a failed host blocks this host's shard or ensemble.
	FailedPeer *safety.RuleResult
	// Attempts counts the earlier restarts of this host that were canceled after it had been modified.
	Attempts int
	// PreviousBacklog is State.Backlog.Entries at the end of the previous attempt.
	PreviousBacklog int
	Cleanup         CleanupPolicy
	Stop            StopMode
	// HasFatalError is set once the run has an error that only a person can fix.
	HasFatalError bool
	// IsSaved reports whether the latest SaveProgress action has completed.
	IsSaved bool
	// Result is that of the latest request, on the first step after it has completed.
	Result *Result
}

// Options are the settings of a rollout that apply to each host.
type Options struct {
	safety.Plan
	DrainTimeout, StopTimeout, BlockedTimeout time.Duration

	CheckSQL    string
	ForceDelete bool
}

// StopMode says whether the run is stopping, and what then happens to hosts whose pod is deleted.
type StopMode int

const (
	// NotStopping means that the run continues.
	NotStopping StopMode = iota
	// WaitForHosts takes those hosts through verification.
	WaitForHosts
	// RestoreTrafficAndExit includes them in their Services and releases them.
	RestoreTrafficAndExit
	// ExitImmediately releases them with their overrides, for a run that follows.
	ExitImmediately
)

// IsPodReplaced reports whether h has a live pod in the desired state, or, if desired
// is nil, one other than OldPodUID. It does not matter who deleted the old pod.
func (p Progress) IsPodReplaced(h *safety.Host, desired *safety.DesiredState) bool {
	isNewPod := h.Pod != nil && !h.Pod.IsTerminating() && h.Pod.UID != p.OldPodUID
	if desired == nil {
		return isNewPod
	}
	// A revert of the configuration alone leaves the template as it is.
	return h.IsInState(desired) && (isNewPod || !p.Reverted)
}
