package heal

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestOutageDelaysTheNextDiagnosisByAtMostOneLeaseDuration(t *testing.T) {
	startTime := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for duration, expected := range map[time.Duration]time.Duration{
		3 * time.Second: 3 * time.Second, 65 * time.Second: 15 * time.Second,
	} {
		r := &installationReconciler{lastFreshTime: startTime}
		now := startTime.Add(duration)
		r.handleOutage(&safety.Installation{Now: now, Stale: "connection refused"})
		assert.Equal(t, "delay after an outage of "+duration.String(), r.notBefore.Sub(now), expected)
	}
}
