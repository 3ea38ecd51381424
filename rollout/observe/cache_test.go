package observe

import (
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

var keeperScope = watchScope{installationScope, keeperRef.Namespace}

// cacheFixture is a watchCache of namespace db that records its changes.
type cacheFixture struct {
	*watchCache
	server *fakeAPIServer

	changesMu sync.Mutex
	changes   []change
}

func runCacheTest(t *testing.T, test func(*testing.T, *cacheFixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &cacheFixture{server: newFakeAPIServer(t)}
		f.server.addInstallation(false)
		opts := Options{Namespace: "db", Watch: true, IncludeRuleInputs: true}
		f.watchCache = newWatchCache(t.Context(), f.server.newClient(), opts)
		f.onChange = func(c change) {
			f.changesMu.Lock()
			defer f.changesMu.Unlock()
			f.changes = append(f.changes, c)
		}
		test(t, f)
	})
}

// takeChanges returns the changes since its last call.
func (f *cacheFixture) takeChanges() []change {
	synctest.Wait()
	f.changesMu.Lock()
	defer f.changesMu.Unlock()
	changes := f.changes
	f.changes = nil
	return changes
}

func TestCacheReportsTheNarrowestChangeForEachEvent(t *testing.T) {
	runCacheTest(t, func(t *testing.T, f *cacheFixture) {
		assert.NoError(t, f.start(t.Context()))
		assert.Equal(t, "pod count", len(f.chi.pods.listOwnedBy(eventsRef)), 4)
		f.takeChanges()

		hostChange := change{kind: hostChanged, ref: eventsRef, host: getHostName(1, 0)}
		f.server.applyManifests(newPodManifest(1, 0, false), newStatefulSetManifest(1, 0))
		assert.Equal(t, "pod and StatefulSet update", f.takeChanges(), []change{hostChange, hostChange})
		f.server.deleteObject("statefulsets", getHostName(1, 0))
		assert.Equal(t, "StatefulSet deletion", f.takeChanges(), []change{{kind: installationChanged, ref: eventsRef}})
		f.server.applyManifests(newNodeManifest("node-0", false, "a"))
		assert.Equal(t, "new node", f.takeChanges(), []change{{kind: namespaceChanged}})
		f.server.applyManifests(newNodeManifest("node-0", false, "b"))
		assert.Empty(t, "update of a node's annotation", f.takeChanges())
	})
}

func TestCacheWithoutWatchOnlyLists(t *testing.T) {
	runCacheTest(t, func(t *testing.T, f *cacheFixture) {
		f.opts.Watch = false
		assert.NoError(t, f.start(t.Context()))
		assert.Equal(t, "pod count", len(f.chi.pods.listOwnedBy(eventsRef)), 4)
		assert.Equal(t, "watch count", f.server.countWatches("db"), 0)
	})
}

func TestIdleCacheSendsNoRequests(t *testing.T) {
	runCacheTest(t, func(t *testing.T, f *cacheFixture) {
		assert.NoError(t, f.start(t.Context()))
		f.server.takeRequests()
		time.Sleep(20 * time.Minute)
		assert.Empty(t, "requests", f.server.takeRequests())
	})
}

func TestCacheIsStaleDuringAnOutageAndThenRelists(t *testing.T) {
	runCacheTest(t, func(t *testing.T, f *cacheFixture) {
		assert.NoError(t, f.start(t.Context()))
		time.Sleep(time.Minute)
		f.server.failRequests("", http.StatusServiceUnavailable)
		f.server.closeWatches()
		assert.Contains(t, f.getStaleReason(), "the API server does not respond")

		f.server.deleteObject("pods", getHostName(0, 0)+"-0")
		time.Sleep(time.Minute)
		assert.NoError(t, f.checkPermissions())
		f.server.failRequests("", 0)
		time.Sleep(3 * time.Second)
		assert.Equal(t, "stale reason", f.getStaleReason(), "")
		assert.Equal(t, "pod count", len(f.chi.pods.listOwnedBy(eventsRef)), 3)
	})
}

func TestForbiddenWatchCountsAsRevokedOnlyAfterTheTimeout(t *testing.T) {
	runCacheTest(t, func(t *testing.T, f *cacheFixture) {
		assert.NoError(t, f.start(t.Context()))
		time.Sleep(time.Minute)
		f.server.failRequests("watch pods", http.StatusForbidden)
		f.server.closeWatches()
		time.Sleep(kube.ForbiddenTimeout - time.Second)
		assert.Contains(t, f.getStaleReason(), "the API server does not respond")
		assert.NoError(t, f.checkPermissions())
		time.Sleep(3 * time.Second)
		assert.Equal(t, "IsForbidden", apierrors.IsForbidden(f.checkPermissions()), true)
	})
}

func TestForbiddenNodeWatchIsAWarningAndDiscardsTheList(t *testing.T) {
	runCacheTest(t, func(t *testing.T, f *cacheFixture) {
		f.server.applyManifests(newNodeManifest("node-0", true, ""))
		f.server.failRequests("watch nodes", http.StatusForbidden)
		assert.NoError(t, f.start(t.Context()))
		assert.Equal(t, "warnings", f.listWarnings(),
			[]string{"nodes cannot be read, so a node that is down or cordoned is not detected"})
		assert.Equal(t, "stale reason", f.getStaleReason(), "")
		assert.Empty(t, "node owners", f.nodes.listOwners())
	})
}

func TestCacheFailsToStartIfItsOwnNamespaceIsForbidden(t *testing.T) {
	runCacheTest(t, func(t *testing.T, f *cacheFixture) {
		f.server.failRequests("list pods db", http.StatusForbidden)
		assert.Equal(t, "IsForbidden", apierrors.IsForbidden(f.start(t.Context())), true)
	})
}

func TestCacheNeedsAtLeastOneCRD(t *testing.T) {
	for pattern, expected := range map[string]error{
		"clickhousekeeperinstallations": nil,
		"installations":                 altinity.ErrNoOperator,
	} {
		runCacheTest(t, func(t *testing.T, f *cacheFixture) {
			f.server.failRequests(pattern, http.StatusNotFound)
			assert.ErrorIs(t, f.start(t.Context()), expected)
		})
	}
}

func TestUnreferencedScopeIsClosedWithItsObjectsAndOutages(t *testing.T) {
	runCacheTest(t, func(t *testing.T, f *cacheFixture) {
		f.server.applyManifests(keeperManifest)
		assert.NoError(t, f.start(t.Context()))
		ownWatchCount := f.server.countWatches("db")
		f.server.failRequests("watch pods coordination", http.StatusServiceUnavailable)
		f.setReferencedScopes([]watchScope{keeperScope, {installationScope, "db"}})
		assert.NoError(t, f.waitUntilLoaded(t.Context()))
		assert.Equal(t, "CHKs", f.chk.resources.listOwners(), []safety.Ref{keeperRef})
		assert.Contains(t, f.getStaleReason(), "the API server does not respond")

		f.setReferencedScopes(nil)
		assert.Equal(t, "watches in the unreferenced namespace", f.server.countWatches("coordination"), 0)
		assert.Equal(t, "watches in the pinned namespace", f.server.countWatches("db"), ownWatchCount)
		assert.Empty(t, "CHKs", f.chk.resources.listOwners())
		f.server.takeRequests()
		time.Sleep(time.Minute)
		assert.Equal(t, "stale reason", f.getStaleReason(), "")
		assert.Empty(t, "requests", f.server.takeRequests())
	})
}

func TestFailedScopeIsRetriedWithoutDuplicateWatches(t *testing.T) {
	runCacheTest(t, func(t *testing.T, f *cacheFixture) {
		assert.NoError(t, f.start(t.Context()))
		f.server.failRequests("list pods coordination", http.StatusInternalServerError)
		f.setReferencedScopes([]watchScope{keeperScope})
		time.Sleep(time.Minute)
		assert.Contains(t, f.getStaleReason(), "the API server does not respond")

		f.server.failRequests("list pods coordination", 0)
		time.Sleep(time.Minute)
		assert.Equal(t, "stale reason", f.getStaleReason(), "")
		const templateWatchCount = 1
		assert.Equal(t, "watch count", f.server.countWatches("coordination"),
			f.server.countWatches("db")-templateWatchCount)
	})
}

func TestForbiddenReferencedNamespaceIsAWarningWhileItIsReferenced(t *testing.T) {
	runCacheTest(t, func(t *testing.T, f *cacheFixture) {
		f.server.failRequests(" coordination", http.StatusForbidden)
		assert.NoError(t, f.start(t.Context()))
		f.setReferencedScopes([]watchScope{keeperScope})
		assert.NoError(t, f.waitUntilLoaded(t.Context()))
		assert.Contains(t, f.listWarnings()[0], "namespace coordination cannot be read")
		f.setReferencedScopes(nil)
		assert.Empty(t, "warnings", f.listWarnings())
	})
}

func TestMountedSecretIsFetchedOncePerTTLForAllHosts(t *testing.T) {
	runCacheTest(t, func(t *testing.T, f *cacheFixture) {
		h := &safety.Host{StatefulSet: &safety.StatefulSet{Secrets: []string{"tls"}}}
		assert.Equal(t, "mounts before a lookup", f.getMounts("db", h),
			safety.Mounts{LookupError: "Secret tls has not been looked up yet"})
		f.refreshMounts(t.Context(), "db", []*safety.Host{h, h, h})
		assert.Equal(t, "requests", f.server.takeRequests(), []string{"get secrets db/tls"})
		assert.Equal(t, "mounts without the Secret", f.getMounts("db", h), safety.Mounts{Missing: "Secret tls"})

		f.server.applyManifests("{apiVersion: v1, kind: Secret, metadata: {namespace: db, name: tls}}")
		time.Sleep(lookupTTL + time.Second)
		f.refreshMounts(t.Context(), "db", []*safety.Host{h})
		assert.Equal(t, "mounts with the Secret", f.getMounts("db", h), safety.Mounts{})
	})
}
