package heal

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

func newGaugeDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(metricPrefix+name, help, withInstallationLabels(labels...), nil)
}

var (
	staleGauge = prometheus.NewDesc(
		metricPrefix+"view_stale", "1 while the API server cannot be watched.", nil, nil)
	permissionsGauge = prometheus.NewDesc(
		metricPrefix+"missing_permissions", "Permissions that repairs need and the healer lacks.", nil, nil)

	hostsGauge     = newGaugeDesc("hosts", "Hosts in each health state.", "state")
	unprobedGauge  = newGaugeDesc("unprobed_hosts", "Hosts that count as Healthy by their pod status alone.")
	probeTimeGauge = newGaugeDesc("last_probe_timestamp_seconds", "When the latest probe of any host ended.")

	shardStateGauge    = newGaugeDesc("shard_state", "1 for the present state of a shard.", "shard", "state")
	shardReplicasGauge = newGaugeDesc("shard_replicas", "Declared replicas of a shard.", "shard")
	shardHealthyGauge  = newGaugeDesc("shard_healthy_replicas", "Replicas that are Healthy and serve.", "shard")
	shardHeadroomGauge = newGaugeDesc("shard_headroom", "Replicas of a shard that can still be disrupted.", "shard")

	quorumStateGauge    = newGaugeDesc("quorum_state", "1 for the present state of a Keeper ensemble.", "state")
	quorumMembersGauge  = newGaugeDesc("quorum_members", "Declared Keeper members.")
	quorumHeadroomGauge = newGaugeDesc(
		"quorum_headroom", "Keeper members that can still be disrupted; -1 without a quorum.")

	rolloutStateGauge  = newGaugeDesc("rollout_state", "1 for the state of the latest rollout.", "state")
	rolloutHostsGauge  = newGaugeDesc("rollout_hosts", "Hosts of the latest rollout.")
	rolloutDoneGauge   = newGaugeDesc("rollout_done_hosts", "Hosts that the latest rollout has verified.")
	rolloutFailedGauge = newGaugeDesc("rollout_failed_hosts", "Hosts that have failed in the latest rollout.")

	suspendedGauge = newGaugeDesc("operator_suspended", "1 while spec.suspend is set.")
	faultsGauge    = newGaugeDesc("unrepaired_faults", "Sustained faults that only a person can repair.", "cause")
	silenceGauge   = newGaugeDesc("silence_end_timestamp_seconds", "When a silence ends.", "host", "by", "reason")
)

func toGaugeValue(isTrue bool) float64 {
	if isTrue {
		return 1
	}
	return 0
}

// gaugeWriter sends the gauges of one installation.
type gaugeWriter struct {
	out          chan<- prometheus.Metric
	installation *safety.Installation
}

func (w gaugeWriter) write(desc *prometheus.Desc, value float64, labels ...string) {
	labels = append([]string{w.installation.Namespace, w.installation.Ref.String()}, labels...)
	w.out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func (w gaugeWriter) writeAll(status Status) {
	w.write(suspendedGauge, toGaugeValue(w.installation.Operator.Suspended))
	w.writeHosts()
	w.writeShards()
	w.writeEnsemble()
	w.writeFaults(status.SkippedRepairs)
	if status.Record == nil {
		return
	}
	w.writeRollout(status.Record.Current)
	for _, silence := range status.Record.Healing.ListSilences(w.installation.Now) {
		w.write(silenceGauge, float64(silence.EndTime.Unix()), silence.Host, silence.Actor, silence.Reason)
	}
}

func (w gaugeWriter) writeHosts() {
	hostCounts, unprobedCount, probeTimestamp := make(map[safety.State]int), 0, int64(0)
	for _, h := range w.installation.Hosts() {
		hostCounts[h.Health.State]++
		if h.Health.State == safety.Healthy && !h.ProbeSucceeded() {
			unprobedCount++
		}
		if h.ProbeResult != nil {
			probeTimestamp = max(probeTimestamp, h.ProbeResult.Time.Unix())
		}
	}
	for _, state := range safety.States {
		w.write(hostsGauge, float64(hostCounts[state]), string(state))
	}
	w.write(unprobedGauge, float64(unprobedCount))
	if probeTimestamp > 0 {
		w.write(probeTimeGauge, float64(probeTimestamp))
	}
}

func (w gaugeWriter) writeShards() {
	for _, s := range w.installation.Shards {
		if !s.HasReplicas() {
			continue
		}
		status, name := w.installation.SummarizeShard(s), s.String()
		w.write(shardStateGauge, 1, name, string(status.State))
		w.write(shardReplicasGauge, float64(status.HostCount), name)
		w.write(shardHealthyGauge, float64(status.HealthyCount), name)
		w.write(shardHeadroomGauge, float64(status.DisruptionsAllowed), name)
	}
}

func (w gaugeWriter) writeEnsemble() {
	if !w.installation.HasEnsemble() {
		return
	}
	status := w.installation.SummarizeGroup(w.installation.Ensemble())
	headroom := status.DisruptionsAllowed
	if status.State == safety.ShardDown {
		headroom = -1
	}
	w.write(quorumStateGauge, 1, string(status.State))
	w.write(quorumMembersGauge, float64(status.HostCount))
	w.write(quorumHeadroomGauge, float64(headroom))
}

func (w gaugeWriter) writeFaults(skippedRepairs []SkippedRepair) {
	countByCause := make(map[string]int)
	for _, skipped := range skippedRepairs {
		if skipped.NeedsIntervention {
			countByCause[skipped.Cause]++
		}
	}
	for cause, count := range countByCause {
		w.write(faultsGauge, float64(count), cause)
	}
}

// writeRollout writes zeros if r is nil.
func (w gaugeWriter) writeRollout(r *record.Rollout) {
	if r == nil {
		r = new(record.Rollout)
	}
	for _, state := range []record.State{record.Running, record.Paused, record.Halted, record.Aborted, record.Done} {
		w.write(rolloutStateGauge, toGaugeValue(r.State == state), string(state))
	}
	counts := r.CountHosts()
	w.write(rolloutHostsGauge, float64(counts.Total))
	w.write(rolloutDoneGauge, float64(counts.Done))
	w.write(rolloutFailedGauge, float64(counts.Failed))
}
