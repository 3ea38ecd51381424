package altinity

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
)

// Manifest is the JSON of a custom resource as its user writes it. It has no status, no metadata of the API server,
// and neither spec.suspend nor spec.taskID. It can hold credentials, and must never be printed.
type Manifest = json.RawMessage

// readManifest also returns a hash of the manifest, without the copy that kubectl keeps in an annotation.
func readManifest(obj *unstructured.Unstructured) (manifest Manifest, hash string) {
	spec, _ := obj.Object["spec"].(map[string]any)
	spec = maps.Clone(spec)
	delete(spec, "suspend")
	delete(spec, "taskID")
	declared := unstructured.Unstructured{Object: map[string]any{"spec": spec}}
	declared.SetGroupVersionKind(obj.GroupVersionKind())
	declared.SetNamespace(obj.GetNamespace())
	declared.SetName(obj.GetName())
	declared.SetLabels(obj.GetLabels())
	annotations := obj.GetAnnotations()
	declared.SetAnnotations(annotations)
	manifest, _ = json.Marshal(declared.Object) // it was decoded from JSON

	delete(annotations, corev1.LastAppliedConfigAnnotation)
	content, _ := json.Marshal(spec)
	return manifest, hashText(fmt.Sprintf("%q %q %s", obj.GetLabels(), annotations, content))
}

func hashText(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

// Manifest returns the resource's manifest.
func (r *Resource) Manifest() Manifest { return r.manifest }

// IsSuspended reports whether spec.suspend is true.
func (r *Resource) IsSuspended() bool { return r.Spec.Suspend.value }

// CompletedGeneration returns the generation of the operator's last completed reconcile, or zero.
func (es *EffectiveSpec) CompletedGeneration() int64 {
	if es.completed == nil {
		return 0
	}
	return es.completed.Generation
}

// Hash identifies what the resource and its templates ask of the hosts.
func (es *EffectiveSpec) Hash() string {
	hash := es.Resource.manifestHash
	for _, template := range es.templates {
		hash = hashText(hash + template.manifestHash)
	}
	return hash
}

// WithManifest returns the effective spec that the resource would have with another manifest.
func (es *EffectiveSpec) WithManifest(manifest Manifest) (*EffectiveSpec, error) {
	var obj unstructured.Unstructured
	if err := obj.UnmarshalJSON(manifest); err != nil {
		return nil, fmt.Errorf("decoding a manifest of %s: %w", es.Ref, err)
	}
	current, next := es.Resource, DecodeResource(&obj)
	next.UID, next.Generation, next.ManagedFields = current.UID, current.Generation, current.ManagedFields
	next.Spec.Suspend, next.Spec.TaskID, next.Status = current.Spec.Suspend, current.Spec.TaskID, current.Status
	return es.WithResource(next), next.invalid
}

// WithPatch returns the effective spec that the resource would have after a JSON patch.
func (es *EffectiveSpec) WithPatch(ops []kube.PatchOperation) (*EffectiveSpec, error) {
	if len(ops) == 0 {
		return es, nil
	}
	data, err := json.Marshal(ops)
	if err != nil {
		return nil, err
	}
	patch, err := jsonpatch.DecodePatch(data)
	if err != nil {
		return nil, err
	}
	manifest, err := patch.Apply(es.Resource.manifest)
	if err != nil {
		return nil, fmt.Errorf("editing %s: %w", es.Ref, err)
	}
	return es.WithManifest(manifest)
}
