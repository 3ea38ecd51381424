package safetytest

import (
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// Change modifies the observed state of a host at time now. Pod status changes match what a real kubelet reports.
type Change func(h *safety.Host, now time.Time)

// MarkUndeclared removes the host from the spec.
func MarkUndeclared(h *safety.Host, _ time.Time) { h.Undeclared = true }

// ChangeDesiredImage changes the image in the spec, but not in the StatefulSet.
func ChangeDesiredImage(h *safety.Host, _ time.Time) {
	h.DesiredContainers = NewContainers("25.8.4.13")
}

// SetImageTag sets the image in both the spec and the StatefulSet.
func SetImageTag(tag string) Change {
	return func(h *safety.Host, _ time.Time) {
		h.StatefulSet.Containers, h.DesiredContainers = NewContainers(tag), NewContainers(tag)
	}
}

// StageImageTag changes the StatefulSet's template under OnDelete, so the pod is not replaced.
func StageImageTag(tag string) Change {
	return func(h *safety.Host, _ time.Time) {
		h.StatefulSet.PreviousContainers = h.StatefulSet.Containers
		h.StatefulSet.Containers, h.StatefulSet.Revision = NewContainers(tag), "2"
	}
}

// SetRestartProbe configures a "startup" or "liveness" probe.
func SetRestartProbe(name string, failureTimeout time.Duration) Change {
	return func(h *safety.Host, _ time.Time) {
		h.StatefulSet.RestartProbe = safety.KubeletProbe{Name: name, FailureTimeout: failureTimeout}
	}
}

// RemoveStatefulSet removes the StatefulSet and keeps the pod.
func RemoveStatefulSet(h *safety.Host, _ time.Time) { h.StatefulSet = nil }

// ScaleToZero sets replicas to 0 and removes the pod.
func ScaleToZero(h *safety.Host, _ time.Time) { h.StatefulSet.Replicas, h.Pod = 0, nil }

// RemoveVolumes leaves the data directory without a PersistentVolumeClaim.
func RemoveVolumes(h *safety.Host, _ time.Time) { h.StatefulSet.Volumes = nil }

// MarkStatefulSetUnready makes the StatefulSet's status count no Ready pod.
func MarkStatefulSetUnready(h *safety.Host, _ time.Time) { h.StatefulSet.Unready = true }

// SetMounts sets Host.Mounts.
func SetMounts(mounts safety.Mounts) Change {
	return func(h *safety.Host, _ time.Time) { h.Mounts = mounts }
}

// SetNode sets the pod's node name.
func SetNode(name string) Change {
	return func(h *safety.Host, _ time.Time) { h.Pod.Node = name }
}

// MarkNodeUnreachable sets Node.Unreachable.
func MarkNodeUnreachable(h *safety.Host, _ time.Time) { h.Node.Unreachable = true }

// TaintNodeOutOfService sets Node.OutOfService.
func TaintNodeOutOfService(h *safety.Host, _ time.Time) { h.Node.OutOfService = true }

// CordonNode sets Node.Cordoned.
func CordonNode(h *safety.Host, _ time.Time) { h.Node.Cordoned = true }

// RemovePod removes the pod object.
func RemovePod(h *safety.Host, _ time.Time) { h.Pod = nil }

// DeletePod starts the pod's grace period.
func DeletePod(h *safety.Host, now time.Time) {
	h.Pod.DeletionTimestamp = now.Add(h.Pod.GracePeriod)
}

// FinishPod puts the pod in a terminal phase.
func FinishPod(h *safety.Host, _ time.Time) { h.Pod.Finished = true }

// AddFinalizer adds the finalizer example.com/backup to the pod.
func AddFinalizer(h *safety.Host, _ time.Time) {
	h.Pod.Finalizers = []string{"example.com/backup"}
}

// RemoveReadyLabel excludes the pod from its Services as a third party would.
func RemoveReadyLabel(h *safety.Host, _ time.Time) { h.Pod.InServices = false }

// ExcludeFromServices excludes the pod from its Services as the plugin would.
func ExcludeFromServices(h *safety.Host, _ time.Time) {
	h.Pod.InServices, h.Pod.ExcludedByPlugin = false, true
}

// MarkReady makes the pod and its server container Ready.
func MarkReady(h *safety.Host, now time.Time) {
	h.Pod.Ready, h.Pod.ServerContainer.Ready, h.Pod.ReadyTransitionTime = true, true, now
}

// MarkNotReady makes the pod and its server container NotReady.
func MarkNotReady(h *safety.Host, now time.Time) {
	if h.Pod.Ready {
		h.Pod.ReadyTransitionTime = now
	}
	h.Pod.Ready, h.Pod.ServerContainer.Ready = false, false
}

// MarkSidecarNotReady makes the pod NotReady while its server container stays Ready.
func MarkSidecarNotReady(h *safety.Host, now time.Time) {
	h.Pod.Ready, h.Pod.ReadyTransitionTime = false, now
}

// PassStartupProbe sets StartupProbePassed.
func PassStartupProbe(h *safety.Host, _ time.Time) {
	h.Pod.ServerContainer.StartupProbePassed = true
}

// RunInitContainer sets Pod.Initializing.
func RunInitContainer(h *safety.Host, _ time.Time) { h.Pod.Initializing = true }

// RecreatePod replaces the pod with one whose containers are not created yet.
func RecreatePod(h *safety.Host, now time.Time) {
	uid := h.Name + now.Format(time.TimeOnly)
	h.Pod = &safety.Pod{
		Name: h.Name + "-0", UID: uid, Node: "node-" + h.Name, Revision: "1", GracePeriod: 30 * time.Second,
		ReadyTransitionTime: now, InServices: true, ServerContainer: safety.ContainerStatus{ID: uid},
	}
}

// FailImagePull replaces the pod with one whose image cannot be pulled.
func FailImagePull(h *safety.Host, now time.Time) {
	RecreatePod(h, now)
	h.Pod.StuckReason, h.Pod.ImagePullFailed = "cannot pull its image", true
}

// StartContainer starts the server container, with its port still closed.
func StartContainer(h *safety.Host, now time.Time) {
	container := &h.Pod.ServerContainer
	if container.LastExit != nil {
		container.RestartCount++
	}
	container.ID = fmt.Sprint(h.Pod.UID, "/", container.RestartCount)
	container.Running, container.StartedAt, container.BackOff = true, now, false
	ClosePort(h, now)
}

// StartNewPod is RecreatePod followed by StartContainer.
func StartNewPod(h *safety.Host, now time.Time) {
	RecreatePod(h, now)
	StartContainer(h, now)
}

// ExitContainer terminates the server container.
func ExitContainer(code int32, reason string) Change {
	return func(h *safety.Host, now time.Time) {
		MarkNotReady(h, now)
		container := &h.Pod.ServerContainer
		container.LastExit = &safety.ContainerExit{Code: code, Reason: reason, RunDuration: now.Sub(container.StartedAt)}
		container.Running, container.StartupProbePassed, container.StartedAt = false, false, time.Time{}
	}
}

// EnterBackOff puts the server container in CrashLoopBackOff.
func EnterBackOff(h *safety.Host, _ time.Time) { h.Pod.ServerContainer.BackOff = true }

// EnterCrashLoop replaces the pod with one that has exited twice with code 70 and is in CrashLoopBackOff.
func EnterCrashLoop(h *safety.Host, now time.Time) {
	crash := ExitContainer(70, "Error")
	for _, change := range []Change{StartNewPod, crash, StartContainer, crash, EnterBackOff} {
		change(h, now)
	}
}

// ClearProbeResult makes the host unprobed.
func ClearProbeResult(h *safety.Host, _ time.Time) { h.ProbeResult = nil }

// FailProbe replaces the probe result with an error.
func FailProbe(failure safety.ProbeError, message string) Change {
	return func(h *safety.Host, _ time.Time) {
		h.ProbeResult = &safety.ProbeResult{ContainerID: h.Pod.ServerContainer.ID, Failure: failure, Error: message}
	}
}

// Common probe errors and replica faults.
var (
	ClosePort   = FailProbe(safety.NoResponse, "its port is closed")
	BreakTunnel = FailProbe(safety.TransportError, "the tunnel broke")
	DenyAccess  = FailProbe(safety.AccessDenied, "wrong password")

	MarkReadOnly  = SetReplicaStatus(safety.ReplicaStatus{ReadOnly: true})
	ExpireSession = SetReplicaStatus(safety.ReplicaStatus{ReadOnly: true, SessionExpired: true})
)

// RespondToProbe replaces the probe result with a successful one that has the table db.events and no Raft role.
func RespondToProbe(h *safety.Host, now time.Time) {
	h.ProbeResult = &safety.ProbeResult{ContainerID: h.Pod.ServerContainer.ID}
	SetTables("events")(h, now)
}

// SetLoadJobs replaces the probe result with that of a server that is loading its tables.
func SetLoadJobs(jobCount int) Change {
	return func(h *safety.Host, _ time.Time) {
		h.ProbeResult = &safety.ProbeResult{ContainerID: h.Pod.ServerContainer.ID, PendingLoadJobs: jobCount}
	}
}

// FailTableLoad sets ProbeResult.LoadError.
func FailTableLoad(h *safety.Host, _ time.Time) {
	h.ProbeResult.LoadError = "too many broken parts"
}

// StartBackup reports one running backup.
func StartBackup(h *safety.Host, _ time.Time) { h.ProbeResult.RunningBackups = 1 }

// SetVersion sets the version that the server reports.
func SetVersion(version string) Change {
	return func(h *safety.Host, _ time.Time) { h.ProbeResult.Version = version }
}

// SetRole sets the Raft role. An empty role means that the member is outside the quorum.
func SetRole(role safety.Role) Change {
	return func(h *safety.Host, _ time.Time) { h.ProbeResult.Role = role }
}

// SetZxid sets the last committed transaction.
func SetZxid(zxid uint64) Change {
	return func(h *safety.Host, _ time.Time) { h.ProbeResult.Zxid = zxid }
}

// FillMemoryTables sets ProbeResult.NonEmptyMemoryTables.
func FillMemoryTables(tables ...string) Change {
	return func(h *safety.Host, _ time.Time) { h.ProbeResult.NonEmptyMemoryTables = tables }
}

// SetTables replaces the host's tables with the named replicated tables of database db.
func SetTables(names ...string) Change {
	return func(h *safety.Host, _ time.Time) {
		var tables []safety.Table
		for _, name := range names {
			tables = append(tables, NewReplicatedTable(name))
		}
		set := NewTableSet(tables...)
		h.ProbeResult.Tables, h.ProbeResult.ReplicatedTables = set, set
	}
}

// AddTable adds a non-replicated table to database db.
func AddTable(name, engine string) Change {
	return func(h *safety.Host, _ time.Time) {
		table := safety.Table{Database: "db", Name: name, Engine: engine}
		h.ProbeResult.Tables = NewTableSet(append(slices.Clip(h.ProbeResult.Tables.All()), table)...)
	}
}

// SetReplicaStatus reports status for the table db.events.
func SetReplicaStatus(status safety.ReplicaStatus) Change {
	status.Table = "db.events"
	return func(h *safety.Host, _ time.Time) { h.ProbeResult.ReplicaStatuses = []safety.ReplicaStatus{status} }
}

// SetLag reports a replication delay and a queue size for the table db.events.
func SetLag(lag time.Duration, queueSize uint64) Change {
	return SetReplicaStatus(safety.ReplicaStatus{Lag: lag, QueueSize: queueSize})
}

// NewTableSet returns a set whose digest is derived from tables.
func NewTableSet(tables ...safety.Table) *safety.TableSet {
	return &safety.TableSet{Digest: hashString(fmt.Sprintf("%#v", tables)), Tables: tables}
}

// NewReplicatedTable returns a table of database db whose Keeper path is derived from name.
func NewReplicatedTable(name string) safety.Table {
	return safety.Table{Database: "db", Name: name, Engine: "ReplicatedMergeTree", KeeperPathHash: hashString(name)}
}

func hashString(s string) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(s))
	return hash.Sum64()
}
