// Package record stores an installation's state in the cluster: the lock, the current rollout,
// the history, and the healer's attempt counts.
//
// The JSON tags of the exported types define what commands print. stored.go defines what is stored.
package record

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// Record is the stored state of one installation.
type Record struct {
	// Runner identifies the only process whose Writer.Save succeeds.
	Runner      string
	Current     *Rollout   // the latest rollout, finished or not
	History     []*Rollout // earlier ones, newest first
	StopRequest StopRequest
	Healing     Healing
	Repairs     AuditLog // the healer's restarts
}

// Rollouts returns the current rollout and the history, newest first.
func (rec *Record) Rollouts() []*Rollout {
	if rec.Current == nil {
		return rec.History
	}
	return append([]*Rollout{rec.Current}, rec.History...)
}

// NextNumber returns the number of a new rollout.
func (rec *Record) NextNumber() int {
	if rec.Current == nil {
		return 1
	}
	return rec.Current.Number + 1
}

// StopRequest tells the process that runs a rollout to pause or abort it.
type StopRequest struct {
	Abort  bool   // false for a pause
	Runner string // the Record.Runner that it applies to, so that a later run ignores it
	Actor  string
	Reason string // the text of --reason
}

// Kind is the type of a rollout.
type Kind string

// The kinds.
const (
	Restart Kind = "restart"
	Upgrade Kind = "upgrade"
	Undo    Kind = "undo"
)

// Operation returns the operation that the safety rules evaluate for k.
func (k Kind) Operation() safety.Operation {
	switch k {
	case Upgrade:
		return safety.Upgrade
	case Undo:
		return safety.Undo
	default:
		return safety.Restart
	}
}

// State is the life cycle state of a rollout.
type State string

// The states. A rollout whose process crashed stays Running, with a free or expired Lease.
const (
	Prepared State = "Prepared" // the operator is suspended, and the user has yet to make the edit
	Running  State = "Running"
	Paused   State = "Paused"
	Halted   State = "Halted"
	Aborted  State = "Aborted"
	Done     State = "Done"
)

// Rollout is the plan and the progress of one rollout.
type Rollout struct {
	Number  int       `json:"number"`
	Kind    Kind      `json:"kind"`
	State   State     `json:"state"`
	Reason  string    `json:"reason,omitempty"` // why it stopped
	Actors  []string  `json:"by"`               // who started it, then who resumed it
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`

	Selection string   `json:"selection,omitempty"` // the host selectors, as flags
	Settings  Settings `json:"settings"`
	// ForceDeleteUsed is set if any run of the rollout had --force-delete. The history shows it.
	ForceDeleteUsed bool `json:"forced,omitempty"`
	// QuorumRecovery marks a Keeper rollout that began without a quorum. It is
	// set only at the start, so that a quorum loss that the rollout causes cannot enable it.
	QuorumRecovery bool   `json:"recovery,omitempty"`
	Canary         string `json:"canary,omitempty"`
	Soaked         bool   `json:"soaked,omitempty"`
	MaxUnavailable int    `json:"window"` // the limit on hosts in flight

	// Generation is the generation of the spec that the rollout applies.
	Generation        int64                 `json:"generation"`
	OperatorVersion   string                `json:"operator,omitempty"`
	Edits             []kube.PatchOperation `json:"edits,omitempty"` // applied together with spec.suspend
	SuspendedOperator bool                  `json:"tookOver,omitempty"`
	UndoTemplates     []altinity.Template   `json:"origin,omitempty"`
	Changes           []Change              `json:"changes,omitempty"`
	HostsDone         time.Time             `json:"hostsDone,omitzero"`
	TaskID            string                `json:"task,omitempty"` // written when the operator is resumed

	StopReason StopReason `json:"-"` // the code for Reason
	AuditLog   AuditLog   `json:"-"`
	// ScopeDigest covers the installation, the change and the hosts as of the start.
	ScopeDigest string `json:"-"`

	SpecChange SpecChange `json:"-"`
	// CancelsReconcile is set until the reconcile that an earlier rollout triggered is canceled. It is not stored.
	CancelsReconcile bool `json:"-"`

	// ConfigurationHash identifies the configuration that the finished hosts of a restart have read.
	ConfigurationHash string `json:"-"`

	// DrainedNodes makes a restart a node drain. It names the nodes that the hosts must leave.
	DrainedNodes []string `json:"-"`
	Sequence     Sequence `json:"-"`

	// Skipped names the hosts of a Selection or a QuorumRecovery that needed no restart.
	// They too must be healthy at the end. Without either, every host must be.
	Skipped []string `json:"skipped,omitempty"`

	// Waits holds the runner's wait reasons as of its last save.
	Waits []Wait `json:"waits,omitempty"`
	Hosts []Host `json:"hosts,omitempty"`
	// TruncatedHostCounts replaces Hosts in older history entries.
	TruncatedHostCounts HostCounts `json:"dropped,omitzero"`
}

// Settings are a rollout's flags. None may hold a secret.
type Settings struct {
	safety.Policy
	MaxUnavailable   *intstr.IntOrString `json:"maxUnavailable,omitempty"`
	MaxFailures      int                 `json:"maxFailures,omitempty"`
	Soak             time.Duration       `json:"soak,omitempty"`
	PauseAfterCanary bool                `json:"pauseAfterCanary,omitempty"`
	DrainTimeout     time.Duration       `json:"drainTimeout"`
	StopTimeout      time.Duration       `json:"stopTimeout,omitempty"`
	BlockedTimeout   time.Duration       `json:"blockedTimeout"`
	CheckSQL         string              `json:"checkSQL,omitempty"`
	PodStatusOnly    bool                `json:"podStatusOnly,omitempty"`
	NoPrePull        bool                `json:"noPrePull,omitempty"`

	// These apply to one invocation. They are not stored, so a resume does not inherit them.
	Timeout      time.Duration `json:"-"`
	ForceDelete  bool          `json:"-"`
	NoWait       bool          `json:"-"`
	Until        time.Time     `json:"-"` // the end of the maintenance window
	Reason       string        `json:"-"`
	ExpectedPlan string        `json:"-"` // a digest
}

// DefaultSettings returns the settings of a restart with no flags.
func DefaultSettings() Settings {
	return Settings{Policy: safety.DefaultPolicy(), DrainTimeout: 2 * time.Minute, BlockedTimeout: 10 * time.Minute}
}

// HealthSource returns the source of host health that --probe selects.
func (s Settings) HealthSource() safety.HealthSource {
	if s.PodStatusOnly {
		return safety.FromPodStatus
	}
	return safety.FromProbes
}

// WaiverFlags returns the flags in s that disable a safety check.
func (s Settings) WaiverFlags() []string {
	var flags []string
	for _, w := range s.Waivers {
		flags = append(flags, "--waive "+w.String())
	}
	if s.AllowDowntime {
		flags = append(flags, "--allow-downtime")
	}
	if s.PodStatusOnly {
		flags = append(flags, "--probe pod")
	}
	if s.ForceDelete {
		flags = append(flags, "--force-delete")
	}
	return flags
}

// WaiverFlags returns the flags that disabled a safety check in any run of r.
func (r *Rollout) WaiverFlags() []string {
	settings := r.Settings
	settings.ForceDelete = settings.ForceDelete || r.ForceDeleteUsed
	return settings.WaiverFlags()
}

// Change holds the previous and the desired containers of one or more hosts.
type Change struct {
	From []safety.Container `json:"from"`
	To   []safety.Container `json:"to"`
}

// SpecChange is the part of a rollout that describes a change of the whole spec. It is zero for a restart, and in
// format 1. It holds no value of the spec, since a value can be a credential.
type SpecChange struct {
	// SpecHash is the desired spec's hash. PreviousSpecHash is the hash before the plugin's edit.
	SpecHash, PreviousSpecHash string
	// HasManifest is set if the rollout writes SavedChange.Patch. IsManifestWritten is set once it has.
	HasManifest, IsManifestWritten bool
	// Subjects names the differences other than images and resources.
	Subjects []string
	// IsPartial is set if only images and resources are rolled, under a waiver.
	IsPartial bool
	// TemplatesDigest covers the desired template of every host, selected or not.
	TemplatesDigest   string
	OutdatedHostCount int // of the hosts that lack the change and are not selected
	// KeepsTaskID is set if the operator is resumed without writing Rollout.TaskID to the resource.
	KeepsTaskID bool

	Configuration ConfigurationState
	// A pod that predates ConfigurationTime lacks the published files.
	// PreviousConfigurationTime is the same for an earlier rollout that left hosts without its files.
	ConfigurationTime, PreviousConfigurationTime time.Time
}

// ConfigurationState is the state of the configuration files that a rollout changes.
type ConfigurationState string

// The states.
const (
	ConfigurationUnchanged ConfigurationState = ""
	ConfigurationPending   ConfigurationState = "Pending"
	ConfigurationPublished ConfigurationState = "Published"
	// ConfigurationRestored means that the canary could not start, and the previous files are back.
	ConfigurationRestored ConfigurationState = "Restored"
)

// Wait is a reason why a rollout or one of its hosts is waiting.
type Wait struct {
	Host   string    `json:"host,omitempty"`
	Reason string    `json:"reason"`
	Since  time.Time `json:"since,omitzero"`
	// Phase is the host's phase in its state machine. It is for display only: a resume never reads it.
	Phase string `json:"phase,omitempty"`
}

// Phase is a host's durable progress. A resume derives the exact step from its Pod and StatefulSet.
type Phase string

// The phases.
const (
	Pending Phase = ""
	// Stopping is recorded before the delete is sent, and lasts until the host is verified.
	Stopping Phase = "Stopping"
	Verified Phase = "Done"
	Failed   Phase = "Failed"
)

func (p Phase) String() string { return cmp.Or(string(p), "Pending") }

// Host is one host's entry in a rollout.
type Host struct {
	Name        string `json:"name"`
	PodUID      string `json:"pod,omitempty"`    // the UID of the pod to replace
	ChangeIndex int    `json:"change,omitempty"` // an index into Rollout.Changes
	// The hashes of the whole pod template, which format 1 lacks.
	TemplateHash, PreviousTemplateHash string `json:"-"`
	NeedsConfiguration                 bool   `json:"-"` // its pod must be newer than the configuration files

	Phase         Phase           `json:"phase,omitempty"`
	Started       time.Time       `json:"started,omitzero"`
	Ended         time.Time       `json:"ended,omitzero"`
	Baseline      safety.Baseline `json:"baseline,omitzero"`
	RestartCount  int32           `json:"restarts,omitempty"` // of the server container, at verification
	WasDown       bool            `json:"wasDown,omitempty"`  // before the restart, which is then not the cause
	NewVersionRan bool            `json:"ran,omitempty"`      // forbids an automatic revert
	Reverted      bool            `json:"reverted,omitempty"` // to Change.From, because the new image never ran
	Message       string          `json:"note,omitempty"`     // why it failed, or how it was stopped

	// Duration lasts from the first check to the verification. It is zero unless one run has done both.
	Duration time.Duration `json:"-"`
	// ExpectedDuration is the planner's estimate, or zero. It is not stored.
	ExpectedDuration time.Duration `json:"-"`
}

// IsResumable reports whether r is a rollout that can be resumed.
func (r *Rollout) IsResumable() bool { return r != nil && r.State != Done && r.State != Aborted }

// HostCounts counts a rollout's hosts.
type HostCounts struct {
	Total  int `json:"total"`
	Done   int `json:"done"`
	Failed int `json:"failed"`
}

// CountHosts counts r's hosts, including those that were truncated from the history.
func (r *Rollout) CountHosts() HostCounts {
	if len(r.Hosts) == 0 {
		return r.TruncatedHostCounts
	}
	counts := HostCounts{Total: len(r.Hosts)}
	for i := range r.Hosts {
		switch r.Hosts[i].Phase {
		case Verified:
			counts.Done++
		case Failed:
			counts.Failed++
		}
	}
	return counts
}

// Clone returns a copy with its own Hosts and Waits.
func (r *Rollout) Clone() *Rollout {
	c := *r
	c.Hosts, c.Waits = slices.Clone(r.Hosts), slices.Clone(r.Waits)
	return &c
}
