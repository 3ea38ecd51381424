package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

var errLinkedLocksUnchecked = errors.New("checking that no linked installation has started a rollout")

// linkedLockMonitor is the state of the checks that follow each lapse of the lock,
// during which a linked installation's rollout could start.
type linkedLockMonitor struct {
	checkedLapseCount int
	pendingLapseCount int
	pendingResult     chan error // nil while no check runs
}

// poll returns nil once check has succeeded since lapseCount last changed. check runs in the background, because it
// can take several seconds. Each of its errors is returned once, and the next call starts it again.
func (m *linkedLockMonitor) poll(lapseCount int, check func() error) error {
	select {
	case err := <-m.pendingResult:
		m.pendingResult = nil
		if err != nil {
			return err
		}
		m.checkedLapseCount = m.pendingLapseCount
	default:
	}
	if lapseCount == m.checkedLapseCount {
		return nil
	}
	if m.pendingResult == nil {
		result := make(chan error, 1)
		m.pendingLapseCount, m.pendingResult = lapseCount, result
		go func() { result <- check() }()
	}
	return errLinkedLocksUnchecked
}

// recheckLinkedLocks returns an error while the run must not proceed because of a linked lock. It does not block.
func (s *Session) recheckLinkedLocks(ctx context.Context, installation *safety.Installation) error {
	if len(installation.Keepers)+len(installation.Clients) == 0 {
		return nil
	}
	return s.linkedLocks.poll(s.lock.LapseCount(), func() error { return s.checkLinkedLocks(ctx) })
}

// checkLinkedLocks returns a *record.HeldError if a live process holds the lock of a linked installation.
func (s *Session) checkLinkedLocks(ctx context.Context) error {
	installation := s.Observer.Installation(s.Ref)
	if installation == nil {
		return observe.NewDeletedError(s.Ref)
	}
	for _, linked := range slices.Concat(installation.Keepers, installation.Clients) {
		holder, err := record.FindLiveHolder(ctx, s.unguardedClient, linked.Ref)
		if err != nil {
			return err
		}
		if holder != "" {
			held := &record.HeldError{Ref: linked.Ref, Holder: holder}
			return fmt.Errorf("ClickHouse and its Keeper never roll together: %w", held)
		}
	}
	return nil
}
