package rollout

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// CheckStorage returns a blocker if the API server would reject the lock's Lease or the record's ConfigMap.
func CheckStorage(ctx context.Context, store record.Store) []safety.Finding {
	return slices.Concat(
		classifyCreateError(ctx, store, "coordination.k8s.io", "leases", store.DryRunCreateLease(ctx)),
		classifyCreateError(ctx, store, "", "configmaps", store.DryRunCreateConfigMap(ctx)))
}

func classifyCreateError(ctx context.Context, store record.Store, group, resource string, err error) []safety.Finding {
	switch {
	case err == nil:
		return nil
	case !kube.IsFatal(err): // the run retries through an outage
		return []safety.Finding{safety.NewStorageUnchecked(resource, kube.FormatCause(err))}
	case apierrors.IsForbidden(err): // RBAC and admission both respond with 403
		create := kube.Permission{Verb: "create", Group: group, Resource: resource}
		missing, _ := store.Client.FindMissingPermissions(ctx, store.Ref.Namespace, []kube.Permission{create})
		if len(missing) > 0 {
			return []safety.Finding{safety.NewMissingPermission(create.String(), store.Ref.Namespace)}
		}
	}
	return []safety.Finding{safety.NewStorageRejected(err.Error())}
}

// CheckRecord returns the stored record, or nil, and a blocker if it would refuse a restart of every host.
func CheckRecord(ctx context.Context, store record.Store) (*record.Record, []safety.Finding, error) {
	stored, err := store.Load(ctx)
	if kube.IsFatal(err) {
		return nil, []safety.Finding{safety.NewRecordUnreadable(err.Error())}, nil
	}
	if err != nil {
		return nil, nil, err
	}
	current := stored.Current
	if !current.IsResumable() || current.Kind == record.Restart && current.Selection == "" {
		return stored, nil, nil // a repeated request resumes its rollout
	}
	return stored, []safety.Finding{safety.NewUnfinishedRollout(string(current.Kind), current.Number)}, nil
}
