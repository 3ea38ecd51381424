package render

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// PodTemplate is an element of spec.templates.podTemplates.
type PodTemplate struct {
	Name         string `json:"name"`
	GenerateName string `json:"generateName,omitempty"`
	Metadata     struct {
		Labels      map[string]string `json:"labels,omitempty"`
		Annotations map[string]string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Zone struct {
		Key    string   `json:"key,omitempty"`
		Values []string `json:"values,omitempty"`
	} `json:"zone"`
	Distribution []Distribution `json:"podDistribution,omitempty"`
	Spec         corev1.PodSpec `json:"spec"`
}

// Distribution is an element of a pod template's podDistribution.
type Distribution struct {
	Type        string `json:"type"`
	Scope       string `json:"scope,omitempty"`
	Number      int    `json:"number,omitempty"`
	TopologyKey string `json:"topologyKey,omitempty"`
}

// Normalize returns the template as the operator records it: zone and podDistribution are converted to affinity.
func (t PodTemplate) Normalize(kind safety.Kind) *PodTemplate {
	t.Spec = *t.Spec.DeepCopy()
	if t.Spec.HostNetwork {
		t.Spec.DNSPolicy = corev1.DNSClusterFirstWithHostNet
	}
	builder := affinityBuilder{kind: kind, affinity: cmp.Or(t.Spec.Affinity, new(corev1.Affinity))}
	if len(t.Zone.Values) > 0 {
		builder.addZone(cmp.Or(t.Zone.Key, corev1.LabelTopologyZone), t.Zone.Values)
	}
	for _, distribution := range expandDistributions(t.Distribution) {
		builder.addDistribution(distribution)
	}
	if *builder.affinity != (corev1.Affinity{}) {
		t.Spec.Affinity = builder.affinity
	}
	return &t
}

// expandDistributions applies defaults, converts Type and Scope to lower case, and expands CircularReplication.
func expandDistributions(declared []Distribution) []Distribution {
	var explicit, implied []Distribution
	for _, d := range declared {
		d.Type, d.Scope = strings.ToLower(d.Type), strings.ToLower(d.Scope)
		d.TopologyKey = cmp.Or(d.TopologyKey, corev1.LabelHostname)
		if d.Type != "maxnumberpernode" {
			d.Scope = cmp.Or(d.Scope, "cluster")
		}
		explicit = append(explicit, d)
		if d.Type != "circularreplication" {
			continue
		}
		for _, name := range []string{
			"shardantiaffinity", "replicaantiaffinity", "maxnumberpernode", "previoustailaffinity",
			"namespaceaffinity", "clickhouseinstallationaffinity", "clusteraffinity",
		} {
			implied = append(implied, Distribution{Type: name, Scope: d.Scope}) // the operator sets no TopologyKey
		}
	}
	return append(explicit, implied...)
}

type affinityBuilder struct {
	kind     safety.Kind
	affinity *corev1.Affinity
}

func (b affinityBuilder) addZone(key string, values []string) {
	node := allocate(&b.affinity.NodeAffinity)
	selector := allocate(&node.RequiredDuringSchedulingIgnoredDuringExecution)
	appendUnique(&selector.NodeSelectorTerms, corev1.NodeSelectorTerm{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}},
	})
}

func (b affinityBuilder) addDistribution(d Distribution) {
	installation := string(b.kind)
	switch d.Type {
	case "clickhouseantiaffinity":
		term := b.newScopedTerm(d)
		term.LabelSelector.MatchLabels[products[b.kind].labelPrefix+"app"] = "chop"
		b.addAntiAffinity(term)
	case "maxnumberpernode":
		b.addAntiAffinity(b.newScopedTerm(d, "clusterScopeCycleIndex"))
	case "shardantiaffinity":
		b.addAntiAffinity(b.newScopedTerm(d, "shard"))
	case "replicaantiaffinity":
		b.addAntiAffinity(b.newScopedTerm(d, "replica"))
	case "anothernamespaceantiaffinity":
		b.addAntiAffinity(b.newNegatedTerm(d, "namespace"))
	case "anotherclickhouseinstallationantiaffinity":
		b.addAntiAffinity(b.newNegatedTerm(d, installation))
	case "anotherclusterantiaffinity":
		b.addAntiAffinity(b.newNegatedTerm(d, "cluster"))
	case "clickhouseinstallationaffinity":
		b.addPreferredAffinity(b.newTerm(d, installation))
	case "namespaceaffinity", "clusteraffinity", "shardaffinity", "replicaaffinity":
		b.addPreferredAffinity(b.newTerm(d, strings.TrimSuffix(d.Type, "affinity")))
	case "previoustailaffinity":
		term := b.newTerm(d)
		label := products[b.kind].labelPrefix + "clusterScopeIndex"
		term.LabelSelector.MatchLabels[label] = "{clusterScopeCycleHeadPointsToPreviousCycleTail}"
		appendUnique(&allocate(&b.affinity.PodAffinity).RequiredDuringSchedulingIgnoredDuringExecution, term)
		b.addPreferredAffinity(term)
	}
}

func (b affinityBuilder) addAntiAffinity(term corev1.PodAffinityTerm) {
	appendUnique(&allocate(&b.affinity.PodAntiAffinity).RequiredDuringSchedulingIgnoredDuringExecution, term)
}

func (b affinityBuilder) addPreferredAffinity(term corev1.PodAffinityTerm) {
	weighted := corev1.WeightedPodAffinityTerm{Weight: 1, PodAffinityTerm: term}
	appendUnique(&allocate(&b.affinity.PodAffinity).PreferredDuringSchedulingIgnoredDuringExecution, weighted)
}

// newTerm selects the pods that have the host's value for each of labels, which are also the names of macros.
func (b affinityBuilder) newTerm(d Distribution, labels ...string) corev1.PodAffinityTerm {
	matchLabels := make(map[string]string)
	for _, name := range labels {
		matchLabels[products[b.kind].labelPrefix+name] = "{" + name + "}"
	}
	return corev1.PodAffinityTerm{
		LabelSelector: &metav1.LabelSelector{MatchLabels: matchLabels}, TopologyKey: d.TopologyKey,
	}
}

// newScopedTerm is newTerm with the labels of d.Scope added.
func (b affinityBuilder) newScopedTerm(d Distribution, labels ...string) corev1.PodAffinityTerm {
	switch d.Scope {
	case "shard", "replica":
		labels = append(labels, "namespace", string(b.kind), "cluster", d.Scope)
	case "cluster":
		labels = append(labels, "namespace", string(b.kind), "cluster")
	case "clickhouseinstallation":
		labels = append(labels, "namespace", string(b.kind))
	case "namespace":
		labels = append(labels, "namespace")
	}
	return b.newTerm(d, labels...)
}

// newNegatedTerm selects the pods that do not have the host's value for label.
func (b affinityBuilder) newNegatedTerm(d Distribution, label string) corev1.PodAffinityTerm {
	requirement := metav1.LabelSelectorRequirement{
		Key: products[b.kind].labelPrefix + label, Operator: metav1.LabelSelectorOpNotIn,
		Values: []string{"{" + label + "}"},
	}
	return corev1.PodAffinityTerm{
		LabelSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{requirement}},
		TopologyKey:   d.TopologyKey,
	}
}

// allocate returns *pointer, after setting it to a zero value if it is nil.
func allocate[T any](pointer **T) *T {
	if *pointer == nil {
		*pointer = new(T)
	}
	return *pointer
}

func appendUnique[T any](list *[]T, element T) {
	if !slices.ContainsFunc(*list, func(other T) bool { return equality.Semantic.DeepEqual(element, other) }) {
		*list = append(*list, element)
	}
}

// expandAffinity replaces macros in place, in the fields where the operator does.
func (a Address) expandAffinity(affinity *corev1.Affinity) {
	if affinity == nil {
		return
	}
	if node := affinity.NodeAffinity; node != nil {
		if required := node.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
			for _, term := range required.NodeSelectorTerms {
				a.expandNodeTerm(term)
			}
		}
		for _, term := range node.PreferredDuringSchedulingIgnoredDuringExecution {
			a.expandNodeTerm(term.Preference)
		}
	}
	for _, pod := range []*corev1.PodAffinity{affinity.PodAffinity, (*corev1.PodAffinity)(affinity.PodAntiAffinity)} {
		if pod == nil {
			continue
		}
		for i := range pod.RequiredDuringSchedulingIgnoredDuringExecution {
			a.expandPodTerm(&pod.RequiredDuringSchedulingIgnoredDuringExecution[i])
		}
		for i := range pod.PreferredDuringSchedulingIgnoredDuringExecution {
			a.expandPodTerm(&pod.PreferredDuringSchedulingIgnoredDuringExecution[i].PodAffinityTerm)
		}
	}
}

func (a Address) expandNodeTerm(term corev1.NodeSelectorTerm) {
	for _, requirements := range [][]corev1.NodeSelectorRequirement{term.MatchExpressions, term.MatchFields} {
		for i := range requirements {
			a.expandRequirement(&requirements[i].Key, requirements[i].Values)
		}
	}
}

func (a Address) expandPodTerm(term *corev1.PodAffinityTerm) {
	term.TopologyKey = a.ExpandMacros(term.TopologyKey)
	selector := term.LabelSelector
	if selector == nil {
		return
	}
	for key, value := range selector.MatchLabels {
		selector.MatchLabels[key] = a.ExpandMacros(value)
	}
	for i := range selector.MatchExpressions {
		a.expandRequirement(&selector.MatchExpressions[i].Key, selector.MatchExpressions[i].Values)
	}
}

func (a Address) expandRequirement(key *string, values []string) {
	*key = a.ExpandMacros(*key)
	for i, value := range values {
		values[i] = a.ExpandMacros(value)
	}
}
