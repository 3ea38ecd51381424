package observe

import (
	"fmt"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

var (
	eventsRef = safety.Ref{Kind: safety.CHI, Namespace: "db", Name: "events"}
	keeperRef = safety.Ref{Kind: safety.CHK, Namespace: "coordination", Name: "keeper"}
)

// newCHIManifest returns eventsRef with two shards of two replicas. It uses keeperRef if usesKeeper is set.
func newCHIManifest(uid string, usesKeeper bool) string {
	zookeeper := "{}"
	if usesKeeper {
		zookeeper = "{keeper: {namespace: coordination, name: keeper}}"
	}
	return fmt.Sprintf(`
apiVersion: clickhouse.altinity.com/v1
kind: ClickHouseInstallation
metadata: {namespace: db, name: events, uid: %s}
spec:
  configuration:
    zookeeper: %s
    clusters: [{name: main, layout: {shardsCount: 2, replicasCount: 2}}]
status: {status: Completed, chop-version: 0.27.4}`, uid, zookeeper)
}

const keeperManifest = `
apiVersion: clickhouse-keeper.altinity.com/v1
kind: ClickHouseKeeperInstallation
metadata: {namespace: coordination, name: keeper, uid: keeper}
spec: {configuration: {clusters: [{name: main, layout: {replicasCount: 3}}]}}
status: {chop-version: 0.27.4}`

func getHostName(shard, replica int) string {
	return fmt.Sprintf("chi-events-main-%d-%d", shard, replica)
}

func formatHostLabels(shard, replica int) string {
	return fmt.Sprintf(`{%[1]s/app: chop, %[1]s/chi: events, %[1]s/cluster: main, %[1]s/shard: "%[2]d",
    %[1]s/replica: "%[3]d", %[1]s/ready: "yes"}`, "clickhouse.altinity.com", shard, replica)
}

// newStatefulSetManifest returns the StatefulSet of one host of eventsRef. It mounts the Secret "tls".
func newStatefulSetManifest(shard, replica int) string {
	return fmt.Sprintf(`
apiVersion: apps/v1
kind: StatefulSet
metadata:
  namespace: db
  name: %s
  labels: %s
spec:
  template:
    spec:
      containers: [{name: clickhouse, image: "clickhouse/clickhouse-server:25.3"}]
      volumes: [{name: tls, secret: {secretName: tls}}]`, getHostName(shard, replica), formatHostLabels(shard, replica))
}

// newPodManifest returns the running pod of one host of eventsRef, on node-SHARD.
func newPodManifest(shard, replica int, ready bool) string {
	condition := "False"
	if ready {
		condition = "True"
	}
	return fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata:
  namespace: db
  name: %[1]s-0
  uid: %[1]s
  labels: %[2]s
spec: {nodeName: node-%[3]d, containers: [{name: clickhouse, ports: [{name: tcp, containerPort: 9000}]}]}
status:
  phase: Running
  conditions: [{type: Ready, status: %[4]q, lastTransitionTime: "1999-12-31T00:00:00Z"}]
  containerStatuses: [{name: clickhouse, ready: %[5]t, state: {running: {startedAt: "1999-12-31T00:00:00Z"}}}]`,
		getHostName(shard, replica), formatHostLabels(shard, replica), shard, condition, ready)
}

func newNodeManifest(name string, cordoned bool, annotation string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: %s, annotations: {note: %q}},
  spec: {unschedulable: %t}}`, name, annotation, cordoned)
}

// addInstallation creates eventsRef with four Ready hosts.
func (s *fakeAPIServer) addInstallation(usesKeeper bool) {
	s.applyManifests(newCHIManifest("first", usesKeeper))
	for i := range 4 {
		s.applyManifests(newStatefulSetManifest(i/2, i%2), newPodManifest(i/2, i%2, true))
	}
}
