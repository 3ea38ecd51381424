package observe

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

const secretValue = "aHVudGVyMg==" // "hunter2"

// nextPodCase describes host 0-0, which runs on node-0. Each field is a YAML fragment.
type nextPodCase struct {
	name, podSpec, container, volumes, node string
	dataVolume                              string // the default is the claim "data"
	isLocal                                 bool
	expected                                string // a substring of the evidence; empty if the restart is allowed
}

func (c nextPodCase) applyManifests(f snapshotFixture) {
	dataVolume, volumeSource := c.dataVolume, "csi: {driver: disk, volumeHandle: a}"
	if dataVolume == "" {
		dataVolume = "persistentVolumeClaim: {claimName: data}"
	}
	if c.isLocal {
		volumeSource = "local: {path: /mnt}"
	}
	header, _, _ := strings.Cut(newStatefulSetManifest(0, 0), "\nspec:")
	f.server.applyManifests(
		"{apiVersion: v1, kind: Secret, metadata: {namespace: db, name: s}, data: {present: "+secretValue+"}}",
		"{apiVersion: v1, kind: ConfigMap, metadata: {namespace: db, name: c}, binaryData: {bin: YQ==}}",
		"{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: db, name: data}, spec: {volumeName: pv}}",
		"{apiVersion: v1, kind: PersistentVolume, metadata: {name: pv}, spec: {"+volumeSource+"}}",
		"{apiVersion: v1, kind: Node, metadata: {name: node-0, labels: {kubernetes.io/hostname: node-0, cores: '8'}},"+
			" spec: {"+c.node+"}}",
		header+fmt.Sprintf(`
spec: {template: {spec: {
  containers: [{name: clickhouse, volumeMounts: [{name: data, mountPath: /var/lib/clickhouse}], %s}],
  volumes: [{name: data, %s}, %s], %s}}}`, c.container, dataVolume, c.volumes, c.podSpec))
}

// newRestartRequest performs the lookups of a probe, and returns the request to restart host 0-0.
func (f snapshotFixture) newRestartRequest(t *testing.T) safety.DisruptionRequest {
	f.cache.refreshMounts(t.Context(), "db", []*safety.Host{findHost(f.getInstallation(eventsRef), 0, 0)})
	f.addSuccessfulResult()
	return safety.Plan{}.NewRequest(f.getInstallation(eventsRef), getHostName(0, 0), nil)
}

func runNextPodCases(t *testing.T, cases []nextPodCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
				c.applyManifests(f)
				result := f.newRestartRequest(t).EvaluateRule(safety.CannotReturn)
				if c.expected == "" {
					assert.Equal(t, "evidence", result.Evidence, "")
					return
				}
				assert.Equal(t, "decision", result.Decision, safety.Denied)
				assert.Contains(t, result.Evidence, c.expected)
			})
		})
	}
}

func TestMissingKeyBlocksTheRestart(t *testing.T) {
	formatEnv := func(source string) string { return "env: [{name: A, valueFrom: {" + source + "}}]" }
	const items = "items: [{key: absent, path: a}]"
	const inSecret, inConfigMap = "key absent of Secret s", "absent of ConfigMap c"
	runNextPodCases(t, []nextPodCase{
		{name: "present", container: formatEnv("secretKeyRef: {name: s, key: present}")},
		{name: "binary data", container: formatEnv("configMapKeyRef: {name: c, key: bin}")},
		{name: "optional", container: formatEnv("secretKeyRef: {name: s, key: absent, optional: true}")},
		{name: "optional volume", volumes: "{name: v, secret: {secretName: s, optional: true, " + items + "}}"},
		{name: "secretKeyRef", container: formatEnv("secretKeyRef: {name: s, key: absent}"), expected: inSecret},
		{name: "configMapKeyRef", container: formatEnv("configMapKeyRef: {name: c, key: absent}"), expected: inConfigMap},
		{
			name: "init container", expected: inSecret,
			podSpec: "initContainers: [{name: i, " + formatEnv("secretKeyRef: {name: s, key: absent}") + "}]",
		},
		{name: "Secret items", volumes: "{name: v, secret: {secretName: s, " + items + "}}", expected: inSecret},
		{name: "ConfigMap items", volumes: "{name: v, configMap: {name: c, " + items + "}}", expected: inConfigMap},
		{
			name: "projected items", expected: inSecret,
			volumes: "{name: v, projected: {sources: [{secret: {name: s, " + items + "}}]}}",
		},
	})
}

const pinnedPodSpec = "nodeSelector: {kubernetes.io/hostname: node-0}"

func formatTaint(effect string) string { return "taints: [{key: a, value: b, effect: " + effect + "}]" }

func formatAffinity(terms string) string {
	return "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" +
		terms + "]}}}"
}

func TestHostIsBlockedIfItsOnlyNodeRejectsTheNextPod(t *testing.T) {
	tainted := formatTaint("NoSchedule")
	formatCores := func(operator string) string {
		return formatAffinity("{matchExpressions: [{key: cores, operator: " + operator + ", values: ['4']}]}")
	}
	runNextPodCases(t, []nextPodCase{
		{name: "network volume", node: tainted},
		{name: "local volume", node: tainted, isLocal: true, expected: "taint a=b:NoSchedule"},
		{name: "NoExecute", node: formatTaint("NoExecute"), isLocal: true, expected: "taint a=b:NoExecute"},
		{name: "PreferNoSchedule", node: formatTaint("PreferNoSchedule"), isLocal: true},
		{name: "tolerated", node: tainted, isLocal: true, podSpec: "tolerations: [{key: a, value: b}]"},
		{name: "all tolerated", node: tainted, isLocal: true, podSpec: "tolerations: [{operator: Exists}]"},
		{name: "mismatch", node: tainted, isLocal: true, podSpec: "tolerations: [{key: a, value: c}]", expected: "taint"},
		{name: "pinned", node: tainted, podSpec: pinnedPodSpec, expected: "allows only node node-0"},
		{name: "pinned and cordoned", node: "unschedulable: true", podSpec: pinnedPodSpec, expected: "cordoned node"},
		{name: "nodeName", node: "unschedulable: true, " + tainted, podSpec: "nodeName: node-0"},
		{name: "label removed", isLocal: true, podSpec: "nodeSelector: {pool: db}", expected: "does not match"},
		{name: "affinity matches", isLocal: true, podSpec: formatCores("Gt")},
		{name: "affinity fails", isLocal: true, podSpec: formatCores("In"), expected: "does not match"},
	})
}

func TestForbiddenVolumeOnATaintedNodeIsAWarning(t *testing.T) {
	runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
		f.server.failRequests("get persistentvolumes", http.StatusForbidden)
		nextPodCase{node: formatTaint("NoSchedule"), isLocal: true}.applyManifests(f)
		request := f.newRestartRequest(t)
		assert.Equal(t, "decision", request.EvaluateRule(safety.CannotReturn).Decision, safety.Allowed)
		var findings safety.Findings
		findings.CheckHost(request)
		assert.Contains(t, fmt.Sprint(findings.Sorted()), "warning placement-unchecked")
	})
}

func TestHostPathDataIsKeptOnlyIfThePodIsPinnedToItsNode(t *testing.T) {
	const hostPath, unpinned = "hostPath: {path: /mnt/ch}", "is on a hostPath"
	formatTerm := func(nodes string) string {
		return "{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [" + nodes + "]}]}"
	}
	runNextPodCases(t, []nextPodCase{
		{name: "unpinned", dataVolume: hostPath, expected: unpinned},
		{name: "nodeSelector", dataVolume: hostPath, podSpec: pinnedPodSpec},
		{name: "nodeName", dataVolume: hostPath, podSpec: "nodeName: node-0"},
		{name: "affinity", dataVolume: hostPath, podSpec: formatAffinity(formatTerm("node-0"))},
		{name: "two values", dataVolume: hostPath, podSpec: formatAffinity(formatTerm("node-0, b")), expected: unpinned},
		{
			name: "two terms", dataVolume: hostPath, expected: unpinned,
			podSpec: formatAffinity(formatTerm("b") + ", " + formatTerm("node-0")),
		},
		{name: "another node", dataVolume: hostPath, podSpec: "nodeName: node-1", expected: unpinned},
		{name: "tainted", dataVolume: hostPath, podSpec: pinnedPodSpec, node: formatTaint("NoSchedule"), expected: "taint"},
		{name: "emptyDir", dataVolume: "emptyDir: {}", podSpec: pinnedPodSpec, expected: "would be lost"},
	})
}

func TestClaimWhoseVolumeIsLostBlocksTheRestart(t *testing.T) {
	runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
		nextPodCase{}.applyManifests(f)
		f.server.applyManifests(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: db, name: data},
  spec: {volumeName: pv}, status: {phase: Lost}}`)
		assert.Contains(t, f.newRestartRequest(t).EvaluateRule(safety.CannotReturn).Evidence, "PersistentVolume pv")
	})
}
