package altinity

import (
	"fmt"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity/render"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

const imageDifference = "TemplateRestart containers[clickhouse].image: ch:1 > ch:2 (2)"

var imagePatch = newContainersPatch(`{name: clickhouse, image: "ch:2"}`)

func TestUnchangedSpecReproducesTheLiveTemplates(t *testing.T) {
	f := newRenderFixture(t)
	change := f.renderChange()
	f.assertDifferences(change)
	for _, statefulSet := range f.live.StatefulSets {
		assert.Equal(t, "hash", change.Hosts[statefulSet.Name].TemplateHash, render.HashTemplate(&statefulSet.Spec.Template))
	}
}

func TestTemplateChangesAreRenderedAndUndone(t *testing.T) {
	const restart = "TemplateRestart "
	for name, c := range map[string]struct {
		patch    string
		expected []string
	}{
		"image": {imagePatch, []string{imageDifference}},
		"resources": {
			newServerPatch(`resources: {limits: {memory: 2048Mi}}`),
			[]string{restart + "containers[clickhouse].resources.limits.memory:  > 2Gi (2)"},
		},
		"variable with the operator's prefix": {
			newServerPatch(`env: [{name: CLICKHOUSE_WATCHDOG_ENABLE, value: "0"}]`),
			[]string{restart + "containers[clickhouse].env[CLICKHOUSE_WATCHDOG_ENABLE]:  > 0 (2)"},
		},
		"command": {
			newServerPatch(`command: [run]`),
			[]string{
				restart + "containers[clickhouse].command:  > (hidden) (2)",
				restart + "containers[clickhouse].env[CLICKHOUSE_SKIP_USER_SETUP]: 1 >  (2)",
			},
		},
		"probe": {
			newServerPatch(`readinessProbe: {httpGet: {path: /ping, port: http}, periodSeconds: 3}`),
			[]string{restart + "containers[clickhouse].readinessProbe.initialDelaySeconds: 10 >  (2)"},
		},
		"sidecar": {
			newContainersPatch(`{name: clickhouse, image: "ch:1"}, {name: backup, image: "b:1"}`),
			[]string{restart + "containers[backup]:  > b:1 (2)"},
		},
		"server container with another name": {
			newContainersPatch(`{name: db, image: "ch:1"}`),
			[]string{restart + "containers[clickhouse]: ch:1 >  (2)", restart + "containers[db]:  > ch:1 (2)"},
		},
		"grace period": {
			newPodTemplatePatch(``, `terminationGracePeriodSeconds: 90`),
			[]string{restart + "terminationGracePeriodSeconds: 30 > 90 (2)"},
		},
		"label with a macro": {
			newPodTemplatePatch(`metadata: {labels: {at: "{cluster}-{replicaIndex}"}}`, ``),
			[]string{restart + "metadata.labels.at:  > c-0 (1)", restart + "metadata.labels.at:  > c-1 (1)"},
		},
		"field that the operator drops": {newPodTemplatePatch(``, `hostnameOverride: x`), nil},
		"template for one host": {
			`spec: {configuration: {clusters: [{name: c, layout: {shards: [{replicas: [
			  {}, {templates: {podTemplate: none}}]}]}}]}}`,
			[]string{
				restart + "containers[clickhouse].image: ch:1 > clickhouse/clickhouse-server:latest (1)",
				restart + "containers[clickhouse].imagePullPolicy: IfNotPresent > Always (1)",
				restart + "metadata.name: server > chi-db-c-0-1 (1)",
			},
		},
		"template listed twice": {
			`spec: {templates: {podTemplates: [
			  {name: server, spec: {containers: [{name: clickhouse, image: "ch:1", env: [{name: A, value: a}]}]}},
			  {name: server, spec: {containers: [{name: clickhouse, image: "ch:2", env: [{name: B, value: b}]}]}}]}}`,
			[]string{
				restart + "containers[clickhouse].env[A]:  > a (2)",
				restart + "containers[clickhouse].env[B]:  > b (2)",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newRenderFixture(t)
			original := f.renderChange()
			f.assertDifferences(f.rollChange(c.patch), c.expected...)
			f.assertDifferences(f.renderChange(c.patch))
			assert.Equal(t, "hosts after an undo", f.renderChange().Hosts, original.Hosts)
		})
	}
}

func TestOperatorAdditionsFollowTheDeclaredFields(t *testing.T) {
	pod := newRenderFixture(t).renderChange(newContainersPatch(
		`{name: clickhouse, image: "ch:1", env: [{name: TZ}]}, {name: backup, image: "b:1", volumeMounts: [
		  {name: data, mountPath: /data}]}`)).Hosts[secondHost].Template.Spec
	assert.Equal(t, "variables", formatYAML(pod.Containers[0].Env),
		"- name: TZ\n- name: CLICKHOUSE_SKIP_USER_SETUP\n  value: \"1\"\n")
	var mounts []string
	for _, mount := range pod.Containers[1].VolumeMounts {
		mounts = append(mounts, mount.Name)
	}
	assert.Equal(t, "mounts of the sidecar", mounts,
		[]string{"data", commonConfigMap, "chi-db-common-usersd", "chi-db-deploy-confd-c-0-1"})
}

func TestZoneAndDistributionBecomeAffinity(t *testing.T) {
	patch := newPodTemplatePatch(`zone: {values: [a]}, podDistribution: [{type: ShardAntiAffinity}]`, ``)
	template := newRenderFixture(t).renderChange(patch).Hosts[firstHost].Template
	assert.Equal(t, "affinity", formatYAML(template.Spec.Affinity),
		`nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
    - matchExpressions:
      - key: topology.kubernetes.io/zone
        operator: In
        values:
        - a
podAntiAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
  - labelSelector:
      matchLabels:
        clickhouse.altinity.com/chi: db
        clickhouse.altinity.com/cluster: c
        clickhouse.altinity.com/namespace: ns
        clickhouse.altinity.com/shard: "0"
    topologyKey: kubernetes.io/hostname
`)
}

func TestInstallationTemplateIsRendered(t *testing.T) {
	f := newRenderFixture(t)
	f.templates = []*Resource{newCHITemplate("pinned", `spec: {templating: {policy: auto}}`, imagePatch)}
	f.assertDifferences(f.renderChange(), imageDifference)

	change, err := f.newSpec().WithResource(newCHI(newServerPatch(`tty: true`))).RenderChange(f.live, nil)
	assert.NoError(t, err)
	f.assertDifferences(change, imageDifference, "TemplateRestart containers[clickhouse].tty:  > true (2)")
}

func TestValuesOfAnotherOperatorVersionOrConfigurationAreKept(t *testing.T) {
	f := newRenderFixture(t)
	f.patchTemplates(`
metadata: {labels: {clickhouse.altinity.com/chiScopeIndex: "7"}}
spec:
  terminationGracePeriodSeconds: 300
  containers:
  - name: clickhouse
    livenessProbe: {failureThreshold: 99}
    env: [{name: CLICKHOUSE_SKIP_USER_SETUP, $patch: delete}, {name: CLICKHOUSE_FUTURE, value: x}]`, 0, 1)
	// The operator's configuration excludes this label, so it is on no StatefulSet.
	f.completed = newCHI(`metadata: {labels: {chart: v1}}`)
	f.assertDifferences(f.renderChange(`metadata: {labels: {chart: v2}}`, newServerPatch(`env: [{name: TZ, value: UTC}]`)),
		"TemplateRestart containers[clickhouse].env[TZ]:  > UTC (2)")
}

func TestHostsOnDifferentSpecsAndImagesAreExplained(t *testing.T) {
	f := newRenderFixture(t)
	patch := newContainersPatch(`{name: clickhouse, image: "ch:2", tty: true}`)
	f.live.StatefulSets[0].Spec.Template = *f.renderChange(patch).Hosts[firstHost].Template
	f.patchTemplates(`spec: {containers: [{name: clickhouse, image: "ch:0"}]}`, 1)
	f.assertDifferences(f.renderChange(patch),
		"TemplateRestart containers[clickhouse].image: ch:0 > ch:2 (1)",
		"TemplateRestart containers[clickhouse].tty:  > true (1)")
}

func TestImageThatAWebhookRewroteIsNoDifference(t *testing.T) {
	f := newRenderFixture(t)
	f.patchTemplates(`spec: {containers: [{name: clickhouse, image: "mirror.example/ch:1@sha256:00"}]}`, 0, 1)
	f.assertDifferences(f.renderChange())
	f.assertDifferences(f.renderChange(newContainersPatch(`{name: clickhouse, image: "other.example/ch:1"}`)),
		"TemplateRestart containers[clickhouse].image: mirror.example/ch:1@sha256:00 > other.example/ch:1 (2)")
}

func TestFieldThatAWebhookAddedIsKept(t *testing.T) {
	f := newRenderFixture(t)
	f.patchTemplates(`spec: {imagePullSecrets: [{name: mirror}], securityContext: {runAsNonRoot: true}}`, 0)
	f.addManager(0, "operator", `{"f:spec": {"f:securityContext": {}}}`)
	f.assertDifferences(f.renderChange(newServerPatch(`tty: true`)),
		"TemplateRestart containers[clickhouse].tty:  > true (2)")
}

func TestUnexplainedTemplateAllowsOnlyImagesAndOnlyIfAllHostsAgree(t *testing.T) {
	const patch = `spec: {priorityClassName: high}`
	expected := []string{"no known spec explains the StatefulSet's priorityClassName"}
	f := newRenderFixture(t)
	f.patchTemplates(patch, 0)
	assert.Equal(t, "refusals for one host", f.listRefusals(imagePatch), expected)

	f.patchTemplates(patch, 1)
	assert.Equal(t, "refusals for another field", f.listRefusals(newServerPatch(`tty: true`)), expected)
	change := f.renderChange(imagePatch)
	f.assertDifferences(change, imageDifference)
	assert.Equal(t, "priorityClassName", change.Hosts[firstHost].Template.Spec.PriorityClassName, "high")
}

func TestThirdPartyEditIsShownAndDropped(t *testing.T) {
	f := newRenderFixture(t)
	expected := f.renderChange().Hosts
	f.patchTemplates(`spec: {containers: [
	  {name: clickhouse, env: [{name: CLICKHOUSE_X, value: "1"}], livenessProbe: {timeoutSeconds: 9}}]}`, 0)
	f.addManager(0, "Reloader", `{"f:spec": {"f:containers": {'k:{"name":"clickhouse"}': {
	  "f:env": {'k:{"name":"CLICKHOUSE_X"}': {}}, "f:livenessProbe": {"f:timeoutSeconds": {}}}}}}`)
	change := f.renderChange()
	f.assertDifferences(change,
		"DroppedEdit containers[clickhouse].env[CLICKHOUSE_X]: 1 >  (1)",
		"DroppedEdit containers[clickhouse].livenessProbe.timeoutSeconds: 9 > 1 (1)")
	assert.Equal(t, "manager", change.Differences[0].Manager, "Reloader")
	assert.Equal(t, "hosts", change.Hosts, expected)
}

func TestKubectlAnnotationIsKept(t *testing.T) {
	f := newRenderFixture(t)
	f.patchTemplates(`metadata: {annotations: {kubectl.kubernetes.io/restartedAt: today}}`, 0)
	f.addManager(0, "kubectl-rollout", `{"f:metadata": {"f:annotations": {"f:kubectl.kubernetes.io/restartedAt": {}}}}`)
	f.assertDifferences(f.renderChange())
	f.assertDifferences(f.renderChange(newPodTemplatePatch(`metadata: {annotations: {a: b}}`, ``)),
		"TemplateRestart metadata.annotations.a:  > b (2)")
}

func TestRefusedChangesAreNamed(t *testing.T) {
	const renamed = "a host, StatefulSet or Service is renamed"
	newClusterPatch := func(fields string) string {
		return newConfigurationPatch(`clusters: [{name: c, layout: {replicasCount: 2}, ` + fields + `}]`)
	}
	for patch, expected := range map[string]string{
		newConfigurationPatch(`clusters: [{name: c, layout: {replicasCount: 3}}]`):                      "hosts added",
		newConfigurationPatch(`clusters: [{name: c}]`):                                                  "hosts removed",
		newConfigurationPatch(`clusters: [{name: c, layout: {shards: [{replicas: [{name: a}, {}]}]}}]`): renamed,

		newPodTemplatePatch(`generateName: "db-{host}"`, ``):     renamed,
		newPodTemplatePatch(``, `hostNetwork: true`):             "ports changed",
		newConfigurationPatch(`settings: {http_port: 80}`):       "ports changed",
		newConfigurationPatch(`zookeeper: {nodes: [{host: z}]}`): "zookeeper added or removed",

		newClusterPatch(`secure: "yes"`):      "TLS changed (secure or insecure)",
		newClusterPatch(`secret: {value: x}`): "the cluster's secret changed",
		newClusterPatch(`future: 1`): "spec.configuration.clusters[c].future changed, " +
			"and this version of the plugin does not know its effect",

		`spec: {stop: "yes"}`:                    "spec.stop changed",
		`spec: {troubleshoot: "yes"}`:            "spec.troubleshoot changed",
		`spec: {namespaceDomainPattern: "%s.x"}`: "spec.namespaceDomainPattern changed",
		`metadata: {labels: {chart: v2}}`:        "label chart changed",
		`metadata: {annotations: {team: data}}`:  "annotation team changed",
		`status: {usedTemplates: [{name: t}]}`:   "ClickHouseInstallationTemplate t is unreadable",

		`spec: {templates: {volumeClaimTemplates: [{name: data, spec: {volumeName: v}}]}}`: "volume claim template " +
			"data changed",
		`spec: {defaults: {storageManagement: {provisioner: Operator}}}`: "the mounted volume claim templates " +
			"changed from [data (StatefulSet)] to [data (Operator)]",
		newConfigurationPatch(`users: {u/password: {valueFrom: {secretKeyRef: {name: s, key: k}}}}`): "a user's value " +
			"now comes from a Secret (u_password)",
	} {
		assert.Equal(t, patch, newRenderFixture(t).listRefusals(patch), []string{expected})
	}
}

func TestRefusalListsEveryChangeWithItsHostsAndFix(t *testing.T) {
	f := newRenderFixture(t)
	_, err := f.newSpec(`metadata: {labels: {chart: v2}}`, `spec: {stop: "yes"}`).RenderChange(f.live, nil)
	assert.ErrorContains(t, err, "label chart changed (chi-db-c-0-0, chi-db-c-0-1): ", "label.exclude",
		"spec.stop changed: apply this in an edit of its own")

	_, err = NewEffectiveSpec(safety.CHI, newCHI(), nil, nil).RenderChange(f.live, nil)
	assert.ErrorContains(t, err, "no completed reconcile")
}

func TestLabelOfTheResourceIsRolledWithoutClaimTemplates(t *testing.T) {
	f := newRenderFixture(t)
	for i := range f.live.StatefulSets {
		f.live.StatefulSets[i].Spec.VolumeClaimTemplates = nil
	}
	f.assertDifferences(f.renderChange(`metadata: {labels: {chart: v2}}`),
		"TemplateRestart metadata.labels.chart:  > v2 (2)")
}

func TestFieldsThatAffectNoPodAreLeftToTheOperator(t *testing.T) {
	f := newRenderFixture(t)
	f.completed = newCHI(`spec: {taskID: kubectl-clickhouse-suppression/1/a, troubleshoot: "True", suspend: "False",
	  reconcile: {policy: Wait, configMapPropagationTimeout: 10}}`)
	f.assertDifferences(f.renderChange(`spec: {taskID: a, suspend: "no", reconciling: {policy: wait}}`))
	f.assertDifferences(f.renderChange(`spec: {taskID: b, templates: {serviceTemplates: [{name: s}]},
	  configuration: {clusters: [{name: c, pdbMaxUnavailable: 2, layout: {replicasCount: 2}}]}}`),
		"LeftToOperator configuration.clusters[c].pdbMaxUnavailable:  > 2 (0)",
		"LeftToOperator taskID: a > b (0)",
		"LeftToOperator templates.serviceTemplates[s]:  > (set) (0)")
}

func newReplicaCountPatch(count int) string {
	return newConfigurationPatch(fmt.Sprintf(`clusters: [{name: c, layout: {replicasCount: %d}}]`, count))
}

func TestValuesThatVaryByHostAreOneDifference(t *testing.T) {
	layout := newReplicaCountPatch(maxVariants + 1)
	f := &renderFixture{T: t, live: newLiveObjects(maxVariants + 1), completed: newCHI(layout)}
	f.assertDifferences(f.renderChange(layout, newPodTemplatePatch(`metadata: {labels: {at: "{host}"}}`, ``)),
		"TemplateRestart metadata.labels.at:  > (varies by host) (5)")
}

func BenchmarkRenderChangeOf387Hosts(b *testing.B) {
	const hostCount = 387
	live, layout := newLiveObjects(hostCount), newReplicaCountPatch(hostCount)
	desired := newCHI(layout, newConfigurationPatch(`settings: {mark_cache_size: 1}`),
		newContainersPatch(`{name: clickhouse, image: "ch:2", env: [{name: TZ}]}, {name: backup, image: "b:1"}`))
	es := NewEffectiveSpec(safety.CHI, desired, nil, newCHI(layout))
	b.ReportAllocs()
	for b.Loop() {
		change, err := es.RenderChange(live, nil)
		assert.NoError(b, err)
		assert.Equal(b, "host count", len(change.Hosts), hostCount)
	}
}
