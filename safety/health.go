package safety

import (
	"fmt"
	"slices"
	"time"
)

// State is a host's health state.
type State string

// The states, in order of precedence.
const (
	Stopped     State = "Stopped"
	Missing     State = "Missing"
	Terminating State = "Terminating"
	Stuck       State = "Stuck"
	Starting    State = "Starting"
	Crashing    State = "Crashing"
	Sick        State = "Sick"
	Unknown     State = "Unknown"
	Degraded    State = "Degraded"
	Healthy     State = "Healthy"
)

// States lists every state, in descending order of severity.
var States = []State{Missing, Crashing, Stuck, Sick, Terminating, Degraded, Unknown, Starting, Stopped, Healthy}

// Health is a state and the evidence for it.
type Health struct {
	State  State
	Reason string

	Faults []Fault // every fault of a Degraded replica, beginning with the one in Reason

	Table                string // the table or other scope that caused the state, if any
	MissingTables        bool   // the host lacks replicated tables that a peer has
	Permanent            bool   // the fault does not clear without intervention
	KilledByKubeletProbe bool   // the kubelet repeatedly restarts the server before it has loaded its tables

	// Voting is set for a member that serves as a Raft voter. A replica can vote while it is Sick or Degraded.
	Voting bool
	// Joining is set for a member outside the quorum that may still be receiving a snapshot or the log.
	Joining bool
}

const (
	// The exit codes after SIGKILL and SIGTERM.
	exitKilled, exitTerminated = 137, 143
	// containerCreationTimeout is how long a pod may take to mount its volumes and pull its images. Its status does
	// not distinguish a volume that will never attach from a slow one.
	containerCreationTimeout = 10 * time.Minute
	// crashBackoffResetPeriod is how long a container must run for the kubelet to reset its restart backoff.
	crashBackoffResetPeriod = 10 * time.Minute
)

// EvaluateHealth sets the Health of each host of s and updates its History, which the caller carries over from the
// previous call. s is an element of installation.Shards, or a copy that will replace it.
func (p Policy) EvaluateHealth(installation *Installation, s *Shard, now time.Time) {
	for _, h := range s.Hosts {
		running := h.Pod != nil && h.Pod.ServerContainer.Running
		if h.ProbeResult != nil && (!running || h.ProbeResult.ContainerID != h.Pod.ServerContainer.ID) {
			h.ProbeResult = nil // the probed container has exited
		}
		h.History.Clock.recordTimestamps(h, now)
		h.History.recordObservation(h, installation.HealthSource)
	}
	for _, h := range s.Hosts {
		h.History.recordDDLBacklogs(s, h)
		h.Health = p.evaluateHost(installation, s, h, now)
		h.Health.Reason = h.StartFailure.AppendTo(h.Health.Reason)
		h.History.updateTimers(h, now)
	}
}

func (p Policy) evaluateHost(installation *Installation, s *Shard, h *Host, now time.Time) Health {
	source := installation.HealthSource
	usePodStatus := source == FromPodStatus || source == FromProbesOnDemand && h.ProbeResult == nil
	switch {
	case installation.StoppedBy != "":
		return Health{State: Stopped, Reason: installation.StoppedBy + " is set"}
	case installation.Unreadable != "":
		return Health{State: Unknown, Reason: installation.Unreadable, Permanent: true}
	case h.StatefulSet == nil:
		return Health{State: Missing, Reason: "no StatefulSet"}
	case h.Pod == nil && h.StatefulSet.Replicas == 0:
		return Health{State: Missing, Reason: "its StatefulSet is scaled to zero"}
	case h.Pod == nil:
		return Health{State: Missing, Reason: "no pod"}
	case h.Pod.IsTerminating():
		return Health{State: Terminating, Reason: ClassifyTermination(h, now).Reason}
	case h.Pod.StuckReason != "":
		return Health{State: Stuck, Reason: h.Pod.StuckReason}
	case !h.Pod.ServerContainer.Running:
		return evaluateNotRunning(h, now)
	case usePodStatus && h.Pod.IsReadyIfIncluded():
		health := evaluateServiceMembership(h)
		health.Voting = h.IsMember
		return health
	case h.ProbeSucceeded() && h.ProbeResult.PendingLoadJobs > 0:
		return Health{State: Starting, Reason: fmt.Sprintf("loading tables, %d jobs left", h.ProbeResult.PendingLoadJobs)}
	case h.IsMember && h.Node.Unreachable && !h.Node.OutOfService && !h.ProbeSucceeded():
		// Only the kubelet may have failed, in which case the member still votes.
		return Health{State: Unknown, Reason: "its node " + h.Pod.Node + " is not ready, so it cannot be probed"}
	case !h.IsMember || source == FromPodStatus:
		return p.evaluateReplica(s, h, now)
	}
	member := evaluateMember(installation.listMembers(s), h, now)
	if !h.IsReplica {
		return member
	}
	return combineHealth(p.evaluateReplica(s, h, now), member)
}

// combineHealth returns the health of a host that is both a replica and a member. A fault in one group must not make
// the host count as down while it may be serving the other.
func combineHealth(replica, member Health) Health {
	health := replica
	switch {
	case member.State == Unknown:
		health = member
	case replica.State == Healthy && member.State != Healthy:
		health = Health{State: Degraded, Reason: member.Reason}
	case replica.State == Degraded && member.State != Healthy:
		health.Faults = append(slices.Clip(health.Faults), Fault{Kind: KeeperFault, Detail: member.Reason})
	}
	health.Voting, health.Joining = member.Voting, member.Joining
	return health
}

func (p Policy) evaluateReplica(s *Shard, h *Host, now time.Time) Health {
	switch {
	case !h.isReadyWithoutOverrides():
		return evaluateNotReady(h, now)
	case !h.ProbeSucceeded():
		return evaluateFailedProbe(h, now)
	}
	faults := p.listTableFaults(s, h)
	if h.hasFullDisk() {
		// A full disk also explains lag and read-only tables, so only missing tables precede it.
		index := 0
		if len(faults) > 0 && faults[0].Kind == MissingFault {
			index = len(faults)
		}
		faults = slices.Insert(faults, index, Fault{Kind: DiskFault, Detail: describeFullDisk(h)})
	}
	membership := evaluateServiceMembership(h)
	if len(faults) == 0 {
		return membership
	}
	return newHealthFromFaults(append(faults, membership.Faults...)...)
}

func describeFullDisk(h *Host) string {
	if policy := h.ProbeResult.FullStoragePolicy; policy != "" {
		return "every disk of its storage policy " + policy + " is full, so it cannot take writes"
	}
	return fullDiskReason
}

// evaluateMember uses the Raft state rather than readiness. A member stays Ready for a minute without a quorum, and
// some operator versions configure no readiness probe.
func evaluateMember(ensemble []*Host, h *Host, now time.Time) Health {
	if !h.ProbeSucceeded() {
		return evaluateFailedMemberProbe(h, now)
	}
	live := getLiveMembers(ensemble)
	switch {
	case h.Role() == "":
		// Only a transition to NotReady proves that it had joined: without a readiness probe the pod stays Ready.
		mayBeJoining := (h.Pod.Ready || !h.History.WasReady) && now.Sub(h.ContainerStartTime()) < maxLoadTime
		return Health{
			State: Sick, Reason: "running, but is not part of a quorum", Joining: mayBeJoining || h.IsCatchingUp(now),
		}
	case isReplayingLog(h, live):
		return Health{State: Degraded, Reason: describeLogReplay(h.History.MaxZxid, h.ProbeResult.Zxid), Joining: true}
	case hasZxidRegressed(h):
		return Health{State: Degraded, Reason: describeZxidRegression(h.History.MaxZxid, h.ProbeResult.Zxid)}
	case h.Role() == Standalone && !isLearner(live, h.Name) && countVoters(ensemble, live) > 1:
		return Health{State: Degraded, Reason: "runs standalone, disconnected from the other members"}
	}
	health := evaluateServiceMembership(h)
	health.Voting = h.Role() != Observer && (health.State == Healthy || h.Role() != Standalone)
	return health
}

func evaluateFailedMemberProbe(h *Host, now time.Time) Health {
	loaded := h.hasFinishedLoading(now)
	switch {
	case !h.Pod.Ready && !loaded:
		return newLoadingHealth(h)
	case h.Node.Unreachable:
		return evaluateNotReady(h, now)
	case h.ProbeResult != nil && h.ProbeResult.Failure == NoResponse && loaded:
		return Health{State: Sick, Reason: "does not respond: " + h.ProbeResult.Error}
	}
	// Every member becomes NotReady when the quorum is lost, so readiness is not evidence of a fault in this one.
	return evaluateFailedProbe(h, now)
}

func evaluateNotRunning(h *Host, now time.Time) Health {
	container := h.Pod.ServerContainer
	exit := container.LastExit
	pendingFor := now.Sub(h.ReadyTransitionTime())
	switch {
	case exit == nil && h.Mounts.Missing != "" && !h.Pod.Initializing && pendingFor >= kubeletStatusDelay:
		return Health{State: Stuck, Reason: h.Mounts.Missing + ", which it mounts, is gone"}
	case exit == nil && !h.Pod.Initializing && pendingFor >= containerCreationTimeout:
		return Health{State: Stuck, Reason: "its containers are not being created; see the pod's events"}
	case exit == nil:
		return Health{State: Starting, Reason: "its containers are being created"}
	case !container.BackOff && (container.RestartCount == 0 || exit.RunDuration >= crashBackoffResetPeriod):
		return Health{State: Starting, Reason: fmt.Sprintf("restarting after exit code %d (%s)", exit.Code, exit.Reason)}
	case isKilledByKubeletProbe(h):
		return Health{State: Crashing, Reason: describeKubeletProbeKill(h), KilledByKubeletProbe: true}
	}
	reason := fmt.Sprintf("exited %d times, last with code %d (%s)", container.RestartCount+1, exit.Code, exit.Reason)
	return Health{State: Crashing, Reason: reason}
}

// isKilledByKubeletProbe reports whether the container has exited at least twice, last by a signal at about
// RestartProbe.FailureTimeout. It is a heuristic, because the kubelet does not record the cause.
func isKilledByKubeletProbe(h *Host) bool {
	container, probe := h.Pod.ServerContainer, h.StatefulSet.RestartProbe
	exit := container.LastExit
	if exit == nil || probe.Name == "" || container.RestartCount < 1 || container.Running && container.RestartCount < 2 {
		return false
	}
	signaled := exit.Code == 0 || exit.Code == exitTerminated || exit.Code == exitKilled && exit.Reason != "OOMKilled"
	return signaled && exit.RunDuration >= probe.FailureTimeout*3/4-time.Second &&
		exit.RunDuration <= probe.FailureTimeout+h.Pod.GracePeriod+kubeletStatusDelay
}

func describeKubeletProbeKill(h *Host) string {
	return fmt.Sprintf("its %s probe keeps killing it after %s, before it has loaded; give it a longer startupProbe",
		h.StatefulSet.RestartProbe.Name, h.StatefulSet.RestartProbe.FailureTimeout)
}

func newLoadingHealth(h *Host) Health {
	if isKilledByKubeletProbe(h) {
		return Health{State: Starting, Reason: describeKubeletProbeKill(h), KilledByKubeletProbe: true}
	}
	if h.hasStoppedResponding() {
		return Health{State: Starting, Reason: describeUnresponsiveServer(h)}
	}
	return Health{State: Starting, Reason: "running, and not yet seen to finish loading"}
}

func evaluateNotReady(h *Host, now time.Time) Health {
	history, container := &h.History, h.Pod.ServerContainer
	switch {
	case !h.hasFinishedLoading(now):
		return newLoadingHealth(h)
	case !history.WasReady && now.Sub(maxTime(h.ContainerStartTime(), history.LastLoadingTime)) < stabilityWindow:
		return Health{State: Starting, Reason: "loaded, and waiting for its readiness probe"}
	case h.Node.Unreachable:
		return Health{State: Sick, Reason: "its node " + h.Pod.Node + " is not ready"}
	case h.findUnreadySidecar() != nil:
		return Health{State: Sick, Reason: "NotReady because " + describeSidecar(h.Pod.UnreadyContainer)}
	case container.Ready:
		return Health{State: Sick, Reason: "NotReady because of a sidecar or a readiness gate"}
	}
	return Health{State: Sick, Reason: "NotReady after it had started"}
}

func evaluateFailedProbe(h *Host, now time.Time) Health {
	switch {
	case h.ProbeResult == nil:
		return Health{State: Unknown, Reason: "not probed yet"}
	case h.ProbeResult.Failure == NoResponse && !h.hasFinishedLoading(now):
		// Without a readiness probe, a pod is Ready long before its port opens.
		return newLoadingHealth(h)
	}
	return Health{State: Unknown, Reason: h.ProbeResult.Error, Permanent: h.ProbeResult.Failure == AccessDenied}
}

func evaluateServiceMembership(h *Host) Health {
	switch {
	case h.ServiceMissing:
		return newHealthFromFaults(Fault{Kind: ServiceFault, Detail: describeMissingService(h)})
	case h.HasStoppedListeners():
		return evaluateStoppedListeners(h)
	case h.Pod.InServices:
		return Health{State: Healthy}
	case h.Pod.ExcludedByPlugin:
		return Health{State: Healthy, Reason: "held out of its Services by a rollout"}
	}
	return newHealthFromFaults(
		Fault{Kind: ExclusionFault, Detail: "someone else took it out of its Services (its ready label is not yes)"})
}

// IsRecovering reports whether the host is expected to recover without intervention.
func (h *Host) IsRecovering(now time.Time) bool {
	switch h.Health.State {
	case Starting:
		// NoResponse is normal during a load. The other probe errors are no evidence of progress.
		result := h.ProbeResult
		unreachable := result != nil && (result.Failure == TransportError || result.Failure == AccessDenied)
		return !h.Health.KilledByKubeletProbe && !h.Node.Unreachable &&
			(!unreachable || now.Sub(h.ContainerStartTime()) < maxLoadTime)
	case Terminating:
		return ClassifyTermination(h, now).Status == InGracePeriod
	default:
		return h.IsCatchingUp(now)
	}
}

func describeHost(h *Host) string {
	if h.Health.Reason == "" {
		return h.Name + " is " + string(h.Health.State)
	}
	return fmt.Sprintf("%s is %s (%s)", h.Name, h.Health.State, h.Health.Reason)
}
