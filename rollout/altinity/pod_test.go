package altinity

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const basePodYAML = `
metadata: {name: host-0, uid: u, labels: {clickhouse.altinity.com/ready: "yes"}}
spec:
  containers:
    - {name: backup, ports: [{name: tcp, containerPort: 1}]}
    - {name: clickhouse, ports: [{name: tcp, containerPort: 9001}, {name: secureclient, containerPort: 9440}]}
status: {phase: Running}
`

func readPod(patches ...string) *safety.Pod {
	return APIs[safety.CHI].ReadPod(parseObject[corev1.Pod](basePodYAML, patches...))
}

func describePod(p *safety.Pod) string {
	words := []string{p.StuckReason}
	for _, fact := range []struct {
		word  string
		isSet bool
	}{
		{"image-pull-failed", p.ImagePullFailed},
		{"running", p.ServerContainer.Running},
		{"startup-probe-passed", p.ServerContainer.StartupProbePassed},
		{"backing-off", p.ServerContainer.BackOff},
		{"finished", p.Finished},
	} {
		if fact.isSet {
			words = append(words, fact.word)
		}
	}
	if p.ServerContainer.LastExit != nil {
		words = append(words, fmt.Sprint("exit ", p.ServerContainer.LastExit.Code))
	}
	return strings.TrimSpace(strings.Join(words, " "))
}

func TestPodStatesOfARealKubeletAreRead(t *testing.T) {
	formatStatus := func(phase, fields string) string {
		return `status: {phase: ` + phase + `, containerStatuses: [{name: clickhouse, image: ch, ` + fields + `}]}`
	}
	formatWaiting := func(reason string) string { return `state: {waiting: {reason: ` + reason + `}}` }
	for _, c := range []struct{ patch, expected string }{
		{`status: {phase: Pending}`, ""},
		{formatStatus("Pending", formatWaiting("ContainerCreating")), ""},
		{formatStatus("Pending", formatWaiting("ErrImagePull")), "cannot pull ch image-pull-failed"},
		{formatStatus("Pending", formatWaiting("ImagePullBackOff")), "cannot pull ch image-pull-failed"},
		{formatStatus("Pending", formatWaiting("ErrImageNeverPull")), "cannot pull ch image-pull-failed"},
		{formatStatus("Running", `started: true, state: {running: {}}`), "running"}, // it has no startup probe
		{formatStatus("Running", `state: {terminated: {exitCode: 70}}`), "exit 70"},
		{
			formatStatus("Running", formatWaiting("CrashLoopBackOff")+`, lastState: {terminated: {exitCode: 70}}`),
			"backing-off exit 70",
		},
		{formatStatus("Failed", `state: {terminated: {exitCode: 137}}`), "finished exit 137"},
		{formatStatus("Failed", `state: {terminated: {exitCode: 137, reason: ContainerStatusUnknown}}`), "finished"},
		{
			formatStatus("Running", `state: {running: {}}}, {name: backup, image: b, `+formatWaiting("ErrImagePull")),
			"image-pull-failed running",
		},

		{
			`status: {phase: Pending, initContainerStatuses: [{name: chown, ` + formatWaiting("CrashLoopBackOff") + `}]}`,
			"init container chown keeps failing",
		},
		{`status: {conditions: [{type: PodScheduled, reason: Unschedulable, message: full}]}`, "cannot be scheduled: full"},
	} {
		assertFormatted(t, c.patch, describePod(readPod(c.patch)), c.expected)
	}
	const startupProbePatch = `spec: {containers: [{name: clickhouse, startupProbe: {}}]}`
	assertFormatted(t, "before its startup probe",
		describePod(readPod(startupProbePatch, formatStatus("Running", `started: false, state: {running: {}}`))), "running")
	assertFormatted(t, "after its startup probe",
		describePod(readPod(startupProbePatch,
			formatStatus("Running", `started: true, state: {running: {}}`))), "running startup-probe-passed")
	for state, expected := range map[string]string{"waiting": "false", "running": "true", "terminated": "true"} {
		assertFormatted(t, "init container "+state,
			readPod(`status: {initContainerStatuses: [{name: chown, state: {`+state+`: {}}}]}`).Initializing, expected)
	}
	assertFormatted(t, "container ID", readPod(formatStatus("Running", `restartCount: 2`)).ServerContainer.ID, "u/2")
	assertFormatted(t, "ports", readPod().Ports, "{9001 9440}")
}

func TestExcludedByPluginRequiresLabelAndAnnotation(t *testing.T) {
	const label = `metadata: {labels: {clickhouse.altinity.com/ready: "no"}}`
	const annotation = `metadata: {annotations: {` + excludedAnnotation + `: "true"}}`
	assertFormatted(t, "by the plugin", readPod(label, annotation).ExcludedByPlugin, "true")
	assertFormatted(t, "by someone else", readPod(label).ExcludedByPlugin, "false")
	assertFormatted(t, "included again by the operator", readPod(annotation).ExcludedByPlugin, "false")
}

func TestDataDirectoryMustBeOnAPersistentVolume(t *testing.T) {
	const (
		customMount  = `{name: claim, mountPath: /data}`
		defaultMount = `{name: claim, mountPath: /var/lib/clickhouse/}`
	)
	for _, c := range []struct{ mounts, configuration, expected string }{
		{defaultMount, ``, "allowed"},
		{`{name: claim, mountPath: /var/lib}`, ``, "allowed"},
		{customMount, `settings: {path: /data/clickhouse/}`, "allowed"},
		{customMount, `files: {config.d/a.xml: "<clickhouse><path> /data/ </path></clickhouse>"}`, "allowed"},
		{
			customMount, `files: {config.d/a.xml: "<clickhouse><disks><cache><path>/data/</path></cache></disks></clickhouse>"}`,
			"refused",
		},
		{customMount, `settings: {path: /database}`, "refused"},
		{defaultMount, `settings: {path: /data}`, "refused"},
		{`{name: claim, mountPath: /var/lib/clickhouse/user_files}`, ``, "refused"},
		{`{name: scratch, mountPath: /var/lib/clickhouse}, {name: claim, mountPath: /var/lib}`, ``, "refused"},
		{``, ``, "refused"},
	} {
		statefulSet := parseObject[appsv1.StatefulSet](
			`spec: {volumeClaimTemplates: [{metadata: {name: claim}}], template: {spec: {
  volumes: [{name: scratch, emptyDir: {}}], containers: [{name: clickhouse, volumeMounts: [` + c.mounts + `]}]}}}`)
		installation := newCHISpec(newCHI(`spec: {configuration: {` + c.configuration + `}}`)).BuildInstallation(nil)
		s, h := installation.Shards[0], installation.Shards[0].Hosts[0]
		h.StatefulSet = &APIs[safety.CHI].ReadStatefulSet(statefulSet).StatefulSet
		result := safety.DisruptionRequest{Installation: installation, Shard: s, Host: h}.EvaluateRule(safety.CannotReturn)
		assertFormatted(t, c.mounts+" with "+c.configuration, result.Decision, c.expected)
	}
}

func TestStatefulSetIsUnreadyUntilItsStatusCountsItsPod(t *testing.T) {
	for status, expected := range map[string]string{`{replicas: 1}`: "true", `{replicas: 1, readyReplicas: 1}`: "false"} {
		statefulSet := parseObject[appsv1.StatefulSet](`{spec: {replicas: 1}, status: ` + status + `}`)
		assertFormatted(t, status, APIs[safety.CHI].ReadStatefulSet(statefulSet).Unready, expected)
	}
}

func TestKeeperDataDirectoriesIncludeLogAndSnapshots(t *testing.T) {
	r := newCHI(`spec: {configuration: {files: {a.xml:
  "<c><keeper_server><log_storage_path>/log/</log_storage_path></keeper_server></c>"}}}`)
	actual := NewEffectiveSpec(safety.CHK, r, nil, nil).BuildInstallation(nil).Shards[0].Hosts[0].DataDirectories
	assertFormatted(t, "data directories", actual, "[/log /var/lib/clickhouse-keeper/coordination/snapshots]")
}
