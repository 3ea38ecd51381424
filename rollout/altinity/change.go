package altinity

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// LiveObjects holds the operator's objects of one installation. The StatefulSets must have their managedFields.
type LiveObjects struct {
	StatefulSets []appsv1.StatefulSet
	ConfigMaps   []corev1.ConfigMap
}

// Change is what takes the live objects to a spec.
type Change struct {
	// Hosts holds every declared host that has a StatefulSet, by name.
	Hosts map[string]HostChange
	// ConfigMaps is sorted by name. It can hold credentials, and must never be printed.
	ConfigMaps  []ConfigMapEdit
	Differences []Difference
}

// HostChange is the desired state of one host.
type HostChange struct {
	// Template is complete, and has the API server's defaults.
	Template     *corev1.PodTemplateSpec
	TemplateHash string
	// RequiresRestart reports that the host needs a restart for its configuration, even if its template is unchanged.
	// It can be set without a ConfigMapEdit, if the operator has already published that configuration.
	RequiresRestart bool
}

// ConfigMapEdit holds the keys of one ConfigMap that must be written before hosts restart.
type ConfigMapEdit struct {
	Name string
	// Host is "" for a ConfigMap that all hosts share.
	Host string
	// Data has nil for a key to remove.
	Data            map[string]*string
	RequiresRestart bool
}

// Effect is how a difference reaches the hosts.
type Effect string

// The effects, in the order in which differences are sorted.
const (
	EffectTemplateRestart      Effect = "TemplateRestart"
	EffectConfigurationRestart Effect = "ConfigurationRestart"
	EffectPublishAndRestart    Effect = "PublishAndRestart"
	EffectDroppedEdit          Effect = "DroppedEdit"
	EffectImmediateReload      Effect = "ImmediateReload"
	EffectPublish              Effect = "Publish"
	EffectDeferredReload       Effect = "DeferredReload"
	EffectLeftToOperator       Effect = "LeftToOperator"
)

type effectDescription struct {
	effect Effect
	text   string
}

var effectDescriptions = []effectDescription{
	{EffectTemplateRestart, "restarts the host"},
	{EffectConfigurationRestart, "restarts the host"},
	{EffectPublishAndRestart, "is published to every host at once, with no canary, and restarts the host"},
	{EffectDroppedEdit, "was edited by a third party; the restart drops that edit, as the operator would"},
	{EffectImmediateReload, "reaches its hosts at once, with no canary, when the rollout starts"},
	{EffectPublish, "is published to every host at once, with no canary; only reverting the resource undoes it"},
	{EffectDeferredReload, "reaches its hosts at once, with no restart, when the operator reconciles"},
	{EffectLeftToOperator, "affects no pod, and is left to the operator"},
}

func (e Effect) getRank() int {
	return slices.IndexFunc(effectDescriptions, func(d effectDescription) bool { return d.effect == e })
}

// Description returns the predicate of a sentence whose subject is a difference with this effect.
func (e Effect) Description() string {
	if e.getRank() < 0 {
		return string(e)
	}
	return effectDescriptions[e.getRank()].text
}

// RestartsHost reports whether a host with such a difference is restarted.
func (e Effect) RestartsHost() bool {
	return e == EffectTemplateRestart || e == EffectConfigurationRestart || e == EffectPublishAndRestart ||
		e == EffectDroppedEdit
}

// The subjects of differences.
const (
	SubjectPodTemplate = "pod template"
	SubjectSetting     = "setting"
	SubjectFile        = "file"
	SubjectUser        = "user"
	SubjectProfile     = "profile"
	SubjectQuota       = "quota"
	SubjectSpec        = "spec"
)

// Difference is one field in which a spec differs from what the hosts run. Its text comes from users, and is unescaped.
type Difference struct {
	Subject string `json:"subject"`
	Path    string `json:"path"`
	// From and To have credentials masked. They are empty for an absent field.
	From   string `json:"from,omitempty"`
	To     string `json:"to,omitempty"`
	Effect Effect `json:"effect"`
	// Manager is the third party whose edit is dropped.
	Manager string `json:"manager,omitempty"`
	// Hosts is sorted. It is empty for EffectLeftToOperator.
	Hosts []string `json:"hosts,omitempty"`
}

// Refusal is one change that the plugin cannot roll.
type Refusal struct {
	Change string   `json:"change"`
	Fix    string   `json:"fix"`
	Hosts  []string `json:"hosts,omitempty"`
}

func (r Refusal) String() string {
	if len(r.Hosts) == 0 {
		return r.Change + ": " + r.Fix
	}
	return fmt.Sprintf("%s (%s): %s", r.Change, safety.FormatTruncatedList(r.Hosts), r.Fix)
}

// RefusedChangeError lists every refused part of a change.
type RefusedChangeError struct {
	Ref      safety.Ref
	Refusals []Refusal
	// Remainder is the rest of the change, for display. It is nil if nothing could be rendered.
	Remainder *Change
}

func (e *RefusedChangeError) Error() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s has changes that cannot be rolled:", e.Ref)
	for _, refusal := range e.Refusals {
		text.WriteString("\n  " + refusal.String())
	}
	return text.String()
}

// maxVariants is the number of distinct values of one field above which they are reported as one difference. A field
// with a macro has a value for each host.
const maxVariants = 4

// groupDifferences merges the differences that only their hosts distinguish, and sorts the result.
func groupDifferences(differences []Difference) []Difference {
	compareFields := func(a, b Difference) int {
		return cmp.Or(a.Effect.getRank()-b.Effect.getRank(), cmp.Compare(a.Subject, b.Subject),
			cmp.Compare(a.Path, b.Path), cmp.Compare(a.Manager, b.Manager))
	}
	compareValues := func(a, b Difference) int {
		return cmp.Or(compareFields(a, b), cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To))
	}
	slices.SortFunc(differences, compareValues)
	var grouped []Difference
	for _, field := range splitRuns(differences, compareFields) {
		variants := splitRuns(field, compareValues)
		if len(variants) > maxVariants {
			variants = [][]Difference{field}
		}
		for _, variant := range variants {
			grouped = append(grouped, mergeDifferences(variant))
		}
	}
	return grouped
}

// splitRuns splits sorted into runs of equal elements.
func splitRuns[T any](sorted []T, compare func(a, b T) int) (runs [][]T) {
	start := 0
	for i := range sorted {
		if i+1 == len(sorted) || compare(sorted[i], sorted[i+1]) != 0 {
			runs = append(runs, sorted[start:i+1])
			start = i + 1
		}
	}
	return runs
}

func mergeDifferences(differences []Difference) Difference {
	const varies = "(varies by host)"
	merged, hosts := differences[0], make(map[string]bool)
	for _, d := range differences {
		if d.From != merged.From {
			merged.From = varies
		}
		if d.To != merged.To {
			merged.To = varies
		}
		for _, host := range d.Hosts {
			hosts[host] = true
		}
	}
	merged.Hosts = slices.Sorted(maps.Keys(hosts))
	return merged
}
