package safety_test

import (
	"testing"
	"time"

	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	. "github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// withClockSkew applies change as a node would whose clock is ahead by skew.
func withClockSkew(skew time.Duration, change Change) Change {
	return func(h *Host, now time.Time) { change(h, now.Add(skew)) }
}

func TestNodeClockSkewDoesNotChangeTheNotReadyTimeout(t *testing.T) {
	for _, skew := range []time.Duration{-6 * time.Minute, 6 * time.Minute} {
		t.Run(skew.String(), func(t *testing.T) {
			NewCHI(2).Advance(time.Hour).With("a", withClockSkew(skew, MarkNotReady)).AssertDown(t, "a", false).
				Advance(5*time.Minute-6*time.Second).AssertDown(t, "a", false).
				Advance(6*time.Second).AssertDown(t, "a", true)
		})
	}
}

func TestNodeClockSkewDoesNotShortenTheMaximumLoadTime(t *testing.T) {
	NewCHI(2).Advance(0).With("a", withClockSkew(-2*time.Hour, StartNewPod), PassStartupProbe).
		AssertState(t, "a", Starting).Advance(59*time.Minute).AssertState(t, "a", Starting)
}

func TestTimestampInTheFutureDoesNotExtendTheMinReadyTime(t *testing.T) {
	builder := NewCHI(2).With("a", withClockSkew(time.Hour, MarkReady)).Advance(15 * time.Second)
	assert.Equal(t, "IsAvailablePeer", builder.IsAvailablePeer("a"), true)
}

func TestNodeClockOffsetCorrectsATimestampFromBeforeTheFirstObservation(t *testing.T) {
	const skew = 6 * time.Minute
	for name, c := range map[string]struct {
		offset, notReadyDuration time.Duration
		expectedDown             bool
	}{
		"behind, just NotReady": {skew, time.Second, false},
		"behind, long NotReady": {skew, 5 * time.Minute, true},
		"ahead, just NotReady":  {-skew, time.Second, false},
		"ahead, long NotReady":  {-skew, 5 * time.Minute, true},
	} {
		t.Run(name, func(t *testing.T) {
			setOffset := func(h *Host, _ time.Time) { h.Node.ClockOffset = c.offset }
			NewCHI(2).With("a", setOffset, withClockSkew(-c.offset-c.notReadyDuration, MarkNotReady)).
				AssertDown(t, "a", c.expectedDown)
		})
	}
}
