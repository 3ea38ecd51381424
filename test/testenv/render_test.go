package testenv_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity/render"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/oracle"
)

// anyChangePatch has fields that the API server defaults. Its argument is the name of the server container.
const anyChangePatch = `spec:
  suspend: "yes"
  configuration: {settings: {a/b: 0.5, c: [1, 2]}, files: {extra.xml: <clickhouse/>}}
  templates:
    podTemplates:
    - name: server
      spec:
        serviceAccountName: default
        volumes:
        - {name: empty}
        - {name: node, hostPath: {path: /tmp}}
        - {name: info, downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}}
        - {name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}
        containers:
        - name: %s
          image: clickhouse/clickhouse-server:25.3
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          resources: {requests: {cpu: "0.0101", memory: 2048Ki}}
          lifecycle: {preStop: {httpGet: {port: 1}}}
        - {name: backup, image: backup, ports: [{containerPort: 7171}], livenessProbe: {grpc: {port: 7171}}}`

func renderChange(
	t *testing.T, env *testenv.Env, installation *operator.Installation,
) (*altinity.Change, altinity.LiveObjects) {
	t.Helper()
	statefulSets, err := env.Client.AppsV1().StatefulSets(env.Namespace).List(t.Context(), metav1.ListOptions{})
	assert.NoError(t, err)
	configMaps, err := env.Client.CoreV1().ConfigMaps(env.Namespace).List(t.Context(), metav1.ListOptions{})
	assert.NoError(t, err)
	live := altinity.LiveObjects{StatefulSets: statefulSets.Items, ConfigMaps: configMaps.Items}
	stored := altinity.DecodeStorage(&corev1.ConfigMap{Data: findData(live, "chi-storage-"+installation.Name)})
	resource := altinity.DecodeResource(env.GetResource(installation))
	change, err := altinity.NewEffectiveSpec(safety.Kind(installation.Kind.ShortName), resource, nil, stored).
		RenderChange(live, nil)
	assert.NoError(t, err)
	return change, live
}

func findData(live altinity.LiveObjects, configMap string) map[string]string {
	for _, c := range live.ConfigMaps {
		if c.Name == configMap {
			return c.Data
		}
	}
	return nil
}

func TestRenderedChangeIsWhatTheOperatorStores(t *testing.T) {
	for container, installation := range map[string]*operator.Installation{
		"clickhouse": operator.NewCHI("events", 1, 1), "clickhouse-keeper": operator.NewCHK("keeper", 1),
	} {
		t.Run(container, func(t *testing.T) {
			env := newEnv(t, testenv.WithoutOracleCheck())
			host := env.Install(installation).Host(0, 0)
			env.NewKubectlCommand("set", "env", "statefulset/"+host, "CLICKHOUSE_EDITED=1").ExpectExitCode(0)
			env.WaitPod(host, "to have the edit", func(pod *corev1.Pod) bool {
				return len(pod.Spec.Containers[0].Env) == 2 && oracle.IsReady(pod)
			})
			env.WaitStatefulSetReady(host)
			edited, _ := renderChange(t, env, installation)
			assert.Equal(t, "differences", edited.Differences, []altinity.Difference{{
				Subject: altinity.SubjectPodTemplate, Path: "containers[" + container + "].env[CLICKHOUSE_EDITED]", From: "1",
				Effect: altinity.EffectDroppedEdit, Manager: "kubectl-set", Hosts: []string{host},
			}})

			env.Patch(installation, fmt.Sprintf(anyChangePatch, container))
			predicted, _ := renderChange(t, env, installation)
			env.Patch(installation, `spec: {suspend: null, taskID: resumed}`)
			waitForTask(env, installation, "resumed")
			remaining, live := renderChange(t, env, installation)
			assert.Empty(t, "remaining differences", remaining.Differences)
			stored := &live.StatefulSets[0].Spec.Template
			assert.Equal(t, "hash", predicted.Hosts[host].TemplateHash, render.HashTemplate(stored))
			assert.Equal(t, "edited keys", len(predicted.ConfigMaps[0].Data), 2)
			for key, content := range predicted.ConfigMaps[0].Data {
				assert.Equal(t, key, *content, findData(live, predicted.ConfigMaps[0].Name)[key])
			}
		})
	}
}

func TestOperatorRestartsForASettingUnlessItIsReloadedOrSuppressed(t *testing.T) {
	env := newEnv(t)
	chk := env.Install(operator.NewCHK("keeper", 3))
	setSetting := func(taskID, setting string) {
		env.Patch(chk, `spec: {taskID: `+taskID+`, configuration: {settings: {`+setting+`}}}`)
		waitForTask(env, chk, taskID)
	}
	setSetting("reloaded", "logger/level: debug")
	env.Patch(chk, `status: {normalizedCompleted: {spec: {stop: "True"}}}`, "status")
	setSetting("suppressed", "a: 1")
	assert.Empty(t, "restarts", env.Oracle.RestartOrder())
	setSetting("restarting", "a: 2")
	assert.Equal(t, "restarts", env.Oracle.RestartOrder(), chk.Hosts())
}
