package rollout

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// recordServer is an in-process API server for one ConfigMap. It has no Lease, and rejects every patch.
type recordServer struct {
	t                 *testing.T
	configMap         *corev1.ConfigMap
	forbiddenResource string // its create gets 403
	isAuthorized      bool   // the result of an access review
}

func (s *recordServer) newStore() record.Store {
	client, err := kube.New(&rest.Config{Host: "http://in-process.invalid", Transport: s})
	assert.NoError(s.t, err)
	return record.Store{Client: client, Ref: safety.Ref{Kind: safety.CHI, Namespace: "analytics", Name: "events"}}
}

func (s *recordServer) RoundTrip(req *http.Request) (*http.Response, error) {
	w, path := httptest.NewRecorder(), req.URL.Path
	w.Header().Set("Content-Type", "application/json")
	switch {
	case strings.HasSuffix(path, "reviews"):
		fmt.Fprintf(w, `{"apiVersion":"authorization.k8s.io/v1","kind":"SelfSubjectAccessReview","status":{"allowed":%t}}`,
			s.isAuthorized)
	case req.Method == http.MethodPost && strings.HasSuffix(path, "/"+s.forbiddenResource):
		w.WriteHeader(http.StatusForbidden)
	case req.URL.Query().Has("dryRun"):
		_, _ = io.Copy(w, req.Body)
		w.Header().Set("Content-Type", req.Header.Get("Content-Type"))
		return &http.Response{StatusCode: http.StatusCreated, Header: w.Header(), Body: io.NopCloser(w.Body)}, nil
	case strings.Contains(path, "/leases"), s.configMap == nil && req.Method != http.MethodPost:
		w.WriteHeader(http.StatusNotFound)
	case req.Method == http.MethodPatch:
		w.WriteHeader(http.StatusUnprocessableEntity)
	default:
		if req.Method != http.MethodGet {
			body, _ := io.ReadAll(req.Body)
			s.configMap = new(corev1.ConfigMap)
			_, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, s.configMap)
			assert.NoError(s.t, err)
			s.configMap.ResourceVersion = "1"
		}
		assert.NoError(s.t, scheme.Codecs.LegacyCodec(corev1.SchemeGroupVersion).Encode(s.configMap, w))
	}
	return w.Result(), nil
}

func formatFindings(findings []safety.Finding) string {
	var names []string
	for _, finding := range findings {
		names = append(names, string(finding.Severity)+" "+finding.Name)
	}
	return strings.Join(names, ", ")
}

func TestSaveRestoresADeletedRecordButNotAClaimedOne(t *testing.T) {
	server := &recordServer{t: t}
	store := server.newStore()
	current := &record.Rollout{Number: 3, Kind: record.Restart, State: record.Running, Hosts: []record.Host{{Name: "a"}}}
	writer, err := store.Claim(t.Context(), "first", current)
	assert.NoError(t, err)
	server.configMap = nil
	assert.NoError(t, writer.Save(t.Context(), current))
	stored, err := store.Load(t.Context())
	assert.NoError(t, err)
	assert.Equal(t, "runner", stored.Runner, "first")
	assert.Equal(t, "hosts", stored.Current.Hosts, current.Hosts)

	_, err = store.Claim(t.Context(), "second", current)
	assert.NoError(t, err)
	assert.ErrorIs(t, writer.Save(t.Context(), current), record.ErrLost)
}

func TestCheckStorageDistinguishesRBACFromAdmission(t *testing.T) {
	for _, c := range []struct {
		server   recordServer
		expected string
	}{
		{recordServer{}, ""},
		{recordServer{forbiddenResource: "leases"}, "blocker rbac"},
		{recordServer{forbiddenResource: "configmaps", isAuthorized: true}, "blocker record"},
		{recordServer{forbiddenResource: "configmaps", configMap: new(corev1.ConfigMap)}, ""},
	} {
		c.server.t = t
		assert.Equal(t, "findings", formatFindings(CheckStorage(t.Context(), c.server.newStore())), c.expected)
	}
}

func TestCheckRecordReportsWhatRefusesARestart(t *testing.T) {
	server := &recordServer{t: t}
	store := server.newStore()
	assertFindings := func(expected string) {
		t.Helper()
		_, findings, err := CheckRecord(t.Context(), store)
		assert.NoError(t, err)
		assert.Equal(t, "findings", formatFindings(findings), expected)
	}
	assertFindings("")
	for kind, expected := range map[record.Kind]string{record.Restart: "", record.Upgrade: "blocker unfinished"} {
		_, err := store.Claim(t.Context(), "runner", &record.Rollout{Number: 1, Kind: kind, State: record.Halted})
		assert.NoError(t, err)
		assertFindings(expected)
	}
	server.configMap.Data["format"] = "3"
	assertFindings("blocker record")
}

func TestHoldRefusesADryRunUnlessAnUnhealthyHostGoesFirst(t *testing.T) {
	plan := &Plan{
		Entries:  []PlanEntry{{State: safety.Healthy, BlockedBy: "last-replica"}},
		Findings: []safety.Finding{{Severity: safety.Hold, Name: "last-replica"}},
	}
	assert.ErrorContains(t, plan.CheckHolds(), "held by last-replica")
	plan.Entries = append(plan.Entries, PlanEntry{State: safety.Crashing})
	assert.NoError(t, plan.CheckHolds())
}
