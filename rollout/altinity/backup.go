package altinity

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
)

// StatefulSetBackup holds an installation's StatefulSets by name, as protobuf. Decoded, they are several times larger.
type StatefulSetBackup map[string][]byte

// BackUpStatefulSets reads the installation's StatefulSets, in the form in which they can be created with one replica.
func (e Editor) BackUpStatefulSets(ctx context.Context) (StatefulSetBackup, error) {
	backup := make(StatefulSetBackup)
	listWatcher := kube.NewListWatcher(e.Client.Apps.StatefulSets(e.Ref.Namespace), HostSelector(e.Ref))
	_, err := listWatcher.List(ctx, func(obj runtime.Object) {
		live := obj.(*appsv1.StatefulSet)
		saved := appsv1.StatefulSet{
			Name: live.Name, Labels: live.Labels, Annotations: live.Annotations, OwnerReferences: live.OwnerReferences,
			Spec: live.Spec,
		}
		saved.Spec.Replicas = new(int32(1))
		backup[live.Name], _ = saved.Marshal() // it has no field whose encoding can fail
	})
	return backup, err
}

// RecreateStatefulSet creates the named StatefulSet from backup, unless it exists.
func (e Editor) RecreateStatefulSet(ctx context.Context, backup StatefulSetBackup, name string) error {
	statefulSet := new(appsv1.StatefulSet)
	if err := statefulSet.Unmarshal(backup[name]); err != nil {
		return err
	}
	options := metav1.CreateOptions{FieldManager: kube.FieldManager}
	err := kube.RetryAction(ctx, func(ctx context.Context) error {
		_, err := e.Client.Apps.StatefulSets(e.Ref.Namespace).Create(ctx, statefulSet, options)
		return err
	})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
