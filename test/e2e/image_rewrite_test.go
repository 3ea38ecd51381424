package e2e

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/e2e/fixture"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
)

const mirrorPrefix = "mirror.test/"

// serveImageRewrite is a mutating webhook that moves the upgraded image of a StatefulSet to a mirror.
func serveImageRewrite(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	var sts appsv1.StatefulSet
	if json.NewDecoder(r.Body).Decode(&review) != nil || json.Unmarshal(review.Request.Object.Raw, &sts) != nil {
		http.Error(w, "invalid AdmissionReview", http.StatusBadRequest)
		return
	}
	review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	if image := sts.Spec.Template.Spec.Containers[0].Image; image == fixture.UpgradedImage {
		const patch = `[{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": %q}]`
		review.Response.Patch = fmt.Appendf(nil, patch, mirrorPrefix+image)
		review.Response.PatchType = new(admissionv1.PatchTypeJSONPatch)
	}
	_ = json.NewEncoder(w).Encode(review)
}

func installImageRewrite(t *testing.T, f *fixture.Fixture) {
	server := httptest.NewTLSServer(http.HandlerFunc(serveImageRewrite))
	t.Cleanup(server.Close)
	configurations := f.Client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	_, err := configurations.Create(t.Context(), &registrationv1.MutatingWebhookConfiguration{
		Name: f.Namespace,
		Webhooks: []registrationv1.MutatingWebhook{{
			Name: "images.mirror.test", AdmissionReviewVersions: []string{"v1"},
			SideEffects:       new(registrationv1.SideEffectClassNone),
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"kubernetes.io/metadata.name": f.Namespace}},
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Update},
				APIGroups:  []string{"apps"}, APIVersions: []string{"v1"}, Resources: []string{"statefulsets"},
			}},
		}},
	}, metav1.CreateOptions{})
	assert.NoError(t, err)
	t.Cleanup(func() { _ = configurations.Delete(context.Background(), f.Namespace, metav1.DeleteOptions{}) })

	const format = `[{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": %q}]`
	f.WaitUntil("the webhook to take effect", func() bool {
		sts, err := f.Client.AppsV1().StatefulSets(f.Namespace).Patch(t.Context(), f.Host(0, 0), types.JSONPatchType,
			fmt.Appendf(nil, format, fixture.UpgradedImage), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		assert.NoError(t, err)
		return strings.HasPrefix(sts.Spec.Template.Spec.Containers[0].Image, mirrorPrefix)
	})
}

func TestImageThatAWebhookRewritesIsRolled(t *testing.T) {
	t.Parallel()
	f := fixture.New(t, operator.NewCHI("events", 1, 2))
	installImageRewrite(t, f)
	f.NewUpgradeCommand().ExpectExitCode(0)
	f.AssertRunningImage(mirrorPrefix+fixture.UpgradedImage, f.Hosts()...)
	f.AssertOperatorResumed()
	f.AssertRestarted(f.Hosts()...)
	assert.Contains(t, f.NewUpgradeCommand().ExpectExitCode(0).Output, "Nothing to do")
}
