package rollout

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestLinkedLocksAreCheckedInTheBackgroundAfterEachLapse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var monitor linkedLockMonitor
		results, errHeld := make(chan error), errors.New("held")
		poll := func(lapseCount int) error {
			synctest.Wait()
			return monitor.poll(lapseCount, func() error { return <-results })
		}
		assert.NoError(t, poll(0))
		assert.ErrorIs(t, poll(1), errLinkedLocksUnchecked)
		assert.ErrorIs(t, poll(2), errLinkedLocksUnchecked)
		results <- nil
		assert.ErrorIs(t, poll(2), errLinkedLocksUnchecked) // that check began before the second lapse
		results <- errHeld
		assert.ErrorIs(t, poll(2), errHeld)
		assert.ErrorIs(t, poll(2), errLinkedLocksUnchecked)
		results <- nil
		assert.NoError(t, poll(2))
	})
}
