package altinity

import (
	"slices"
	"strings"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// reconcileOptions is the field reconcile of a spec or of a cluster.
type reconcileOptions struct {
	Host struct {
		Hooks struct {
			Pre  []hook `json:"pre"`
			Post []hook `json:"post"`
		} `json:"hooks"`
		Wait struct {
			Probes struct {
				Startup stringBool `json:"startup"`
			} `json:"probes"`
		} `json:"wait"`
	} `json:"host"`
	Macros struct {
		Sections map[string]macroSection `json:"sections"`
	} `json:"macros"`
}

// macroSection says whether the operator replaces its macros in one section of the configuration.
type macroSection struct {
	Enabled stringBool `json:"enabled"`
}

type hook struct {
	Events []string `json:"events"`
}

// restartEvents are the hook events that the operator emits when it restarts an existing host, in lower case.
var restartEvents = []string{"any", "hostupdate", "hostconfigrestart", "hostrollout", "hostshutdown"}

func (o reconcileOptions) hasRestartHook() bool {
	isRestartEvent := func(event string) bool { return slices.Contains(restartEvents, strings.ToLower(event)) }
	return slices.ContainsFunc(slices.Concat(o.Host.Hooks.Pre, o.Host.Hooks.Post), func(h hook) bool {
		return slices.ContainsFunc(h.Events, isRestartEvent)
	})
}

// hasRestartHooks reports whether the operator runs a hook when it restarts a host. The last completed spec also has
// the hooks from the operator's own configuration.
func (es *EffectiveSpec) hasRestartHooks() bool {
	hasHook := func(r *Resource) bool {
		return r != nil && (r.Spec.Reconcile.hasRestartHook() || r.Spec.Reconciling.hasRestartHook() ||
			slices.ContainsFunc(r.Spec.Configuration.Clusters, func(c cluster) bool { return c.Reconcile.hasRestartHook() }))
	}
	return es.Ref.Kind == safety.CHI &&
		(hasHook(es.Resource) || hasHook(es.completed) || slices.ContainsFunc(es.templates, hasHook))
}
