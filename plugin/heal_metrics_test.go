package plugin

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/heal"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/sim"
)

// seriesValues maps "NAME LABEL_VALUE..." to a value, without the labels namespace and installation.
type seriesValues map[string]int

// deriveSeries returns the non-zero series that the report of `status` implies.
func deriveSeries(report installationReport) seriesValues {
	values := make(seriesValues)
	for _, s := range report.Shards {
		for _, h := range s.Hosts {
			values["hosts "+string(h.State)]++
		}
		if report.Kind == safety.CHK {
			values["quorum_state "+string(s.State)] = 1
			values["quorum_members"], values["quorum_headroom"] = s.Total, s.DisruptionsAllowed
			if s.State == safety.ShardDown {
				values["quorum_headroom"] = -1
			}
			continue
		}
		name := s.Cluster + "/" + s.Name
		values["shard_state "+name+" "+string(s.State)] = 1
		values["shard_replicas "+name] = s.Total
		values["shard_healthy_replicas "+name] = s.Healthy
		values["shard_headroom "+name] = s.DisruptionsAllowed
	}
	if report.Suspended {
		values["operator_suspended"] = 1
	}
	if r := report.Rollout; r != nil {
		values["rollout_state "+string(r.State)] = 1
		values["rollout_hosts"], values["rollout_done_hosts"] = r.Total, r.Done
		values["rollout_failed_hosts"] = r.Failed
	}
	maps.DeleteFunc(values, func(_ string, value int) bool { return value == 0 })
	return values
}

// gatherSeries returns the healer's non-zero series, except those that `status` has no equivalent of.
func gatherSeries(t *testing.T, snapshot *safety.Snapshot, rec *record.Record) seriesValues {
	metrics := heal.NewMetrics(func() *safety.Snapshot { return snapshot })
	metrics.SetStatus(snapshot.Installations[0].Ref, heal.Status{Record: rec})
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics)
	families, err := registry.Gather()
	assert.NoError(t, err)
	values := make(seriesValues)
	for _, family := range families {
		name := strings.TrimPrefix(family.GetName(), "kubectl_clickhouse_")
		if name == "last_probe_timestamp_seconds" || strings.HasPrefix(name, "rollout_") && !rec.Current.IsResumable() {
			continue
		}
		for _, metric := range family.GetMetric() {
			key := name
			for _, label := range metric.GetLabel() {
				if label.GetName() != "namespace" && label.GetName() != "installation" {
					key += " " + label.GetValue()
				}
			}
			values[key] = int(metric.GetGauge().GetValue())
		}
	}
	maps.DeleteFunc(values, func(_ string, value int) bool { return value == 0 })
	return values
}

func TestHealerMetricsAgreeWithStatusInEverySimulatedState(t *testing.T) {
	const minSeedCount, maxSeedCount = 150, 2000
	comparedStates, seenSeries := sets.New[string](), sets.New[string]()
	isUnseen := func(state safety.State) bool { return !seenSeries.Has("hosts " + string(state)) }
	for seed := range uint64(maxSeedCount) {
		if t.Failed() || seed >= minSeedCount && !slices.ContainsFunc(safety.States, isUnseen) {
			break
		}
		compare := func(installation *safety.Installation, rec *record.Record) {
			snapshot := &safety.Snapshot{Now: installation.Now, Installations: []*safety.Installation{installation}}
			records := map[safety.Ref]record.ListResult{installation.Ref: {Record: rec}}
			expected := deriveSeries(newStatusReport(snapshot, records, safety.FromProbes).Installations[0])
			state := fmt.Sprint(expected)
			if comparedStates.Has(state) || t.Failed() {
				return
			}
			comparedStates.Insert(state)
			seenSeries.Insert(slices.Collect(maps.Keys(expected))...)
			assert.Equal(t, fmt.Sprintf("series of seed %d", seed), gatherSeries(t, snapshot, rec), expected)
		}
		sim.Run(sim.Options{Seed: seed, MaxHostCount: 6, OnSnapshot: compare})
	}
	t.Logf("%d distinct states", len(comparedStates))
	for _, state := range safety.States {
		assert.Equal(t, "no simulated host was "+string(state), isUnseen(state), false)
	}
}
