package observe

import (
	"slices"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// policyOverride replaces Options.Policy for one installation.
type policyOverride struct {
	policy        safety.Policy
	podStatusOnly bool
}

// OverridePolicy evaluates the hosts of ref with policy until restore is called. With podStatusOnly, they are not
// probed. Other installations are not affected.
func (o *Observer) OverridePolicy(ref safety.Ref, policy safety.Policy, podStatusOnly bool) (restore func()) {
	o.snapshots.setPolicyOverride(ref, &policyOverride{policy, podStatusOnly})
	return func() { o.snapshots.setPolicyOverride(ref, nil) }
}

func (b *snapshotBuilder) setPolicyOverride(ref safety.Ref, override *policyOverride) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if state := b.states[ref]; state != nil {
		state.policyOverride = override
		b.evaluateInstallation(state)
	}
}

func (b *snapshotBuilder) selectPolicy(state *installationState) safety.Policy {
	if state.policyOverride != nil {
		return state.policyOverride.policy
	}
	return b.opts.Policy
}

func (b *snapshotBuilder) selectHealthSource(state *installationState) safety.HealthSource {
	if state.policyOverride != nil && state.policyOverride.podStatusOnly {
		return safety.FromPodStatus
	}
	isNeeded := state.installation.Kind == safety.CHK || b.isInScope(state) ||
		slices.ContainsFunc(state.clients, b.isInScope)
	if b.opts.HealthSource == safety.FromProbes && !isNeeded {
		return safety.FromProbesOnDemand // a Keeper's clients are probed only when a member is about to be stopped
	}
	return b.opts.HealthSource
}
