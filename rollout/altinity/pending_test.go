package altinity

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const nextGeneration = `metadata: {generation: 2}`

func TestEditsThatWouldRestartPodsOnResumeArePending(t *testing.T) {
	const templateChanged = "[pod template server, beyond its images and resources]"
	newConfigPatch := func(text string) string { return `spec: {configuration: {` + text + `}}` }
	for _, c := range []struct{ patch, expected string }{
		// A rollout applies these itself, or they need no restart.
		{`spec: {suspend: "yes", taskID: x}`, "[]"},
		{
			newContainersPatch(`{name: clickhouse, image: "ch:2", imagePullPolicy: Always, resources: {limits: {cpu: 1}}}`),
			"[]",
		},
		{newContainersPatch(`{name: clickhouse, image: "docker.io/library/ch:1", resources: {limits: {cpu: 1}}}`), "[]"},
		{`metadata: {annotations: {kubectl.kubernetes.io/last-applied-configuration: x}}`, "[]"},
		{newConfigPatch(`users: {u/password: p}, profiles: {default/max_threads: 1}, files: {users.d/u.xml: x}`), "[]"},

		{`metadata: {labels: {a: b}, annotations: {c: d}}`, "[annotation c label a]"},
		{
			newContainersPatch(`{name: clickhouse, image: "docker.io/library/ch:1"}`),
			"[the spelling of image docker.io/library/ch:1]",
		},
		{newContainersPatch(`{name: clickhouse, image: "ch:1", env: [{name: A}]}`), templateChanged},
		{newContainersPatch(`{name: clickhouse, image: "ch:1"}, {name: backup, image: "b:1"}`), templateChanged},
		{`spec: {defaults: {templates: {podTemplate: renamed}}}`, "[which templates hosts use]"},
		{
			`spec: {templates: {volumeClaimTemplates: [{name: data, spec: {resources: {requests: {storage: 2Gi}}}}]}}`,
			"[volume claim template data]",
		},
		{newConfigPatch(`settings: {mark_cache_size: secret}`), "[setting mark_cache_size]"},
		{newConfigPatch(`files: {config.d/a.xml: x}`), "[file config.d/a.xml]"},
		{
			newConfigPatch(`profiles: {default/background_merges_pool_size: 1}`),
			"[profile default/background_merges_pool_size]",
		},
		{newConfigPatch(`zookeeper: {nodes: [{host: zk}]}`), "[zookeeper]"},
		{newConfigPatch(`clusters: [{name: c, layout: {replicasCount: 3}}]`), "[hosts added]"},
		{newConfigPatch(`clusters: [{name: c}]`), "[hosts removed]"},
		{newConfigPatch(`clusters: [{name: c, secure: "yes", layout: {replicasCount: 2}}]`), "[ports]"},
		{newConfigPatch(`clusters: [{name: c, layout: {shards: [{replicas: [{tlsPort: 1}, {}]}]}}]`), "[ports]"},
		{
			newConfigPatch(`clusters: [{name: c, secret: {auto: "yes"}, layout: {replicasCount: 2}}]`), "[the cluster's secret]",
		},
		{`status: {usedTemplates: [{name: file}]}`, "[whatever is in unreadable template file]"},
	} {
		assertFormatted(t, c.patch, newCHISpec(newCHI(nextGeneration, c.patch)).BuildInstallation(nil).
			Operator.PendingEdits, c.expected)
	}
}

func TestEditsThatDoNotIncrementTheGenerationArePending(t *testing.T) {
	listPendingEdits := func(es *EffectiveSpec) []string { return es.BuildInstallation(nil).Operator.PendingEdits }
	assertFormatted(t, "annotation",
		listPendingEdits(newCHISpec(newCHI(`metadata: {annotations: {a: b}}`))), "[annotation a]")
	template := newCHITemplate("a", `spec: {templating: {policy: auto}, configuration: {settings: {x: 1}}}`)
	assertFormatted(t, "template", listPendingEdits(newCHISpec(newCHI(), template)), "[setting x]")
	assertFormatted(t, "nothing to compare with",
		len(listPendingEdits(NewEffectiveSpec(safety.CHI, newCHI(), nil, nil))), "1")
}

func TestAnyChangeToTheUsersSecretVariablesIsPending(t *testing.T) {
	const (
		first   = `a/password: {valueFrom: {secretKeyRef: {name: s, key: a}}}`
		changed = "[which Secrets the users' passwords come from]"
	)
	statefulSet := APIs[safety.CHI].ReadStatefulSet(parseObject[appsv1.StatefulSet](`
spec: {template: {spec: {containers: [{name: clickhouse,
  env: [{name: CONFIGURATION_USERS_A_PASSWORD, valueFrom: {secretKeyRef: {name: s, key: a}}}]}]}}}`))
	for users, expected := range map[string]string{
		first:                                  "[]",
		first + `, b/k8s_secret_password: s/b`: "[]", // the operator reads this one itself
		`a/k8s_secret_env_password: s/a`:       "[]",
		first + `, b/password: {valueFrom: {secretKeyRef: {name: s, key: b}}}`: changed,
		first + `, b/k8s_secret_env_password: s/a`:                             changed,
		`a/password: text`: changed,
	} {
		es := newCHISpec(newCHI(nextGeneration, `spec: {configuration: {users: {`+users+`}}}`))
		assertFormatted(t, users, es.BuildInstallation(map[string]*HostStatefulSet{"host": statefulSet}).
			Operator.PendingEdits, expected)
	}
}

func TestOperatorNormalizationIsNotAPendingEdit(t *testing.T) {
	const (
		secret = `{valueFrom: {secretKeyRef: {name: tls, key: crt}}}`
		older  = `spec: {defaults: {templates: {dataVolumeClaimTemplate: null, volumeClaimTemplate: data}}}`
	)
	for _, c := range []struct{ written, recorded, expected string }{
		{
			`settings: {ratio: 0.9, size: 10000000000000, on: true}`,
			`settings: {ratio: "0.900000", size: "10000000000000", on: "true"}`, "[]",
		},
		{`settings: {list: [1, 2.5, a], /a//b/: x}`, `settings: {list: ["1", "2.500000", a], a/b: x}`, "[]"},
		{`settings: {name: "{chi}/{cluster}/{shard}/{uuid}"}`, `settings: {name: "db/c/0/{uuid}"}`, "[]"},
		{`files: {a.crt: ` + secret + `}`, `files: {a.crt: ` + secret + `}`, "[]"},
		{`settings: {ratio: 0.8}`, `settings: {ratio: "0.900000"}`, "[setting ratio]"},
		{`settings: {name: "{namespace}"}`, `settings: {name: db}`, "[setting name]"},
		{
			`files: {a.crt: ` + secret + `}`, `files: {a.crt: {valueFrom: {secretKeyRef: {name: old, key: crt}}}}`,
			"[file a.crt]",
		},
	} {
		es := NewEffectiveSpec(safety.CHI, newCHI(nextGeneration, older, `spec: {configuration: {`+c.written+`}}`), nil,
			newCHI(`spec: {configuration: {`+c.recorded+`}}`))
		assertFormatted(t, c.written, es.BuildInstallation(nil).Operator.PendingEdits, c.expected)
	}
}
