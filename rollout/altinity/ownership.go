package altinity

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
)

// The field managers of `kubectl apply`.
const (
	serverSideManager = "kubectl"
	clientSideManager = "kubectl-client-side-apply"
)

// ArgoCD is a value of Operator.GitOpsTool.
const ArgoCD = "Argo CD"

// findManagers returns the entries of managedFields that own a field directly under spec.
func (r *Resource) findManagers(field string) []metav1.ManagedFieldsEntry {
	return slices.DeleteFunc(slices.Clone(r.ManagedFields), func(entry metav1.ManagedFieldsEntry) bool {
		var fields struct {
			Spec map[string]json.RawMessage `json:"f:spec"`
		}
		return entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil ||
			fields.Spec["f:"+field] == nil
	})
}

// pluginManagers are the plugin's names in managedFields. A rollout stored in format 1 may have used the second.
var pluginManagers = []string{kube.FieldManager, kube.ComponentName}

func isPluginsEntry(entry metav1.ManagedFieldsEntry) bool {
	return slices.Contains(pluginManagers, entry.Manager)
}

// isSuspendedByPlugin reports whether spec.suspend is true and only the plugin has set it. The API server
// updates managedFields atomically with the patch, so the result is correct after a crash.
func (r *Resource) isSuspendedByPlugin() bool {
	if !r.Spec.Suspend.value {
		return false
	}
	// Terraform's provider applies every field that it has read, and so becomes a second owner.
	managers := slices.DeleteFunc(r.findManagers("suspend"), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == "Terraform"
	})
	return len(managers) > 0 && len(slices.DeleteFunc(managers, isPluginsEntry)) == 0
}

// hasForeignTaskID reports whether spec.taskID comes from a manifest, whose next apply would revert another value.
func (r *Resource) hasForeignTaskID() bool {
	return slices.ContainsFunc(r.findManagers("taskID"), func(entry metav1.ManagedFieldsEntry) bool {
		isApplied := entry.Operation == metav1.ManagedFieldsOperationApply || entry.Manager == clientSideManager
		return !isPluginsEntry(entry) && (isApplied || r.detectGitOpsTool() != "")
	})
}

func (r *Resource) isAppliedServerSide() bool {
	return slices.ContainsFunc(r.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == serverSideManager && entry.Operation == metav1.ManagedFieldsOperationApply
	})
}

// detectGitOpsTool returns the name of the tool that would revert a patch of the plugin, or "".
func (r *Resource) detectGitOpsTool() string {
	tools := []struct {
		name    string
		markers []string // label keys, annotation keys and field managers
	}{
		{ArgoCD, []string{
			"argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance",
			"argocd-controller", "argocd-application-controller",
		}},
		{"Flux", []string{
			"kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name", "kustomize-controller", "helm-controller",
		}},
		// Helm follows Flux, which uses it. `helm template` also renders the label managed-by, so that is no marker.
		{"Helm", []string{"meta.helm.sh/release-name", "helm"}},
		{"Terraform", []string{"Terraform"}},
	}
	for _, tool := range tools {
		for _, marker := range tool.markers {
			isManager := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == marker }
			hasKey := strings.Contains(marker, "/") && (r.Labels[marker] != "" || r.Annotations[marker] != "")
			if hasKey || slices.ContainsFunc(r.ManagedFields, isManager) {
				return tool.name
			}
		}
	}
	return ""
}

// CheckEditable returns an error if a tool would revert an edit of the plugin, or conflict with it.
func (es *EffectiveSpec) CheckEditable() error {
	tool := es.Resource.detectGitOpsTool()
	if tool == "" {
		return nil
	}
	return fmt.Errorf("%s owns %s and would revert an edit; "+
		"run `rollout prepare %[2]s`, make the edit with %[1]s, then run `rollout %[2]s`", tool, es.Ref)
}

// CheckSuspendSurvivesEdit returns an error if the user's next edit is known to remove a spec.suspend of the plugin.
func (es *EffectiveSpec) CheckSuspendSurvivesEdit() error {
	const fix = "commit `suspend: \"yes\"` together with the change instead, then run `rollout %[1]s`"
	r := es.Resource
	if strings.Contains(strings.ToLower(r.Annotations["argocd.argoproj.io/sync-options"]), "replace=true") {
		return fmt.Errorf("%s is synced by Argo CD with Replace=true, which removes spec.suspend; "+fix, es.Ref)
	}
	managers := slices.DeleteFunc(r.findManagers("suspend"), isPluginsEntry)
	if len(managers) > 0 && !r.isSuspendedByPlugin() {
		return fmt.Errorf("spec.suspend of %s is set by %s; "+fix, es.Ref, managers[0].Manager)
	}
	return nil
}
