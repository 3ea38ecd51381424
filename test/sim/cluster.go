package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

var (
	errAPI        = apierrors.NewServiceUnavailable("injected API error")
	errForbidden  = apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("injected 403"))
	errConflict   = apierrors.NewConflict(schema.GroupResource{}, "", errors.New("the resourceVersion has changed"))
	errNoResponse = errors.New("no response")
)

// A process is the rollout.Cluster of its Run.
var _ rollout.Cluster = (*process)(nil)

// checkAPIRequest fails during an API outage, and otherwise with a probability of errorPercent.
func (p *process) checkAPIRequest() error {
	if p.exited || p.isAPIDown() || p.drawChance(p.errorPercent) {
		return errAPI
	}
	if p.now.Before(p.authorizationRecoveryTime) {
		return errForbidden
	}
	return nil
}

// checkSQLConnection fails unless the container that h describes is running and reachable.
func (p *process) checkSQLConnection(h *safety.Host) error {
	actual := p.hostsByName[h.Name]
	if p.exited || p.isAPIDown() || !actual.respondsToProbes() || actual.pod.containerID() != h.Pod.ServerContainer.ID {
		return errNoResponse
	}
	return nil
}

// applyWrite calls apply, unless the request fails or the process is killed first. After apply, the response may be
// lost or the process killed.
func (p *process) applyWrite(host, call string, apply func() error) error {
	if err := p.checkAPIRequest(); err != nil {
		return p.logCall(host, writeLine, call, err)
	}
	p.writeCount++
	if host != "" {
		p.lastChangeTime = p.now
	}
	isLastWrite := p.writeCount == p.killAtWrite
	if isLastWrite && p.drawChance(50) {
		p.kill()
		return errAPI
	}
	err := p.logCall(host, writeLine, call, apply())
	switch {
	case isLastWrite:
		p.kill()
	case p.drawChance(p.errorPercent):
		p.logf(host, faultLine, "the response is lost")
	default:
		return err
	}
	return errAPI
}

func (p *process) ProbeShard(_ context.Context, host string) (*safety.Installation, error) {
	p.probeServers(p.hostsByName[host].shardIndex)
	installation := p.takeSnapshot()
	installation.Shards = slices.Clone(installation.Shards)
	return installation, p.logCall(host, readLine, "ProbeShard", nil)
}

func (p *process) ReadUncached(_ context.Context, host string) (*safety.Installation, error) {
	installation, err := p.readShards(host, false)
	return installation, p.logCall(host, readLine, "ReadUncached", err)
}

func (p *process) ReadForDelete(_ context.Context, host string, useCachedPod bool) (*safety.Installation, error) {
	installation, err := p.readShards(host, useCachedPod)
	if err == nil && p.hostsByName[host].rejectsNextPod {
		_, h := installation.FindHost(host)
		h.Admission = &safety.Admission{Outcome: safety.AdmissionRejected, Message: "injected rejection"}
	}
	return installation, p.logCall(host, readLine, "ReadForDelete", err)
}

// readShards probes host's shard and reads its actual objects; every shard's if host is empty.
// With useCachedPod, host's own pod comes from the watch.
func (p *process) readShards(host string, useCachedPod bool) (*safety.Installation, error) {
	first, end := 0, len(p.shards)
	p.hasJustRead = host != ""
	if host == "" {
		p.oracle.finalCheckTime = p.now
	} else {
		first = p.hostsByName[host].shardIndex
		end = first + 1
	}
	for i := first; i < end; i++ {
		p.probeServers(i)
	}
	if err := p.checkAPIRequest(); err != nil {
		return nil, err
	}
	installation, resource := p.takeSnapshot(), p.buildResourceState()
	installation.Shards = slices.Clone(installation.Shards)
	installation.Generation, installation.Operator = resource.Generation, resource.Operator
	installation.StoppedBy = resource.StoppedBy
	for i := first; i < end; i++ {
		installation.Shards[i] = p.evaluateShard(installation, i, func(h *safety.Host) {
			cachedPod, cachedMounts := h.Pod, h.Mounts
			p.readHostObjects(h)
			h.Mounts = cachedMounts // the product reads mounts only through watches
			if useCachedPod && h.Name == host {
				h.Pod = cachedPod
			}
		})
	}
	return installation, nil
}

func (p *process) FlushPendingWrites(_ context.Context, h *safety.Host, _ time.Duration) error {
	return p.logCall(h.Name, readLine, "FlushPendingWrites", p.checkSQLConnection(h))
}

func (p *process) RunCheckQuery(_ context.Context, h *safety.Host, _ string) error {
	return p.logCall(h.Name, readLine, "RunCheckQuery", p.checkSQLConnection(h))
}

func (p *process) CountBrokenParts(_ context.Context, h *safety.Host) (int, error) {
	return p.hostsByName[h.Name].brokenPartCount, p.logCall(h.Name, readLine, "CountBrokenParts", p.checkSQLConnection(h))
}

func (p *process) CaptureWatermark(
	_ context.Context, source *safety.Host, replicas []*safety.Host, isSkipped func(string) bool,
) ([]rollout.SyncTracker, error) {
	captureTime := p.now
	var trackers []rollout.SyncTracker
	for _, replica := range replicas {
		trackers = append(trackers, func(context.Context) (safety.Backlog, error) {
			var backlog safety.Backlog
			actual := p.hostsByName[replica.Name]
			isStalled := !actual.fetchesStalledSince.IsZero() && actual.fetchesStalledSince.Before(captureTime)
			if (actual.empty || actual.readOnly || isStalled) && !isSkipped(tableName) {
				backlog = safety.Backlog{Entries: 1, Table: tableName}
			}
			call := "SyncTracker of " + replica.Name + ": backlog " + strconv.Itoa(backlog.Entries)
			return backlog, p.logCall(source.Name, readLine, call, p.checkSQLConnection(replica))
		})
	}
	return trackers, p.logCall(source.Name, readLine, "CaptureWatermark", p.checkSQLConnection(source))
}

func (p *process) TransferLeadership(_ context.Context, leader, transferee *safety.Host) bool {
	accepted := !p.exited && p.leader == p.hostsByName[leader.Name] && !p.drawChance(30)
	p.logf(leader.Name, readLine, "TransferLeadership to %s: accepted=%t", transferee.Name, accepted)
	if accepted {
		p.leader, p.transferee = nil, p.hostsByName[transferee.Name]
		p.electLeader()
	}
	return accepted
}

// findHostByPod returns the host whose current pod has pod's UID, or nil.
func (f *fleet) findHostByPod(pod *safety.Pod) *host {
	if h := f.hostsByName[pod.Name]; h.pod != nil && h.pod.uid == pod.UID {
		return h
	}
	return nil
}

func (p *process) SetServiceMembership(_ context.Context, pod *safety.Pod, included bool) error {
	return p.applyWrite(pod.Name, "SetServiceMembership "+strconv.FormatBool(included), func() error {
		if h := p.findHostByPod(pod); h != nil && h.pod.excluded == included {
			p.setServiceMembership(h, included)
			p.publishHostChange(h)
		}
		return nil
	})
}

func (f *fleet) setServiceMembership(h *host, included bool) {
	if h.pod.excluded != included {
		return
	}
	h.pod.excluded, h.pod.exclusionTime = !included, f.now
	if f.hasReadinessGate {
		f.scheduleForContainer(h, 3*time.Second, f.runReadinessProbe)
	}
}

func (p *process) updateStatefulSet(method string, h *safety.Host, image, previousImage string) error {
	return p.applyWrite(h.Name, method+" "+image, func() error {
		actual := p.hostsByName[h.Name]
		if h.StatefulSet.ResourceVersion != strconv.Itoa(actual.resourceVersion) {
			return errConflict
		}
		p.oracle.recordTemplateChange(actual, image)
		p.storeTemplate(actual, actual.admitImage(image), previousImage)
		if previousImage != "" && actual.revertsNextTemplate {
			actual.revertsNextTemplate = false
			p.scheduleAfter(p.drawDuration(0, 2*time.Second), func() { p.revertStagedTemplate(actual) })
		}
		return nil
	})
}

func (p *process) StageTemplate(_ context.Context, h *safety.Host, desired *safety.DesiredState) error {
	return p.updateStatefulSet("StageTemplate", h, desired.ServerImage(), h.Image())
}

func (p *process) RestoreRollingUpdate(_ context.Context, h *safety.Host) error {
	return p.updateStatefulSet("RestoreRollingUpdate", h, h.Image(), "")
}

func (p *process) DeletePod(_ context.Context, pod *safety.Pod, gracePeriod time.Duration, expiry time.Time) error {
	call := "DeletePod gracePeriod=" + gracePeriod.String()
	if p.now.After(expiry) {
		return p.logCall(pod.Name, writeLine, call, context.DeadlineExceeded)
	}
	apply := func(isDelayed bool) error {
		h := p.findHostByPod(pod)
		if h == nil || pod.ResourceVersion != strconv.Itoa(h.pod.resourceVersion) {
			return errConflict
		}
		p.oracle.checkDelete(h, p.isHealer, isDelayed)
		p.terminatePod(h, gracePeriod)
		return nil
	}
	if !p.exited && p.drawChance(p.errorPercent/2) {
		// The client times out, and the API server applies the request later.
		p.scheduleAfter(p.drawDuration(0, 3*time.Second), func() {
			p.logf(pod.Name, faultLine, "the delayed DeletePod arrives: error=%v", apply(true))
		})
		return p.logCall(pod.Name, writeLine, call, errAPI)
	}
	return p.applyWrite(pod.Name, call, func() error { return apply(false) })
}

func (p *process) ForceDeletePod(_ context.Context, pod *safety.Pod) error {
	return p.applyWrite(pod.Name, "ForceDeletePod", func() error {
		if h := p.findHostByPod(pod); h != nil {
			p.oracle.checkForceDelete(h)
			p.removePod(h)
		}
		return nil
	})
}

func (p *process) SuspendOperator(_ context.Context, generation int64, edits []kube.PatchOperation) (int64, error) {
	err := p.applyWrite("", "SuspendOperator", func() error {
		switch {
		case p.suspended && (p.generation == generation+1 || p.generation == generation && len(edits) == 0):
			return nil
		case p.generation != generation || p.operatorStatus == safety.InProgress:
			return altinity.ErrSpecChanged
		}
		for _, edit := range edits {
			p.image = edit.Value.(string)
		}
		p.hasUnplannedEdit, p.willEditAfterPlan = p.willEditAfterPlan, false
		p.suspended, p.operatorStatus = true, safety.Aborted
		p.generation++
		p.publishResourceChange()
		return nil
	})
	return p.generation, err
}

func (p *process) TriggerReconcile(_ context.Context, request altinity.ReconcileRequest) (int64, error) {
	generation, taskID := request.Generation, request.TaskID
	err := p.applyWrite("", "TriggerReconcile", func() error {
		switch {
		case p.taskID == taskID:
			return nil
		case p.generation != generation:
			return altinity.ErrSpecChanged
		}
		p.oracle.checkOperatorResume()
		p.suspended, p.taskID = false, taskID
		p.generation++
		p.startOperatorReconcile()
		return nil
	})
	return p.generation, err
}

func (p *process) CancelReconcile(ctx context.Context, generation int64) (*safety.Installation, error) {
	err := p.applyWrite("", "CancelReconcile", func() error {
		switch {
		case p.suspended:
			return nil
		case p.generation != generation:
			return altinity.ErrSpecChanged
		}
		p.suspended, p.operatorStatus = true, safety.Aborted
		p.generation++
		p.publishResourceChange()
		return nil
	})
	if err != nil {
		return nil, err
	}
	return p.ReadUncached(ctx, "")
}

func (p *process) SaveRollout(_ context.Context, r *record.Rollout) error {
	if p.unrecorded {
		return nil
	}
	call := "SaveRollout"
	if p.transcript != nil {
		counts := make(map[record.Phase]int)
		for _, h := range r.Hosts {
			counts[h.Phase]++
		}
		call = fmt.Sprintf("SaveRollout %s %s", r.State, fmt.Sprint(counts)[len("map"):])
	}
	return p.applyWrite("", call, func() error {
		p.storeRollout(r)
		return nil
	})
}
