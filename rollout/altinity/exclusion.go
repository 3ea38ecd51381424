package altinity

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// hasStaleExclusion reports whether pod has excludedAnnotation although someone else wrote its present ready label.
// The plugin writes both in one patch, so they have one field manager until another client changes the label.
func (a API) hasStaleExclusion(pod *corev1.Pod) bool {
	if pod.Annotations[excludedAnnotation] == "" {
		return false
	}
	labelKey := a.getLabelKey("ready")
	if pod.Labels[labelKey] == "yes" {
		return true
	}
	isStale := false // without managedFields, the annotation is the only evidence
	for _, entry := range pod.ManagedFields {
		var fields struct {
			Metadata struct {
				Labels      map[string]struct{} `json:"f:labels"`
				Annotations map[string]struct{} `json:"f:annotations"`
			} `json:"f:metadata"`
		}
		if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
			continue
		}
		_, managesLabel := fields.Metadata.Labels["f:"+labelKey]
		_, managesAnnotation := fields.Metadata.Annotations["f:"+excludedAnnotation]
		// An annotation that an earlier release left keeps that release's field manager.
		if managesLabel && (managesAnnotation || entry.Manager == kube.FieldManager) {
			return false
		}
		isStale = isStale || managesAnnotation
	}
	return isStale
}

// RemoveStaleExclusion removes excludedAnnotation and keeps the ready label. It does nothing if pod has changed.
func (e Editor) RemoveStaleExclusion(ctx context.Context, pod *safety.Pod) error {
	patch := map[string]metadataPatch{"metadata": {
		ResourceVersion: pod.ResourceVersion, Annotations: map[string]*string{excludedAnnotation: nil},
	}}
	err := e.Client.PatchObject(ctx, podResource, e.Ref.Namespace, pod.Name, types.MergePatchType, patch)
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// AdoptExclusion records another client's exclusion of pod from its Services as the plugin's own. It first removes the
// ready label, because a patch that leaves a value unchanged does not make its sender that value's field manager.
func (e Editor) AdoptExclusion(ctx context.Context, pod *safety.Pod) error {
	patch := map[string]metadataPatch{
		"metadata": {UID: pod.UID, Labels: map[string]*string{APIs[e.Ref.Kind].getLabelKey("ready"): nil}},
	}
	err := e.Client.PatchObject(ctx, podResource, e.Ref.Namespace, pod.Name, types.MergePatchType, patch)
	if err != nil && !isPodGone(err) {
		return err
	}
	return e.SetServiceMembership(ctx, pod, false)
}
