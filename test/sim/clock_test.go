package sim

import (
	"testing"
	"time"
)

func TestHealerWaitsTheNotReadyTimeoutOnANodeWithASkewedClock(t *testing.T) {
	for _, skew := range []time.Duration{-6 * time.Minute, 6 * time.Minute} {
		t.Run(skew.String(), func(t *testing.T) {
			s := newCHIScenario(t, 1, 2)
			s.hosts[0].clockSkew = skew
			s.startHealer().advanceTime(time.Minute).setReadiness("s0r0", false)
			s.advanceTime(4 * time.Minute).assertRestarted()
			s.advanceTime(3 * time.Minute).assertRestarted("s0r0")
		})
	}
}
