package rollout

import (
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/host"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
)

// Event is something that a Run did or observed.
type Event struct {
	Time    time.Time `json:"time"`
	Reason  Reason    `json:"reason"`
	Host    string    `json:"host,omitempty"`
	Message string    `json:"message"`
}

// NewHostResultEvent returns the event for a host that is recorded as Done or Failed.
func NewHostResultEvent(h record.Host) Event {
	if h.Phase == record.Failed {
		return Event{Time: h.Ended, Reason: HostFailed, Host: h.Name, Message: h.Message}
	}
	duration := h.Ended.Sub(h.Started).Round(100 * time.Millisecond)
	return Event{Time: h.Ended, Reason: HostDone, Host: h.Name, Message: "healthy after " + duration.String()}
}

// Reason is an Event's stable name.
type Reason string

// The reasons.
const (
	WaitingForLock         Reason = "WaitingForLock"
	RolloutStarted         Reason = "RolloutStarted"
	OperatorSuspended      Reason = "OperatorSuspended"
	ConfigurationPublished Reason = "ConfigurationPublished"
	ConfigurationRestored  Reason = "ConfigurationRestored"
	HostDone               Reason = "HostDone"
	HostDeferred           Reason = "HostPutOff"
	HostFailed             Reason = "HostFailed"
	CanarySoaked           Reason = "CanarySoaked"
	HostsDone              Reason = "HostsDone"
	OperatorResumed        Reason = "OperatorResumed"
	RolloutStopping        Reason = "RolloutStopping"
	RolloutStopped         Reason = "RolloutStopped"
	RolloutDone            Reason = "RolloutDone"

	HostStopped      = Reason(host.ReasonStopped)
	HostKilled       = Reason(host.ReasonKilled)
	HostForceDeleted = Reason(host.ReasonForceDeleted)
	HostReverted     = Reason(host.ReasonReverted)
	HostCleanedUp    = Reason(host.ReasonCleanedUp)
	Caution          = Reason(host.ReasonCaution)
)

// IsWarning reports whether the reason's Kubernetes Event has the type Warning.
func (r Reason) IsWarning() bool {
	warnings := []Reason{HostKilled, HostForceDeleted, HostDeferred, HostFailed, HostReverted, Caution, RolloutStopped}
	return slices.Contains(warnings, r)
}
