package render

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func parseYAML[T any](t testing.TB, text string) *T {
	t.Helper()
	value := new(T)
	assert.NoError(t, yaml.UnmarshalStrict([]byte(text), value))
	return value
}

func TestHashIgnoresDefaultsAndTheSpellingOfQuantities(t *testing.T) {
	declared := parseYAML[corev1.PodTemplateSpec](t, `spec: {serviceAccountName: a, volumes: [{name: v}],
	  containers: [{name: c, image: c, resources: {limits: {cpu: "0.0101", memory: 2048Mi}}}]}`)
	stored := parseYAML[corev1.PodTemplateSpec](t, `spec: {serviceAccountName: a, serviceAccount: a,
	  dnsPolicy: ClusterFirst, volumes: [{name: v, emptyDir: {}}],
	  containers: [{name: c, image: c, imagePullPolicy: Always, resources: {limits: {cpu: 11m, memory: 2Gi}}}]}`)
	original := declared.DeepCopy()
	assert.Equal(t, "hash", HashTemplate(declared), HashTemplate(stored))
	assert.Equal(t, "argument", declared, original)

	stored.Spec.Containers[0].ImagePullPolicy = corev1.PullIfNotPresent
	assert.Equal(t, "equal hashes for another policy", HashTemplate(declared) == HashTemplate(stored), false)
}

func TestMacrosExpandToTruncatedNamesAndIndexes(t *testing.T) {
	address := Address{
		Kind: safety.CHK, Installation: "db", Cluster: "a-long-cluster-name", Host: "h", IndexInCluster: 4, CycleSize: 2,
	}
	assert.Equal(t, "text", address.ExpandMacros("{chk} {chi} {cluster} {clusterScopeCycleIndex} "+
		"{clusterScopeCycleHeadPointsToPreviousCycleTail} {uuid}"), "db {chi} a-long-cluster 2 3 {uuid}")
	assert.Equal(t, "ConfigMap", address.HostConfigMapName(), "chk-db-deploy-confd-a-long-cluster-h")
}

func TestLongEnvNameIsTruncatedAndStaysDistinct(t *testing.T) {
	key := strings.Repeat("a", 60)
	assert.Matches(t, formatEnvName(SettingsEnvPrefix, key), `^CONFIGURATION_SETTINGS_A{40}_[0-9A-F]{32}$`)
	assert.NotContains(t, formatEnvName(SettingsEnvPrefix, key+"b"), formatEnvName(SettingsEnvPrefix, key))
}

func TestGeneratedFilesAreComparedByMeaning(t *testing.T) {
	file := Settings{"a/b": {Values: []string{"x y", "_removed_"}}}.GenerateFile(FileFormat{})
	const older = "<yandex>\n <a>\n  <b>x y</b>\n  <b remove=\"1\"></b>\n </a>\n</yandex>"
	assert.Equal(t, "another root and indentation", IsSameGeneratedFile(file, older), true)
	assert.Equal(t, "another value", IsSameGeneratedFile(file, strings.Replace(older, "x y", "xy", 1)), false)
}

func TestStockRestartPolicy(t *testing.T) {
	for path, expected := range map[string]bool{
		"settings/mark_cache_size": true, "settings/logger/level": false, "settings/max_table_size_to_drop": false,
		"files/a.xml": true, "files/conf.d/a.xml": true, "files/config.d/a_dict.xml": false, "files/a.crt": false,
		"profiles/default/max_threads_for_server": true, "profiles/other/max_threads_for_server": false,
	} {
		section, key, _ := strings.Cut(path, "/")
		assert.Equal(t, path, RequiresRestart(section, key), expected)
	}
}

// keeperStatefulSet has no readiness probe, as with operator 0.25.4, and a server container with another name.
const keeperStatefulSet = `
spec:
  template:
    metadata: {name: k}
    spec:
      hostAliases: [{ip: 127.0.0.1, hostnames: [host]}]
      containers:
      - name: server
        image: k:1
        env: [{name: CLICKHOUSE_DATA_DIR, value: /data}]
        livenessProbe: {exec: {command: [older]}}
        volumeMounts:
        - {name: chk-db-common-configd, mountPath: /etc/clickhouse-keeper/config.d/}
        - {name: chk-db-common-usersd, mountPath: /etc/clickhouse-keeper/users.d/}
        - {name: chk-db-deploy-confd-c-h, mountPath: /etc/clickhouse-keeper/conf.d/}
      volumes:
      - {name: chk-db-common-configd, configMap: {name: chk-db-common-configd}}
      - {name: chk-db-common-usersd, configMap: {name: chk-db-common-usersd}}
      - {name: chk-db-deploy-confd-c-h, configMap: {name: chk-db-deploy-confd-c-h}}
`

func TestKeeperOfAnOlderOperatorKeepsItsOwnDefaults(t *testing.T) {
	newHost := func(containers string) *Host {
		return &Host{
			Address: Address{Kind: safety.CHK, Installation: "db", Cluster: "c", Host: "h"}, ServiceName: "host",
			Template: parseYAML[PodTemplate](t, `{name: k, spec: {containers: [`+containers+`]}}`),
			Env:      []corev1.EnvVar{DataDirectoryEnv},
		}
	}
	explanation := Explain(parseYAML[appsv1.StatefulSet](t, keeperStatefulSet),
		[]*Host{newHost(`{name: server, image: "k:1"}`)}, nil)
	assert.Empty(t, "unexplained paths", explanation.ListUnexplainedPaths())

	result := explanation.Render(newHost(`{name: server, image: "k:1"}, {name: exporter, image: "e:1"}`))
	assert.Equal(t, "differences", result.Differences, []TemplateDifference{{Path: "containers[exporter]", To: "e:1"}})
	assert.Equal(t, "mount path", result.Template.Spec.Containers[1].VolumeMounts[0].MountPath,
		"/etc/clickhouse-keeper/config.d/")
}

func BenchmarkHashTemplate(b *testing.B) {
	template := &parseYAML[appsv1.StatefulSet](b, keeperStatefulSet).Spec.Template
	for b.Loop() {
		HashTemplate(template)
	}
}
