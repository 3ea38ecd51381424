package safety_test

import (
	"testing"
	"time"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func markUnschedulable(h *Host, _ time.Time) {
	h.Pod.Node, h.Pod.StuckReason = "", "cannot be scheduled: 0/3 nodes are available"
}

func checkDrainStep(b *safetytest.Builder, name string, movedHosts ...string) RuleResult {
	request := b.NewRequest(name)
	plan := Plan{
		Policy: request.Policy, Generation: request.Installation.Generation, NodeDrain: &NodeDrain{MovedHosts: movedHosts},
	}
	return plan.CheckRestart(request.Installation, name, nil, nil)
}

func TestDrainStopsNoHostWhileAMovedOneIsUnschedulable(t *testing.T) {
	b := safetytest.NewCHI(2, 2).With("c", safetytest.CordonNode).With("a", markUnschedulable)

	expectDenied(Indeterminate, "a cannot be scheduled").assertMatches(t, CannotReturn, checkDrainStep(b, "c", "a"))
	assert.Equal(t, "decision if the drain did not move host a", checkDrainStep(b, "c").Decision, Allowed)
}

func TestDrainStopsNoHostOnANodeThatWouldAcceptItAgain(t *testing.T) {
	result := checkDrainStep(safetytest.NewCHI(2), "a")

	expectDenied(Indeterminate, "is not cordoned").assertMatches(t, CannotReturn, result)
}

func TestMobilityFindings(t *testing.T) {
	for name, c := range map[string]struct {
		mobility Mobility
		isPinned bool
		expected []string
	}{
		"movable":          {mobility: Mobility{HasOtherNode: true}},
		"local volume":     {mobility: Mobility{HasLocalVolume: true}, expected: []string{"blocker cannot-return"}},
		"pinned":           {isPinned: true, expected: []string{"blocker cannot-return"}},
		"unknown volume":   {mobility: Mobility{LookupError: "forbidden"}, expected: []string{"blocker cannot-return"}},
		"no other node":    {expected: []string{"warning no-other-node"}},
		"tolerates cordon": {Mobility{HasOtherNode: true, ToleratesCordon: true}, false, []string{"warning tolerates-cordon"}},
	} {
		h := safetytest.NewCHI(2).With("a", safetytest.SetNode("a")).Host("a")
		if c.isPinned {
			h.StatefulSet.Placement.PinnedNode = "a"
		}
		var findings Findings
		findings.CheckMobility(DefaultPolicy(), h, c.mobility)
		var actual []string
		for _, finding := range findings.Sorted() {
			actual = append(actual, string(finding.Severity)+" "+finding.Name)
		}
		assert.Equal(t, name, actual, c.expected)
	}
}

func TestHealerDoesNotMoveAHostThatToleratesTheCordon(t *testing.T) {
	h := safetytest.NewCHI(2).With("a", safetytest.CordonNode).Host("a")

	expectDenied(Permanent, "tolerates the cordon").
		assertMatches(t, CannotReturn, CheckUnattendedMove(h, Mobility{ToleratesCordon: true}))
}
