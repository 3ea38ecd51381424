package observe

import (
	"strings"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestCHIIsLinkedThroughAServiceOfTheUserThatSelectsKeeperPods(t *testing.T) {
	for selector, expectedKeeperCount := range map[string]int{"{app: keeper}": 1, "{app: other}": 0, "null": 0} {
		runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
			toKeeper := strings.NewReplacer("namespace: db", "namespace: coordination", "chi-events", "chk-keeper",
				"clickhouse.altinity.com", "clickhouse-keeper.altinity.com", "chi: events", "chk: keeper, app: keeper")
			useGateway := strings.NewReplacer("zookeeper: {}", "zookeeper: {nodes: [{host: gateway.coordination}]}")
			f.server.applyManifests(toKeeper.Replace(newPodManifest(0, 0, true)),
				`{apiVersion: v1, kind: Service, metadata: {namespace: coordination, name: gateway},
  spec: {selector: `+selector+`}}`, useGateway.Replace(newCHIManifest("first", false)))
			assert.Equal(t, "Keeper count for "+selector, len(f.getInstallation(eventsRef).Keepers), expectedKeeperCount)
		})
	}
}
