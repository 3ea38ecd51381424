package record

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// StopReason is the stable code of why a rollout stopped with work left.
type StopReason string

// The stop reasons.
const (
	StopWindowEnded    StopReason = "WindowEnded"
	StopTimeout        StopReason = "Timeout"
	StopCanaryDone     StopReason = "CanaryDone"
	StopPauseRequested StopReason = "PauseRequested"
	StopAbortRequested StopReason = "AbortRequested"
	StopInterrupted    StopReason = "Interrupted"
	StopProcessDied    StopReason = "ProcessDied"
	StopReplaced       StopReason = "Replaced"
	StopHostFailed     StopReason = "HostFailed"
	StopBlocked        StopReason = "Blocked"
	StopSpecChanged    StopReason = "SpecChanged"
	StopOperatorFailed StopReason = "OperatorFailed"
	StopOperatorBusy   StopReason = "OperatorBusy"
	StopAPIUnavailable StopReason = "APIUnavailable"
	StopError          StopReason = "Error"
)

// AuditAction is what an AuditEntry records.
type AuditAction string

// The actions.
const (
	ActionPrepare AuditAction = "prepare"
	ActionStart   AuditAction = "start"
	ActionResume  AuditAction = "resume"
	ActionPause   AuditAction = "pause"
	ActionAbort   AuditAction = "abort"
	// ActionRestart is a restart outside a rollout: by the healer, or by a user while a change is stopped.
	ActionRestart AuditAction = "restart"
	// ActionStop is the end of a run with work left. It has no actor.
	ActionStop AuditAction = "stop"
	// ActionOmit replaces the entries that exceed maxAuditEntries.
	ActionOmit AuditAction = "omit"
)

// These limits bound an AuditLog to about 100 KiB.
const (
	// MaxReasonBytes is the limit on --reason.
	MaxReasonBytes  = 256
	maxMessageBytes = 256
	maxAuditEntries = 100
)

// AuditEntry is one action of a person, of the healer or of a run. It holds no credential.
type AuditEntry struct {
	Time   time.Time
	Action AuditAction
	Actor  string
	Reason string // the text of --reason
	// Flags holds the settings of a run that differ from the defaults.
	Flags      []string
	StopReason StopReason
	Message    string
}

// AuditLog is a list of entries, oldest first.
type AuditLog []AuditEntry

// Append returns a copy of log that ends with entry. A full log keeps its first entry and its latest ones.
func (log AuditLog) Append(entry AuditEntry) AuditLog {
	if len(entry.Message) > maxMessageBytes {
		entry.Message = strings.ToValidUTF8(entry.Message[:maxMessageBytes], "") + "..."
	}
	log = append(slices.Clone(log), entry)
	if len(log) > maxAuditEntries {
		omission := AuditEntry{Time: log[2].Time, Action: ActionOmit, Message: "entries up to this time were dropped"}
		log = slices.Replace(log, 1, 3, omission)
	}
	return log
}

// DefaultChangeSoak is the default of --soak for a rollout that changes pods.
const DefaultChangeSoak = 2 * time.Minute

// flagList collects settings as command-line flags.
type flagList []string

func (flags *flagList) addIfChanged[T comparable](name string, value, defaultValue T) {
	if value != defaultValue {
		*flags = append(*flags, fmt.Sprintf("--%s=%v", name, value))
	}
}

// CheckFlags returns the settings of r, other than waivers, that make a check stricter or looser than its default.
// It omits the text of --check-sql, which can hold a credential.
func (r *Rollout) CheckFlags() []string {
	s, defaults := r.Settings, DefaultSettings()
	if r.Kind != Restart {
		defaults.Soak = DefaultChangeSoak
	}
	var flags flagList
	flags.addIfChanged("max-lag", s.MaxLag, defaults.MaxLag)
	flags.addIfChanged("not-ready-for", s.NotReadyTimeout, defaults.NotReadyTimeout)
	flags.addIfChanged("settle", s.MinReadyTime, defaults.MinReadyTime)
	flags.addIfChanged("soak", s.Soak, defaults.Soak)
	flags.addIfChanged("max-failures", s.MaxFailures, defaults.MaxFailures)
	flags.addIfChanged("drain-timeout", s.DrainTimeout, defaults.DrainTimeout)
	flags.addIfChanged("stop-timeout", s.StopTimeout, defaults.StopTimeout)
	flags.addIfChanged("pre-pull", !s.NoPrePull, !defaults.NoPrePull)
	if s.MaxUnavailable != nil {
		flags = append(flags, "--max-unavailable="+s.MaxUnavailable.String())
	}
	if s.CheckSQL != "" {
		flags = append(flags, "--check-sql=...")
	}
	return flags
}

// NewAuditEntry returns the entry for a run of r with its present settings.
func (r *Rollout) NewAuditEntry(action AuditAction, actor string, now time.Time) AuditEntry {
	s := r.Settings
	flags := flagList(slices.Concat(s.WaiverFlags(), r.CheckFlags()))
	flags.addIfChanged("blocked-timeout", s.BlockedTimeout, DefaultSettings().BlockedTimeout)
	flags.addIfChanged("pause-after-canary", s.PauseAfterCanary, false)
	flags.addIfChanged("wait", !s.NoWait, true)
	flags.addIfChanged("timeout", s.Timeout, 0)
	if !s.Until.IsZero() {
		flags = append(flags, "--until="+s.Until.UTC().Format(time.RFC3339))
	}
	flags.addIfChanged("expect-plan", s.ExpectedPlan, "")
	return AuditEntry{Time: now, Action: action, Actor: actor, Reason: s.Reason, Flags: flags}
}
