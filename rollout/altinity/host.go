package altinity

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// excludedAnnotation lets a later run distinguish the plugin's exclusion from a third party's. It is written in the
// same patch as the label.
const excludedAnnotation = kube.ComponentName + "/withheld"

var (
	podResource         = corev1.SchemeGroupVersion.WithResource("pods")
	statefulSetResource = appsv1.SchemeGroupVersion.WithResource("statefulsets")
)

// Editor applies the plugin's patches to one installation.
type Editor struct {
	Client *kube.Client
	Ref    safety.Ref
}

// metadataPatch is the metadata of a merge patch, in which nil removes a key.
type metadataPatch struct {
	UID             string             `json:"uid,omitempty"`
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Labels          map[string]*string `json:"labels,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
}

// SetServiceMembership includes a pod in its Services or excludes it, through the operator's ready label. It does
// nothing if no pod with that UID exists.
func (e Editor) SetServiceMembership(ctx context.Context, pod *safety.Pod, included bool) error {
	patch := map[string]metadataPatch{"metadata": e.newMembershipPatch(pod, included)}
	err := e.Client.PatchObject(ctx, podResource, e.Ref.Namespace, pod.Name, types.MergePatchType, patch)
	if isPodGone(err) {
		return nil
	}
	return err
}

func (e Editor) newMembershipPatch(pod *safety.Pod, included bool) metadataPatch {
	label, annotation := "no", new("true")
	if included {
		label, annotation = "yes", nil
	}
	return metadataPatch{
		UID:         pod.UID,
		Labels:      map[string]*string{APIs[e.Ref.Kind].getLabelKey("ready"): &label},
		Annotations: map[string]*string{excludedAnnotation: annotation},
	}
}

// isPodGone reports whether a patch failed because no pod has its UID.
func isPodGone(err error) bool {
	// The API server reports a UID mismatch as an attempt to change an immutable field.
	cause, invalid := apierrors.StatusCause(err, metav1.CauseTypeFieldValueInvalid)
	return apierrors.IsNotFound(err) || apierrors.IsConflict(err) || invalid && cause.Field == "metadata.uid"
}

type statefulSetPatch struct {
	Metadata metadataPatch `json:"metadata"`
	Spec     struct {
		Replicas *int32                            `json:"replicas,omitempty"`
		Strategy *appsv1.StatefulSetUpdateStrategy `json:"updateStrategy,omitempty"`
	} `json:"spec"`
}

// ScaleUp sets replicas to 1 on a StatefulSet that was left at 0. No other patch of the plugin changes replicas.
func (e Editor) ScaleUp(ctx context.Context, h *safety.Host) error {
	var patch statefulSetPatch
	patch.Spec.Replicas = new(int32(1))
	return e.patchStatefulSet(ctx, h, patch)
}

// patchStatefulSet fails with a Conflict if the StatefulSet has changed since h was evaluated.
func (e Editor) patchStatefulSet(ctx context.Context, h *safety.Host, patch statefulSetPatch) error {
	patch.Metadata.ResourceVersion = h.StatefulSet.ResourceVersion
	return e.Client.PatchObject(ctx, statefulSetResource, e.Ref.Namespace, h.Name, types.StrategicMergePatchType, patch)
}
