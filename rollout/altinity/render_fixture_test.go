package altinity

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// baseStatefulSet is in the shape that the operator generates from baseManifest. REPLICA stands for the index.
const baseStatefulSet = `
metadata:
  name: chi-db-c-0-REPLICA
  labels: &labels
    clickhouse.altinity.com/cluster: c
    clickhouse.altinity.com/shard: "0"
    clickhouse.altinity.com/replica: "REPLICA"
spec:
  volumeClaimTemplates: [{metadata: {name: data}}]
  template:
    metadata: {name: server, labels: *labels}
    spec:
      hostAliases: [{ip: 127.0.0.1, hostnames: [chi-db-c-0-REPLICA]}]
      containers:
      - name: clickhouse
        image: ch:1
        env: [{name: CLICKHOUSE_SKIP_USER_SETUP, value: "1"}]
        ports:
        - {name: tcp, containerPort: 9000}
        - {name: http, containerPort: 8123}
        - {name: interserver, containerPort: 9009}
        livenessProbe:
          {httpGet: {path: /ping, port: http}, initialDelaySeconds: 60, periodSeconds: 3, failureThreshold: 10}
        readinessProbe: {httpGet: {path: /ping, port: http}, initialDelaySeconds: 10, periodSeconds: 3}
        volumeMounts:
        - {name: chi-db-common-configd, mountPath: /etc/clickhouse-server/config.d/}
        - {name: chi-db-common-usersd, mountPath: /etc/clickhouse-server/users.d/}
        - {name: chi-db-deploy-confd-c-0-REPLICA, mountPath: /etc/clickhouse-server/conf.d/}
        - {name: data, mountPath: /var/lib/clickhouse}
      volumes:
      - {name: chi-db-common-configd, configMap: {name: chi-db-common-configd}}
      - {name: chi-db-common-usersd, configMap: {name: chi-db-common-usersd}}
      - {name: chi-db-deploy-confd-c-0-REPLICA, configMap: {name: chi-db-deploy-confd-c-0-REPLICA}}
`

const (
	firstHost, secondHost = "chi-db-c-0-0", "chi-db-c-0-1"
	commonConfigMap       = "chi-db-common-configd"
)

// renderFixture is an installation whose live objects come from baseManifest.
type renderFixture struct {
	*testing.T
	live      LiveObjects
	completed *Resource
	templates []*Resource
	earlier   []*EffectiveSpec
}

func newLiveObjects(replicaCount int) LiveObjects {
	live := LiveObjects{ConfigMaps: []corev1.ConfigMap{{Name: commonConfigMap}, {Name: "chi-db-common-usersd"}}}
	for i := range replicaCount {
		manifest := strings.ReplaceAll(baseStatefulSet, "REPLICA", fmt.Sprint(i))
		live.StatefulSets = append(live.StatefulSets, *parseObject[appsv1.StatefulSet](manifest))
		live.ConfigMaps = append(live.ConfigMaps, corev1.ConfigMap{Name: fmt.Sprint("chi-db-deploy-confd-c-0-", i)})
	}
	return live
}

func newRenderFixture(t *testing.T) *renderFixture {
	return &renderFixture{T: t, live: newLiveObjects(2), completed: newCHI()}
}

// patchTemplates applies a strategic merge patch to the live pod templates at indexes.
func (f *renderFixture) patchTemplates(patch string, indexes ...int) {
	for _, i := range indexes {
		template := &f.live.StatefulSets[i].Spec.Template
		original := must(yaml.YAMLToJSON(must(yaml.Marshal(template))))
		patched := must(strategicpatch.StrategicMergePatch(original, buildDocument(patch), template))
		*template = *parseObject[corev1.PodTemplateSpec](string(patched))
	}
}

// addManager adds an entry of managedFields that owns fields of the pod template, to the StatefulSet at index.
func (f *renderFixture) addManager(index int, manager, fields string) {
	if manager == "operator" {
		fields += `, "f:selector": {}`
	}
	entry := metav1.ManagedFieldsEntry{Manager: manager, FieldsV1: new(metav1.FieldsV1)}
	entry.FieldsV1.SetRawBytes(buildDocument(`{"f:spec": {"f:template": ` + fields + `}}`))
	f.live.StatefulSets[index].ManagedFields = append(f.live.StatefulSets[index].ManagedFields, entry)
}

func (f *renderFixture) newSpec(patches ...string) *EffectiveSpec {
	return NewEffectiveSpec(safety.CHI, newCHI(patches...), f.templates, f.completed)
}

func (f *renderFixture) renderChange(patches ...string) *Change {
	f.Helper()
	change, err := f.newSpec(patches...).RenderChange(f.live, f.earlier)
	assert.NoError(f, err)
	return change
}

func (f *renderFixture) listRefusals(patches ...string) (changes []string) {
	f.Helper()
	_, err := f.newSpec(patches...).RenderChange(f.live, f.earlier)
	refused, isRefused := errors.AsType[*RefusedChangeError](err)
	if !isRefused {
		f.Fatalf("RenderChange(%q) returned %v, expected a RefusedChangeError", patches, err)
	}
	for _, refusal := range refused.Refusals {
		changes = append(changes, refusal.Change)
	}
	return changes
}

// rollChange stores change in the live objects, and records its spec as rolled.
func (f *renderFixture) rollChange(patches ...string) *Change {
	f.Helper()
	change := f.renderChange(patches...)
	for i, statefulSet := range f.live.StatefulSets {
		f.live.StatefulSets[i].Spec.Template = *change.Hosts[statefulSet.Name].Template
	}
	for _, edit := range change.ConfigMaps {
		for key, content := range edit.Data {
			f.setFile(edit.Name, key, content)
		}
	}
	f.earlier = append(f.earlier, f.newSpec(patches...))
	return change
}

func (f *renderFixture) setFile(configMap, key string, content *string) {
	for i, c := range f.live.ConfigMaps {
		if c.Name != configMap {
			continue
		}
		delete(c.Data, key)
		if content != nil {
			f.live.ConfigMaps[i].Data = mergeMaps(map[string]string{key: *content}, c.Data)
		}
	}
}

// assertDifferences compares each difference in the form "EFFECT PATH: FROM > TO (HOST_COUNT)".
func (f *renderFixture) assertDifferences(change *Change, expected ...string) {
	f.Helper()
	var actual []string
	for _, d := range change.Differences {
		actual = append(actual, fmt.Sprintf("%s %s: %s > %s (%d)", d.Effect, d.Path, d.From, d.To, len(d.Hosts)))
	}
	assert.Equal(f, "differences", actual, expected)
}

func formatYAML(value any) string { return string(must(yaml.Marshal(value))) }

// newServerPatch is the patch that gives the server container more fields.
func newServerPatch(fields string) string {
	return newContainersPatch(`{name: clickhouse, image: "ch:1", ` + fields + `}`)
}

// newPodTemplatePatch is the patch that gives the pod template, and its spec, more fields.
func newPodTemplatePatch(fields, specFields string) string {
	if !strings.HasPrefix(specFields, "containers:") {
		specFields = `containers: [{name: clickhouse, image: "ch:1"}], ` + specFields
	}
	return `spec: {templates: {podTemplates: [{name: server, spec: {` +
		specFields + `}, ` + fields + `}]}}`
}

func newConfigurationPatch(fields string) string { return `spec: {configuration: {` + fields + `}}` }
