package altinity

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/client-go/util/retry"
	kubectlutil "k8s.io/kubectl/pkg/util"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
)

// Edit is a write of a whole manifest, separate from that of spec.suspend. It can hold credentials.
type Edit struct {
	// FieldManager also selects the type of Patch: an apply patch for kubectl's server-side manager, else a merge patch.
	FieldManager string
	Patch        json.RawMessage
}

var errSuspendRemoved error = kube.PermanentError("the file would clear spec.suspend, and the operator would then " +
	"restart the hosts itself; leave suspend out of the file, and apply that removal before or after this change")

// NewApplyEdit returns the write that `kubectl apply` would send for file, in the mode that the resource was applied
// in. Under any other field manager, the user's next apply would conflict or keep a field that the file has dropped.
func (es *EffectiveSpec) NewApplyEdit(file *unstructured.Unstructured) (Edit, error) {
	file = file.DeepCopy()
	file.SetNamespace(es.Ref.Namespace)
	if value, isSet, _ := unstructured.NestedFieldNoCopy(file.Object, "spec", "suspend"); isSet && value != nil &&
		!DecodeResource(file).Spec.Suspend.value {
		return Edit{}, errSuspendRemoved
	}
	if es.Resource.isAppliedServerSide() {
		patch, err := file.MarshalJSON()
		return Edit{serverSideManager, patch}, err
	}
	var live unstructured.Unstructured
	if err := live.UnmarshalJSON(es.Resource.manifest); err != nil {
		return Edit{}, err
	}
	original, originalErr := kubectlutil.GetOriginalConfiguration(&live)
	modified, modifiedErr := kubectlutil.GetModifiedConfiguration(file, true, unstructured.UnstructuredJSONScheme)
	if err := errors.Join(originalErr, modifiedErr); err != nil {
		return Edit{}, err
	}
	patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch(original, modified, es.Resource.manifest)
	return Edit{clientSideManager, patch}, err
}

// NewRevertEdit returns the write that restores previous, after an edit by fieldManager.
func (es *EffectiveSpec) NewRevertEdit(previous Manifest, fieldManager string) (Edit, error) {
	if fieldManager == serverSideManager {
		return Edit{fieldManager, previous}, nil
	}
	patch, err := jsonpatch.CreateMergePatch(es.Resource.manifest, previous)
	return Edit{fieldManager, patch}, err
}

// PredictEdit approximates PreviewEdit with no request, for a user who may not write. It cannot validate the edit.
func (es *EffectiveSpec) PredictEdit(edit Edit) (*EffectiveSpec, error) {
	base := es.Resource.manifest
	if edit.FieldManager == serverSideManager { // the file is taken to be the spec's only source
		base, _ = jsonpatch.MergePatch(base, []byte(`{"spec": null}`))
	}
	manifest, err := jsonpatch.MergePatch(base, edit.Patch)
	if err != nil {
		return nil, err
	}
	return es.WithManifest(manifest)
}

// PreviewEdit returns the effective spec after edit, from a server dry run with strict field validation.
func (e Editor) PreviewEdit(ctx context.Context, spec *EffectiveSpec, edit Edit) (*EffectiveSpec, error) {
	obj, err := kube.Retry(ctx, func(ctx context.Context) (*unstructured.Unstructured, error) {
		return e.sendEdit(ctx, edit, "", []string{metav1.DryRunAll})
	})
	if err != nil {
		return nil, err
	}
	next := DecodeResource(obj)
	if spec.Resource.Spec.Suspend.value && !next.Spec.Suspend.value {
		return nil, errSuspendRemoved
	}
	if next.invalid != nil {
		return nil, kube.PermanentError(next.invalid.Error())
	}
	known := listUnknownPodFields(spec.Resource.manifest)
	for _, field := range listUnknownPodFields(next.manifest) {
		if !slices.Contains(known, field) {
			return nil, kube.PermanentError("a pod template has an " + field)
		}
	}
	return spec.WithManifest(next.manifest)
}

// listUnknownPodFields finds the misspellings that the API server accepts, since the CRD has no schema for a pod.
func listUnknownPodFields(manifest Manifest) []string {
	var resource struct {
		Spec struct {
			Templates struct {
				Pods []struct {
					Spec map[string]any `json:"spec"`
				} `json:"podTemplates"`
			} `json:"templates"`
		} `json:"spec"`
	}
	_ = kubejson.Unmarshal(manifest, &resource) // DecodeResource reports a wrong type
	var fields []string
	for _, template := range resource.Spec.Templates.Pods {
		err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(template.Spec, new(corev1.PodSpec), true)
		fields = append(fields, unknownFieldPattern.FindAllString(fmt.Sprint(err), -1)...)
	}
	return fields
}

// ApplyEdit sends edit, provided that the resource is suspended and still at generation. It is idempotent, and
// returns the resulting generation.
func (e Editor) ApplyEdit(ctx context.Context, generation int64, edit Edit) (int64, error) {
	var result int64
	attempt := func(ctx context.Context) error {
		r, err := e.getResource(ctx)
		if err != nil {
			return err
		}
		preview, err := e.sendEdit(ctx, edit, r.ResourceVersion, []string{metav1.DryRunAll})
		if err != nil {
			return err
		}
		next := DecodeResource(preview)
		isApplied := r.Generation == generation+1 && next.manifestHash == r.manifestHash // the response was lost
		if !r.Spec.Suspend.value || r.Generation != generation && !isApplied {
			return ErrSpecChanged
		}
		if !next.Spec.Suspend.value {
			return errSuspendRemoved
		}
		stored, err := e.sendEdit(ctx, edit, r.ResourceVersion, nil)
		if err == nil {
			result = stored.GetGeneration()
		}
		return err
	}
	// The operator's status writes change the resourceVersion too.
	isOutdated := func(err error) bool {
		return apierrors.IsConflict(err) && !apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict)
	}
	err := retry.OnError(retry.DefaultRetry, isOutdated, func() error { return kube.RetryAction(ctx, attempt) })
	return result, err
}

// sendEdit makes resourceVersion a precondition, unless it is empty.
func (e Editor) sendEdit(
	ctx context.Context, edit Edit, resourceVersion string, dryRun []string,
) (*unstructured.Unstructured, error) {
	var patch unstructured.Unstructured
	if err := kubejson.Unmarshal(edit.Patch, &patch.Object); err != nil {
		return nil, err
	}
	patch.SetResourceVersion(resourceVersion)
	data, err := json.Marshal(patch.Object)
	if err != nil {
		return nil, err
	}
	patchType := types.MergePatchType
	if edit.FieldManager == serverSideManager {
		patchType = types.ApplyPatchType
	}
	options := metav1.PatchOptions{
		FieldManager: edit.FieldManager, DryRun: dryRun, FieldValidation: metav1.FieldValidationStrict,
	}
	obj, err := e.resourceClient().Patch(ctx, e.Ref.Name, patchType, data, options)
	if conflictsOnlyWithPlugin(err) { // an earlier --image took those fields from the user
		options.Force = new(true)
		obj, err = e.resourceClient().Patch(ctx, e.Ref.Name, patchType, data, options)
	}
	if err != nil {
		return nil, fmt.Errorf("applying the manifest of %s: %w", e.Ref, describeRejection(err))
	}
	return obj, nil
}

func conflictsOnlyWithPlugin(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict) {
		return false
	}
	return !slices.ContainsFunc(status.ErrStatus.Details.Causes, func(cause metav1.StatusCause) bool {
		return !strings.Contains(cause.Message, `"`+kube.FieldManager+`"`) &&
			!strings.Contains(cause.Message, `"`+kube.ComponentName+`"`)
	})
}

// describeRejection makes a rejection of the manifest permanent, and keeps the manifest out of its message:
// for a field that it cannot decode, the API server quotes the whole patched object.
func describeRejection(err error) error {
	if apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict) {
		return kube.PermanentError(err.Error() + "; run `rollout prepare`, then `kubectl apply --server-side " +
			"--force-conflicts`, then `rollout`")
	}
	if fields := unknownFieldPattern.FindAllString(err.Error(), -1); len(fields) > 0 {
		return kube.PermanentError(strings.Join(slices.Compact(fields), ", "))
	}
	if cause, ok := apierrors.StatusCause(err, metav1.CauseTypeFieldValueInvalid); ok && cause.Field == "patch" {
		return kube.PermanentError(quotedObjectPattern.ReplaceAllString(cause.Message, ""))
	}
	return err
}

var (
	unknownFieldPattern = regexp.MustCompile(`unknown field "[^"]*"|\S+: field not declared in schema`)
	quotedObjectPattern = regexp.MustCompile(`^Invalid value: "(\\.|[^"\\])*": `)
)
