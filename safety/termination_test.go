package safety_test

import (
	"testing"
	"time"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestStopIsConfirmedOnlyByTerminalPhaseOrOutOfServiceTaint(t *testing.T) {
	const overdue = 40 * time.Second // the grace period (30s) plus killReportDelay (10s)
	for name, c := range map[string]struct {
		changes []Change
		elapsed time.Duration
		status  TerminationStatus
		reason  string
	}{
		"within its grace period":    {nil, 29 * time.Second, InGracePeriod, "shutting down"},
		"the kubelet may yet report": {[]Change{FinishPod}, overdue - time.Second, InGracePeriod, "shutting down"},
		"still running":              {nil, overdue, StopUnconfirmed, "may still be running on node node-a"},
		"still running a day later":  {nil, 24 * time.Hour, StopUnconfirmed, "may still be running"},
		"node unreachable":           {[]Change{MarkNodeUnreachable}, overdue, StopUnconfirmed, "unreachable node node-a"},
		"node out of service": {
			[]Change{MarkNodeUnreachable, TaintNodeOutOfService}, overdue, StopConfirmed, "out-of-service",
		},
		"containers ended": {[]Change{FinishPod}, overdue, StopConfirmed, "have ended"},
		"finalizer":        {[]Change{FinishPod, AddFinalizer}, overdue, BlockedByFinalizer, "example.com/backup"},
	} {
		t.Run(name, func(t *testing.T) {
			builder := NewCHI(2).With("a", DeletePod).With("a", c.changes...).Advance(c.elapsed).Evaluate()
			actual := ClassifyTermination(builder.Host("a"), builder.Installation.Now)
			assert.Equal(t, "status", actual.Status, c.status)
			assert.Contains(t, actual.Reason, c.reason)
			assert.Equal(t, "IsRecovering", builder.Host("a").IsRecovering(builder.Installation.Now), c.status == InGracePeriod)
		})
	}
}
