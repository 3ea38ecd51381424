package rollout

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/host"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// ListHostsWithOverrides returns the hosts that a run has excluded from their Services or left on OnDelete.
func ListHostsWithOverrides(installation *safety.Installation) []string {
	var names []string
	for _, h := range installation.Hosts() {
		if host.HasOverrides(h) {
			names = append(names, h.Name)
		}
	}
	return names
}

// AbortWithoutRecord removes the overrides of a run whose record was deleted. The annotations of each Pod and
// StatefulSet hold all that is needed. It returns a StoppedError if an override cannot be removed yet.
func (s *Session) AbortWithoutRecord(ctx context.Context, beforeStep func(*Run)) error {
	if err := s.Lock(ctx); err != nil {
		return err
	}
	if s.Record.Current != nil {
		return newRefusedError("a run has written the record of %s again; run the command again", s.Ref)
	}
	installation := s.Observer.Installation(s.Ref)
	if installation == nil {
		return observe.NewDeletedError(s.Ref)
	}
	cleanup := &record.Rollout{
		Kind: record.Restart, State: record.Running, Started: installation.Now, Generation: installation.Generation,
		Soaked: true, MaxUnavailable: 1, Settings: record.DefaultSettings(),
	}
	s.Observer.StartProbing()
	err := s.RunRepair(ctx, cleanup, new(RepairOptions), func(run *Run) {
		run.Abort("by " + s.actor)
		beforeStep(run)
	})
	if stopped, ok := errors.AsType[*StoppedError](err); !ok || stopped.State != record.Aborted {
		return err
	}
	installation, err = s.Observer.ReadUncached(ctx, s.Ref, "")
	if err != nil {
		return err
	}
	if remaining := ListHostsWithOverrides(installation); len(remaining) > 0 {
		return &StoppedError{record.Aborted, fmt.Sprintf(
			"still out of its Services or on OnDelete: %s; run the command again once it is healthy",
			safety.FormatTruncatedList(remaining))}
	}
	return nil
}
