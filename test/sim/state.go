package sim

// This file converts the fleet's state to the values that the API server and the probes would return.

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	templateName  = "server"
	containerName = "clickhouse"
	tableName     = "db.t"
	pdbName       = "budget"
)

func newContainers(image string) []safety.Container {
	if image == "" {
		return nil
	}
	return []safety.Container{{Name: containerName, IsServer: true, Image: image, PullPolicy: "IfNotPresent"}}
}

func (h *host) buildStatefulSetState() *safety.StatefulSet {
	state := &safety.StatefulSet{
		ResourceVersion: strconv.Itoa(h.resourceVersion), Replicas: 1,
		TemplateHash: h.image, Containers: newContainers(h.image), PreviousContainers: newContainers(h.previousImage),
	}
	if h.templateObserved {
		state.Revision = h.image
	}
	return state
}

func (h *host) buildPodState() *safety.Pod {
	p := h.pod
	if p == nil {
		return nil
	}
	state := &safety.Pod{
		CreationTime: p.creationTime.Truncate(time.Second),
		Name:         h.name, UID: p.uid, ResourceVersion: strconv.Itoa(p.resourceVersion), Revision: p.image,
		Ready: p.ready, ReadyTransitionTime: p.readyTransitionTime, InServices: !p.excluded, ExcludedByPlugin: p.excluded,
		DeletionTimestamp: p.deletionTimestamp, Finished: p.finished, ImagePullFailed: p.imagePullFailed,
		WaitsForReadinessGate: p.waitsForGate, Node: h.node, HasListenerRecord: p.hasListenerRecord,
		ServerContainer: safety.ContainerStatus{
			ID: p.containerID(), Running: p.running, StartedAt: p.startTime, Ready: p.ready || p.waitsForGate,
			RestartCount: p.restartCount, BackOff: p.inBackoff,
		},
	}
	state.ReadyTransitionTime = state.ReadyTransitionTime.Add(h.clockSkew)
	if !p.startTime.IsZero() {
		state.ServerContainer.StartedAt = p.startTime.Add(h.clockSkew)
	}
	if p.imagePullFailed {
		state.StuckReason = "cannot pull " + p.image
	}
	if p.hasExited {
		state.ServerContainer.LastExit = &safety.ContainerExit{Code: 70, Reason: "Error", RunDuration: p.lastRunDuration}
	}
	return state
}

func (h *host) buildMountState() safety.Mounts {
	if h.claimDeleted && !h.claimDeletionUnobserved {
		return safety.Mounts{Missing: "its claim"}
	}
	return safety.Mounts{}
}

var (
	oneTable = &safety.TableSet{
		Digest: 1, Tables: []safety.Table{{Database: "db", Name: "t", Engine: "ReplicatedMergeTree", KeeperPathHash: 1}},
	}
	noTables = new(safety.TableSet)
)

func (h *host) respondsToProbes() bool {
	p := h.pod
	return p != nil && p.running && !h.unreachable && (p.loaded || h.loadsAsync)
}

func (f *fleet) buildProbeResult(h *host) *safety.ProbeResult {
	p := h.pod
	result := &safety.ProbeResult{ContainerID: p.containerID(), Time: f.now, UsedHTTP: p.areListenersStopped()}
	switch {
	case h.deniesProbes:
		result.Failure, result.Error = safety.AccessDenied, "forbidden"
	case h.unreachable:
		result.Failure, result.Error = safety.TransportError, "no tunnel"
	case !h.respondsToProbes() || p.failsReadinessProbe && f.drawChance(70):
		result.Failure, result.Error = safety.NoResponse, errNoResponse.Error()
	case f.isKeeper:
		f.fillRaftStatus(h, result)
	case !p.loaded:
		result.PendingLoadJobs = 1
	case h.empty:
		result.Tables, result.ReplicatedTables = noTables, noTables
	default:
		f.fillTableStatus(h, result)
	}
	return result
}

func (f *fleet) fillTableStatus(h *host, result *safety.ProbeResult) {
	result.Tables, result.ReplicatedTables = oneTable, oneTable
	result.ListenerControl = f.getListenerControl()
	if h.readOnly {
		result.ReplicaStatuses = []safety.ReplicaStatus{{Table: tableName, ReadOnly: true}}
	} else if !h.fetchesStalledSince.IsZero() {
		lag := f.now.Sub(h.fetchesStalledSince).Truncate(time.Second)
		result.ReplicaStatuses = []safety.ReplicaStatus{{Table: tableName, Lag: lag, QueueSize: 1}}
	}
	if h.hasMemoryRows {
		result.NonEmptyMemoryTables = []string{"db.m"}
	}
	if h.hasQuorumInserts {
		result.InsertQuorums = []safety.InsertQuorum{{ReplicaCount: len(f.shards[h.shardIndex]), Source: "the query log"}}
	}
	if h.backupRunning {
		result.RunningBackups = 1
	}
}

func (f *fleet) fillRaftStatus(h *host, result *safety.ProbeResult) {
	if f.leader == nil || !h.isRaftParticipant() {
		return
	}
	result.Role, result.Zxid = safety.Follower, cmp.Or(h.pod.frozenZxid, f.zxid()-h.pod.zxidLag)
	if h != f.leader && !h.pod.claimsLeader {
		return
	}
	result.Role = safety.Leader
	if len(f.hosts) == 1 {
		result.Role = safety.Standalone
	}
	result.Members = make([]safety.Member, len(f.hosts))
	for i, member := range f.hosts {
		result.Members[i].Host = member.name
	}
}

// buildResourceState returns the custom resource, without its shards.
func (f *fleet) buildResourceState() safety.Installation {
	installation := safety.Installation{
		Kind: safety.CHI, Name: "sim", Generation: f.generation,
		Operator: safety.Operator{
			Status: f.operatorStatus, Version: f.operatorVersion, LastProgressTime: f.now,
			TaskID: f.taskID, CompletedTaskIDs: f.completedTaskIDs,
			SpecHash:  f.getSpec().Hash(),
			Suspended: f.suspended, SuspendedByPlugin: f.suspended,
		},
	}
	if f.isKeeper {
		installation.Kind = safety.CHK
	}
	if f.hasUnplannedEdit {
		installation.Operator.SpecHash += " with a label"
	}
	if f.troubleshoot {
		installation.StoppedBy = "spec.troubleshoot"
	}
	if f.pdbMaxUnavailable > 0 {
		// DisruptionsAllowed is constant: the budget's controller never updates the status.
		installation.Budgets = []safety.Budget{{Name: pdbName, MaxUnavailable: f.pdbMaxUnavailable, DisruptionsAllowed: 1}}
	}
	return installation
}

// linkedKeepers and linkedClients hold the installation that the fleet is linked to, by fleet.linkedDown.
var (
	linkedKeepers = map[bool][]*safety.Installation{
		false: {newSingleHostInstallation(safety.CHK, safety.ProbeResult{Role: safety.Standalone})},
		true:  {newSingleHostInstallation(safety.CHK, safety.ProbeResult{})},
	}
	linkedClients = map[bool][]*safety.Installation{
		false: {newSingleHostInstallation(safety.CHI, safety.ProbeResult{})},
		true: {newSingleHostInstallation(safety.CHI, safety.ProbeResult{
			ReplicaStatuses: []safety.ReplicaStatus{{Table: tableName, SessionExpired: true}},
		})},
	}
)

func newSingleHostInstallation(kind safety.Kind, result safety.ProbeResult) *safety.Installation {
	pod := &safety.Pod{Ready: true, InServices: true, ServerContainer: safety.ContainerStatus{Running: true, Ready: true}}
	h := &safety.Host{Name: fmt.Sprint(kind, "-0"), StatefulSet: new(safety.StatefulSet), Pod: pod, ProbeResult: &result}
	h.IsReplica, h.IsMember = kind == safety.CHI, kind == safety.CHK
	installation := &safety.Installation{
		Kind: kind, Name: "linked", Shards: []*safety.Shard{{Hosts: []*safety.Host{h}}},
	}
	installation.IndexHosts()
	safety.DefaultPolicy().EvaluateHealth(installation, installation.Shards[0], epoch)
	return installation
}
