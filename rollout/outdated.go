package rollout

import (
	"context"
	"errors"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// CheckUpToDate returns a warning for each reason why hosts differ from spec, and for a prepared rollout that has
// lost its spec.suspend. It sends no request unless an edit is pending. stored may be nil.
func CheckUpToDate(
	ctx context.Context, client *kube.Client, installation *safety.Installation, spec *altinity.EffectiveSpec,
	stored *record.Record,
) ([]safety.Finding, error) {
	var findings safety.Findings
	if stored == nil {
		stored = new(record.Record)
	}
	if isPrepared(stored.Current) {
		findings.CheckPreparedSuspend(installation)
	}
	operator := installation.Operator
	hasPendingEdit := operator.Suspended || len(operator.PendingEdits) > 0 ||
		operator.HasUnreconciledGeneration && installation.HasDrift()
	if !hasPendingEdit || spec == nil || spec.CompletedGeneration() == 0 || installation.Unreadable != "" {
		findings.CheckReconciledHosts(installation)
		return findings.Sorted(), nil
	}

	options := &PlanOptions{Spec: spec, LastChange: findLastChange(stored)}
	change, live, err := renderPendingChange(ctx, client, spec)
	if err != nil {
		return nil, err
	}
	options.Rendered = newRenderedChange(installation, change, live)
	rollout := &record.Rollout{SpecChange: newSpecChange(installation, options)}
	for _, h := range installation.Hosts() {
		if entry, needsRestart := newChangeEntry(rollout, h, options); needsRestart {
			containers := record.Change{From: h.Containers(), To: options.Rendered.Hosts[h.Name].Containers}
			findings.AddOutdatedHost(installation, h.Name, describeChange(&entry, containers))
		}
	}
	return findings.Sorted(), nil
}

// renderPendingChange returns as much of the change as can be rendered.
func renderPendingChange(
	ctx context.Context, client *kube.Client, spec *altinity.EffectiveSpec,
) (*altinity.Change, altinity.LiveObjects, error) {
	saved, savedErr := record.Store{Client: client, Ref: spec.Ref}.LoadChanges(ctx)
	live, liveErr := altinity.Editor{Client: client, Ref: spec.Ref}.ReadLiveObjects(ctx)
	if err := errors.Join(savedErr, liveErr); err != nil {
		return nil, live, err
	}
	change, err := spec.RenderChange(live, listEarlierSpecs(spec, saved))
	if refused, ok := errors.AsType[*altinity.RefusedChangeError](err); ok {
		change = refused.Remainder
	}
	if change == nil {
		change = spec.RenderContainers(live)
	}
	return change, live, nil
}
