package probe

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

const logTime = "2027.01.08 14:52:00.019296 "

func TestLogFilterRemovesOnlyTheLinesOfProbes(t *testing.T) {
	var filter logFilter
	for _, c := range []struct {
		expectedProbe bool
		line          string
	}{
		{true, logTime + "[ 8 ] {} <Debug> TCPHandler: Connected kubectl-clickhouse/ clickhouse-go/2.53.1"},
		{true, logTime + "[ 8 ] {} <Debug> TCP-Session-0000: Authenticating user 'default' from 127.0.0.1:60962"},
		{true, logTime + "[ 8 ] {kubectl-clickhouse-zkq} <Debug> executeQuery: Query pipeline:"},
		{true, "Expression"},
		{true, ""},
		{false, "Include not found: networks"},
		{true, logTime + "[ 8 ] {kubectl-clickhouse-zkq} <Debug> executeQuery: Read 374 rows"},
		{false, "Segmentation fault"},
		{false, logTime + "[ 9 ] {} <Information> TCPHandler: Processed in 0.008 sec."},
		{true, logTime + "[ 8 ] {} <Information> TCPHandler: Processed in 0.008 sec."},
		{false, logTime + "[ 8 ] {} <Error> TCPHandler: Code: 241. Memory limit exceeded"},
		{false, logTime + "[ 8 ] {kubectl-clickhouse-zkq} <Fatal> : Logical error"},
		{false, logTime + "[ 8 ] {} <Debug> TCPHandler: Connected clickhouse-go/2.53.1"},
		{false, logTime + "[ 8 ] {} <Information> TCPHandler: Processed in 0.008 sec."},
		{false, logTime + "[ 8 ] {1f} <Debug> executeQuery: SELECT '{kubectl-clickhouse-zkq}'"},
		{true, `{"level":"7","query_id":"kubectl-clickhouse-zkq","logger_name":"executeQuery"}`},
	} {
		assert.Equal(t, "isProbeLine of "+c.line, filter.isProbeLine(c.line), c.expectedProbe)
	}
}

func TestLogTailCountsOnlyTheLinesThatPassTheFilter(t *testing.T) {
	var lines []string
	for i := range 5 {
		lines = append(lines, fmt.Sprintf("line %d\r\n", i))
		lines = append(lines, slices.Repeat([]string{logTime + "[ 8 ] {kubectl-clickhouse-a} <Debug> probe\n"}, 900)...)
	}
	apiServer := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		first := 0
		if tail, err := strconv.Atoi(request.FormValue("tailLines")); err == nil {
			first = max(0, len(lines)-tail)
		}
		_, _ = io.WriteString(response, strings.Join(lines[first:], ""))
	}))
	defer apiServer.Close()
	client, err := kube.New(&rest.Config{Host: apiServer.URL})
	assert.NoError(t, err)
	log := Log{Client: client, Namespace: "default", Pod: &safety.Pod{Name: "pod"}}

	all := []string{"line 0", "line 1", "line 2", "line 3", "line 4"}
	for lineCount, expected := range map[int][]string{0: nil, 2: all[3:], 9: all, AllLines: all} {
		for _, follow := range []bool{false, true} {
			var actual []string
			assert.NoError(t, log.Stream(t.Context(), lineCount, follow, func(line string) error {
				actual = append(actual, line)
				return nil
			}))
			assert.Equal(t, fmt.Sprintf("last %d lines with follow=%t", lineCount, follow), actual, expected)
		}
	}
}
