package rollout

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/host"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// executor performs one request of one host's state machine. It can run on any goroutine.
type executor struct {
	cluster   Cluster
	policy    safety.Policy
	host      *safety.Host
	watermark watermark // the host's latest; a request can replace it
}

// watermark holds the replicas that have yet to reach one position of the replication logs.
type watermark []pendingReplica

type pendingReplica struct {
	hostName    string
	syncTracker SyncTracker
}

// execute returns the error both as it is and in the result. The run decides whether it is fatal.
func (e *executor) execute(ctx context.Context, request host.Request) (host.Result, error) {
	result, err := e.callCluster(ctx, request)
	if err == nil {
		return result, nil
	}
	result = host.Result{Failure: host.Transient, Error: kube.FormatCause(err)}
	switch {
	case apierrors.IsConflict(err):
		result.Failure = host.Conflict
	case errors.Is(err, probe.ErrListenerControl):
		result.Failure = host.Fatal
	}
	return result, err
}

func (e *executor) callCluster(ctx context.Context, request host.Request) (result host.Result, err error) {
	switch request := request.(type) {
	case host.ProbeShard:
		result.Installation, err = e.cluster.ProbeShard(ctx, e.host.Name)
	case host.ReadUncached:
		if request.ForDelete {
			result.Installation, err = e.cluster.ReadForDelete(ctx, e.host.Name, request.UseCachedPod)
		} else {
			result.Installation, err = e.cluster.ReadUncached(ctx, e.host.Name)
		}
	case host.ReadActivity:
		result.Activity, err = e.cluster.ReadActivity(ctx, e.host)
	case host.StopListeners:
		err = e.cluster.StopListeners(ctx, e.host, request.MinUptime)
	case host.StartListeners:
		err = e.cluster.StartListeners(ctx, request.Host)
	case host.Flush:
		err = e.cluster.FlushPendingWrites(ctx, e.host, request.Timeout)
	case host.CaptureWatermark:
		err = e.captureWatermark(ctx, request)
	case host.ReadBacklogs:
		read := e.readAllBacklogs
		if request.AnyReplica {
			read = e.readMinBacklog
		}
		result.Backlogs, err = read(ctx)
	case host.CountBrokenParts:
		result.BrokenPartCount, err = e.cluster.CountBrokenParts(ctx, e.host)
	case host.RunCheckQuery:
		err = e.cluster.RunCheckQuery(ctx, e.host, request.Query)
		if errors.Is(err, context.DeadlineExceeded) {
			err = errors.New("it timed out")
		}
	case host.TransferLeadership:
		if !e.cluster.TransferLeadership(ctx, e.host, request.Transferee) {
			err = errors.New("the leader did not accept the request")
		}
	case host.SetServiceMembership:
		err = e.cluster.SetServiceMembership(ctx, request.Pod, request.Included)
	case host.SetListenerRecord:
		err = e.cluster.SetListenerRecord(ctx, request.Pod, request.Recorded, request.WithMembership)
	case host.StageTemplate:
		err = e.cluster.StageTemplate(ctx, request.Host, request.Desired)
	case host.RestoreRollingUpdate:
		err = e.cluster.RestoreRollingUpdate(ctx, request.Host)
	case host.DeletePod:
		err = e.cluster.DeletePod(ctx, request.Pod, request.GracePeriod, request.Expiry)
	case host.ForceDeletePod:
		err = e.cluster.ForceDeletePod(ctx, request.Pod)
	default:
		panic(fmt.Sprintf("unknown request %T", request))
	}
	return result, err
}

func (e *executor) captureWatermark(ctx context.Context, request host.CaptureWatermark) error {
	replicas, skipped := request.Replicas, sets.New(request.SkippedScopes...)
	isWaived := func(table string) bool { return skipped.Has(table) || e.policy.WaivesTable(safety.PeerBehind, table) }
	trackers, err := e.cluster.CaptureWatermark(ctx, e.host, replicas, isWaived)
	if err != nil {
		return err
	}
	e.watermark = nil
	for i, tracker := range trackers {
		e.watermark = append(e.watermark, pendingReplica{replicas[i].Name, tracker})
	}
	return nil
}

// readAllBacklogs also removes the replicas that have reached the watermark from it.
func (e *executor) readAllBacklogs(ctx context.Context) ([]host.ReplicaBacklog, error) {
	var (
		backlogs  []host.ReplicaBacklog
		remaining watermark
	)
	for _, replica := range e.watermark {
		backlog, err := replica.syncTracker(ctx)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", replica.hostName, err)
		}
		if backlog.Entries > 0 {
			backlogs = append(backlogs, host.ReplicaBacklog{Backlog: backlog, Replica: replica.hostName})
			remaining = append(remaining, replica)
		}
	}
	e.watermark = remaining
	return backlogs, nil
}

// readMinBacklog returns the smallest backlog, or none if a replica has reached the watermark.
func (e *executor) readMinBacklog(ctx context.Context) ([]host.ReplicaBacklog, error) {
	var smallest []host.ReplicaBacklog
	lastErr := errors.New("no watermark has been captured")
	for _, replica := range e.watermark {
		backlog, err := replica.syncTracker(ctx)
		switch {
		case err != nil:
			lastErr = err
		case backlog.Entries == 0:
			return nil, nil
		case smallest == nil || backlog.Entries < smallest[0].Entries:
			smallest = []host.ReplicaBacklog{{Backlog: backlog, Replica: replica.hostName}}
		}
	}
	if smallest == nil {
		return nil, lastErr
	}
	return smallest, nil
}
