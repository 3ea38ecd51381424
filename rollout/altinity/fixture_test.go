package altinity

import (
	"fmt"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// baseManifest is a completed installation of two replicas.
const baseManifest = `
kind: ClickHouseInstallation
metadata: {name: db, namespace: ns, generation: 1}
status: {status: Completed}
spec:
  defaults: {templates: {podTemplate: server, dataVolumeClaimTemplate: data}}
  configuration: {clusters: [{name: c, layout: {replicasCount: 2}}]}
  templates:
    podTemplates: [{name: server, spec: {containers: [{name: clickhouse, image: "ch:1"}]}}]
    volumeClaimTemplates: [{name: data, spec: {resources: {requests: {storage: 1Gi}}}}]
`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// buildDocument applies YAML merge patches to first, and returns JSON.
func buildDocument(first string, patches ...string) []byte {
	data := must(yaml.YAMLToJSON([]byte(first)))
	for _, patch := range patches {
		if patch != "" {
			data = must(jsonpatch.MergePatch(data, must(yaml.YAMLToJSON([]byte(patch)))))
		}
	}
	return data
}

func decodeJSON(data []byte) *Resource {
	var object unstructured.Unstructured
	if err := object.UnmarshalJSON(data); err != nil {
		panic(err)
	}
	return DecodeResource(&object)
}

func newCHI(patches ...string) *Resource { return decodeJSON(buildDocument(baseManifest, patches...)) }

func newCHITemplate(name string, patches ...string) *Resource {
	manifest := `{kind: ClickHouseInstallationTemplate, metadata: {namespace: ns, name: ` + name + `}}`
	return decodeJSON(buildDocument(manifest, patches...))
}

func newCHISpec(r *Resource, templates ...*Resource) *EffectiveSpec {
	return NewEffectiveSpec(safety.CHI, r, templates, newCHI())
}

// newContainersPatch is the patch that gives the template "server" these containers.
func newContainersPatch(containers string) string {
	return `spec: {templates: {podTemplates: [{name: server, spec: {containers: [` + containers + `]}}]}}`
}

func parseObject[T any](text string, patches ...string) *T {
	object := new(T)
	if err := yaml.UnmarshalStrict(buildDocument(text, patches...), object); err != nil {
		panic(err)
	}
	return object
}

func assertFormatted(t *testing.T, name string, actual any, expected string) {
	t.Helper()
	assert.Equal(t, name, fmt.Sprint(actual), expected)
}
