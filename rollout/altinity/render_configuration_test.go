package altinity

import (
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity/render"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

const (
	addOnSettingsFile = "<clickhouse>\n" +
		"    <display_secrets_in_show_and_select>1</display_secrets_in_show_and_select>\n</clickhouse>\n"
	secretReference = `{valueFrom: {secretKeyRef: {name: s, key: k}}}`
)

var settingPatch = newConfigurationPatch(`settings: {mark_cache_size: 1}`)

func TestRestartingSettingIsWrittenWithTheRestOfItsFile(t *testing.T) {
	f := newRenderFixture(t)
	f.completed = newCHI(newConfigurationPatch(`settings: {display_secrets_in_show_and_select: "1"}`))
	f.setFile(commonConfigMap, render.SettingsFileName, new(addOnSettingsFile))
	patch := newConfigurationPatch(`settings: {merge_tree/ratio: 0.5, logger/level: debug}`)
	change := f.rollChange(patch)
	f.assertDifferences(change,
		"ConfigurationRestart merge_tree/ratio:  > 0.500000 (2)", "ImmediateReload logger/level:  > debug (2)")
	assert.Equal(t, "edits", change.ConfigMaps, []ConfigMapEdit{{
		Name: commonConfigMap, RequiresRestart: true, Data: map[string]*string{render.SettingsFileName: new(`<clickhouse>
    <display_secrets_in_show_and_select>1</display_secrets_in_show_and_select>
    <logger>
        <level>debug</level>
    </logger>
    <merge_tree>
        <ratio>0.500000</ratio>
    </merge_tree>
</clickhouse>
`)},
	}})
	assert.Equal(t, "RequiresRestart", change.Hosts[firstHost].RequiresRestart, true)

	f.assertDifferences(f.renderChange(patch))
	assert.Equal(t, "file after an undo",
		*f.renderChange().ConfigMaps[0].Data[render.SettingsFileName], addOnSettingsFile)
}

func TestReloadedConfigurationIsLeftToTheOperator(t *testing.T) {
	f := newRenderFixture(t)
	f.completed = newCHI(newConfigurationPatch(`zookeeper: {nodes: [{host: a, port: 2181}]}`))
	change := f.renderChange(newConfigurationPatch(
		`settings: {logger/level: debug}, files: {config.d/a_dict.xml: x}, zookeeper: {nodes: [{host: b}]}`))
	f.assertDifferences(change, "DeferredReload config.d/a_dict.xml:  > (1 bytes) (2)",
		"DeferredReload logger/level:  > debug (2)", "DeferredReload configuration.zookeeper: a > b (2)")
	assert.Empty(t, "edits", change.ConfigMaps)
	assert.Equal(t, "RequiresRestart", change.Hosts[firstHost].RequiresRestart, false)
}

func TestNewFileIsWrittenBeforeAnyRestart(t *testing.T) {
	f := newRenderFixture(t)
	change := f.rollChange(newConfigurationPatch(`files: {server.crt: pem, config.d/tls.xml: x}`))
	assert.Equal(t, "files", change.ConfigMaps[0].Data, map[string]*string{"server.crt": new("pem"), "tls.xml": new("x")})
	assert.Equal(t, "files of an undo", f.renderChange().ConfigMaps[0].Data, map[string]*string{"tls.xml": nil})
}

func TestSettingOfOneHostRestartsOnlyThatHost(t *testing.T) {
	change := newRenderFixture(t).renderChange(`spec: {reconcile: {macros: {sections: {settings: {enabled: "yes"}}}}}`,
		newConfigurationPatch(`clusters: [{name: c, layout: {shards: [{replicas: [{}, {settings: {a: "{host}"}}]}]}}]`))
	assert.Equal(t, "edits", change.ConfigMaps, []ConfigMapEdit{{
		Name: "chi-db-deploy-confd-c-0-1", Host: secondHost, RequiresRestart: true,
		Data: map[string]*string{render.SettingsFileName: new("<clickhouse>\n    <a>0-1</a>\n</clickhouse>\n")},
	}})
	assert.Equal(t, "restart of the other host", change.Hosts[firstHost].RequiresRestart, false)
}

func TestConfigurationThatTheOperatorHasPublishedStillNeedsARestart(t *testing.T) {
	f := newRenderFixture(t)
	f.rollChange(settingPatch)
	f.earlier = nil
	change := f.renderChange(settingPatch)
	assert.Empty(t, "edits", change.ConfigMaps)
	assert.Equal(t, "RequiresRestart", change.Hosts[firstHost].RequiresRestart, true)
}

func TestUnexplainedOrMissingConfigMapIsRefusedOnlyIfItMustBeWritten(t *testing.T) {
	f := newRenderFixture(t)
	f.setFile(commonConfigMap, render.SettingsFileName, new("<clickhouse>\n    <a>1</a>\n</clickhouse>\n"))
	f.assertDifferences(f.renderChange(imagePatch), imageDifference)
	assert.Equal(t, "refusals", f.listRefusals(settingPatch),
		[]string{"no known spec explains chop-generated-settings.xml in ConfigMap " + commonConfigMap})

	f.live.ConfigMaps = nil
	f.assertDifferences(f.renderChange(imagePatch), imageDifference)
	assert.Equal(t, "refusals", f.listRefusals(settingPatch),
		[]string{"a ConfigMap of the operator is missing or unreadable"})
}

func TestSettingAndFileFromASecret(t *testing.T) {
	f := newRenderFixture(t)
	patch := newConfigurationPatch(`settings: {s3/key: ` + secretReference + `}, files: {tls.crt: ` + secretReference + `}`)
	change := f.rollChange(patch)
	assert.Contains(t, *change.ConfigMaps[0].Data[render.SettingsFileName],
		`<key from_env="CONFIGURATION_SETTINGS_S3_KEY">`)
	assert.Contains(t, formatYAML(change.Hosts[firstHost].Template),
		"name: CONFIGURATION_SETTINGS_S3_KEY", "mountPath: /etc/clickhouse-server/secrets.d/tls.crt/s", "name: tlscrt")

	// The operator records such a setting as empty.
	f.completed = newCHI(newConfigurationPatch(`settings: {s3/key: ""}, files: {tls.crt: ` + secretReference + `}`))
	f.earlier = nil
	f.assertDifferences(f.renderChange(patch))
}

func TestValuesAreEscapedAsTheOperatorVersionDoes(t *testing.T) {
	for version, expected := range map[string]string{"0.27.1": "<a>x&y</a>", "0.27.2": "<a>x&amp;y</a>"} {
		change := newRenderFixture(t).renderChange(`status: {chop-version: `+version+`}`,
			newConfigurationPatch(`settings: {a: "x&y"}`))
		assert.Contains(t, *change.ConfigMaps[0].Data[render.SettingsFileName], expected)
	}
}

func TestProfileThatNeedsARestartIsWritten(t *testing.T) {
	f := newRenderFixture(t)
	change := f.renderChange(newConfigurationPatch(
		`profiles: {default/max_threads: 2}, quotas: {q/interval/duration: 60}`))
	f.assertDifferences(change, "Publish default/max_threads:  > 2 (2)", "Publish q/interval/duration:  > 60 (2)")
	assert.Empty(t, "edits", change.ConfigMaps)

	change = f.renderChange(newConfigurationPatch(`profiles: {default/background_merges_pool_size: 2}`))
	f.assertDifferences(change, "PublishAndRestart default/background_merges_pool_size:  > 2 (2)")
	assert.Contains(t, *change.ConfigMaps[0].Data[render.ProfilesFileName], "<profiles>", "pool_size>2<")
	assert.Equal(t, "RequiresRestart", change.Hosts[firstHost].RequiresRestart, true)
}

func TestOperatorDefaultsOfUsersAreNoDifference(t *testing.T) {
	f := newRenderFixture(t)
	f.completed = newCHI(newConfigurationPatch(`users: {
	  op/profile: clickhouse_operator, op/access_management: "1", default/networks/ip: ["::1", 10.0.0.1],
	  u/profile: default, u/networks/ip: ["::1", 0.0.0.0/0],
	  u/password_sha256_hex: ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb}`))
	f.assertDifferences(f.renderChange(newConfigurationPatch(`users: {u/password: a, u/networks/ip: 0.0.0.0/0}`)))
	f.assertDifferences(f.renderChange(newConfigurationPatch(`users: {u/password: b}`)),
		"Publish u/password_sha256_hex: (hidden) > (hidden) (2)")
}

func TestDifferencesHoldNoCredential(t *testing.T) {
	const credential = "hunter2"
	change := newRenderFixture(t).renderChange(newConfigurationPatch(`
	  settings: {s3/b/secret_access_key: hunter2, kafka/sasl_password: hunter2, proxy/uri: "http://u:hunter2@p"},
	  files: {config.d/a.xml: <a>hunter2</a>, users.d/u.xml: hunter2}, users: {u/password: hunter2}`),
		newPodTemplatePatch(`metadata: {annotations: {api-token: hunter2}}`, `containers: [
		  {name: clickhouse, image: "ch:1", args: [-p, hunter2],
		   env: [{name: DB_PASS, value: hunter2}, {name: URL, value: "https://h/b?sig=hunter2"}],
		   lifecycle: {preStop: {exec: {command: [hunter2]}}},
		   startupProbe: {httpGet: {port: 1, path: "/?p=hunter2", httpHeaders: [{name: X, value: hunter2}]}}}]`))
	assert.Equal(t, "difference count", len(change.Differences), 12)
	assert.NotContains(t, formatYAML(change.Differences), credential)
}
