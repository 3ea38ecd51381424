package operator

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
)

// isRestartForced reports whether this reconcile restarts host even if its StatefulSet is unchanged: for spec.restart,
// or for a change of configuration. It restarts none if the last completed spec has stop or troubleshoot, and leaves a
// host whose image changes to the update of its StatefulSet.
func (rc *reconciler) isRestartForced(host Host, desired *appsv1.StatefulSet) bool {
	r, last := rc.resource, rc.lastCompleted
	if last == nil || isTrue(last.Spec.Stop) || isTrue(last.Spec.Troubleshoot) {
		return false
	}
	current, err := rc.statefulSets.Get(host.Name)
	getImage := func(s *appsv1.StatefulSet) string { return r.findServerContainer(&s.Spec.Template.Spec).Image }
	if err != nil || getImage(current) != getImage(desired) {
		return false
	}
	config, lastConfig := r.Spec.Configuration, last.Spec.Configuration
	lastHosts := slices.Concat(last.listShards()...)
	i := slices.IndexFunc(lastHosts, func(h Host) bool { return h.Name == host.Name })
	return r.Spec.Restart != "" || config.requiresRestartSince(lastConfig.Level) ||
		config.Profiles.requiresRestartSince(lastConfig.Profiles, restartProfilePattern.MatchString) ||
		i >= 0 && host.configuration.requiresRestartSince(lastHosts[i].configuration)
}

// readLastCompleted returns the resource at the last completed reconcile, or nil.
func (rc *reconciler) readLastCompleted(ctx context.Context) (*resource, error) {
	fields, err := rc.readLastCompletedFields(ctx)
	if fields == nil {
		return nil, err
	}
	return decodeResource(rc.resource.kind, &unstructured.Unstructured{Object: fields})
}

func (rc *reconciler) readLastCompletedFields(ctx context.Context) (resource map[string]any, err error) {
	if rc.resource.kind == CHK {
		resource, _, err = unstructured.NestedMap(rc.resource.raw.Object, "status", "normalizedCompleted")
		return resource, err
	}
	configMaps := rc.client.CoreV1().ConfigMaps(rc.namespace)
	storage, err := configMaps.Get(ctx, "chi-storage-"+rc.resource.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal([]byte(storage.Data["status-normalizedCompleted"]), &resource)
	return resource, err
}
