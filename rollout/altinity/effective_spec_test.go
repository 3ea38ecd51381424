package altinity

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestLayoutIsExpandedAsTheOperatorDoes(t *testing.T) {
	for _, c := range []struct{ clusters, expected string }{
		{``, "cluster/0 chi-db-cluster-0-0 server"},
		{`{name: c, layout: {shardsCount: 2}}`, "c/0 chi-db-c-0-0 server, c/1 chi-db-c-1-0 server"},
		{`{name: a}, {name: b, templates: {podTemplate: own}}`, "a/0 chi-db-a-0-0 server, b/0 chi-db-b-0-0 own"},
		{
			`{name: c, layout: {shards: [{name: eu, replicasCount: 2}, ` +
				`{name: us, replicasCount: 1, templates: {podTemplate: own}}]}}`,
			"c/eu chi-db-c-eu-0 server, c/eu chi-db-c-eu-1 server, c/us chi-db-c-us-0 own",
		},
		{
			`{name: c, layout: {shards: [{templates: {podTemplate: shard}, ` +
				`replicas: [{name: x}, {templates: {podTemplate: host}}]}]}}`,
			"c/0 chi-db-c-x shard, c/0 chi-db-c-0-1 host",
		},
		{
			`{name: c, layout: {replicas: [{name: a, templates: {podTemplate: zone}}, {name: b}]}}`,
			"c/0 chi-db-c-0-a zone, c/0 chi-db-c-0-b server",
		},
		// Once shards are listed, the replicas' templates no longer count.
		{`{name: c, layout: {shards: [{}], replicas: [{templates: {podTemplate: zone}}]}}`, "c/0 chi-db-c-0-0 server"},
		{`{name: a-very-long-cl-uster}`, "a-very-long-cl-uster/0 chi-db-a-very-long-cl-0-0 server"},
	} {
		var hosts []string
		es := newCHISpec(newCHI(`spec: {configuration: {clusters: [` + c.clusters + `]}}`))
		for s, h := range es.BuildInstallation(nil).Hosts() {
			hosts = append(hosts, fmt.Sprint(s, " ", h.Name, " ", h.Template))
		}
		assertFormatted(t, c.clusters, strings.Join(hosts, ", "), c.expected)
	}
}

func TestStatefulSetsAreMatchedToHostsByLabel(t *testing.T) {
	installation := newCHISpec(newCHI()).BuildInstallation(map[string]*HostStatefulSet{
		"custom":  {Position: Position{"c", "0", "1"}},
		"removed": {Position: Position{"c", "0", "2"}},
	})
	var hosts []string
	for _, h := range installation.Shards[0].Hosts {
		hosts = append(hosts, fmt.Sprintf("%s exists=%t undeclared=%t", h.Name, h.StatefulSet != nil, h.Undeclared))
	}
	assertFormatted(t, "hosts", hosts, "[chi-db-c-0-0 exists=false undeclared=false "+
		"custom exists=true undeclared=false removed exists=true undeclared=true]")
}

func TestHostsOfACHIAreReplicasAndHostsOfACHKAreMembers(t *testing.T) {
	for kind, expected := range map[safety.Kind]string{safety.CHI: "[c/0]", safety.CHK: "[ensemble]"} {
		statefulSets := map[string]*HostStatefulSet{"undeclared": {Position: Position{"c", "0", "2"}}}
		installation := NewEffectiveSpec(kind, newCHI(), nil, nil).BuildInstallation(statefulSets)
		for _, h := range installation.Shards[0].Hosts {
			assertFormatted(t, "groups of "+h.Name, installation.GroupIDs(h), expected)
		}
	}
}

func TestInvalidResourceIsUnsupported(t *testing.T) {
	for _, c := range []struct{ patch, expected string }{
		{
			`spec: {configuration: {clusters: [{layout: {shardsCount: 2000000000, replicasCount: 2000000000}}]}}`,
			"more than 5000 hosts",
		},
		{`spec: {configuration: {clusters: many}}`, "cannot be used"},
		{`status: {readyReplicas: []}`, "made by operator 0.23"},
	} {
		installation := NewEffectiveSpec(safety.CHK, newCHI(c.patch), nil, nil).BuildInstallation(nil)
		assert.Contains(t, installation.Unsupported, c.expected)
	}
}

func TestStringBoolAcceptsEveryOperatorSpelling(t *testing.T) {
	for expected, words := range map[string][]string{
		"true spec.stop": {`"yes"`, `"Yes"`, `true`, `"True"`, `1`, `"1"`, `"on"`, `enable`, `Enabled`},
		"false ":         {`"no"`, `false`, `0`, `""`, `null`, `disabled`, `maybe`},
	} {
		for _, word := range words {
			installation := newCHISpec(newCHI(`spec: {suspend: ` + word + `, stop: ` + word + `}`)).BuildInstallation(nil)
			assertFormatted(t, word, fmt.Sprint(installation.Operator.Suspended, " ", installation.StoppedBy), expected)
		}
	}
}

func TestFirstTemplateToSetAnImageWins(t *testing.T) {
	const auto = `spec: {templating: {policy: auto}}`
	newImagePatch := func(tag string) string { return newContainersPatch(`{name: clickhouse, image: "ch:` + tag + `"}`) }
	for name, c := range map[string]struct {
		uses      string
		templates []*Resource
		expected  string
	}{
		"not named":         {"", []*Resource{newCHITemplate("a", newImagePatch("a"))}, "ch:1"},
		"named":             {"{name: a}", []*Resource{newCHITemplate("a", newImagePatch("a"))}, "ch:a"},
		"named and missing": {"{name: a}", nil, "ch:1"},
		"in the order named": {
			"{name: b}, {name: a}",
			[]*Resource{newCHITemplate("a", newImagePatch("a")), newCHITemplate("b", newImagePatch("b"))},
			"ch:b",
		},
		"automatic before named": {
			"{name: a}",
			[]*Resource{newCHITemplate("a", newImagePatch("a")), newCHITemplate("z", newImagePatch("z"), auto)},
			"ch:z",
		},
		"automatic by name": {
			"",
			[]*Resource{newCHITemplate("b", newImagePatch("b"), auto), newCHITemplate("a", newImagePatch("a"), auto)},
			"ch:a",
		},
		"automatic, unselected": {
			"",
			[]*Resource{newCHITemplate("a", newImagePatch("a"), auto, `spec: {templating: {chiSelector: {team: x}}}`)},
			"ch:1",
		},
		"automatic, in another namespace": {
			"", []*Resource{newCHITemplate("a", newImagePatch("a"), auto, `metadata: {namespace: other}`)}, "ch:1",
		},
		"with no image": {
			"{name: a}", []*Resource{newCHITemplate("a", newContainersPatch(`{name: clickhouse}`))}, "ch:1",
		},
	} {
		es := newCHISpec(newCHI(`spec: {useTemplates: [`+c.uses+`]}`), c.templates...)
		assertFormatted(t, name, safety.GetServerImage(es.DesiredContainers()["server"]), c.expected)
	}
}

func TestServerContainerIsDistinguishedFromSidecars(t *testing.T) {
	for _, c := range []struct {
		kind                 safety.Kind
		containers, expected string
	}{
		{safety.CHI, `{name: backup, image: b}, {name: clickhouse, image: s}`, "s"},
		{safety.CHI, `{name: db, image: s}, {name: backup, image: b}`, "s"},
		{safety.CHK, `{name: metrics, image: b}, {name: clickhouse-keeper, image: s}`, "s"},
		{safety.CHK, `{name: keeper, image: s}`, ""}, // the operator adds a Keeper of its own
	} {
		es := NewEffectiveSpec(c.kind, newCHI(newContainersPatch(c.containers)), nil, nil)
		assertFormatted(t, c.containers, safety.GetServerImage(es.DesiredContainers()["server"]), c.expected)
	}
}

func TestKeeperIsFoundByReferenceOrByName(t *testing.T) {
	for zookeeper, expected := range map[string]string{
		`keeper: {name: k}`:                                      "[{ns k }]",
		`keeper: {name: k, namespace: far}`:                      "[{far k }]",
		`nodes: [{host: keeper-k}]`:                              "[{ns  keeper-k}]",
		`nodes: [{host: pod-0.Keeper-k.far.svc.cluster.local.}]`: "[{far  keeper-k}]",
		`nodes: [{host: pod-0.keeper-k.far}]`:                    "[{far  keeper-k}]",
		`nodes: [{host: 10-0-0-7.keeper-k.far}]`:                 "[{far  keeper-k}]",
		`nodes: [{host: zk.example.com}]`:                        "[]",
	} {
		assertFormatted(t, zookeeper, newCHISpec(newCHI(`spec: {configuration: {zookeeper: {`+zookeeper+`}}}`)).
			KeeperAddresses(), expected)
	}
}

func TestPasswordIsRecoveredInEveryFormThatAllowsIt(t *testing.T) {
	const reference = `u/password: {valueFrom: {secretKeyRef: {name: s, key: k}}}`
	for users, expected := range map[string]string{
		`u/password: text`:                   "text <nil>",
		`u/password: 123456789012`:           "123456789012 <nil>",
		reference:                            " &{ns s k}",
		`u/k8s_secret_password: s/k`:         " &{ns s k}",
		`u/k8s_secret_password: far/s/k`:     " &{far s k}",
		`u/k8s_secret_env_password: far/s/k`: " &{ns s k}",
		`u/password_sha256_hex: abc`:         " <nil>",
		`u/networks/ip: ["::/0"]`:            "default <nil>",
		`other/password: text`:               " <nil>",

		reference + `, u/k8s_secret_password: file/k`:                      " &{ns file k}",
		`u/k8s_secret_password: far/s/k, u/k8s_secret_env_password: env/k`: " &{ns env k}",
	} {
		text, secret := newCHISpec(newCHI(`spec: {configuration: {users: {` + users + `}}}`)).GetPassword("u")
		assertFormatted(t, users, fmt.Sprint(text, " ", secret), expected)
	}
	text, _ := newCHISpec(newCHI(`spec: {configuration: {users: {default/profile: p}}}`)).GetPassword("default")
	assertFormatted(t, "the default user", text, "")
	text, _ = newCHISpec(newCHI(`spec: {useTemplates: [{name: a}]}`),
		newCHITemplate("a", `spec: {configuration: {users: {u/password: shared}}}`)).GetPassword("u")
	assertFormatted(t, "from a template", text, "shared")
}

func TestSuspendedByPluginRequiresSoleFieldManager(t *testing.T) {
	formatEntry := func(manager string) string {
		return `{manager: ` + manager + `, fieldsV1: {"f:spec": {"f:suspend": {}}}}`
	}
	current, formerName := formatEntry("clickhouse-rollout"), formatEntry("kubectl-clickhouse")
	for entries, expected := range map[string]string{
		current: "true", formerName: "true", formerName + "," + current: "true",
		formatEntry("kubectl"): "false", formatEntry("helm") + "," + current: "false", "": "false",
	} {
		r := newCHI(`{spec: {suspend: "yes"}, metadata: {managedFields: [` + entries + `]}}`)
		assertFormatted(t, entries, newCHISpec(r).BuildInstallation(nil).Operator.SuspendedByPlugin, expected)
	}
}

func TestCauseOfAnAbortIsFoundInEitherField(t *testing.T) {
	for status, expected := range map[string]string{
		`error: cause`: "cause",
		`errors: [FAILED to reconcile new, FAILED to reconcile old]`: "FAILED to reconcile new",
		`errors: [Update Service failed, FAILED to reconcile old]`:   "",
	} {
		assertFormatted(t, status, newCHISpec(newCHI(`status: {`+status+`}`)).BuildInstallation(nil).Operator.Error, expected)
	}
}

func TestHashedPasswordIsExplainedWithAnotherUser(t *testing.T) {
	const hash, reason = `default/password_sha256_hex: abc`, "the spec has only a hash of its password"
	for users, expected := range map[string]string{
		`default/password: plain`: "",
		hash:                      reason,
		hash + `, admin/k8s_secret_password: login/key`: reason + ", but has the password for --sql-user admin",
	} {
		spec := newCHISpec(newCHI(`spec: {configuration: {users: {` + users + `}}}`))
		assert.Equal(t, users, spec.ExplainHashedPassword("default"), expected)
	}
}
