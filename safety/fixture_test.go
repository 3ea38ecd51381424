package safety_test

import (
	"strings"
	"testing"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

func setStopped(installation *Installation) { installation.StoppedBy = "spec.stop" }
func setStale(installation *Installation)   { installation.Stale = "the API server does not respond" }

// expectedResult is the part of a RuleResult that a test asserts.
type expectedResult struct {
	decision    Decision
	persistence Persistence
	substring   string // of the evidence or the fix
}

var allowed = expectedResult{decision: Allowed}

func expectDenied(persistence Persistence, substring string) expectedResult {
	return expectedResult{Denied, persistence, substring}
}

func expectUnknown(persistence Persistence, substring string) expectedResult {
	return expectedResult{DecisionUnknown, persistence, substring}
}

func (expected expectedResult) assertMatches(t *testing.T, rule Rule, actual RuleResult) {
	t.Helper()
	if actual.Rule != rule || actual.Decision != expected.decision || actual.Persistence != expected.persistence ||
		!strings.Contains(actual.Evidence+"; "+actual.Fix, expected.substring) {
		t.Errorf("result = %#v\nexpected rule %s to be %s, with persistence %d and a message containing %q",
			actual, rule, expected.decision, expected.persistence, expected.substring)
	}
	if actual.Decision != Allowed && actual.Reason.Code == "" {
		t.Errorf("result %q has no reason code", actual)
	}
}
