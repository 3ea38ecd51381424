package observe

import (
	"context"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// maxDryRunDuration is the duration of a dry run above which the read that preceded it is repeated. A slow admission
// webhook would otherwise use up the time for which that read justifies a delete.
const maxDryRunDuration = time.Second

// ReadForDelete is like ReadUncached, and also sets the Admission of host, from the template that its StatefulSet has
// now. With useCachedPod, the pod of host comes from the watch cache, which suits a write that has that pod's resource
// version as its precondition.
func (o *Observer) ReadForDelete(
	ctx context.Context, ref safety.Ref, host string, useCachedPod bool,
) (*safety.Installation, error) {
	cachedPod := ""
	if useCachedPod {
		cachedPod = altinity.PodName(host)
	}
	installation, objects, err := o.readUncached(ctx, ref, host, cachedPod)
	if err != nil {
		return nil, err
	}
	_, h := installation.FindHost(host)
	statefulSet := objects.hostStatefulSet
	if h == nil || h.Pod == nil || h.Pod.IsTerminating() || statefulSet == nil {
		return installation, nil
	}

	startTime := time.Now()
	editor := altinity.Editor{Client: o.reader.client, Ref: ref}
	admission, err := editor.DryRunNextPod(ctx, h, statefulSet, &statefulSet.Spec.Template)
	if err == nil && time.Since(startTime) > maxDryRunDuration {
		installation, _, err = o.readUncached(ctx, ref, host, cachedPod)
	}
	if err != nil {
		return nil, err
	}
	if _, h := installation.FindHost(host); h != nil {
		h.Admission = &admission // the read has copied this host
	}
	return installation, nil
}
