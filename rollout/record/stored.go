package record

import (
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// The types in this file declare the JSON of format 2, which only adds fields and values to format 1.
// They contain only standard library and Kubernetes
// API types, so that no change to an in-memory type can change the stored bytes. A new field must be optional.

type storedStopRequest struct {
	Abort  bool   `json:"abort,omitempty"`
	Runner string `json:"to"`
	Actor  string `json:"by"`
	Reason string `json:"reason,omitempty"`
}

type storedHealing struct {
	Attempts map[string]storedAttempts `json:"tries,omitempty"`
	Silences map[string]time.Time      `json:"silences,omitempty"` // end times
	// SilenceDetails has the keys of Silences. It is separate, so that earlier releases can read the end times.
	SilenceDetails map[string]storedSilenceDetails `json:"silenceDetails,omitempty"`
}

type storedSilenceDetails struct {
	Actor  string `json:"by,omitempty"`
	Reason string `json:"reason,omitempty"`
}

type storedAttempts struct {
	Count    int       `json:"count"`
	LastTime time.Time `json:"last"`
	Evidence string    `json:"evidence,omitempty"`
}

// storedHeader is the current rollout without its hosts, which are stored in chunks.
type storedHeader struct {
	storedRollout
	HostCount int `json:"hostCount"`
}

type storedRollout struct {
	Number              int              `json:"number"`
	Kind                string           `json:"kind"`
	State               string           `json:"state"`
	Reason              string           `json:"reason,omitempty"`
	Actors              []string         `json:"by"`
	Started             time.Time        `json:"started"`
	Ended               time.Time        `json:"ended,omitzero"`
	Selection           string           `json:"selection,omitempty"`
	Settings            storedSettings   `json:"settings"`
	ForceDeleteUsed     bool             `json:"forced,omitempty"`
	QuorumRecovery      bool             `json:"recovery,omitempty"`
	Canary              string           `json:"canary,omitempty"`
	Soaked              bool             `json:"soaked,omitempty"`
	MaxUnavailable      int              `json:"window"`
	Generation          int64            `json:"generation"`
	OperatorVersion     string           `json:"operator,omitempty"`
	Edits               []storedEdit     `json:"edits,omitempty"`
	SuspendedOperator   bool             `json:"tookOver,omitempty"`
	UndoTemplates       []storedTemplate `json:"origin,omitempty"`
	Changes             []storedChange   `json:"changes,omitempty"`
	HostsDone           time.Time        `json:"hostsDone,omitzero"`
	TaskID              string           `json:"task,omitempty"`
	ConfigurationHash   string           `json:"configuration,omitempty"`
	SpecChange          storedSpecChange `json:"spec,omitzero"`
	DrainedNodes        []string         `json:"drainedNodes,omitempty"`
	Sequence            storedSequence   `json:"sequence,omitzero"`
	Skipped             []string         `json:"skipped,omitempty"`
	Waits               []storedWait     `json:"waits,omitempty"`
	Hosts               []storedHost     `json:"hosts,omitempty"`
	TruncatedHostCounts storedHostCounts `json:"dropped,omitzero"`

	StopReason  string             `json:"stopReason,omitempty"`
	AuditLog    []storedAuditEntry `json:"log,omitempty"`
	ScopeDigest string             `json:"scope,omitempty"`
}

type storedSpecChange struct {
	SpecHash                  string             `json:"hash"`
	PreviousSpecHash          string             `json:"previousHash,omitempty"`
	HasManifest               bool               `json:"hasManifest,omitempty"`
	IsManifestWritten         bool               `json:"manifestWritten,omitempty"`
	Subjects                  []string           `json:"subjects,omitempty"`
	IsPartial                 bool               `json:"partial,omitempty"`
	TemplatesDigest           string             `json:"templates,omitempty"`
	OutdatedHostCount         int                `json:"outdatedHosts,omitempty"`
	KeepsTaskID               bool               `json:"keepsTaskID,omitempty"`
	Configuration             ConfigurationState `json:"configuration,omitempty"`
	ConfigurationTime         time.Time          `json:"configurationTime,omitzero"`
	PreviousConfigurationTime time.Time          `json:"previousConfigurationTime,omitzero"`
}

type storedSettings struct {
	MinReadyTime     time.Duration       `json:"settle"`
	MaxLag           time.Duration       `json:"maxLag"`
	NotReadyTimeout  time.Duration       `json:"notReadyFor"`
	AllowDowntime    bool                `json:"allowDowntime,omitempty"`
	Waivers          []storedWaiver      `json:"waivers,omitempty"`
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
}

type storedWaiver struct {
	Rule  string `json:"rule"`
	Scope string `json:"scope,omitempty"`
}

type storedEdit struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"` // in the custom resource's schema
}

type storedTemplate struct {
	Name       string            `json:"name"`
	Containers []storedContainer `json:"containers"`
}

type storedChange struct {
	From []storedContainer `json:"from"`
	To   []storedContainer `json:"to"`
}

type storedContainer struct {
	Name       string              `json:"name"`
	IsServer   bool                `json:"main,omitempty"`
	IsInit     bool                `json:"init,omitempty"`
	Image      string              `json:"image"`
	PullPolicy corev1.PullPolicy   `json:"pullPolicy,omitempty"`
	Requests   corev1.ResourceList `json:"requests,omitempty"`
	Limits     corev1.ResourceList `json:"limits,omitempty"`
}

type storedWait struct {
	Host   string    `json:"host,omitempty"`
	Reason string    `json:"reason"`
	Since  time.Time `json:"since,omitzero"`
	Phase  string    `json:"phase,omitempty"`
}

type storedHost struct {
	Name                 string         `json:"name"`
	PodUID               string         `json:"pod,omitempty"`
	ChangeIndex          int            `json:"change,omitempty"`
	TemplateHash         string         `json:"template,omitempty"`
	PreviousTemplateHash string         `json:"previousTemplate,omitempty"`
	NeedsConfiguration   bool           `json:"needsConfiguration,omitempty"`
	Phase                string         `json:"phase,omitempty"`
	Started              time.Time      `json:"started,omitzero"`
	Ended                time.Time      `json:"ended,omitzero"`
	Baseline             storedBaseline `json:"baseline,omitzero"`
	RestartCount         int32          `json:"restarts,omitempty"`
	WasDown              bool           `json:"wasDown,omitempty"`
	NewVersionRan        bool           `json:"ran,omitempty"`
	Reverted             bool           `json:"reverted,omitempty"`
	Message              string         `json:"note,omitempty"`
	DurationMillis       int64          `json:"ms,omitempty"`
}

type storedHostCounts struct {
	Total  int `json:"total"`
	Done   int `json:"done"`
	Failed int `json:"failed"`
}

// Where both types have the same fields, a type conversion is used below.
// It stops compiling when the in-memory type changes.

func toStoredHealing(h Healing) storedHealing {
	attempts := convertMap(h.Attempts, func(a Attempts) storedAttempts { return storedAttempts(a) })
	endTimes := convertMap(h.Silences, func(s Silence) time.Time { return s.EndTime })
	details := convertMap(h.Silences, func(s Silence) storedSilenceDetails {
		return storedSilenceDetails{Actor: s.Actor, Reason: s.Reason}
	})
	maps.DeleteFunc(details, func(_ string, d storedSilenceDetails) bool { return d == storedSilenceDetails{} })
	return storedHealing{Attempts: attempts, Silences: endTimes, SilenceDetails: details}
}

func fromStoredHealing(h storedHealing) Healing {
	attempts := convertMap(h.Attempts, func(a storedAttempts) Attempts { return Attempts(a) })
	silences := convertMap(h.Silences, func(endTime time.Time) Silence { return Silence{EndTime: endTime} })
	for host, silence := range silences {
		details := h.SilenceDetails[host]
		silences[host] = Silence{Host: host, EndTime: silence.EndTime, Actor: details.Actor, Reason: details.Reason}
	}
	return Healing{Attempts: attempts, Silences: silences}
}

func toStoredRollout(r *Rollout) *storedRollout {
	return &storedRollout{
		Number: r.Number, Kind: string(r.Kind), State: string(r.State), Reason: r.Reason, Actors: r.Actors,
		Started: r.Started, Ended: r.Ended, Selection: r.Selection, Settings: toStoredSettings(r.Settings),
		ForceDeleteUsed: r.ForceDeleteUsed, QuorumRecovery: r.QuorumRecovery, Canary: r.Canary, Soaked: r.Soaked,
		MaxUnavailable: r.MaxUnavailable, Generation: r.Generation, OperatorVersion: r.OperatorVersion,
		SuspendedOperator: r.SuspendedOperator, HostsDone: r.HostsDone, TaskID: r.TaskID, Skipped: r.Skipped,
		ConfigurationHash: r.ConfigurationHash, SpecChange: storedSpecChange(r.SpecChange),
		Edits: convertSlice(r.Edits, func(e kube.PatchOperation) storedEdit { return storedEdit(e) }),
		UndoTemplates: convertSlice(r.UndoTemplates, func(t altinity.Template) storedTemplate {
			return storedTemplate{Name: t.Name, Containers: toStoredContainers(t.Containers)}
		}),
		Changes: convertSlice(r.Changes, func(c Change) storedChange {
			return storedChange{From: toStoredContainers(c.From), To: toStoredContainers(c.To)}
		}),
		Waits:               convertSlice(r.Waits, func(w Wait) storedWait { return storedWait(w) }),
		Hosts:               convertSlice(r.Hosts, toStoredHost),
		TruncatedHostCounts: storedHostCounts(r.TruncatedHostCounts),
		DrainedNodes:        r.DrainedNodes, Sequence: storedSequence(r.Sequence),
		StopReason: string(r.StopReason), AuditLog: toStoredAuditLog(r.AuditLog), ScopeDigest: r.ScopeDigest,
	}
}

func fromStoredRollout(r *storedRollout) *Rollout {
	return &Rollout{
		Number: r.Number, Kind: Kind(r.Kind), State: State(r.State), Reason: r.Reason, Actors: r.Actors,
		Started: r.Started, Ended: r.Ended, Selection: r.Selection, Settings: fromStoredSettings(r.Settings),
		ForceDeleteUsed: r.ForceDeleteUsed, QuorumRecovery: r.QuorumRecovery, Canary: r.Canary, Soaked: r.Soaked,
		MaxUnavailable: r.MaxUnavailable, Generation: r.Generation, OperatorVersion: r.OperatorVersion,
		SuspendedOperator: r.SuspendedOperator, HostsDone: r.HostsDone, TaskID: r.TaskID, Skipped: r.Skipped,
		ConfigurationHash: r.ConfigurationHash, SpecChange: SpecChange(r.SpecChange),
		Edits: convertSlice(r.Edits, func(e storedEdit) kube.PatchOperation { return kube.PatchOperation(e) }),
		UndoTemplates: convertSlice(r.UndoTemplates, func(t storedTemplate) altinity.Template {
			return altinity.Template{Name: t.Name, Containers: fromStoredContainers(t.Containers)}
		}),
		Changes: convertSlice(r.Changes, func(c storedChange) Change {
			return Change{From: fromStoredContainers(c.From), To: fromStoredContainers(c.To)}
		}),
		Waits:               convertSlice(r.Waits, func(w storedWait) Wait { return Wait(w) }),
		Hosts:               convertSlice(r.Hosts, fromStoredHost),
		TruncatedHostCounts: HostCounts(r.TruncatedHostCounts),
		DrainedNodes:        r.DrainedNodes, Sequence: Sequence(r.Sequence),
		StopReason: StopReason(r.StopReason), AuditLog: fromStoredAuditLog(r.AuditLog), ScopeDigest: r.ScopeDigest,
	}
}

func toStoredSettings(s Settings) storedSettings {
	return storedSettings{
		MinReadyTime: s.MinReadyTime, MaxLag: s.MaxLag, NotReadyTimeout: s.NotReadyTimeout,
		AllowDowntime: s.AllowDowntime, MaxUnavailable: s.MaxUnavailable, MaxFailures: s.MaxFailures,
		Soak: s.Soak, PauseAfterCanary: s.PauseAfterCanary, DrainTimeout: s.DrainTimeout, StopTimeout: s.StopTimeout,
		BlockedTimeout: s.BlockedTimeout, CheckSQL: s.CheckSQL, PodStatusOnly: s.PodStatusOnly, NoPrePull: s.NoPrePull,
		Waivers: convertSlice(s.Waivers, func(w safety.Waiver) storedWaiver {
			return storedWaiver{Rule: string(w.Rule), Scope: w.Scope}
		}),
	}
}

func fromStoredSettings(s storedSettings) Settings {
	return Settings{
		MinReadyTime: s.MinReadyTime, MaxLag: s.MaxLag, NotReadyTimeout: s.NotReadyTimeout,
		AllowDowntime: s.AllowDowntime, MaxUnavailable: s.MaxUnavailable, MaxFailures: s.MaxFailures,
		Soak: s.Soak, PauseAfterCanary: s.PauseAfterCanary, DrainTimeout: s.DrainTimeout, StopTimeout: s.StopTimeout,
		BlockedTimeout: s.BlockedTimeout, CheckSQL: s.CheckSQL, PodStatusOnly: s.PodStatusOnly, NoPrePull: s.NoPrePull,
		Waivers: convertSlice(s.Waivers, func(w storedWaiver) safety.Waiver {
			return safety.Waiver{Rule: safety.Rule(w.Rule), Scope: w.Scope}
		}),
	}
}

func toStoredContainers(containers []safety.Container) []storedContainer {
	return convertSlice(containers, func(c safety.Container) storedContainer { return storedContainer(c) })
}

func fromStoredContainers(containers []storedContainer) []safety.Container {
	return convertSlice(containers, func(c storedContainer) safety.Container { return safety.Container(c) })
}

func toStoredHost(h Host) storedHost {
	return storedHost{
		DurationMillis: h.Duration.Milliseconds(),
		Name:           h.Name, PodUID: h.PodUID, ChangeIndex: h.ChangeIndex, Phase: string(h.Phase),
		Started: h.Started, Ended: h.Ended, Baseline: toStoredBaseline(h.Baseline), RestartCount: h.RestartCount,
		WasDown: h.WasDown, NewVersionRan: h.NewVersionRan, Reverted: h.Reverted, Message: h.Message,
		TemplateHash: h.TemplateHash, PreviousTemplateHash: h.PreviousTemplateHash, NeedsConfiguration: h.NeedsConfiguration,
	}
}

func fromStoredHost(h storedHost) Host {
	return Host{
		Duration: time.Duration(h.DurationMillis) * time.Millisecond,
		Name:     h.Name, PodUID: h.PodUID, ChangeIndex: h.ChangeIndex, Phase: Phase(h.Phase),
		Started: h.Started, Ended: h.Ended, Baseline: fromStoredBaseline(h.Baseline), RestartCount: h.RestartCount,
		WasDown: h.WasDown, NewVersionRan: h.NewVersionRan, Reverted: h.Reverted, Message: h.Message,
		TemplateHash: h.TemplateHash, PreviousTemplateHash: h.PreviousTemplateHash, NeedsConfiguration: h.NeedsConfiguration,
	}
}

// convertSlice returns nil for nil, which JSON distinguishes from an empty slice.
func convertSlice[From, To any](from []From, convert func(From) To) []To {
	if from == nil {
		return nil
	}
	to := make([]To, len(from))
	for i, element := range from {
		to[i] = convert(element)
	}
	return to
}

func convertMap[From, To any](from map[string]From, convert func(From) To) map[string]To {
	if from == nil {
		return nil
	}
	to := make(map[string]To, len(from))
	for key, value := range from {
		to[key] = convert(value)
	}
	return to
}
