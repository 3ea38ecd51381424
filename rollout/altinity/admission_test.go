package altinity

import (
	"errors"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestDryRunErrorsAreClassified(t *testing.T) {
	pods := corev1.Resource("pods")
	newContainers := func(memory string) []safety.Container {
		return []safety.Container{{Limits: corev1.ResourceList{"memory": resource.MustParse(memory)}}}
	}
	newForbidden := func(message string) error { return apierrors.NewForbidden(pods, "a-0", errors.New(message)) }
	newInternal := func(message string) error { return apierrors.NewInternalError(errors.New(message)) }
	newQuotaError := func(used string) error {
		return newForbidden("exceeded quota: q, requested: limits.memory=2Gi,pods=1, used: limits.memory=" + used +
			",pods=2, limited: limits.memory=5Gi,pods=2")
	}
	h := &safety.Host{Pod: new(safety.Pod), StatefulSet: &safety.StatefulSet{Containers: newContainers("2Gi")}}
	for name, c := range map[string]struct {
		err        error
		nextMemory string
		expected   safety.AdmissionOutcome
	}{
		"name in use":    {apierrors.NewAlreadyExists(pods, "a-0"), "2Gi", safety.Admitted},
		"PodSecurity":    {newForbidden("violates PodSecurity"), "2Gi", safety.AdmissionRejected},
		"RBAC":           {newForbidden(`User "u" cannot create resource "pods"`), "2Gi", safety.DryRunUnavailable},
		"side effects":   {apierrors.NewBadRequest("webhook does not support dry run"), "2Gi", safety.DryRunUnavailable},
		"webhook down":   {newInternal("failed calling webhook"), "2Gi", safety.AdmissionFailed},
		"denied as 500":  {newInternal(`admission webhook "w" denied the request`), "2Gi", safety.AdmissionRejected},
		"quota full":     {newQuotaError("5Gi"), "2Gi", safety.Admitted},
		"quota lowered":  {newQuotaError("6Gi"), "2Gi", safety.AdmissionRejected},
		"growth fits":    {newQuotaError("4Gi"), "3Gi", safety.Admitted},
		"growth exceeds": {newQuotaError("4Gi"), "4Gi", safety.AdmissionRejected},
	} {
		admission, err := classifyDryRun(c.err, h, newContainers(c.nextMemory))
		assert.NoError(t, err)
		assert.Equal(t, name, admission.Outcome, c.expected)
	}
	outage := apierrors.NewServiceUnavailable("etcd is down")
	_, err := classifyDryRun(outage, h, nil)
	assert.ErrorIs(t, err, outage)
}

func TestNextPodHasTheNewTemplateAndTheClaimsOfItsStatefulSet(t *testing.T) {
	statefulSet := &appsv1.StatefulSet{Name: "a"}
	statefulSet.Spec.Template.Spec.Containers = []corev1.Container{{Name: "clickhouse", Image: "old"}}
	statefulSet.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{Name: "data"}}
	template := withContainers(&statefulSet.Spec.Template, []safety.Container{{Name: "clickhouse", Image: "new"}})
	pod := BuildNextPod(statefulSet, template)
	assert.Equal(t, "name", pod.Name, "a-0")
	assert.Equal(t, "image", pod.Spec.Containers[0].Image, "new")
	assert.Equal(t, "claim", pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName, "data-a-0")
	assert.Equal(t, "image of the StatefulSet", statefulSet.Spec.Template.Spec.Containers[0].Image, "old")
}
