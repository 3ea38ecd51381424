package altinity

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

var (
	// ErrSpecChanged means that the resource's generation or status differs from the one that the plan was built on.
	ErrSpecChanged = errors.New("someone changed the spec, or the operator began a reconcile")
	// ErrNoSuspend means that the CRD prunes spec.suspend.
	ErrNoSuspend error = kube.PermanentError(
		"the installed CRD has no spec.suspend, so the operator cannot be suspended; upgrade it to 0.24.3 or later")
)

func (e Editor) resourceClient() dynamic.ResourceInterface {
	return e.Client.Dynamic.Resource(APIs[e.Ref.Kind].Resource).Namespace(e.Ref.Namespace)
}

// ReadResource reads the custom resource from the API server, with retries.
func (e Editor) ReadResource(ctx context.Context) (*Resource, error) {
	return kube.Retry(ctx, e.getResource)
}

func (e Editor) getResource(ctx context.Context) (*Resource, error) {
	obj, err := e.resourceClient().Get(ctx, e.Ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return DecodeResource(obj), nil
}

// SuspendOperator sets spec.suspend and applies edits in one patch, provided that the resource is still at generation.
// It returns the resulting generation.
func (e Editor) SuspendOperator(ctx context.Context, generation int64, edits []kube.PatchOperation) (int64, error) {
	return e.updateResource(ctx, generation, func(ctx context.Context, r *Resource) ([]kube.PatchOperation, error) {
		suspended := r.Spec.Suspend.value
		switch {
		case r.Generation == generation && suspended && len(edits) == 0:
			return nil, nil
		case r.Generation == generation+1 && suspended && (r.isSuspendedByPlugin() || len(edits) > 0):
			// An earlier attempt succeeded and its response was lost. The hosts are verified against the spec later.
			return nil, nil
		case r.Generation != generation || r.Status.Status == safety.InProgress:
			return nil, ErrSpecChanged
		}
		ops := edits
		if !suspended {
			ops = appendSuspendOp(edits)
		}
		_, err := e.dryRunPatch(ctx, generation, ops)
		return ops, err
	})
}

// SuspendReconcile sets spec.suspend even during a reconcile, provided that the resource is still at generation.
func (e Editor) SuspendReconcile(ctx context.Context, generation int64) error {
	_, err := e.updateResource(ctx, generation, func(_ context.Context, r *Resource) ([]kube.PatchOperation, error) {
		switch {
		case r.isSuspendedByPlugin():
			return nil, nil
		case r.Generation != generation:
			return nil, ErrSpecChanged
		}
		return appendSuspendOp(nil), nil
	})
	return err
}

// DryRunSuspend returns the resource that the patch of SuspendOperator would store, without persisting it.
func (e Editor) DryRunSuspend(ctx context.Context, generation int64, edits []kube.PatchOperation) (*Resource, error) {
	ops := appendSuspendOp(edits)
	return kube.Retry(ctx, func(ctx context.Context) (*Resource, error) { return e.dryRunPatch(ctx, generation, ops) })
}

func appendSuspendOp(edits []kube.PatchOperation) []kube.PatchOperation {
	return append(slices.Clone(edits), kube.PatchOperation{Op: "add", Path: "/spec/suspend", Value: "yes"})
}

// dryRunPatch sends ops as a server dry run, and verifies that spec.suspend is kept. An old CRD would keep a new image
// and prune spec.suspend, so the operator would start its own rollout.
func (e Editor) dryRunPatch(ctx context.Context, generation int64, ops []kube.PatchOperation) (*Resource, error) {
	patched, err := e.patchResource(ctx, generation, ops, []string{metav1.DryRunAll})
	if err != nil {
		return nil, err
	}
	r := DecodeResource(patched)
	if !r.Spec.Suspend.value {
		return nil, ErrNoSuspend
	}
	return r, nil
}

// ReconcileRequest is the argument of TriggerReconcile.
type ReconcileRequest struct {
	Generation int64  // the precondition
	TaskID     string // empty to only remove spec.suspend
	// IsSpecApplied means that a rollout has given every host the whole spec.
	IsSpecApplied bool
}

// TriggerReconcile sets spec.taskID, and in the same patch removes spec.suspend if the plugin set it. Callers must
// check Installation.CanTriggerReconcile first. It sets restart suppression beforehand, if spec needs it.
// It returns the resulting generation.
func (e Editor) TriggerReconcile(ctx context.Context, spec *EffectiveSpec, request ReconcileRequest) (int64, error) {
	generation := request.Generation
	return e.updateResource(ctx, generation, func(ctx context.Context, r *Resource) ([]kube.PatchOperation, error) {
		var ops []kube.PatchOperation
		if request.TaskID != "" {
			if r.Spec.TaskID == request.TaskID {
				return nil, nil
			}
			ops = append(ops, kube.PatchOperation{Op: "add", Path: "/spec/taskID", Value: request.TaskID})
		}
		if r.isSuspendedByPlugin() {
			ops = append(ops, kube.PatchOperation{Op: "remove", Path: "/spec/suspend"})
		}
		if len(ops) == 0 {
			return nil, nil
		}
		if r.Generation != generation || spec.Resource.Generation != generation {
			return nil, ErrSpecChanged
		}
		if err := e.PrepareSuppression(ctx, spec, request.IsSpecApplied); err != nil {
			return nil, fmt.Errorf("setting restart suppression for %s: %w", e.Ref, err)
		}
		return ops, nil
	})
}

// patchBuilder returns the patch for the current resource. It is empty if no change is needed.
type patchBuilder func(context.Context, *Resource) ([]kube.PatchOperation, error)

// updateResource reads the resource before every attempt, so that a retry after a lost response is idempotent.
func (e Editor) updateResource(ctx context.Context, generation int64, buildPatch patchBuilder) (int64, error) {
	return kube.Retry(ctx, func(ctx context.Context) (int64, error) {
		r, err := e.getResource(ctx)
		if err != nil {
			return 0, err
		}
		ops, err := buildPatch(ctx, r)
		if err != nil || len(ops) == 0 {
			return r.Generation, err
		}
		obj, err := e.patchResource(ctx, generation, ops, nil)
		if err != nil {
			return 0, err
		}
		return obj.GetGeneration(), nil
	})
}

// patchResource uses the generation as its precondition, because the resourceVersion changes with every pod restart.
func (e Editor) patchResource(
	ctx context.Context, generation int64, ops []kube.PatchOperation, dryRun []string,
) (*unstructured.Unstructured, error) {
	precondition := kube.PatchOperation{Op: "test", Path: "/metadata/generation", Value: generation}
	data, err := json.Marshal(append([]kube.PatchOperation{precondition}, ops...))
	if err != nil {
		return nil, err
	}
	obj, err := e.resourceClient().Patch(ctx, e.Ref.Name, types.JSONPatchType, data,
		metav1.PatchOptions{FieldManager: kube.FieldManager, DryRun: dryRun, FieldValidation: metav1.FieldValidationIgnore})
	if apierrors.IsInvalid(err) {
		// The API server returns Invalid both for a failed test operation and for an invalid field.
		r, readErr := e.getResource(ctx)
		if readErr != nil {
			return nil, readErr
		}
		if r.Generation != generation {
			return nil, ErrSpecChanged
		}
	}
	if err != nil {
		return nil, fmt.Errorf("editing %s: %w", e.Ref, err)
	}
	return obj, nil
}
