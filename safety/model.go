// Package safety evaluates the health of a host and decides whether it may be stopped.
//
// It is pure: observations are passed as values, time is an argument, and it performs no I/O. model.go and group.go
// define the model, health.go the health states, and rules.go lists every rule.
package safety

import (
	"iter"
	"slices"
	"strings"
	"time"
)

// Kind is the kind of an installation's custom resource.
type Kind string

// The operator's two kinds, by their short names.
const (
	CHI Kind = "chi"
	CHK Kind = "chk"
)

// Ref identifies an installation.
type Ref struct {
	Kind      Kind   `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// String returns KIND/NAME, the form of a command's TARGET.
func (r Ref) String() string { return string(r.Kind) + "/" + r.Name }

// Snapshot is the observed state at one instant. It is immutable once shared.
type Snapshot struct {
	Now           time.Time
	Stale         string // why the cached objects may be out of date; empty if they are current
	Installations []*Installation
	Warnings      []string // resources that could not be read
}

// HealthSource selects the observations that health is derived from.
type HealthSource int

const (
	// FromProbes requires a successful probe for a host to be Healthy.
	FromProbes HealthSource = iota
	// FromProbesOnDemand uses the pod status until the host has been probed.
	FromProbesOnDemand
	// FromPodStatus uses only the pod status.
	FromPodStatus
)

// Installation is one custom resource and its hosts.
type Installation struct {
	Ref
	UID          string
	Generation   int64
	Now          time.Time // by the API server's clock
	Stale        string    // see Snapshot.Stale
	HealthSource HealthSource

	Unsupported string // why the plugin cannot operate on the installation
	Unreadable  string // the missing permission that hides its pods or StatefulSets
	StoppedBy   string // "spec.stop" or "spec.troubleshoot", if set
	Operator    Operator

	// Shards partitions the hosts, and is the unit of copy-on-write. A CHK has one element.
	Shards []*Shard
	// ShardIndexByHost maps a host name to an index in Shards. IndexHosts builds it.
	ShardIndexByHost map[string]int
	ensembleShards   []int // the indexes in Shards that contain a Keeper member

	Budgets         []Budget
	Keepers         []*Installation // the other installations whose ensembles this one uses
	Clients         []*Installation // the other installations that use this one's ensemble
	RecordedMembers []string        // the ensemble's hosts at the operator's last completed reconcile

	ZooKeeperAddresses []string // each HOST:PORT that the spec names
}

// Operator is the operator's reconcile state, as the custom resource reports it.
type Operator struct {
	Status           string // InProgress, Completed, Aborted, Deleting or empty
	Version          string
	Error            string
	LastProgressTime time.Time
	TaskID           string   // spec.taskID
	CompletedTaskIDs []string // includes aborted tasks
	// SpecHash identifies what the spec and its templates ask of the hosts. It ignores spec.suspend and spec.taskID.
	SpecHash string

	Suspended                 bool
	SuspendedByPlugin         bool
	RestartRequested          bool   // spec.restart is set, so every reconcile restarts every host
	HasUnreconciledGeneration bool   // the spec changed after the last completed reconcile
	HasForeignTaskID          bool   // another field manager sets spec.taskID, so the plugin must not
	IsReconcileCancelable     bool   // a change may cancel the running reconcile, which an earlier change triggered
	GitOpsTool                string // the tool that manages the resource, if any
	// PendingEdits lists the changes, other than images and resources, for which the next reconcile restarts pods.
	PendingEdits []string
	// SecretSettings lists the settings from a Secret. The operator restarts every host for them at each reconcile.
	SecretSettings  []string
	Suppression     Suppression
	HasRestartHooks bool // the operator runs hooks when it restarts a host
	IsSpecRejected  bool // Error is a fault of the spec, so another reconcile would abort too
}

// Suppression is the state of the plugin's restart suppression, under which the operator forces no restart.
type Suppression int

// The states.
const (
	SuppressionNotSet Suppression = iota
	SuppressionInUse              // by a reconcile that the plugin triggered
	SuppressionUnused             // that reconcile was aborted, was replaced, or was never triggered
)

// The values of Operator.Status.
const (
	InProgress = "InProgress"
	Completed  = "Completed"
	Aborted    = "Aborted"
	Deleting   = "Terminating"
)

// Budget is a PodDisruptionBudget that the plugin enforces.
type Budget struct {
	Name               string
	MaxUnavailable     int // derived from the spec
	DisruptionsAllowed int // status.disruptionsAllowed
	PodCount           int // the pods that it selects, including those of other workloads
}

// Shard is one element of the layout. Either all of its hosts are replicas of the same data, or none is a replica.
type Shard struct {
	Cluster, Name string
	Hosts         []*Host
}

func (s *Shard) String() string { return s.Cluster + "/" + s.Name }

// Host is one server: a single-pod StatefulSet.
type Host struct {
	Name       string // the name of the StatefulSet
	Replica    string
	Undeclared bool // the StatefulSet exists, but the spec no longer declares the host
	// ServiceMissing is set for a host whose StatefulSet names a Service that does not exist.
	ServiceMissing bool

	IsReplica bool // it runs a ClickHouse server, and its shard is a group
	IsMember  bool // it runs Keeper, and belongs to the ensemble
	// KeeperPorts is set for a member that is also a replica, whose Pod.Ports are those of ClickHouse.
	KeeperPorts Ports

	Template          string      // the name of its pod template
	DesiredContainers []Container // the containers of that template
	DataDirectories   []string

	StatefulSet *StatefulSet // nil if there is none
	Pod         *Pod         // nil if there is none
	Node        Node
	Mounts      Mounts
	Budgets     []string     // the names in Installation.Budgets that select its pod
	ProbeResult *ProbeResult // nil until the current container has been probed

	Admission    *Admission // of its next pod; nil except in the read before its delete
	StartFailure StartFailure

	History HealthHistory // carried from one EvaluateHealth call to the next
	Health  Health
}

// Node is the state of a host's node. The zero value means no known fault.
type Node struct {
	Cordoned        bool
	HasRemovalTaint bool // an autoscaler or a node upgrade is about to remove the node
	Unreachable     bool
	OutOfService    bool // an administrator's taint confirms that the node is shut down

	UntoleratedTaint string // a taint that would keep the host's next pod off the node
	FailsSelector    bool   // the node does not match the next pod's nodeSelector or required affinity

	ClockOffset time.Duration // added to a time by the node's clock, it gives the API server's; zero if it is unknown
}

// Mounts is the state of the objects that a host's next pod would mount.
type Mounts struct {
	Missing         string // an object that no longer exists
	LookupError     string // an object that could not be read, and the error
	LookupForbidden bool   // LookupError is a permission error, so a retry cannot succeed
	// LacksGeneratedConfigMap is set if a ConfigMap is missing that the operator's next reconcile would create.
	LacksGeneratedConfigMap bool
	HasLocalVolume          bool // a volume binds the host to its node
	// VolumesForbidden means that HasLocalVolume is unknown, because the caller may not read PersistentVolumes.
	VolumesForbidden bool
}

// StatefulSet holds the fields of a host's StatefulSet that the plugin uses.
type StatefulSet struct {
	UID, ResourceVersion string
	Service              string
	Replicas             int32
	Containers           []Container
	TemplateHash         string
	Revision             string // of the template; empty until the controller has observed the generation
	Unready              bool   // from status.readyReplicas, which is updated after the pod's status
	// PreviousContainers is the template before the plugin staged a change. It is set only during the plugin's OnDelete.
	PreviousContainers []Container
	ScaledToZeroTime   time.Time // no earlier than the write that set Replicas to 0; zero if it is unknown

	Volumes      []Volume // of the server container
	Claims       []string
	ConfigMaps   []string
	Secrets      []string
	Keys         []KeyReference
	Placement    Placement
	GracePeriod  time.Duration
	RestartProbe KubeletProbe
}

// Volume is a volume mount of a container.
type Volume struct {
	MountPath  string
	Persistent bool // backed by a PersistentVolumeClaim
	IsHostPath bool
}

// KubeletProbe is the probe that restarts a container whose port is not open within FailureTimeout.
type KubeletProbe struct {
	Name           string // "liveness" or "startup"; empty if there is none
	FailureTimeout time.Duration
}

// Pod holds the fields of a host's pod that the plugin uses.
type Pod struct {
	Name, UID, ResourceVersion string
	Node, IP                   string
	Revision                   string
	Labels                     map[string]string
	Ports                      Ports
	HTTPPorts                  Ports
	Placement                  Placement
	GracePeriod                time.Duration
	CreationTime               time.Time

	Ready                 bool
	ReadyTransitionTime   time.Time
	WaitsForReadinessGate bool // every container is ready, and the pod is not

	InServices        bool // the operator's ready label is "yes"
	ExcludedByPlugin  bool // the plugin set that label to "no"
	HasStaleExclusion bool // the plugin's annotation remains, and someone else has since written the label
	// HasListenerRecord is set from before the plugin stops the native listeners until it has started them again.
	HasListenerRecord bool

	DeletionTimestamp time.Time // the end of the grace period; zero unless the pod is terminating
	Finished          bool      // the phase is Failed or Succeeded
	Finalizers        []string

	StuckReason      string // why it cannot be scheduled, pulled or mounted
	ImagePullFailed  bool
	Initializing     bool // an init container has started
	ServerContainer  ContainerStatus
	UnreadyContainer *ContainerStatus // any container that is not ready, which can be the server; nil if all are
	// ServerCandidates has every container, if the pod alone does not show which is the server. See SelectServer.
	ServerCandidates []ServerCandidate
}

// Ports are a server's client ports. Zero means disabled.
type Ports struct{ Plain, Secure int32 }

// ContainerStatus is the status of a pod's server container.
type ContainerStatus struct {
	Name               string
	ID                 string // unique for each pod and restart count
	Running            bool
	StartedAt          time.Time
	Ready              bool
	StartupProbePassed bool // false if there is no startup probe
	RestartCount       int32
	BackOff            bool
	LastExit           *ContainerExit

	LivenessUsesNativePort bool // or may use it
}

// ContainerExit describes a terminated container.
type ContainerExit struct {
	Code        int32
	Reason      string
	RunDuration time.Duration
}

// IsReadyIfIncluded also accepts a readiness gate that the plugin's own exclusion may be keeping closed.
// A load balancer's gate opens only for a pod that is in its Service.
func (p *Pod) IsReadyIfIncluded() bool {
	return p.Ready || p.WaitsForReadinessGate && p.ExcludedByPlugin
}

// IsTerminating reports whether the pod has been deleted.
func (p *Pod) IsTerminating() bool { return !p.DeletionTimestamp.IsZero() }

// HasServerStarted reports whether the server container has ever run in this pod.
func (p *Pod) HasServerStarted() bool {
	return p.ServerContainer.Running || p.ServerContainer.LastExit != nil
}

// HasCurrentRevision reports whether the host's pod was created from the StatefulSet's current template.
func (h *Host) HasCurrentRevision() bool {
	return h.StatefulSet != nil && h.Pod != nil && h.StatefulSet.Revision != "" &&
		h.Pod.Revision == h.StatefulSet.Revision
}

// findVolume returns the innermost volume that contains directory, or the zero value.
func (set *StatefulSet) findVolume(directory string) Volume {
	var innermost Volume
	for _, v := range set.Volumes {
		if strings.HasPrefix(directory+"/", v.MountPath+"/") && len(v.MountPath) >= len(innermost.MountPath) {
			innermost = v
		}
	}
	return innermost
}

// IndexHosts builds the indexes of FindHost, Groups and Quorum from Shards. Call it after a change to the layout or to
// Host.IsMember. The indexes remain valid when a shard is replaced by a copy.
func (installation *Installation) IndexHosts() {
	installation.ShardIndexByHost = make(map[string]int)
	installation.ensembleShards = nil
	for i, s := range installation.Shards {
		for _, h := range s.Hosts {
			installation.ShardIndexByHost[h.Name] = i
		}
		if slices.ContainsFunc(s.Hosts, func(h *Host) bool { return h.IsMember }) {
			installation.ensembleShards = append(installation.ensembleShards, i)
		}
	}
}

// FindHost returns the named host and its shard. Both are nil if there is no such host.
func (installation *Installation) FindHost(name string) (*Shard, *Host) {
	if i, ok := installation.ShardIndexByHost[name]; ok {
		for _, h := range installation.Shards[i].Hosts {
			if h.Name == name {
				return installation.Shards[i], h
			}
		}
	}
	return nil, nil
}

// Hosts yields every declared host, in layout order.
func (installation *Installation) Hosts() iter.Seq2[*Shard, *Host] {
	return func(yield func(*Shard, *Host) bool) {
		for _, s := range installation.Shards {
			for _, h := range s.Hosts {
				if !h.Undeclared && !yield(s, h) {
					return
				}
			}
		}
	}
}

// OtherHosts yields the declared hosts of the shard, except h.
func (s *Shard) OtherHosts(h *Host) iter.Seq[*Host] {
	return func(yield func(*Host) bool) {
		for _, other := range s.Hosts {
			if other.Name != h.Name && !other.Undeclared && !yield(other) {
				return
			}
		}
	}
}

// HasOtherHost reports whether a declared host of the shard, except h, satisfies predicate.
func (s *Shard) HasOtherHost(h *Host, predicate func(*Host) bool) bool {
	return s.toGroup().HasOtherHost(h, predicate)
}

// HasOtherHost reports whether a declared host of the group, except h, satisfies predicate.
func (g Group) HasOtherHost(h *Host, predicate func(*Host) bool) bool {
	return slices.ContainsFunc(g.Hosts, func(other *Host) bool {
		return other.Name != h.Name && !other.Undeclared && predicate(other)
	})
}
