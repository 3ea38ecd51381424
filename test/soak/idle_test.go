package soak

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv"
)

// The limits of an idle healer at 387 hosts.
const (
	maxRequestsPerSecond = 1
	maxCorePercent       = 2
	maxResidentMiB       = 100e6 / (1 << 20)
	maxDetectionDelay    = 2 * time.Minute
)

// measureIdleHealer measures one default probe interval, in which every host is probed once. It begins just after the
// first probe, when host stops responding to SQL and stays Ready, which is the worst case for the detection delay.
func measureIdleHealer(t *testing.B, env *testenv.Env, url, host string) {
	const window = 48 * time.Second // the interval, and the time that its probes take
	env.EditCurrentPodBehavior(host, func(b *testenv.HostBehavior) { b.DropSQL = true })
	startTime, first := time.Now(), scrapeMetrics(t, url)
	env.Proxy.ResetCounts()
	last := first
	for range time.Tick(window / 4) {
		last = scrapeMetrics(t, url)
		if elapsed := time.Since(startTime); elapsed >= window && last.unknownHosts > 0 || elapsed > maxDetectionDelay {
			break
		}
	}
	seconds := time.Since(startTime).Seconds()
	for _, measure := range []struct {
		unit         string
		value, limit float64
	}{
		{"idle-requests/s", float64(env.Proxy.Counts().Total) / seconds, maxRequestsPerSecond},
		{"idle-%core", 100 * (last.cpuSeconds - first.cpuSeconds) / seconds, maxCorePercent},
		{"idle-rss-MiB", last.resident, maxResidentMiB},
		{"detection-s", seconds, maxDetectionDelay.Seconds()},
	} {
		t.ReportMetric(measure.value, measure.unit)
		t.Logf("%s: %.2f", measure.unit, measure.value)
		if measure.value > measure.limit {
			t.Errorf("%s is %.2f, expected at most %.2f", measure.unit, measure.value, measure.limit)
		}
	}
	env.EditCurrentPodBehavior(host, func(b *testenv.HostBehavior) { b.DropSQL = false })
}
