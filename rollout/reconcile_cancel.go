package rollout

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/host"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// reconcileCancelTimeout bounds the wait for the operator to acknowledge spec.suspend.
	reconcileCancelTimeout      = 8 * time.Second
	reconcileCancelPollInterval = 250 * time.Millisecond
)

func (c kubeCluster) CancelReconcile(ctx context.Context, generation int64) (*safety.Installation, error) {
	// The operator recreates a StatefulSet in two writes, and spec.suspend can stop it between them.
	backup, err := c.BackUpStatefulSets(ctx)
	if err != nil {
		return nil, err
	}
	if cached := c.observer.Installation(c.Ref); cached != nil && !cached.Operator.Suspended {
		for _, h := range cached.Hosts() {
			if backup[h.Name] == nil {
				return nil, fmt.Errorf("the operator has yet to recreate StatefulSet %s", h.Name)
			}
		}
	}
	if err := c.SuspendReconcile(ctx, generation); err != nil {
		return nil, err
	}
	if err := c.waitForCanceledReconcile(ctx); err != nil {
		return nil, err
	}
	restoreHosts := func(ctx context.Context, installation *safety.Installation) error {
		return c.restoreHosts(ctx, installation, backup)
	}
	if err := c.applyToUncachedRead(ctx, restoreHosts); err != nil {
		return nil, err
	}
	if err := c.applyToUncachedRead(ctx, c.restoreTraffic); err != nil {
		return nil, err
	}
	return c.ReadUncached(ctx, "")
}

// waitForCanceledReconcile waits for the status Aborted, which follows the canceled reconcile's last write.
func (c kubeCluster) waitForCanceledReconcile(ctx context.Context) error {
	for deadline := time.Now().Add(reconcileCancelTimeout); time.Now().Before(deadline); {
		cached := c.observer.Installation(c.Ref)
		if cached == nil || cached.Operator.Suspended && cached.Operator.Status != safety.InProgress {
			break
		}
		if !kube.Sleep(ctx, reconcileCancelPollInterval) {
			return ctx.Err()
		}
	}
	return nil
}

// applyToUncachedRead probes and reads every host, and calls write with the result. It repeats both after a conflict.
func (c kubeCluster) applyToUncachedRead(
	ctx context.Context, write func(context.Context, *safety.Installation) error,
) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		installation, err := c.ReadUncached(ctx, "")
		if err != nil {
			return err
		}
		return write(ctx, installation)
	})
}

// restoreHosts reverts what a canceled reconcile can leave: a StatefulSet that is missing or at zero replicas. It
// records the operator's exclusion of a pod as the plugin's own, so that any later run or the healer can remove it.
func (c kubeCluster) restoreHosts(
	ctx context.Context, installation *safety.Installation, backup altinity.StatefulSetBackup,
) error {
	for _, h := range installation.Hosts() {
		var err error
		switch {
		case h.StatefulSet == nil && backup[h.Name] != nil:
			err = c.RecreateStatefulSet(ctx, backup, h.Name)
			if apierrors.IsForbidden(err) {
				continue // an older role lacks this permission; the run's error names the host and the fix
			}
		case h.StatefulSet != nil && h.StatefulSet.Replicas == 0:
			err = c.ScaleUp(ctx, h)
		}
		if err == nil && h.Pod != nil && !h.Pod.InServices && !h.Pod.ExcludedByPlugin && !h.Pod.IsTerminating() {
			err = c.AdoptExclusion(ctx, h.Pod)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// restoreTraffic includes each excluded pod that is Healthy, or whose shard has no other serving replica.
func (c kubeCluster) restoreTraffic(ctx context.Context, installation *safety.Installation) error {
	for shard, h := range installation.Hosts() {
		if !(host.CleanupPolicy{}).ShouldRestoreTraffic(installation, shard, h) {
			continue
		}
		if err := c.SetServiceMembership(ctx, h.Pod, true); err != nil {
			return err
		}
	}
	return nil
}
