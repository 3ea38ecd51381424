package plugin

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func buildStatusReport(builder *safetytest.Builder) *statusReport {
	installation := builder.Evaluate().Installation
	snapshot := &safety.Snapshot{Now: installation.Now, Installations: []*safety.Installation{installation}}
	return newStatusReport(snapshot, nil, safety.FromProbes)
}

func TestStatusShowsAnEmbeddedEnsemble(t *testing.T) {
	report := buildStatusReport(safetytest.NewCHI(2, 2, 2).WithEnsemble("ace").With("e", safetytest.RemovePod))
	var shards, hosts strings.Builder
	report.printShards(&shards, "db")
	assert.Matches(t, shards.String(), `chi/events +ensemble +Reduced +2/3 +0 +e Missing`)
	assert.Equal(t, "mentions of the leader", strings.Count(shards.String(), "a leader"), 1)
	report.printHosts(&hosts, "db")
	assert.Equal(t, "line count of -o wide", strings.Count(hosts.String(), "\n"), 7)
}

func TestStatusOmitsValuesThatWereNotMeasured(t *testing.T) {
	builder := safetytest.NewCHI(2).With("a", safetytest.ClosePort).With("b", safetytest.SetVersion("25.3"))
	report := buildStatusReport(builder)
	for i, isMeasured := range []bool{false, true} {
		data, err := json.Marshal(report.Installations[0].Shards[0].Hosts[i])
		assert.NoError(t, err)
		for _, field := range []string{`"lagSeconds"`, `"version"`} {
			assert.Equal(t, field+" in "+string(data), strings.Contains(string(data), field), isMeasured)
		}
	}
}
