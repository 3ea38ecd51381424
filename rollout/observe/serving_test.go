package observe

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestEmbeddedKeeperIsProbedOnItsOwnPort(t *testing.T) {
	h := safetytest.NewCHI(1).WithEnsemble("a").Host("a")
	h.Pod.Ports, h.KeeperPorts = safety.Ports{Plain: 9000}, safety.Ports{Plain: 9181}
	assert.Equal(t, "port", new(prober).newKeeperClient(eventsRef, nil, h).Address.Port, 9181)
}

func TestServerContainerIsFoundByItsNameInTheTemplate(t *testing.T) {
	runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
		const crashingProxy = `{name: proxy, restartCount: 4, state: {waiting: {reason: CrashLoopBackOff}},
    lastState: {terminated: {exitCode: 1}}}, `
		renameServer := strings.NewReplacer("name: clickhouse,", "name: clickhouse-pod,")
		injectProxy := strings.NewReplacer("uid: ", "uid: new-",
			"containers: [", "containers: [{name: proxy}, ", "containerStatuses: [", "containerStatuses: ["+crashingProxy)
		f.server.applyManifests(
			renameServer.Replace(newStatefulSetManifest(0, 0)),
			injectProxy.Replace(renameServer.Replace(newPodManifest(0, 0, false))))

		uncached, err := f.readUncached(t, getHostName(0, 0), "")
		assert.NoError(t, err)
		for _, h := range []*safety.Host{findHost(f.getInstallation(eventsRef), 0, 0), findHost(uncached, 0, 0)} {
			assert.Equal(t, "server container", h.Pod.ServerContainer.Name, "clickhouse-pod")
			assert.Equal(t, "port", h.Pod.Ports.Plain, 9000)
			assert.Equal(t, "state", h.Health.State, safety.Starting)
		}
	})
}

func TestReplicaIsDegradedWhileItsServiceIsMissing(t *testing.T) {
	runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
		const service = `{apiVersion: v1, kind: Service, metadata: {namespace: db, name: first}}`
		f.server.applyManifests(service, newStatefulSetManifest(0, 0)+"\n  serviceName: first")
		f.addSuccessfulResult()
		assert.Equal(t, "state with the Service", f.getState(0), safety.Healthy)
		f.server.deleteObject("services", "first")
		assert.Equal(t, "state without it", f.getState(0), safety.Degraded)
		f.server.applyManifests(service)
		assert.Equal(t, "state after it is restored", f.getState(0), safety.Healthy)
	})
}

func TestKeeperWhosePodsAreForbiddenHasAnUnknownQuorum(t *testing.T) {
	runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
		f.server.failRequests("pods coordination", http.StatusForbidden)
		f.server.applyManifests(newCHIManifest("first", true))
		time.Sleep(time.Minute) // virtual time, for any retries of the list

		const permission = "you may not list and watch pods in namespace coordination"
		installation := f.getInstallation(eventsRef)
		keeper := installation.Keepers[0]
		assert.Equal(t, "state of a member", keeper.Shards[0].Hosts[0].Health.State, safety.Unknown)
		assert.Equal(t, "quorum", keeper.Quorum(), safety.Quorum{Reason: permission, VoterCount: 3})
		result := safety.Plan{}.NewRequest(installation, getHostName(0, 0), nil).EvaluateRule(safety.KeeperDown)
		assert.Equal(t, "decision", result.Decision, safety.DecisionUnknown)
		assert.Contains(t, result.Evidence, permission)
	})
}

func TestServiceOfAKeeperMemberIsChecked(t *testing.T) {
	runSnapshotTest(t, keeperRef, false, func(t *testing.T, f snapshotFixture) {
		toKeeper := strings.NewReplacer("namespace: db", "namespace: coordination", "chi-events", "chk-keeper",
			"clickhouse.altinity.com", "clickhouse-keeper.altinity.com", "chi: events", "chk: keeper")
		f.server.applyManifests(toKeeper.Replace(newStatefulSetManifest(0, 0)) + "\n  serviceName: first")
		assert.Equal(t, "ServiceMissing", f.getInstallation(keeperRef).Shards[0].Hosts[0].ServiceMissing, true)
	})
}
