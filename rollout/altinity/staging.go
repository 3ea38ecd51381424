package altinity

import (
	"context"
	"encoding/json"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity/render"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// While a template is staged, these annotations of the StatefulSet describe the one that its pod runs.
// A rollout stored in format 1 wrote only the containers.
const (
	previousContainersAnnotation = kube.ComponentName + "/previous"
	previousTemplateAnnotation   = kube.ComponentName + "/previous-template"
)

// StageTemplate sets the pod template of a host's StatefulSet. The same patch sets OnDelete, so the pod is not
// restarted. A nil template selects the one from before an earlier call, which must be that of desired.
func (e Editor) StageTemplate(
	ctx context.Context, h *safety.Host, template *corev1.PodTemplateSpec, desired *safety.DesiredState,
) error {
	sts, err := kube.GetObject(ctx, e.Client.Apps.StatefulSets(e.Ref.Namespace).Get, h.Name)
	if err != nil {
		return err
	}
	previous := readPreviousTemplate(sts)
	if template == nil {
		template = withContainers(previous, desired.Containers)
		if desired.TemplateHash != "" && desired.TemplateHash != render.HashTemplate(template) {
			return kube.PermanentError("the desired pod template of " + h.Name + " is unknown; create a new plan")
		}
	}
	if h.StatefulSet.PreviousContainers == nil || h.Pod == nil || h.HasCurrentRevision() {
		previous = &sts.Spec.Template
	}
	metav1.SetMetaDataAnnotation(&sts.ObjectMeta, previousContainersAnnotation, toJSON(h.Containers()))
	metav1.SetMetaDataAnnotation(&sts.ObjectMeta, previousTemplateAnnotation, toJSON(previous))
	return e.patchTemplate(ctx, h, appsv1.OnDeleteStatefulSetStrategyType, sts.Annotations, template)
}

// RestoreRollingUpdate sets the update strategy to RollingUpdate. That would restart a pod of an older revision, so in
// that case the same patch reverts the template.
func (e Editor) RestoreRollingUpdate(ctx context.Context, h *safety.Host) error {
	if h.Pod == nil || h.HasCurrentRevision() {
		var patch statefulSetPatch
		patch.Metadata.Annotations = map[string]*string{previousContainersAnnotation: nil, previousTemplateAnnotation: nil}
		patch.Spec.Strategy = &appsv1.StatefulSetUpdateStrategy{Type: appsv1.RollingUpdateStatefulSetStrategyType}
		return e.patchStatefulSet(ctx, h, patch)
	}
	sts, err := kube.GetObject(ctx, e.Client.Apps.StatefulSets(e.Ref.Namespace).Get, h.Name)
	if err != nil {
		return err
	}
	template := withContainers(readPreviousTemplate(sts), h.StatefulSet.PreviousContainers)
	delete(sts.Annotations, previousContainersAnnotation)
	delete(sts.Annotations, previousTemplateAnnotation)
	return e.patchTemplate(ctx, h, appsv1.RollingUpdateStatefulSetStrategyType, sts.Annotations, template)
}

// patchTemplate fails with a Conflict if the StatefulSet has changed since h was evaluated.
func (e Editor) patchTemplate(
	ctx context.Context, h *safety.Host, strategy appsv1.StatefulSetUpdateStrategyType, annotations map[string]string,
	template *corev1.PodTemplateSpec,
) error {
	return e.Client.PatchObject(ctx, statefulSetResource, e.Ref.Namespace, h.Name, types.JSONPatchType,
		[]kube.PatchOperation{
			{Op: "replace", Path: "/metadata/resourceVersion", Value: h.StatefulSet.ResourceVersion},
			{Op: "add", Path: "/metadata/annotations", Value: annotations},
			{Op: "add", Path: "/spec/updateStrategy", Value: appsv1.StatefulSetUpdateStrategy{Type: strategy}},
			{Op: "replace", Path: "/spec/template", Value: template},
		})
}

// DryRunTemplate returns the state that the API server would store for template, after defaults and admission.
func (e Editor) DryRunTemplate(
	ctx context.Context, hostName string, template *corev1.PodTemplateSpec,
) (safety.DesiredState, error) {
	patch := []byte(toJSON([]kube.PatchOperation{{Op: "replace", Path: "/spec/template", Value: template}}))
	options := metav1.PatchOptions{FieldManager: kube.FieldManager, DryRun: []string{metav1.DryRunAll}}
	stored, err := kube.Retry(ctx, func(ctx context.Context) (*appsv1.StatefulSet, error) {
		return e.Client.Apps.StatefulSets(e.Ref.Namespace).Patch(ctx, hostName, types.JSONPatchType, patch, options)
	})
	if err != nil {
		return safety.DesiredState{}, err
	}
	return APIs[e.Ref.Kind].ReadTemplate(&stored.Spec.Template), nil
}

// ReadTemplate returns the state of a host that runs template.
func (a API) ReadTemplate(template *corev1.PodTemplateSpec) safety.DesiredState {
	containers := a.readContainers(&template.Spec)
	for i, c := range containers {
		containers[i].PullPolicy = getPullPolicy(c)
	}
	return safety.DesiredState{Containers: containers, TemplateHash: render.HashTemplate(template)}
}

// HashRunningTemplates returns the hash of the template that each host's pod was created from, by host name.
func (live LiveObjects) HashRunningTemplates(installation *safety.Installation) map[string]string {
	hashes := make(map[string]string, len(live.StatefulSets))
	for i := range live.StatefulSets {
		sts := &live.StatefulSets[i]
		template := &sts.Spec.Template
		_, h := installation.FindHost(sts.Name)
		if h != nil && h.StatefulSet != nil && h.StatefulSet.PreviousContainers != nil && h.Pod != nil &&
			!h.HasCurrentRevision() {
			template = withContainers(readPreviousTemplate(sts), h.StatefulSet.PreviousContainers)
		}
		hashes[sts.Name] = render.HashTemplate(template)
	}
	return hashes
}

// readPreviousTemplate returns the template that the plugin replaced, or the present one if none is recorded.
func readPreviousTemplate(sts *appsv1.StatefulSet) *corev1.PodTemplateSpec {
	previous := new(corev1.PodTemplateSpec)
	if json.Unmarshal([]byte(sts.Annotations[previousTemplateAnnotation]), previous) != nil {
		return &sts.Spec.Template
	}
	return previous
}

// withContainers returns a copy of template with the images and resources of containers, matched by name.
func withContainers(template *corev1.PodTemplateSpec, containers []safety.Container) *corev1.PodTemplateSpec {
	template = template.DeepCopy()
	for _, list := range [][]corev1.Container{template.Spec.Containers, template.Spec.InitContainers} {
		for _, c := range containers {
			if i := slices.IndexFunc(list, func(other corev1.Container) bool { return other.Name == c.Name }); i >= 0 {
				list[i].Image, list[i].ImagePullPolicy = c.Image, c.PullPolicy
				list[i].Resources.Requests, list[i].Resources.Limits = c.Requests, c.Limits
			}
		}
	}
	return template
}

// RenderContainers is RenderChange for only images and resources. It leaves every other edit to the operator.
func (es *EffectiveSpec) RenderContainers(live LiveObjects) *Change {
	change := &Change{Hosts: make(map[string]HostChange, len(live.StatefulSets))}
	containers, templateNames := es.DesiredContainers(), make(map[Position]string, len(es.hosts))
	for _, host := range es.hosts {
		templateNames[host.Position] = host.Templates.Pod
	}
	for i := range live.StatefulSets {
		sts := &live.StatefulSets[i]
		template := withContainers(&sts.Spec.Template, containers[templateNames[APIs[es.Ref.Kind].getPosition(sts)]])
		change.Hosts[sts.Name] = HostChange{Template: template, TemplateHash: render.HashTemplate(template)}
	}
	return change
}

// toJSON encodes a value of a type for which that cannot fail.
func toJSON(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}
