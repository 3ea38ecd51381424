package rollout

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// newRecordingSession returns a session whose API server sends response to every request, and logs the requests.
func newRecordingSession(t *testing.T, response string) (*Session, <-chan string) {
	requests := make(chan string, 16)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- r.Method + " " + path.Base(r.URL.Path) + "?" + r.URL.RawQuery + " " + string(body)
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, response)
	}))
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL})
	assert.NoError(t, err)
	return &Session{client: client, Ref: safety.Ref{Kind: safety.CHI, Namespace: "ns", Name: "events"}}, requests
}

func TestCancelSuspendsARunningReconcileAndRestoresItsHosts(t *testing.T) {
	session, requests := newRecordingSession(t, `{"apiVersion": "clickhouse.altinity.com/v1",
		"kind": "ClickHouseInstallation", "metadata": {"name": "events", "generation": 2},
		"status": {"status": "InProgress"}}`)
	cluster := kubeCluster{Editor: session.Editor()}
	assert.ErrorIs(t, cluster.SuspendReconcile(t.Context(), 1), altinity.ErrSpecChanged)
	assert.NoError(t, cluster.SuspendReconcile(t.Context(), 2))
	b := safetytest.NewCHI(3).Evaluate()
	b.Host("a").StatefulSet.Replicas = 0
	b.Host("b").Pod.InServices = false
	assert.NoError(t, cluster.restoreHosts(t.Context(), b.Installation, nil))

	assert.Equal(t, "request count", len(requests), 6)
	for _, expected := range []string{
		`^GET`, `^GET`, `/spec/suspend`, `^PATCH a\?.*"replicas":1`, `ready":null`, `withheld":"true"`,
	} {
		assert.Matches(t, <-requests, expected)
	}
}

func TestCancelReturnsTrafficToALaggingReplicaOnlyIfNoOtherServes(t *testing.T) {
	lag := func(h *safety.Host, _ time.Time) {
		h.ProbeResult.ReplicaStatuses = []safety.ReplicaStatus{{Table: "db.t", Lag: time.Hour}}
	}
	exclude := safetytest.ExcludeFromServices
	for name, c := range map[string]struct {
		builder            *safetytest.Builder
		expectedPatchCount int
	}{
		"healthy":               {safetytest.NewCHI(2).With("a", exclude), 1},
		"lagging":               {safetytest.NewCHI(2).With("a", exclude, lag), 0},
		"lagging, with no peer": {safetytest.NewCHI(2).With("a", exclude, lag).With("b", safetytest.MarkNotReady), 1},
	} {
		session, requests := newRecordingSession(t, `{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata"}`)
		cluster := kubeCluster{Editor: session.Editor()}
		assert.NoError(t, cluster.restoreTraffic(t.Context(), c.builder.Evaluate().Installation))
		assert.Equal(t, name+": patch count", len(requests), c.expectedPatchCount)
	}
}
