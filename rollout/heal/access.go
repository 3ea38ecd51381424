package heal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// ErrNotPermitted means that the healer may not restart a host in any namespace that it watches.
var ErrNotPermitted = errors.New("no repair is permitted")

const leaseGroup = "coordination.k8s.io"

// essentialPermissions are needed to take the lock, to count an attempt and to delete a pod.
var essentialPermissions = []kube.Permission{
	{Verb: "create", Group: leaseGroup, Resource: "leases"},
	{Verb: "update", Group: leaseGroup, Resource: "leases"},
	{Verb: "update", Resource: "configmaps"},
	{Verb: "delete", Resource: "pods"},
}

// otherPermissions are each needed by some repairs. A missing read fails the observer or a probe, which report it.
var otherPermissions = []kube.Permission{
	{Verb: "create", Resource: "configmaps"},
	{Verb: "patch", Resource: "configmaps"},
	{Verb: "get", Resource: "pods"},
	{Verb: "patch", Resource: "pods"},
	{Verb: "get", Resource: "pods/log"},
	{Verb: "get", Group: "apps", Resource: "statefulsets"},
	{Verb: "patch", Group: "apps", Resource: "statefulsets"},
	{Verb: "create", Resource: "events"},
	newPatchPermission(safety.CHI),
	newPatchPermission(safety.CHK),
}

func newPatchPermission(kind safety.Kind) kube.Permission {
	resource := altinity.APIs[kind].Resource
	return kube.Permission{Verb: "patch", Group: resource.Group, Resource: resource.Resource}
}

// missingPermissions has an entry for each namespace that was checked. The key "" is all namespaces.
type missingPermissions map[string][]kube.Permission

// checkEssential returns ErrNotPermitted if every namespace lacks one of essentialPermissions.
func (m missingPermissions) checkEssential() error {
	var err error
	for _, namespace := range slices.Sorted(maps.Keys(m)) {
		if !sets.New(m[namespace]...).HasAny(essentialPermissions...) {
			return nil
		}
		err = fmt.Errorf("%w: %s; bind the role kubectl-clickhouse-heal, or pass --dry-run",
			ErrNotPermitted, m.describe(namespace))
	}
	return err
}

func (m missingPermissions) describe(namespace string) string {
	var names []string
	for _, permission := range m[namespace] {
		names = append(names, permission.String())
	}
	return "you may not " + strings.Join(names, ", ") + " in namespace " + namespace
}

// CheckPermissions logs and exports the permissions that repairs need and the user lacks. It returns ErrNotPermitted
// or nil: a check that fails is logged, and must not prevent repairs.
func (h *Healer) CheckPermissions(ctx context.Context) error {
	if h.DryRun {
		return nil
	}
	missing, err := h.findMissingPermissions(ctx)
	if err != nil {
		h.Log.Warn("the permissions could not be checked", "error", kube.FormatCause(err))
		return nil
	}
	previous := h.Metrics.getMissingPermissions()
	for _, namespace := range slices.Sorted(maps.Keys(missing)) {
		if len(missing[namespace]) > 0 && !slices.Equal(missing[namespace], previous[namespace]) {
			h.Log.Warn("missing permissions", "namespace", namespace, "evidence", missing.describe(namespace))
		}
	}
	h.Metrics.setMissingPermissions(missing)
	return missing.checkEssential()
}

// findMissingPermissions checks the namespace of each installation only if a cluster-wide check does not cover them.
func (h *Healer) findMissingPermissions(ctx context.Context) (missingPermissions, error) {
	needed := slices.Concat(essentialPermissions, otherPermissions)
	needed, err := h.Client.FindMissingPermissions(ctx, h.Namespace, needed)
	if err != nil || h.Namespace != "" || len(needed) == 0 {
		return missingPermissions{h.Namespace: needed}, err
	}
	missing := make(missingPermissions)
	for _, installation := range h.Observer.Snapshot().Installations {
		if _, isChecked := missing[installation.Namespace]; isChecked {
			continue
		}
		missing[installation.Namespace], err = h.Client.FindMissingPermissions(ctx, installation.Namespace, needed)
		if err != nil {
			return nil, err
		}
	}
	return missing, nil
}

// monitorPermissions calls CheckPermissions at each interval, until ctx is canceled.
func (h *Healer) monitorPermissions(ctx context.Context, interval time.Duration) {
	for kube.Sleep(ctx, interval) {
		_ = h.CheckPermissions(ctx) // CheckReadiness reports it
	}
}

// CheckReadiness returns an error if the healer may repair nothing, or if every replica that it probed refused access.
func (h *Healer) CheckReadiness() error {
	if err := h.Metrics.getMissingPermissions().checkEssential(); err != nil {
		return err
	}
	var err error
	for _, installation := range h.Observer.Snapshot().Installations {
		for _, host := range installation.Hosts() {
			result := host.ProbeResult
			switch {
			case host.IsReplica && host.ProbeSucceeded():
				return nil
			case result != nil && (result.Failure == safety.AccessDenied || result.TunnelRejected):
				err = errors.New("no replica can be probed: " + result.Error)
			}
		}
	}
	return err
}
