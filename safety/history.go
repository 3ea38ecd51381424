package safety

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// stabilityWindow is how long a host must be Ready for SickSince to be reset.
	stabilityWindow = time.Minute
	// maxLoadTime is the container age after which an earlier Ready proves that a server that cannot be probed has
	// loaded its tables.
	maxLoadTime = time.Hour
	// kubeletStatusDelay bounds how late the kubelet reports a new container as NotReady.
	kubeletStatusDelay = 5 * time.Second
)

// HealthHistory is the state from earlier observations of a host that its current objects do not show.
type HealthHistory struct {
	ContainerID     string // the ContainerStatus.ID that the fields below describe
	WasReady        bool
	Loaded          bool      // the server was observed to have finished loading
	LastLoadingTime time.Time // the last probe with pending load jobs
	ReadySince      time.Time
	SickSince       time.Time
	ReadOnlySince   time.Time
	ReadOnlyCount   int // of tables, at the last probe that found one
	HealthySince    time.Time
	WasUnhealthy    bool // a state worse than Unknown was observed
	HasReachedZxid  bool // a member has reported MaxZxid, so it is not replaying its log
	DDLBacklogs     []DDLBacklog

	MinBacklog          uint64    // the minimum backlog size since the host was last Healthy
	BacklogDecreaseTime time.Time // when MinBacklog last decreased

	CrossPodHistory
}

// CrossPodHistory is the part of a HealthHistory that is kept when the pod is replaced.
type CrossPodHistory struct {
	MaxZxid             uint64  // a member's zxid must never be lower
	KilledPodUID        string  // the last pod that did not exit within its grace period
	MissingTables       []Fault // the result of the last comparison with a peer
	MissingTablesDigest uint64  // the digest of the host's replicated tables at that comparison
	WasProbed           bool    // a probe has shown the host's tables
	// NeverWritable holds the tables that have been read-only since that probe.
	NeverWritable sets.Set[string]

	FaultSince time.Time // since when the host has been Degraded, Unknown or Missing

	Clock NodeClock
}

// recordObservation updates the fields that the health state is derived from.
func (history *HealthHistory) recordObservation(h *Host, source HealthSource) {
	if h.Pod == nil {
		*history = HealthHistory{CrossPodHistory: history.CrossPodHistory, WasUnhealthy: true}
		return
	}
	pod, container := h.Pod, h.Pod.ServerContainer
	if history.ContainerID != container.ID {
		*history = HealthHistory{
			ContainerID: container.ID, CrossPodHistory: history.CrossPodHistory,
			WasUnhealthy: history.ContainerID != "" || history.WasUnhealthy,
		}
	}
	if !container.Running {
		if pod.IsTerminating() && container.LastExit != nil && container.LastExit.Code == exitKilled {
			history.KilledPodUID = pod.UID
		}
		return
	}
	// A transition to NotReady after the container started implies that the container was Ready first.
	history.WasReady = history.WasReady || container.Ready ||
		pod.ReadyTransitionTime.After(container.StartedAt.Add(kubeletStatusDelay))

	if !history.ReadySince.IsZero() && h.ReadyTransitionTime().Sub(history.ReadySince) >= stabilityWindow && !pod.Ready {
		history.SickSince = time.Time{}
	}
	history.ReadySince = time.Time{}
	if pod.Ready {
		history.ReadySince = h.ReadyTransitionTime()
	}

	switch {
	case source == FromPodStatus:
		history.Loaded = history.WasReady || container.StartupProbePassed
	case h.ProbeSucceeded() && h.ProbeResult.PendingLoadJobs > 0:
		history.Loaded, history.LastLoadingTime = false, h.ProbeResult.Time
	case h.ProbeSucceeded():
		history.Loaded = true
		history.HasReachedZxid = history.HasReachedZxid || h.Role() != "" && h.ProbeResult.Zxid >= history.MaxZxid
		history.MaxZxid = max(history.MaxZxid, h.ProbeResult.Zxid)
		history.recordReadOnlyTables(h)
	}
}

// hasFinishedLoading reports whether the running container is known to have loaded its tables.
func (h *Host) hasFinishedLoading(now time.Time) bool {
	history, container := &h.History, h.Pod.ServerContainer
	return history.Loaded || (history.WasReady || container.StartupProbePassed) &&
		now.Sub(maxTime(h.ContainerStartTime(), history.LastLoadingTime)) >= maxLoadTime
}

// updateTimers updates the fields that depend on h.Health.
func (history *HealthHistory) updateTimers(h *Host, now time.Time) {
	state := h.Health.State
	history.updateFaultTimers(h, now)
	if h.Health.MissingTables {
		isOtherFault := func(fault Fault) bool { return fault.Kind != MissingFault }
		history.MissingTables = slices.DeleteFunc(slices.Clone(h.Health.Faults), isOtherFault)
		history.MissingTablesDigest = h.ProbeResult.ReplicatedTables.digest()
	} else if state == Healthy && h.ProbeSucceeded() {
		history.MissingTables = nil
	}
	wasStable := !history.HealthySince.IsZero() && now.Sub(history.HealthySince) >= stabilityWindow
	if wasStable && (state == Healthy || h.IsMember) {
		// recordObservation resets it only on a readiness transition, and a member can be Sick while it is Ready.
		history.SickSince = time.Time{}
	}
	switch state {
	case Healthy:
		if history.HealthySince.IsZero() {
			history.HealthySince = now
			if !history.WasUnhealthy {
				history.HealthySince = h.ReadyTransitionTime() // Healthy at the first observation
			}
		}
		history.MinBacklog = 0
		return
	case Unknown:
		// A failed probe is not a fault of the host, but it interrupts the minimum ready time.
		history.WasUnhealthy = history.WasUnhealthy || !history.HealthySince.IsZero()
	case Sick:
		if history.SickSince.IsZero() {
			history.SickSince = now
			if history.WasReady && !h.Pod.Ready {
				history.SickSince = maxTime(h.ReadyTransitionTime(), history.LastLoadingTime)
			}
		}
		history.WasUnhealthy = true
	default:
		history.WasUnhealthy = true
	}
	history.HealthySince = time.Time{}

	backlog := getBacklogSize(h)
	if backlog > 0 && (history.MinBacklog == 0 || backlog < history.MinBacklog) {
		if history.MinBacklog > 0 {
			history.BacklogDecreaseTime = now
		}
		history.MinBacklog = backlog
	}
}

// getBacklogSize returns the sum of the host's unapplied Raft entries and replication queue sizes.
func getBacklogSize(h *Host) uint64 {
	if !h.ProbeSucceeded() {
		return 0
	}
	entries := h.ProbeResult.UnappliedEntries
	if hasZxidRegressed(h) {
		entries += h.History.MaxZxid - h.ProbeResult.Zxid
	}
	for _, status := range h.ProbeResult.ReplicaStatuses {
		entries += status.QueueSize
	}
	return entries
}

// StateSince returns when the host entered its health state, or zero if that is unknown.
func (h *Host) StateSince() time.Time {
	switch h.Health.State {
	case Healthy:
		return h.History.HealthySince
	case Sick:
		return h.History.SickSince
	case Starting:
		return cmp.Or(h.ContainerStartTime(), h.ReadyTransitionTime())
	case Stuck, Crashing:
		return h.ReadyTransitionTime()
	default:
		return time.Time{}
	}
}

// IsCatchingUp reports whether the host's backlog reached a new minimum within stabilityWindow (1m).
func (h *Host) IsCatchingUp(now time.Time) bool {
	return now.Sub(h.History.BacklogDecreaseTime) < stabilityWindow
}

func maxTime(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
