package record

import (
	"context"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
)

// DryRunCreateLease returns the error that creating the installation's Lease would get. It is nil if that exists.
func (s Store) DryRunCreateLease(ctx context.Context) error {
	lease := &coordinationv1.Lease{Name: ObjectName(s.Ref), Labels: objectLabels}
	return dryRunCreate(ctx, s.Client.Coordination.Leases(s.Ref.Namespace), lease)
}

// DryRunCreateConfigMap is DryRunCreateLease for the record's ConfigMap.
func (s Store) DryRunCreateConfigMap(ctx context.Context) error {
	configMap := &corev1.ConfigMap{Name: ObjectName(s.Ref), Labels: objectLabels}
	encodeRecord(new(Record), configMap)
	return dryRunCreate(ctx, s.Client.Core.ConfigMaps(s.Ref.Namespace), configMap)
}

type objectClient[T any] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
}

// dryRunCreate reads first, because RBAC and a ResourceQuota also reject the create of an object that exists.
func dryRunCreate[T metav1.Object](ctx context.Context, client objectClient[T], object T) error {
	_, err := kube.GetObject(ctx, client.Get, object.GetName())
	if !apierrors.IsNotFound(err) {
		return err
	}
	options := metav1.CreateOptions{FieldManager: kube.FieldManager, DryRun: []string{metav1.DryRunAll}}
	err = kube.RetryAction(ctx, func(ctx context.Context) error {
		_, err := client.Create(ctx, object, options)
		return err
	})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
