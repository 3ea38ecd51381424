package observe

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

const keeperXML = `<clickhouse><keeper_server><server_id>1</server_id><tcp_port>2181</tcp_port>` +
	`<superdigest>hunter2</superdigest></keeper_server></clickhouse>`

var keeperConfigManifests = []string{
	fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: db, name: own},
  data: {keeper.xml: %q, other.xml: "<clickhouse/>"}}`, keeperXML),
	fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {namespace: db, name: own}, data: {keeper.xml: %s}}`,
		base64.StdEncoding.EncodeToString([]byte(keeperXML))),
}

// mountVolume gives the first host of eventsRef a volume with these fields, and a mount with those.
func (f snapshotFixture) mountVolume(volume, mount string) {
	replacer := strings.NewReplacer(
		"secret: {secretName: tls}", volume, `25.3"`, `25.3", volumeMounts: [{name: tls, `+mount+`}]`)
	f.server.deleteObject("statefulsets", getHostName(0, 0))
	f.server.applyManifests(append(keeperConfigManifests[:2:2], replacer.Replace(newStatefulSetManifest(0, 0)))...)
}

func TestKeeperSectionIsFoundInAMountedConfigMapOrSecret(t *testing.T) {
	const configMap, secret = "configMap: {name: own}", "secret: {secretName: own}"
	const projected = "projected: {sources: [{secret: {name: own}}]}"
	for name, c := range map[string]struct {
		volume, mount string
		expectedPort  int32
	}{
		"ConfigMap":             {configMap, "mountPath: /tmp/keeper", 2181},
		"another key":           {configMap, "mountPath: /tmp/other.xml, subPath: other.xml", 0},
		"Secret in config.d":    {secret, "mountPath: /etc/clickhouse-server/config.d/k.xml, subPath: keeper.xml", 2181},
		"projected Secret":      {projected, "mountPath: /etc/clickhouse-server/conf.d/", 2181},
		"Secret from the spec":  {secret, "mountPath: /etc/clickhouse-server/secrets.d/keeper.xml/own", 2181},
		"Secret of certificate": {secret, "mountPath: /etc/clickhouse-server/secrets.d/tls.crt/own", 0},
	} {
		runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
			f.mountVolume(c.volume, c.mount)
			assert.NoError(t, f.refreshKeeperConfigs(t.Context()))
			h := findHost(f.getInstallation(eventsRef), 0, 0)
			assert.Equal(t, name+": IsMember", h.IsMember, c.expectedPort != 0)
			assert.Equal(t, name+": port", h.KeeperPorts.Plain, c.expectedPort)
			for _, stored := range f.cache.keeperConfigs.results.Range {
				assert.NotContains(t, fmt.Sprint(stored), "hunter2")
			}
		})
	}
}

func TestMemberRemainsWhenItsConfigurationCanNoLongerBeRead(t *testing.T) {
	runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
		f.mountVolume("configMap: {name: own}", "mountPath: /tmp/keeper")
		assert.NoError(t, f.refreshKeeperConfigs(t.Context()))
		f.server.failRequests("get configmaps", http.StatusForbidden)
		time.Sleep(keeperConfigTTL + time.Second)
		assert.NoError(t, f.refreshKeeperConfigs(t.Context()))
		assert.Equal(t, "IsMember", findHost(f.getInstallation(eventsRef), 0, 0).IsMember, true)
		assert.Equal(t, "warnings", f.cache.listWarnings(),
			[]string{"ConfigMap own of chi/events cannot be read, so a keeper_server section in it is not detected"})
	})
}

func TestCHIIsLinkedToTheEmbeddedEnsembleOfAnother(t *testing.T) {
	clientRef := safety.Ref{Kind: safety.CHI, Namespace: "db", Name: "client"}
	runSnapshotTest(t, clientRef, false, func(t *testing.T, f snapshotFixture) {
		f.server.applyManifests(`{apiVersion: clickhouse.altinity.com/v1, kind: ClickHouseInstallation,
  metadata: {namespace: db, name: client, uid: client}, spec: {configuration: {zookeeper: {nodes: [{host: first}]}}}}`,
			`{apiVersion: v1, kind: Service, metadata: {namespace: db, name: first, labels: `+formatHostLabels(0, 0)+`}}`)
		assert.Empty(t, "Keepers while events has no ensemble", f.getInstallation(clientRef).Keepers)

		f.mountVolume("configMap: {name: own}", "mountPath: /tmp/keeper")
		assert.NoError(t, f.refreshKeeperConfigs(t.Context()))
		assert.Equal(t, "Keeper count", len(f.getInstallation(clientRef).Keepers), 1)
		assert.Equal(t, "client count", len(f.getInstallation(eventsRef).Clients), 1)
		assert.Equal(t, "the ensemble is probed", f.recorder.targets[eventsRef].isEnabled, true)
		assert.Equal(t, "its health source", f.recorder.targets[eventsRef].healthSource, safety.FromProbes)
	})
}
