package safety_test

import (
	"slices"
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func markListenersStopped(h *safety.Host, _ time.Time) {
	h.Pod.HasListenerRecord, h.ProbeResult.UsedHTTP = true, true
}

func TestHostWithStoppedListenersIsNeitherSickNorAPeer(t *testing.T) {
	// Its readiness probe uses the native port.
	builder := safetytest.NewCHI(2).
		With("a", safetytest.ExcludeFromServices, markListenersStopped, safetytest.MarkNotReady)
	health := builder.Advance(time.Hour).Evaluate().Host("a").Health
	assert.Equal(t, "state", health.State, safety.Healthy)
	assert.Contains(t, health.Reason, "native listeners stopped")

	// The operator has set its ready label again.
	h := safetytest.NewCHI(2).With("a", markListenersStopped).Evaluate().Host("a")
	assert.Equal(t, "state in its Services", h.Health.State, safety.Degraded)
	assert.Equal(t, "IsServing", h.IsServing(), false)
}

func TestPlanWarnsWhereTheListenersStayOpenUnlessTheServerWaitsAtShutdown(t *testing.T) {
	findWarning := func(control safety.ListenerControl, waitsAtShutdown bool) safety.Finding {
		builder := safetytest.NewCHI(2)
		result := builder.Host("a").ProbeResult
		result.ListenerControl, result.WaitsForQueriesAtShutdown = control, waitsAtShutdown
		findings := safety.CheckRestart(builder.Evaluate().Installation, builder.Policy)
		if i := slices.IndexFunc(findings, func(f safety.Finding) bool { return f.Name == "query-drain" }); i >= 0 {
			return findings[i]
		}
		return safety.Finding{}
	}
	for control, expectedFix := range map[safety.ListenerControl]string{
		safety.ServerTooOld: "upgrade it", safety.ListenGrantMissing: "GRANT SYSTEM LISTEN",
		safety.HTTPPortMissing: "enable one", safety.LivenessProbeUsesListeners: "/ping",
	} {
		assert.Equal(t, "severity", findWarning(control, false).Severity, safety.Warning)
		assert.Contains(t, findWarning(control, false).Fix, expectedFix, "shutdown_wait_unfinished_queries")
		assert.Equal(t, "finding if the server waits", findWarning(control, true), safety.Finding{})
	}
	assert.Equal(t, "finding if they can be stopped", findWarning(safety.ListenersStoppable, false), safety.Finding{})
}
