package heal

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// newLogServer serves lines as a kubelet does: it applies tailLines first, and limitBytes to the result.
func newLogServer(t *testing.T, lines []string) *kube.Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tailLines, _ := strconv.Atoi(r.FormValue("tailLines"))
		text := strings.Join(lines[max(0, len(lines)-tailLines):], "\n") + "\n"
		if limitBytes, err := strconv.Atoi(r.FormValue("limitBytes")); err == nil {
			text = text[:min(len(text), limitBytes)]
		}
		fmt.Fprint(w, text)
	}))
	t.Cleanup(server.Close)
	client, err := kube.New(&rest.Config{Host: server.URL})
	assert.NoError(t, err)
	return client
}

func TestEvidenceKeepsTheNewestLogLinesWithoutThoseOfProbes(t *testing.T) {
	const header = "2027.01.08 14:52:00.019296 [ 8 ] "
	var lines []string
	for i := range 60 {
		lines = append(lines, fmt.Sprintf("%s{} <Error> fault %d: %s", header, i, strings.Repeat("x", 2000)))
	}
	for range 500 {
		lines = append(lines, header+"{kubectl-clickhouse-abc} <Debug> executeQuery: SELECT 1")
	}
	evidence := describePod(t.Context(), newLogServer(t, lines), "db", &safety.Pod{Name: "a-0"})
	assert.Contains(t, evidence, "fault 58:", "fault 59:")
	assert.NotContains(t, evidence, "executeQuery", "fault 10:")
	_, log, _ := strings.Cut(evidence, "\n")
	assert.Equal(t, "the log is within maxLogBytes", len(log) <= maxLogBytes, true)
}
