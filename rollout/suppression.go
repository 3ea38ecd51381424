package rollout

import (
	"context"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// suppressionCleanupTimeout bounds the delay that the cleanup adds to an exit.
const suppressionCleanupTimeout = 3 * time.Second

func (c kubeCluster) TriggerReconcile(ctx context.Context, request altinity.ReconcileRequest) (int64, error) {
	spec := c.observer.EffectiveSpec(c.Ref)
	if spec == nil {
		return 0, observe.NewDeletedError(c.Ref)
	}
	return c.Editor.TriggerReconcile(ctx, spec, request)
}

func (c kubeCluster) SuppressRestarts(ctx context.Context, generation int64, isSpecApplied bool) error {
	spec := c.observer.EffectiveSpec(c.Ref)
	if spec == nil || spec.Resource.Generation != generation {
		return altinity.ErrSpecChanged
	}
	return c.PrepareSuppression(ctx, spec, isSpecApplied)
}

// TriggerReconcile sets spec.taskID, with restart suppression if the spec needs it. The lock must be held.
func (s *Session) TriggerReconcile(ctx context.Context, generation int64, taskID string) error {
	_, err := s.newCluster().TriggerReconcile(ctx, altinity.ReconcileRequest{Generation: generation, TaskID: taskID})
	if err != nil {
		s.cleanUpSuppression(ctx)
	}
	return err
}

// RemoveUnusedSuppression removes a restart suppression that no reconcile will use. The lock must be held.
func (s *Session) RemoveUnusedSuppression(ctx context.Context) error {
	spec := s.Observer.EffectiveSpec(s.Ref)
	if spec == nil {
		return nil
	}
	return s.Editor().RemoveUnusedSuppression(ctx, spec)
}

// cleanUpSuppression is RemoveUnusedSuppression for the end of a run. It also runs after ctx is canceled.
func (s *Session) cleanUpSuppression(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), suppressionCleanupTimeout)
	defer cancel()
	if err := s.RemoveUnusedSuppression(ctx); err != nil {
		s.reportEvent(Caution, "restart suppression may still be set (%s); run `heal %s`", kube.FormatCause(err), s.Ref)
	}
}

// checkSuppression returns a finding if the change needs restart suppression and cannot have it. That blocks a change
// of configuration. It is a warning for settings from a Secret, which the user may be unable to avoid.
func (s *Session) checkSuppression(
	ctx context.Context, installation *safety.Installation, options *PlanOptions,
) ([]safety.Finding, error) {
	if s.Ref.Kind != safety.CHK || !options.Spec.NeedsSuppression(!options.Rendered.IsPartial) {
		return nil, nil
	}
	changesConfiguration := !options.Spec.NeedsSuppression(false)
	if changesConfiguration && !installation.HonorsSuppression() {
		cause := "operator " + installation.Operator.Version + " has no restart suppression for Keeper"
		return []safety.Finding{safety.NewSuppressionUnavailable(cause, "upgrade the operator to 0.27 or later")}, nil
	}
	needed := []kube.Permission{altinity.SuppressionPermission}
	missing, err := s.client.FindMissingPermissions(ctx, s.Ref.Namespace, needed)
	switch {
	case len(missing) == 0:
		return nil, err
	case changesConfiguration:
		return []safety.Finding{safety.NewMissingPermission(missing[0].String(), s.Ref.Namespace)}, nil
	}
	return []safety.Finding{safety.NewMissingSuppressionPermission(missing[0].String(), s.Ref.Namespace)}, nil
}
