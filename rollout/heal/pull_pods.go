package heal

import (
	"context"
	"errors"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/prepull"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// pullPodInterval is long, because a leftover pre-pull pod has exited or will at its deadline.
const pullPodInterval = 10 * time.Minute

func (h *Healer) monitorPullPods(ctx context.Context) {
	for kube.Sleep(ctx, pullPodInterval) {
		h.removePullPods(ctx)
	}
}

// removePullPods deletes the pre-pull pods that killed runs have left. It sends one request if there are none.
// They harm no host, so a failure is only logged.
func (h *Healer) removePullPods(ctx context.Context) {
	owners, err := prepull.ListOwners(ctx, h.Client, h.Namespace)
	if err != nil {
		h.Log.Warn("pre-pull pods may remain", "error", kube.FormatCause(err))
		return
	}
	for _, installation := range h.Observer.Snapshot().Installations {
		if !owners.Has(installation.UID) {
			continue
		}
		logger := h.Log.With("namespace", installation.Namespace, "installation", installation.Ref.String())
		if h.DryRun {
			logger.Info("would remove the pre-pull pods, unless a rollout is running")
			continue
		}
		count, err := h.removeInstallationPullPods(ctx, installation.Ref)
		if _, isInUse := errors.AsType[*record.HeldError](err); err != nil && !isInUse {
			logger.Warn("pre-pull pods may remain", "error", kube.FormatCause(err))
		} else if count > 0 {
			logger.Info("removed the pre-pull pods of an ended run", "count", count)
		}
	}
}

func (h *Healer) removeInstallationPullPods(ctx context.Context, ref safety.Ref) (int, error) {
	session, err := rollout.OpenSession(ctx, h.Client, h.Observer, ref, func(rollout.Event) {})
	if err != nil {
		return 0, err
	}
	defer session.Close()
	return session.RemovePullPods(ctx)
}
