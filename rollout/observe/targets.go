package observe

import (
	"slices"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// SetTarget narrows the snapshots and the probes to ref, which must be one of Options.Targets, as if it were
// Options.Target. The watches keep covering all of Options.Targets, so that a later call needs no list.
func (o *Observer) SetTarget(ref safety.Ref) {
	b := o.snapshots
	b.mu.Lock()
	defer b.mu.Unlock()
	b.opts.Target = ref
	b.linkInstallations()
	if state := b.states[ref]; state != nil {
		b.evaluateInstallation(state)
	}
	b.notifySubscribers()
}

// hasTarget reports whether Target or one of Targets satisfies predicate.
func (opts *Options) hasTarget(predicate func(safety.Ref) bool) bool {
	return predicate(opts.Target) || slices.ContainsFunc(opts.Targets, predicate)
}
