package altinity

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

const secretSettingPatch = `{metadata: {resourceVersion: "1"},
	spec: {taskID: old, configuration: {settings: {key: {valueFrom: {secretKeyRef: {name: s, key: k}}}}}}}`

// suppressionServer is an API server with one custom resource and its storage ConfigMap.
type suppressionServer struct {
	mu             sync.Mutex
	resource       []byte
	completed      string
	lostWriteCount int // writes of the ConfigMap that the operator overwrites at once
	writes         []string
}

func (s *suppressionServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	body := must(io.ReadAll(r.Body))
	if r.Method != http.MethodGet {
		s.writes = append(s.writes, path.Base(r.URL.Path))
	}
	if !strings.Contains(r.URL.Path, "/configmaps/") {
		if r.Method == http.MethodPatch {
			s.resource = must(must(jsonpatch.DecodePatch(body)).Apply(s.resource))
		}
		_, _ = w.Write(s.resource)
		return
	}
	storage := &corev1.ConfigMap{Name: "chi-storage-db", Data: map[string]string{completedSpecKey: s.completed}}
	if r.Method == http.MethodPut {
		_, _, _ = scheme.Codecs.UniversalDeserializer().Decode(body, nil, storage)
		if s.lostWriteCount == 0 {
			s.completed = storage.Data[completedSpecKey]
		}
		s.lostWriteCount = max(0, s.lostWriteCount-1)
	}
	_ = json.NewEncoder(w).Encode(storage)
}

func (s *suppressionServer) readSpec(kind safety.Kind) *EffectiveSpec {
	s.mu.Lock()
	defer s.mu.Unlock()
	storage := &corev1.ConfigMap{Data: map[string]string{completedSpecKey: s.completed}}
	return NewEffectiveSpec(kind, decodeJSON(s.resource), nil, DecodeStorage(storage))
}

func TestSuppressionIsWrittenBeforeTheTaskIDAndRemovedIfUnused(t *testing.T) {
	completed := string(buildDocument(baseManifest, secretSettingPatch))
	for kind, c := range map[safety.Kind]struct {
		server         *suppressionServer
		expectedWrites []string
	}{
		safety.CHI: {
			&suppressionServer{resource: []byte(completed), completed: completed, lostWriteCount: 1},
			[]string{"chi-storage-db", "chi-storage-db", "db"},
		},
		safety.CHK: {
			&suppressionServer{resource: buildDocument(completed, `status: {normalizedCompleted: `+completed+`}`)},
			[]string{"status", "db"},
		},
	} {
		server := httptest.NewServer(c.server)
		t.Cleanup(server.Close)
		editor := Editor{
			Client: must(kube.New(&rest.Config{Host: server.URL})), Ref: safety.Ref{Kind: kind, Namespace: "ns", Name: "db"},
		}
		_, err := editor.TriggerReconcile(t.Context(), c.server.readSpec(kind), ReconcileRequest{Generation: 1, TaskID: "new"})
		assert.NoError(t, err)
		assert.Equal(t, "writes", c.server.writes, c.expectedWrites)
		spec := c.server.readSpec(kind).completed.Spec
		assert.Equal(t, "troubleshoot", spec.Troubleshoot.value, kind == safety.CHI)
		assert.Equal(t, "stop", spec.Stop.value, kind == safety.CHK)

		// This server does not increment the generation, so the reconcile of generation 2 was never triggered.
		assert.NoError(t, editor.RemoveUnusedSuppression(t.Context(), c.server.readSpec(kind)))
		spec = c.server.readSpec(kind).completed.Spec
		assert.Equal(t, "suppressed after the removal", spec.Troubleshoot.value || spec.Stop.value, false)
		assert.Equal(t, "taskID after the removal", spec.TaskID, "old")
	}
}
