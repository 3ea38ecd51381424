package rollout

import (
	"fmt"
	"testing"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/host"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestRecordOmitsTableNamesThatWouldNotFitForEveryHostInFlight(t *testing.T) {
	baseline := safety.Baseline{TableCount: 2000, Tables: &safety.TableNames{Shared: make([]string, 2000)}}
	for maxUnavailable, expected := range map[int]int{4: 2000, 5: 0} {
		p := newProgress(&record.Rollout{MaxUnavailable: maxUnavailable, Hosts: []record.Host{{Name: "a"}}})
		for range 2 {
			p.storeHostProgress(p.entries["a"], host.Progress{IsStopping: true, Baseline: baseline})
		}
		assert.Equal(t, fmt.Sprint("names with ", maxUnavailable, " hosts"), p.Hosts[0].Baseline.Tables.Len(), expected)
		assert.Equal(t, "revision", p.revision, 1)
	}
}
