package rollout

import (
	"context"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// kubeCluster is the real Cluster. The Editor's client writes only while the lock is held.
type kubeCluster struct {
	altinity.Editor
	observer *observe.Observer
	writer   *record.Writer // nil for a repair, whose progress is not recorded
	content  changeContent  // zero unless the run follows a plan
}

func (s *Session) newCluster() kubeCluster {
	return kubeCluster{Editor: s.Editor(), observer: s.Observer}
}

func (c kubeCluster) ProbeShard(ctx context.Context, host string) (*safety.Installation, error) {
	return c.observer.ProbeShard(ctx, c.Ref, host)
}

func (c kubeCluster) ReadUncached(ctx context.Context, host string) (*safety.Installation, error) {
	return c.observer.ReadUncached(ctx, c.Ref, host)
}

func (c kubeCluster) ReadForDelete(ctx context.Context, host string, useCachedPod bool) (*safety.Installation, error) {
	return c.observer.ReadForDelete(ctx, c.Ref, host, useCachedPod)
}

func (c kubeCluster) ReadActivity(ctx context.Context, h *safety.Host) (safety.Activity, error) {
	server, err := c.observer.ConnectToServer(ctx, c.Ref, h)
	if err != nil {
		return safety.Activity{}, err
	}
	return server.ReadActivity(ctx)
}

func (c kubeCluster) StopListeners(ctx context.Context, h *safety.Host, minUptime time.Duration) error {
	server, err := c.observer.ConnectToServer(ctx, c.Ref, h)
	if err != nil {
		return err
	}
	return server.StopListeners(ctx, minUptime)
}

func (c kubeCluster) StartListeners(ctx context.Context, h *safety.Host) error {
	server, err := c.observer.ConnectToServer(ctx, c.Ref, h)
	if err != nil {
		return err
	}
	return server.StartListeners(ctx)
}

func (c kubeCluster) FlushPendingWrites(ctx context.Context, h *safety.Host, timeout time.Duration) error {
	server, err := c.observer.ConnectToServer(ctx, c.Ref, h)
	if err != nil || h.ProbeResult == nil {
		return err
	}
	return server.FlushPendingWrites(ctx, h.ProbeResult.Tables, timeout)
}

func (c kubeCluster) CountBrokenParts(ctx context.Context, h *safety.Host) (int, error) {
	server, err := c.observer.ConnectToServer(ctx, c.Ref, h)
	if err != nil {
		return 0, err
	}
	return server.CountBrokenParts(ctx)
}

func (c kubeCluster) RunCheckQuery(ctx context.Context, h *safety.Host, query string) error {
	server, err := c.observer.ConnectToServer(ctx, c.Ref, h)
	if err != nil {
		return err
	}
	return server.RunCheckQuery(ctx, query)
}

func (c kubeCluster) CaptureWatermark(
	ctx context.Context, source *safety.Host, replicas []*safety.Host, isWaived func(string) bool,
) ([]SyncTracker, error) {
	var servers []*probe.Server
	for _, h := range append([]*safety.Host{source}, replicas...) {
		server, err := c.observer.ConnectToServer(ctx, c.Ref, h)
		if err != nil {
			return nil, err
		}
		servers = append(servers, server)
	}
	mark, err := servers[0].CaptureWatermark(ctx, isWaived, servers[1:]...)
	if err != nil {
		return nil, err
	}
	var syncTrackers []SyncTracker
	for _, replica := range servers[1:] {
		tracker := mark.NewSyncTracker()
		syncTrackers = append(syncTrackers, func(ctx context.Context) (safety.Backlog, error) {
			return tracker.ReadBacklog(ctx, replica)
		})
	}
	return syncTrackers, nil
}

func (c kubeCluster) TransferLeadership(ctx context.Context, leader, transferee *safety.Host) bool {
	return c.observer.KeeperClient(c.Ref, leader).TransferLeadership(ctx, c.observer.KeeperClient(c.Ref, transferee))
}

func (c kubeCluster) DeletePod(
	ctx context.Context, pod *safety.Pod, gracePeriod time.Duration, expiry time.Time,
) error {
	ctx, cancel := context.WithTimeout(ctx, expiry.Sub(c.Client.Now()))
	defer cancel()
	return c.Client.DeletePod(ctx, c.Ref.Namespace, pod, gracePeriod)
}

func (c kubeCluster) ForceDeletePod(ctx context.Context, pod *safety.Pod) error {
	return c.Client.ForceDeletePod(ctx, c.Ref.Namespace, pod)
}

func (c kubeCluster) SaveRollout(ctx context.Context, r *record.Rollout) error {
	if c.writer == nil {
		return nil
	}
	return c.writer.Save(ctx, r)
}
