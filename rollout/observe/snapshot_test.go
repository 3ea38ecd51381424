package observe

import (
	"testing"
	"testing/synctest"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// groupRecorder is a groupListener that records its calls.
type groupRecorder struct {
	targets       map[safety.Ref]probeTarget
	updatedGroups []string
}

func (r *groupRecorder) setInstallation(target probeTarget, _ []safety.Group) {
	r.targets[target.ref] = target
}
func (r *groupRecorder) removeInstallation(ref safety.Ref) { delete(r.targets, ref) }

func (r *groupRecorder) updateGroups(_ safety.Ref, groups []safety.Group) {
	for _, group := range groups {
		r.updatedGroups = append(r.updatedGroups, group.ID.String())
	}
}

// snapshotFixture is a snapshotBuilder on a real watchCache, without a prober.
type snapshotFixture struct {
	*snapshotBuilder
	server   *fakeAPIServer
	recorder *groupRecorder
}

func runSnapshotTest(t *testing.T, target safety.Ref, usesKeeper bool, test func(*testing.T, snapshotFixture)) {
	synctest.Test(t, func(t *testing.T) {
		server := newFakeAPIServer(t)
		server.addInstallation(usesKeeper)
		server.applyManifests(keeperManifest)
		opts := Options{
			Namespace: target.Namespace, Target: target, Policy: safety.DefaultPolicy(),
			Watch: true, IncludeRuleInputs: true,
		}
		cache := newWatchCache(t.Context(), server.newClient(), opts)
		recorder := &groupRecorder{targets: make(map[safety.Ref]probeTarget)}
		builder := newSnapshotBuilder(cache, recorder, opts)
		cache.onChange = builder.applyChange
		assert.NoError(t, builder.start(t.Context()))
		synctest.Wait()
		test(t, snapshotFixture{builder, server, recorder})
	})
}

func findHost(installation *safety.Installation, shard, replica int) *safety.Host {
	_, h := installation.FindHost(getHostName(shard, replica))
	return h
}

// addSuccessfulResult applies a successful probe result to the first host of eventsRef.
func (f snapshotFixture) addSuccessfulResult() {
	h := findHost(f.getInstallation(eventsRef), 0, 0)
	result := &safety.ProbeResult{ContainerID: h.Pod.ServerContainer.ID, Time: f.now()}
	f.applyProbeResults(eventsRef, []string{h.Name}, map[string]*safety.ProbeResult{h.Name: result})
}

// getState returns the cached state of a replica of shard 0.
func (f snapshotFixture) getState(replica int) safety.State {
	return findHost(f.getInstallation(eventsRef), 0, replica).Health.State
}

// readUncached is Observer.readUncached without the probes.
func (f snapshotFixture) readUncached(t *testing.T, host, cachedPod string) (*safety.Installation, error) {
	reader := &uncachedReader{ctx: t.Context(), client: f.cache.client}
	objects, err := reader.readObjects(
		t.Context(), f.getInstallation(eventsRef), f.getSpec(eventsRef).Resource, host, cachedPod)
	assert.NoError(t, err)
	return f.evaluateUncached(eventsRef, host, objects)
}

func TestHostIsUnknownUntilItHasAProbeResult(t *testing.T) {
	runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
		assert.Equal(t, "state before a probe", f.getState(0), safety.Unknown)
		f.addSuccessfulResult()
		assert.Equal(t, "state after a probe", f.getState(0), safety.Healthy)
		assert.Equal(t, "state of the peer", f.getState(1), safety.Unknown)
		f.setPolicy(safety.DefaultPolicy(), safety.FromPodStatus)
		assert.Equal(t, "state of the peer from pod status", f.getState(1), safety.Healthy)
	})
}

func TestPodEventReplacesOnlyItsShardAndNoEarlierSnapshot(t *testing.T) {
	runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
		changed, before := f.subscribe(), f.getInstallation(eventsRef)
		f.server.deleteObject("pods", getHostName(1, 0)+"-0")
		<-changed
		after := f.getInstallation(eventsRef)
		assert.Equal(t, "state in the earlier snapshot", findHost(before, 1, 0).Health.State, safety.Unknown)
		assert.Equal(t, "state in the later snapshot", findHost(after, 1, 0).Health.State, safety.Missing)
		assert.Equal(t, "shard 0 is shared", after.Shards[0] == before.Shards[0], true)
		assert.Equal(t, "updated groups", f.recorder.updatedGroups, []string{"main/1"})
	})
}

func TestUnchangedInstallationIsReadWithOneAllocation(t *testing.T) {
	runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
		assert.Equal(t, "allocations", testing.AllocsPerRun(100, func() { f.getInstallation(eventsRef) }), 1)
	})
}

func TestProbeResultsSurviveASpecEditButNotANewUID(t *testing.T) {
	runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
		f.addSuccessfulResult()
		f.server.applyManifests(newCHIManifest("first", true))
		assert.Equal(t, "state after an edit", f.getState(0), safety.Healthy)
		f.server.applyManifests(newCHIManifest("second", true))
		assert.Equal(t, "state after a recreation", f.getState(0), safety.Unknown)
		f.server.deleteObject("clickhouseinstallations", "events")
		assert.Empty(t, "installations", f.getSnapshot(true).Installations)
		assert.Equal(t, "probe target count", len(f.recorder.targets), 0)
	})
}

func TestNodesAndBudgetsAreJoinedWithTheirHosts(t *testing.T) {
	runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
		f.server.applyManifests(newNodeManifest("node-1", true, ""), `
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {namespace: db, name: shard-1}
spec: {maxUnavailable: 34%, selector: {matchLabels: {clickhouse.altinity.com/shard: "1"}}}`)
		installation := f.getInstallation(eventsRef)
		assert.Equal(t, "budgets", installation.Budgets, []safety.Budget{{Name: "shard-1", MaxUnavailable: 1}})
		assert.Empty(t, "budgets in shard 0", findHost(installation, 0, 0).Budgets)
		assert.Equal(t, "budgets in shard 1", findHost(installation, 1, 0).Budgets, []string{"shard-1"})
		assert.Equal(t, "node in shard 0", findHost(installation, 0, 0).Node, safety.Node{})
		assert.Equal(t, "node in shard 1", findHost(installation, 1, 0).Node, safety.Node{Cordoned: true})
	})
}

func TestKeeperInAnotherNamespaceIsLinkedAtStart(t *testing.T) {
	runSnapshotTest(t, eventsRef, true, func(t *testing.T, f snapshotFixture) {
		assert.Equal(t, "installations without Keepers", len(f.getSnapshot(false).Installations), 1)
		installations := f.getSnapshot(true).Installations
		assert.Equal(t, "Keeper of the CHI", installations[0].Keepers[0].Ref, keeperRef)
		assert.Equal(t, "client of the Keeper", installations[1].Clients[0].Ref, eventsRef)
		assert.Equal(t, "the Keeper is probed", f.recorder.targets[keeperRef].isEnabled, true)
	})
}

func TestClientsOfATargetKeeperAreProbedOnlyOnDemand(t *testing.T) {
	runSnapshotTest(t, keeperRef, true, func(t *testing.T, f snapshotFixture) {
		keeper := f.getInstallation(keeperRef)
		assert.Equal(t, "health source of the Keeper", keeper.HealthSource, safety.FromProbes)
		assert.Equal(t, "health source of its client", keeper.Clients[0].HealthSource, safety.FromProbesOnDemand)
		assert.Equal(t, "the client is probed", f.recorder.targets[eventsRef].isEnabled, true)
	})
}

func TestWatchesOpenedForALaterReferenceCloseWithThatReference(t *testing.T) {
	for name, removeReference := range map[string]func(*fakeAPIServer){
		"edit":     func(s *fakeAPIServer) { s.applyManifests(newCHIManifest("first", false)) },
		"deletion": func(s *fakeAPIServer) { s.deleteObject("clickhouseinstallations", "events") },
	} {
		t.Run(name, func(t *testing.T) {
			runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
				for range 2 { // a closed scope can be opened again
					f.server.applyManifests(newCHIManifest("first", true))
					assert.Equal(t, "Keeper count", len(f.getInstallation(eventsRef).Keepers), 1)
					removeReference(f.server)
					assert.Equal(t, "watch count", f.server.countWatches(keeperRef.Namespace), 0)
					assert.Equal(t, "the Keeper is removed", f.getInstallation(keeperRef) == nil, true)
				}
			})
		})
	}
}

func TestUncachedReadDetectsWhatAStalledWatchMissed(t *testing.T) {
	runSnapshotTest(t, eventsRef, false, func(t *testing.T, f snapshotFixture) {
		host, peerPod := getHostName(0, 0), getHostName(0, 1)+"-0"
		f.server.stallWatches()
		f.server.deleteObject("pods", peerPod)
		f.server.deleteObject("pods", getHostName(1, 1)+"-0")
		f.server.takeRequests()

		installation, err := f.readUncached(t, host, host+"-0")
		assert.NoError(t, err)
		assert.Equal(t, "requests", f.server.takeRequests(),
			[]string{"get clickhouseinstallations db/events", "get pods db/" + peerPod, "get statefulsets db/" + host})
		assert.Equal(t, "state of the host", findHost(installation, 0, 0).Health.State, safety.Unknown)
		assert.Equal(t, "state of its peer", findHost(installation, 0, 1).Health.State, safety.Missing)
		assert.Equal(t, "state in another shard", findHost(installation, 1, 1).Health.State, safety.Unknown)
		assert.Equal(t, "cached state of its peer", f.getState(1), safety.Unknown)

		installation, err = f.readUncached(t, "", "")
		assert.NoError(t, err)
		assert.Equal(t, "state after a complete read", findHost(installation, 1, 1).Health.State, safety.Missing)

		f.server.applyManifests(newCHIManifest("second", false))
		_, err = f.readUncached(t, host, "")
		assert.ErrorIs(t, err, NewDeletedError(eventsRef))
	})
}
