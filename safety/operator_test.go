package safety_test

import (
	"testing"
	"time"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
)

func TestNoHostIsStoppedDuringAReconcile(t *testing.T) {
	inProgress := func(installation *Installation) {
		installation.Operator = Operator{Status: InProgress, LastProgressTime: installation.Now}
	}
	unreconciledOperator := Operator{Status: Completed, HasUnreconciledGeneration: true}
	assertRule(t, "operator-busy", []ruleCase{
		{"completed", NewCHI(2), allowed},
		{
			"reconciling", NewCHI(2).WithInstallation(inProgress).Advance(9 * time.Minute),
			expectDenied(Permanent, "reconciling"),
		},
		{
			"reconcile has stalled", NewCHI(2).WithInstallation(inProgress).Advance(10 * time.Minute),
			expectDenied(Permanent, "heal chi/events"),
		},
		{"deleting", NewCHI(2).WithOperator(Operator{Status: Deleting}), expectDenied(Permanent, "being deleted")},
		{
			"about to change an image", NewCHI(2).WithOperator(unreconciledOperator).With("b", ChangeDesiredImage),
			expectDenied(Permanent, "about to apply"),
		},
		{
			"about to change settings",
			NewCHI(2).WithOperator(Operator{HasUnreconciledGeneration: true, PendingEdits: []string{"settings"}}),
			expectDenied(Permanent, "about to apply"),
		},
		{"an edit that changes no pod", NewCHI(2).WithOperator(unreconciledOperator), allowed},
		{
			"an edit under suspend",
			NewCHI(2).WithOperator(Operator{HasUnreconciledGeneration: true, Suspended: true}).WithAll(ChangeDesiredImage),
			allowed,
		},
		{
			"an edit that it aborted",
			NewCHI(2).WithOperator(Operator{Status: Aborted, HasUnreconciledGeneration: true}).WithAll(ChangeDesiredImage),
			allowed,
		},
	})
}

func TestRestartDoesNotTriggerAReconcile(t *testing.T) {
	newAbortedCHI := func(version string) *Builder {
		return NewCHI(2).WithOperator(Operator{Status: Aborted, Version: version})
	}
	assertRule(t, "operator-armed", []ruleCase{
		{"completed", NewCHI(2), allowed},
		{"aborted on 0.27", newAbortedCHI("0.27.0"), expectDenied(Permanent, "rollout chi/events")},
		{"aborted on an unknown version", newAbortedCHI(""), expectDenied(Permanent, "resume its aborted reconcile")},
		{"aborted on 0.26", newAbortedCHI("0.26.3"), allowed},
		{"aborted and suspended", NewCHI(2).WithOperator(Operator{Status: Aborted, Suspended: true}), allowed},
		{"an upgrade suspends it first", newAbortedCHI("0.27.1").UpgradeTo("25.4"), allowed},
		{"Keeper with a pending change", NewCHK(3).With("c", ChangeDesiredImage), expectDenied(Permanent, "pending change")},
		{"Keeper with none", NewCHK(3), allowed},
	})
}

func TestReconcileIsTriggeredOnlyIfItRecreatesNoHost(t *testing.T) {
	changeLastHost := func(changes ...Change) *Builder { return NewCHI(2, 2).With("d", changes...) }
	for _, c := range []ruleCase{
		{"all Ready", changeLastHost(), allowed},
		{
			"suspended by the plugin", changeLastHost().WithOperator(Operator{Suspended: true, SuspendedByPlugin: true}),
			allowed,
		},
		{"a StatefulSet for it to recreate", changeLastHost(RemoveStatefulSet, RemovePod), allowed},
		{"Degraded but Ready", changeLastHost(MarkReadOnly), allowed},
		{
			"someone else's suspend", changeLastHost().WithOperator(Operator{Suspended: true}),
			expectDenied(Permanent, "someone else set spec.suspend"),
		},
		{
			"spec.restart", changeLastHost().WithOperator(Operator{RestartRequested: true}),
			expectDenied(Permanent, "spec.restart"),
		},
		{"stopped", changeLastHost().WithInstallation(setStopped), expectDenied(Permanent, "spec.stop")},
		{"stale", changeLastHost().WithInstallation(setStale), expectUnknown(Transient, "API server")},
		{"cannot be probed", changeLastHost(BreakTunnel), expectUnknown(Indeterminate, "d is Unknown")},
		{"Ready and loading", changeLastHost(SetLoadJobs(1)), expectDenied(Transient, "d is Starting")},
		{"Ready and terminating", changeLastHost(DeletePod), expectDenied(Transient, "d is Terminating")},
		{"NotReady", changeLastHost(MarkNotReady), expectDenied(Indeterminate, "d is Sick")},
		{
			"Ready and not yet counted", changeLastHost(MarkReady, MarkStatefulSetUnready),
			expectDenied(Transient, "does not count its pod"),
		},
		{
			"Ready and never counted", changeLastHost(MarkStatefulSetUnready),
			expectDenied(Indeterminate, "does not count its pod"),
		},
		{"scaled to zero", changeLastHost(ScaleToZero), expectDenied(Indeterminate, "d is Missing")},
		{
			"whatever is waived", changeLastHost(SetLoadJobs(1)).WithWaiver(OperatorArmed, "").WithWaiver(StartingRule, ""),
			expectDenied(Transient, "d is Starting"),
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.expected.assertMatches(t, OperatorArmed, c.given.Evaluate().Installation.CanTriggerReconcile())
		})
	}
}
