package altinity

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// The operator forces no restart if its last completed spec has spec.troubleshoot or spec.stop. Restart suppression
// sets that field there. The next completed reconcile replaces that spec, which ends the suppression.
//
// The same write sets that spec's taskID to suppressionPrefix + GENERATION/ORIGINAL_TASK_ID, where GENERATION is the
// one whose reconcile may use the suppression. Any later process can therefore identify and remove it.
const suppressionPrefix = kube.ComponentName + "-suppression/"

const completedSpecKey = "status-normalizedCompleted"

var errSuppressionOverwritten = errors.New("the operator overwrote the restart suppression")

// SuppressionPermission is what restart suppression needs for a CHK. That of a CHI is stored in a ConfigMap.
var SuppressionPermission = kube.Permission{
	Verb: "patch", Group: APIs[safety.CHK].Resource.Group, Resource: APIs[safety.CHK].Resource.Resource + "/status",
}

// parseSuppression returns generation 0 if taskID does not identify a suppression.
func parseSuppression(taskID string) (generation int64, originalTaskID string) {
	marker, found := strings.CutPrefix(taskID, suppressionPrefix)
	if !found {
		return 0, taskID
	}
	number, originalTaskID, _ := strings.Cut(marker, "/")
	generation, _ = strconv.ParseInt(number, 10, 64)
	return generation, originalTaskID
}

// listSecretSettings returns the settings whose value is in a Secret. They appear changed at every reconcile.
func (es *EffectiveSpec) listSecretSettings() []string {
	keys := sets.New[string]()
	for _, host := range es.hosts {
		for key, value := range host.Settings {
			if value.secret != nil {
				keys.Insert(key)
			}
		}
	}
	if len(keys) == 0 {
		return nil
	}
	return sets.List(keys)
}

// NeedsSuppression reports whether a reconcile would restart hosts that already have their configuration.
// isApplied means that a rollout has given every host the whole spec.
// Suppression is not set otherwise, because it also applies to an edit that interrupts the reconcile.
func (es *EffectiveSpec) NeedsSuppression(isApplied bool) bool {
	if es.hasConfigurationEdit() {
		return isApplied
	}
	return len(es.listSecretSettings()) > 0
}

// hasConfigurationEdit reports whether the operator could force a restart for an edit since its last completed
// reconcile. An edit of the pod template restarts a host regardless of suppression.
func (es *EffectiveSpec) hasConfigurationEdit() bool {
	if es.completed == nil || len(es.unreadableTemplates) > 0 || len(es.listChangedProfileKeys()) > 0 {
		return true
	}
	return !slices.EqualFunc(es.hosts, es.recordedHosts, func(current, recorded hostSpec) bool {
		return len(current.findConfigurationChanges(recorded, es.newMacroReplacer(current))) == 0 &&
			current.zookeeper.hasSameOptions(recorded.zookeeper)
	})
}

func (es *EffectiveSpec) getSuppressedGeneration() int64 {
	if es.completed == nil {
		return 0
	}
	generation, _ := parseSuppression(es.completed.Spec.TaskID)
	return generation
}

// isAwaitingReconcile reports whether r is at generation, and the operator has not aborted that reconcile.
// Under the user's own spec.suspend, generation is the one that will remove it.
func (r *Resource) isAwaitingReconcile(generation int64) bool {
	if r.Spec.Suspend.value {
		return !r.isSuspendedByPlugin() && r.Generation+1 == generation
	}
	// Without a new task ID, the status Aborted may be left from the suspension.
	isAborted := r.Status.Status == safety.Aborted && !r.hasForeignTaskID() &&
		slices.Contains(r.Status.TaskIDsCompleted, r.Spec.TaskID)
	return r.Generation == generation && !isAborted
}

// RemoveUnusedSuppression removes a restart suppression that no reconcile of the plugin will use. Otherwise the next
// edit of a setting would restart no host. The caller must hold the installation's lock.
func (e Editor) RemoveUnusedSuppression(ctx context.Context, spec *EffectiveSpec) error {
	if spec.getSuppressedGeneration() == 0 && !spec.NeedsSuppression(true) { // the watch may not show a recent write
		return nil
	}
	return kube.RetryAction(ctx, func(ctx context.Context) error {
		r, err := e.getResource(ctx)
		if err != nil {
			return err
		}
		removeIfUnused := func(completed map[string]any) bool {
			taskID, _ := completed["taskID"].(string)
			generation, _ := parseSuppression(taskID)
			return !r.isAwaitingReconcile(generation) && setSuppression(completed, e.Ref.Kind, 0)
		}
		return retry.RetryOnConflict(retry.DefaultRetry, func() error {
			_, err := e.editCompletedSpec(ctx, removeIfUnused)
			return err
		})
	})
}

// PrepareSuppression sets or removes the suppression for the reconcile of the generation after that of spec.
// See NeedsSuppression for isApplied.
func (e Editor) PrepareSuppression(ctx context.Context, spec *EffectiveSpec, isApplied bool) error {
	var generation int64
	if spec.NeedsSuppression(isApplied) {
		generation = spec.Resource.Generation + 1
	} else if spec.getSuppressedGeneration() == 0 {
		return nil
	}
	edit := func(completed map[string]any) bool { return setSuppression(completed, e.Ref.Kind, generation) }
	// The operator writes its last completed spec with no precondition, so the last request must be a read.
	for range 3 {
		isWritten, err := e.editCompletedSpec(ctx, edit)
		if apierrors.IsForbidden(err) && e.Ref.Kind == safety.CHK && generation != 0 {
			missing, _ := e.Client.FindMissingPermissions(ctx, e.Ref.Namespace, []kube.Permission{SuppressionPermission})
			if len(missing) > 0 {
				return nil // the plan has warned about it
			}
		}
		if !apierrors.IsConflict(err) && (err != nil || !isWritten) {
			return err
		}
	}
	return errSuppressionOverwritten
}

// setSuppression edits the last completed spec, and reports whether it changed. Generation 0 removes the suppression.
func setSuppression(completed map[string]any, kind safety.Kind, generation int64) bool {
	field := "troubleshoot"
	if kind == safety.CHK {
		field = "stop"
	}
	taskID, _ := completed["taskID"].(string)
	current, originalTaskID := parseSuppression(taskID)
	var flag stringBool
	_ = flag.UnmarshalJSON(fmt.Append(nil, completed[field]))
	switch {
	case current == generation, current == 0 && flag.value: // in the second case the user had set the field
		return false
	case generation == 0:
		completed[field] = "False"
		completed["taskID"] = originalTaskID
	default:
		completed[field] = "True"
		completed["taskID"] = fmt.Sprintf("%s%d/%s", suppressionPrefix, generation, originalTaskID)
	}
	return true
}

// completedSpecEdit modifies the field spec of the last completed resource, and reports whether it changed.
type completedSpecEdit func(completed map[string]any) bool

// editCompletedSpec reads the last completed spec, and writes it if edit changes it. It does not retry.
func (e Editor) editCompletedSpec(ctx context.Context, edit completedSpecEdit) (isWritten bool, err error) {
	if e.Ref.Kind == safety.CHK {
		return e.editCompletedSpecInStatus(ctx, edit)
	}
	configMaps := e.Client.Core.ConfigMaps(e.Ref.Namespace)
	storage, err := configMaps.Get(ctx, "chi-storage-"+e.Ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	var resource map[string]any
	_ = kubejson.Unmarshal([]byte(storage.Data[completedSpecKey]), &resource) // the operator ignores invalid JSON too
	completed, found := resource["spec"].(map[string]any)
	if !found || !edit(completed) {
		return false, nil
	}
	data, err := json.Marshal(resource)
	if err != nil {
		return false, err
	}
	storage.Data[completedSpecKey] = string(data)
	_, err = configMaps.Update(ctx, storage, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	return true, err
}

func (e Editor) editCompletedSpecInStatus(ctx context.Context, edit completedSpecEdit) (isWritten bool, err error) {
	obj, err := e.resourceClient().Get(ctx, e.Ref.Name, metav1.GetOptions{})
	if err != nil {
		return false, err
	}
	completed, found, _ := unstructured.NestedMap(obj.Object, "status", "normalizedCompleted", "spec")
	if !found || !edit(completed) {
		return false, nil
	}
	patch, err := json.Marshal([]kube.PatchOperation{
		{Op: "replace", Path: "/metadata/resourceVersion", Value: obj.GetResourceVersion()}, // a precondition
		{Op: "replace", Path: "/status/normalizedCompleted/spec", Value: completed},
	})
	if err != nil {
		return false, err
	}
	options := metav1.PatchOptions{FieldManager: kube.FieldManager}
	_, err = e.resourceClient().Patch(ctx, e.Ref.Name, types.JSONPatchType, patch, options, "status")
	return true, err
}
