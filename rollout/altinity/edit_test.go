package altinity

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

type patchFunc func(*EffectiveSpec) ([]kube.PatchOperation, *EffectiveSpec, error)

func setNewImage(es *EffectiveSpec) ([]kube.PatchOperation, *EffectiveSpec, error) {
	return es.BuildImagePatch("ch:2")
}

// applyPatch returns what the API server would hold after the patch from BuildPatch.
func applyPatch(t *testing.T, before []byte, buildPatch patchFunc) *EffectiveSpec {
	t.Helper()
	es := newCHISpec(decodeJSON(before))
	ops, predicted, err := buildPatch(es)
	if err != nil {
		t.Fatal(err)
	}
	after := newCHISpec(decodeJSON(must(must(jsonpatch.DecodePatch(must(json.Marshal(ops)))).Apply(before))))
	for name, containers := range after.DesiredContainers() {
		assertFormatted(t, "differences from the predicted spec",
			safety.DiffContainers(predicted.DesiredContainers()[name], containers), "[]")
	}
	return after
}

func TestImageIsWrittenToTheServerOfEveryTemplateInUse(t *testing.T) {
	before := buildDocument(baseManifest, `
spec:
  configuration: {clusters: [{name: a}, {name: b, templates: {podTemplate: second}}]}
  templates:
    podTemplates:
      - {name: unused, spec: {containers: [{name: clickhouse, image: "ch:1"}]}}
      - {name: server, spec: {containers: [{name: backup, image: "b:1"}, {name: clickhouse, image: "ch:1"}]}}
      - {name: second, spec: {containers: [{name: db, image: ch}], initContainers: [{name: chown, image: "ch:1"}]}}`)
	after := applyPatch(t, before, setNewImage)
	for template, expected := range map[string]string{
		"unused": "[ch:1 IfNotPresent]",
		"server": "[b:1 IfNotPresent ch:2 IfNotPresent]",
		"second": "[ch:2 IfNotPresent ch:1 IfNotPresent]",
	} {
		var actual []string
		for _, c := range after.DesiredContainers()[template] {
			actual = append(actual, c.Image, string(c.PullPolicy))
		}
		assertFormatted(t, template, actual, expected)
	}
}

func TestImageReachesEveryHostOfAnOrdinaryManifest(t *testing.T) {
	for name, patch := range map[string]string{
		"no templates at all":     `spec: {defaults: null, templates: null}`,
		"an unused template":      `spec: {defaults: null}`,
		"a name with no template": `spec: {defaults: {templates: {podTemplate: typo}}}`,
		"no container":            newContainersPatch(``),
		"no pod spec":             `spec: {templates: {podTemplates: [{name: server, zone: {values: [a]}}]}}`,
		"no image":                newContainersPatch(`{name: clickhouse}`),
		"another container name":  newContainersPatch(`{name: db, image: "ch:1"}`),
		"listed twice": `spec: {templates: {podTemplates: [{name: server, spec: {containers: [{name: db, image: "ch:1"}]}},
  {name: server, spec: {containers: [{name: db, image: "ch:0"}]}}]}}`,
		"one host has its own": `spec: {defaults: null, configuration: {clusters: [
  {name: c, layout: {replicas: [{templates: {podTemplate: server}}, {name: b}]}}]}}`,
	} {
		after := applyPatch(t, buildDocument(baseManifest, patch), setNewImage)
		for _, host := range after.hosts {
			assert.Equal(t, name, safety.GetServerImage(after.DesiredContainers()[host.Templates.Pod]), "ch:2")
		}
	}
}

func TestUndoTemplatesRevertImagesAndResources(t *testing.T) {
	before := buildDocument(baseManifest,
		newContainersPatch(`{name: clickhouse, image: "ch:2", resources: {limits: {cpu: 2}}}`))
	after := applyPatch(t, before, func(es *EffectiveSpec) ([]kube.PatchOperation, *EffectiveSpec, error) {
		return es.BuildPatch(es.UndoTemplates())
	})
	assertFormatted(t, "differences",
		safety.DiffContainers(after.DesiredContainers()["server"], newCHISpec(newCHI()).DesiredContainers()["server"]), "[]")
}

func TestImageChangeFailsIfThePatchWouldHaveNoEffect(t *testing.T) {
	pinned := newCHITemplate("pinned", newContainersPatch(`{name: clickhouse, image: "ch:1"}`))
	for _, c := range []struct{ patch, expected string }{
		{`spec: {useTemplates: [{name: pinned}]}`, "ClickHouseInstallationTemplate ns/pinned, which wins"},
		{`spec: {useTemplates: [{name: pinned}], templates: null}`, "ClickHouseInstallationTemplate ns/pinned, which wins"},
		{`metadata: {annotations: {argocd.argoproj.io/tracking-id: x}}`, "Argo CD owns chi/db"},
		{`metadata: {labels: {helm.toolkit.fluxcd.io/name: x}}`, "Flux owns chi/db"},
		{`metadata: {annotations: {meta.helm.sh/release-name: x}}`, "Helm owns chi/db"},
		{`metadata: {managedFields: [{manager: helm}]}`, "Helm owns chi/db"},
		{`metadata: {managedFields: [{manager: kustomize-controller}]}`, "Flux owns chi/db"},
	} {
		es := newCHISpec(newCHI(c.patch), pinned)
		_, _, err := setNewImage(es)
		assert.ErrorContains(t, err, c.expected)
	}
}

func TestCheckImageRequiresAServerImageReference(t *testing.T) {
	for image, expected := range map[string]string{
		"clickhouse/clickhouse-server:25.8":         "<nil>",
		"registry.test:5000/db/ch:25.8.4.13-alpine": "<nil>",
		"ch@sha256:" + strings.Repeat("0", 64):      "<nil>",
		"25.8":                                      "only a tag",
		"latest":                                    "only a tag",
		"ch: 25.8":                                  "not an image",
		"https://registry.test/ch":                  "not an image",
		"clickhouse/clickhouse-keeper:25.8":         "Keeper's image",
	} {
		t.Run(image, func(t *testing.T) { assert.Contains(t, fmt.Sprint(CheckImage(safety.CHI, image)), expected) })
	}
}
