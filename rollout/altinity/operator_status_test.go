package altinity

import (
	"strings"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestSuppressionIsSetOnlyWhereItHidesNoEdit(t *testing.T) {
	const secret = `spec: {configuration: {zookeeper: {nodes: [{host: zk}]},
		settings: {key: {valueFrom: {secretKeyRef: {name: s, key: k}}}}}}`
	const normalized = `spec: {configuration: {zookeeper: {nodes: [{host: zk, port: 2181}]}, settings: {key: ""}}}`
	for edit, expected := range map[string]bool{
		``:                              true,
		`metadata: {labels: {team: a}}`: true,
		newContainersPatch(`{name: clickhouse, image: "ch:2"}`):               true,
		`spec: {configuration: {settings: {max_connections: 5}}}`:             false,
		`spec: {configuration: {files: {a.xml: "<clickhouse/>"}}}`:            false,
		`spec: {configuration: {zookeeper: {root: /other}}}`:                  false,
		`spec: {configuration: {zookeeper: {nodes: [{host: zk, port: 99}]}}}`: false,
	} {
		es := NewEffectiveSpec(safety.CHI, newCHI(secret, edit), nil, newCHI(normalized))
		assert.Equal(t, "needsSuppression after "+edit, es.NeedsSuppression(false), expected)
	}
	assert.Equal(t, "needsSuppression with no Secret", newCHISpec(newCHI()).NeedsSuppression(false), false)
}

func TestSuppressionIsInUseOnlyUntilItsReconcileIsAbortedOrReplaced(t *testing.T) {
	completed := newCHI(`spec: {troubleshoot: "True", taskID: kubectl-clickhouse-suppression/2/old}`)
	const triggered = `{metadata: {generation: 2}, spec: {taskID: new}, status: {status: Aborted}}`
	for edit, expected := range map[string]safety.Suppression{
		``:                                  safety.SuppressionInUse, // Aborted is left from spec.suspend
		`status: {taskIDsCompleted: [new]}`: safety.SuppressionUnused,
		`metadata: {generation: 1}`:         safety.SuppressionUnused,
		`metadata: {generation: 3}`:         safety.SuppressionUnused,
	} {
		es := NewEffectiveSpec(safety.CHI, newCHI(triggered, edit), nil, completed)
		assert.Equal(t, "Suppression after "+edit, es.getOperatorStatus(nil).Suppression, expected)
	}
}

func TestSuppressionLeavesTheUsersOwnTroubleshootFlag(t *testing.T) {
	for _, generation := range []int64{0, 2} {
		assert.Equal(t, "changed", setSuppression(map[string]any{"troubleshoot": "yes"}, safety.CHI, generation), false)
	}
}

func TestOnlyHooksForARestartCount(t *testing.T) {
	for patch, expected := range map[string]bool{
		`spec: {reconcile: {host: {hooks: {pre: [{events: [HostShutdown]}]}}}}`:                        true,
		`spec: {configuration: {clusters: [{reconcile: {host: {hooks: {post: [{events: [any]}]}}}}]}}`: true,
		`spec: {reconcile: {host: {hooks: {post: [{events: [HostCreate, HostDelete]}]}}}}`:             false,
	} {
		assert.Equal(t, patch, newCHISpec(newCHI(patch)).getOperatorStatus(nil).HasRestartHooks, expected)
	}
}

func TestRejectionIsTheNewestCauseOfAnAbort(t *testing.T) {
	const rejection = "[RemovedSecretRefSyntax] use valueFrom"
	for status, expected := range map[string]bool{
		`{status: Aborted, errors: [other, "` + rejection + `"]}`:               true,
		`{status: Aborted, errors: [FAILED to reconcile, "` + rejection + `"]}`: false,
		`{status: Completed, errors: ["` + rejection + `"]}`:                    false,
	} {
		operator := newCHISpec(newCHI(`status: ` + status)).getOperatorStatus(nil)
		assert.Equal(t, status, operator.IsSpecRejected && operator.Error == rejection, expected)
	}
}

func TestConfigurationHashChangesOnlyWithThePublishedConfiguration(t *testing.T) {
	getHash := func(patch string) string {
		return NewEffectiveSpec(safety.CHI, newCHI(), nil, newCHI(patch)).HashConfiguration()
	}
	assert.Equal(t, "equal after a taskID", getHash(`spec: {taskID: a}`) == getHash(``), true)
	assert.Equal(t, "equal after a setting", getHash(`spec: {configuration: {settings: {a: 1}}}`) == getHash(``), false)
	for _, patch := range []string{
		`spec: {configuration: {profiles: {default/max_memory_usage: 1}}}`,
		`spec: {configuration: {files: {users.d/a.xml: a}}}`,
	} {
		assert.Equal(t, "hash after "+patch, getHash(patch), getHash(``))
	}
	const twoShards = `spec: {configuration: {settings: {a: 1}, clusters: [{name: c, layout: {shardsCount: 2}}]}}`
	assert.Equal(t, "hash after more hosts", getHash(strings.Replace(twoShards, "2", "3", 1)), getHash(twoShards))
}

func TestZooKeeperOptionsAreMergedFieldByField(t *testing.T) {
	template := newCHITemplate("a", `spec: {configuration: {zookeeper: {nodes: [{host: zk}], root: /a}}}`)
	r := newCHI(`spec: {useTemplates: [{name: a}], configuration: {zookeeper: {session_timeout_ms: 5}}}`)
	actual := newCHISpec(r, template).hosts[0].zookeeper
	assert.Equal(t, "options", actual.zookeeperOptions, zookeeperOptions{Root: "/a", SessionTimeout: 5})
	assert.Equal(t, "node count", len(actual.Nodes), 1)
}
