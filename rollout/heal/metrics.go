package heal

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const metricPrefix = "kubectl_clickhouse_"

// outcome is the result of a repair that was started.
type outcome string

const (
	succeeded  outcome = "succeeded"
	failed     outcome = "failed"
	canceled   outcome = "canceled"   // before the delete
	unverified outcome = "unverified" // the run ended before the host had recovered or failed
)

var allOutcomes = []outcome{succeeded, failed, canceled, unverified}

// Metrics is the healer's Prometheus collector. The gauges are computed from a
// snapshot at each scrape, so a deleted installation leaves no series.
type Metrics struct {
	snapshot                          func() *safety.Snapshot
	repairs, outcomes, skippedRepairs *prometheus.CounterVec

	mu                 sync.Mutex
	statuses           map[safety.Ref]Status
	missingPermissions missingPermissions
}

// Status is what the healer knows about an installation in addition to its snapshot. It is immutable once shared.
type Status struct {
	Record         *record.Record // nil until it has been read
	SkippedRepairs []SkippedRepair
}

func withInstallationLabels(labels ...string) []string {
	return append([]string{"namespace", "installation"}, labels...)
}

// NewMetrics returns a collector that calls snapshot at each scrape.
func NewMetrics(snapshot func() *safety.Snapshot) *Metrics {
	newCounter := func(name, help string, labels ...string) *prometheus.CounterVec {
		options := prometheus.CounterOpts{Name: metricPrefix + name, Help: help}
		return prometheus.NewCounterVec(options, withInstallationLabels(labels...))
	}
	return &Metrics{
		snapshot:       snapshot,
		repairs:        newCounter("repairs_total", "Repairs started.", "action"),
		outcomes:       newCounter("repair_outcomes_total", "Repairs ended.", "action", "outcome"),
		skippedRepairs: newCounter("stand_downs_total", "Repairs that were skipped.", "cause"),
		statuses:       make(map[safety.Ref]Status),
	}
}

// AddInstallation starts every counter of ref at zero, so that the first occurrence shows as an increase.
func (m *Metrics) AddInstallation(ref safety.Ref) {
	for _, action := range allActions {
		m.getRepairCounter(ref, action)
		for _, result := range allOutcomes {
			m.getOutcomeCounter(ref, action, result)
		}
	}
	for _, cause := range listCauses() {
		m.getSkipCounter(ref, cause)
	}
}

// removeInstallation drops the counters and the status of a deleted installation.
func (m *Metrics) removeInstallation(ref safety.Ref) {
	labels := prometheus.Labels{"namespace": ref.Namespace, "installation": ref.String()}
	m.repairs.DeletePartialMatch(labels)
	m.outcomes.DeletePartialMatch(labels)
	m.skippedRepairs.DeletePartialMatch(labels)
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.statuses, ref)
}

func (m *Metrics) getRepairCounter(ref safety.Ref, action Action) prometheus.Counter {
	return m.repairs.WithLabelValues(ref.Namespace, ref.String(), string(action))
}

func (m *Metrics) getOutcomeCounter(ref safety.Ref, action Action, result outcome) prometheus.Counter {
	return m.outcomes.WithLabelValues(ref.Namespace, ref.String(), string(action), string(result))
}

func (m *Metrics) getSkipCounter(ref safety.Ref, cause string) prometheus.Counter {
	return m.skippedRepairs.WithLabelValues(ref.Namespace, ref.String(), cause)
}

// SetStatus replaces the status of ref.
func (m *Metrics) SetStatus(ref safety.Ref, status Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.statuses[ref] = status
}

func (m *Metrics) getStatus(ref safety.Ref) Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.statuses[ref]
}

func (m *Metrics) setMissingPermissions(missing missingPermissions) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.missingPermissions = missing
}

func (m *Metrics) getMissingPermissions() missingPermissions {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.missingPermissions
}

// Describe sends nothing, which lets the set of series vary.
func (*Metrics) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	m.repairs.Collect(out)
	m.outcomes.Collect(out)
	m.skippedRepairs.Collect(out)

	snapshot, missingCount := m.snapshot(), 0
	for _, permissions := range m.getMissingPermissions() {
		missingCount += len(permissions)
	}
	out <- prometheus.MustNewConstMetric(staleGauge, prometheus.GaugeValue, toGaugeValue(snapshot.Stale != ""))
	out <- prometheus.MustNewConstMetric(permissionsGauge, prometheus.GaugeValue, float64(missingCount))
	for _, installation := range snapshot.Installations {
		gaugeWriter{out, installation}.writeAll(m.getStatus(installation.Ref))
	}
}
