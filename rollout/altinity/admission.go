package altinity

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// BuildNextPod returns the pod that the controller would create for statefulSet if that had template.
func BuildNextPod(statefulSet *appsv1.StatefulSet, template *corev1.PodTemplateSpec) *corev1.Pod {
	name := PodName(statefulSet.Name)
	pod := &corev1.Pod{
		Name: name, Annotations: template.Annotations, Finalizers: template.Finalizers, Spec: *template.Spec.DeepCopy(),
		Labels: map[string]string{appsv1.StatefulSetPodNameLabel: name, appsv1.PodIndexLabel: "0"},
		// blockOwnerDeletion is omitted, because setting it can require a permission on statefulsets/finalizers.
		OwnerReferences: []metav1.OwnerReference{{
			APIVersion: appsv1.SchemeGroupVersion.String(), Kind: "StatefulSet",
			Name: statefulSet.Name, UID: statefulSet.UID, Controller: new(true),
		}},
	}
	maps.Copy(pod.Labels, template.Labels)
	pod.Spec.Hostname, pod.Spec.Subdomain = name, statefulSet.Spec.ServiceName
	for _, claim := range statefulSet.Spec.VolumeClaimTemplates {
		others := slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == claim.Name })
		source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name + "-" + name}
		pod.Spec.Volumes = slices.Concat(others, []corev1.Volume{{Name: claim.Name, PersistentVolumeClaim: source}})
	}
	return pod
}

// DryRunNextPod creates the next pod of h, from statefulSet and template, as a server dry run.
// It returns an error only if the API server itself could not process the request.
func (e Editor) DryRunNextPod(
	ctx context.Context, h *safety.Host, statefulSet *appsv1.StatefulSet, template *corev1.PodTemplateSpec,
) (safety.Admission, error) {
	pod := BuildNextPod(statefulSet, template)
	options := metav1.CreateOptions{FieldManager: kube.FieldManager, DryRun: []string{metav1.DryRunAll}}
	err := kube.RetryAction(ctx, func(ctx context.Context) error {
		_, err := e.Client.Core.Pods(e.Ref.Namespace).Create(ctx, pod, options)
		return err
	})
	return classifyDryRun(err, h, APIs[e.Ref.Kind].readContainers(&pod.Spec))
}

// classifyDryRun interprets the error of a dry run of a pod with the containers next. Authorization and admission
// both respond with 403, and a webhook chooses its own status code, so only the message distinguishes the cases.
func classifyDryRun(err error, h *safety.Host, next []safety.Container) (safety.Admission, error) {
	if err == nil || apierrors.IsAlreadyExists(err) { // storage reports the name conflict after admission has passed
		return safety.Admission{Outcome: safety.Admitted}, nil
	}
	admission := safety.Admission{Outcome: safety.AdmissionRejected, Message: kube.FormatCause(err)}
	hasText := func(text string) bool { return strings.Contains(admission.Message, text) }
	switch {
	case hasText("denied the request"):
		return admission, nil
	case hasText(`cannot create resource "pods"`), hasText("does not support dry run"):
		admission.Outcome = safety.DryRunUnavailable
	case hasText("failed calling webhook"):
		admission.Outcome = safety.AdmissionFailed
	case !kube.IsFatal(err):
		return safety.Admission{}, err
	case fitsQuotaAfterDelete(admission.Message, h, next):
		admission = safety.Admission{Outcome: safety.Admitted}
	}
	return admission, nil
}

var exceededQuotaPattern = regexp.MustCompile(`exceeded quota: \S+, requested: \S+, used: (\S+), limited: (\S+)`)

// fitsQuotaAfterDelete reports whether message is a ResourceQuota error that deleting the pod of h resolves.
// The used amount includes that pod, so the next one adds only the difference between their containers.
func fitsQuotaAfterDelete(message string, h *safety.Host, next []safety.Container) bool {
	match := exceededQuotaPattern.FindStringSubmatch(message)
	if match == nil || h.Pod == nil || h.Pod.Finished { // a quota does not count a finished pod
		return false
	}
	used, limits := parseQuantities(match[1]), parseQuantities(match[2])
	for name, limit := range limits {
		total := used[name]
		total.Add(sumQuotaUsage(next, name))
		total.Sub(sumQuotaUsage(h.Containers(), name))
		if total.Cmp(limit) > 0 {
			return false
		}
	}
	return len(limits) > 0
}

// parseQuantities parses NAME=QUANTITY,NAME=QUANTITY.
func parseQuantities(list string) map[string]resource.Quantity {
	quantities := make(map[string]resource.Quantity)
	for item := range strings.SplitSeq(list, ",") {
		name, text, _ := strings.Cut(item, "=")
		if quantity, err := resource.ParseQuantity(text); err == nil {
			quantities[name] = quantity
		}
	}
	return quantities
}

// sumQuotaUsage returns what containers declare of a quota's resource, such as "limits.memory" or "cpu".
func sumQuotaUsage(containers []safety.Container, quotaResource string) resource.Quantity {
	name, isLimit := strings.CutPrefix(strings.TrimPrefix(quotaResource, "requests."), "limits.")
	var sum, maxInit resource.Quantity
	for _, c := range containers {
		quantity, isSet := c.Requests[corev1.ResourceName(name)]
		if isLimit || !isSet { // a request defaults to the limit
			quantity = c.Limits[corev1.ResourceName(name)]
		}
		if !c.IsInit {
			sum.Add(quantity)
		} else if quantity.Cmp(maxInit) > 0 {
			maxInit = quantity
		}
	}
	if maxInit.Cmp(sum) > 0 {
		return maxInit
	}
	return sum
}
