package altinity

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity/render"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// WithResource returns the effective spec of r, another version of the same custom resource. It has the same last
// completed spec, and selects from the same templates.
func (es *EffectiveSpec) WithResource(r *Resource) *EffectiveSpec {
	next := NewEffectiveSpec(es.Ref.Kind, r, es.readableTemplates, es.completed)
	// The status does not list a newly named template yet, so it cannot show that one is unreadable.
	named, _ := r.getTemplateRefs()
	previouslyNamed, _ := es.Resource.getTemplateRefs()
	unreadable := sets.New(es.unreadableTemplates...).Insert(next.unreadableTemplates...)
	for _, ref := range named {
		isNamed := func(t *Resource) bool { return t.Name == ref.Name && t.Namespace == ref.Namespace }
		if !slices.Contains(previouslyNamed, ref) && !slices.ContainsFunc(es.readableTemplates, isNamed) {
			unreadable.Insert(ref.Name)
		}
	}
	next.unreadableTemplates = sets.List(unreadable)
	return next
}

// RenderChange returns the pod templates and the configuration that the operator will generate from es, and how they
// differ from live. It returns a *RefusedChangeError if the plugin cannot roll that change.
//
// earlier holds the specs that the plugin has rolled, wholly or partly, since the operator's last completed reconcile,
// oldest first. Each live object must have been generated from one of them, from the last completed spec, or from es.
func (es *EffectiveSpec) RenderChange(live LiveObjects, earlier []*EffectiveSpec) (*Change, error) {
	if refusals := es.listUnrenderableReasons(); len(refusals) > 0 {
		return nil, &RefusedChangeError{Ref: es.Ref, Refusals: refusals}
	}
	b := es.newChangeBuilder(live, earlier)
	b.checkSpec()
	b.renderTemplates()
	b.renderConfiguration()
	b.compareOtherFields(es)

	change := b.buildChange()
	if len(b.refusals) > 0 {
		return nil, &RefusedChangeError{Ref: es.Ref, Refusals: b.listRefusals(), Remainder: change}
	}
	return change, nil
}

func (es *EffectiveSpec) listUnrenderableReasons() (refusals []Refusal) {
	if es.invalid != nil {
		return []Refusal{{Change: "the spec is invalid", Fix: "correct it: " + es.invalid.Error()}}
	}
	if es.completed == nil || es.recordedHosts == nil {
		refusals = append(refusals, Refusal{
			Change: "the operator has recorded no completed reconcile", Fix: "let it complete one first",
		})
	}
	for _, name := range es.unreadableTemplates {
		refusals = append(refusals, Refusal{
			Change: "ClickHouseInstallationTemplate " + name + " is unreadable",
			Fix:    "create it as an object that you may list, and let the operator apply it first",
		})
	}
	return refusals
}

// changeBuilder holds the state of one call of RenderChange.
type changeBuilder struct {
	desired, completed *resolvedSpec
	// history holds the specs that hosts may run, newest first. Its last element is completed.
	history []*resolvedSpec
	// hosts holds the hosts that are in both desired and completed, and have a StatefulSet.
	hosts      []liveHost
	hostNames  []string
	configMaps map[string]*corev1.ConfigMap

	templates   map[string]*corev1.PodTemplateSpec
	edits       map[string]*ConfigMapEdit
	differences []Difference
	addedFiles  []addedFile
	// refusals holds the affected hosts, by change and fix.
	refusals map[[2]string]sets.Set[string]
}

type liveHost struct {
	*resolvedHost
	statefulSet *appsv1.StatefulSet
}

func (es *EffectiveSpec) newChangeBuilder(live LiveObjects, earlier []*EffectiveSpec) *changeBuilder {
	completed := resolveSpec(es.Ref, es.completed, es.recordedHosts, nil)
	b := &changeBuilder{
		desired: resolveSpec(es.Ref, es.merged, es.hosts, completed), completed: completed,
		configMaps: make(map[string]*corev1.ConfigMap),
		templates:  make(map[string]*corev1.PodTemplateSpec), edits: make(map[string]*ConfigMapEdit),
		refusals: make(map[[2]string]sets.Set[string]),
	}
	for _, rolled := range slices.Backward(earlier) {
		if rolled.invalid == nil {
			b.history = append(b.history, resolveSpec(es.Ref, rolled.merged, rolled.hosts, completed))
		}
	}
	b.history = append(b.history, completed)
	for i := range live.ConfigMaps {
		b.configMaps[live.ConfigMaps[i].Name] = &live.ConfigMaps[i]
	}
	statefulSets := make(map[Position]*appsv1.StatefulSet)
	for i := range live.StatefulSets {
		// A renamed host temporarily has two StatefulSets. Use the newer one.
		statefulSet := &live.StatefulSets[i]
		position := APIs[es.Ref.Kind].getPosition(statefulSet)
		other := statefulSets[position]
		if other == nil || other.CreationTimestamp.Before(&statefulSet.CreationTimestamp) {
			statefulSets[position] = statefulSet
		}
	}
	for _, host := range b.desired.hosts {
		if statefulSet := statefulSets[host.Position]; statefulSet != nil && completed.byPosition[host.Position] != nil {
			b.hosts = append(b.hosts, liveHost{host, statefulSet})
			b.hostNames = append(b.hostNames, statefulSet.Name)
		}
	}
	b.inheritMetadata()
	return b
}

// inheritMetadata gives each host the labels and annotations of its resource. A key of the last completed spec that
// no StatefulSet has is excluded by the operator's configuration.
func (b *changeBuilder) inheritMetadata() {
	excludedLabels, excludedAnnotations := sets.KeySet(b.completed.Labels), sets.KeySet(b.completed.Annotations)
	for _, host := range b.hosts {
		excludedLabels.Delete(slices.Collect(maps.Keys(host.statefulSet.Labels))...)
		excludedAnnotations.Delete(slices.Collect(maps.Keys(host.statefulSet.Annotations))...)
	}
	excludedAnnotations.Insert(corev1.LastAppliedConfigAnnotation)
	for _, s := range append(slices.Clone(b.history), b.desired) {
		labels, annotations := maps.Clone(s.Labels), maps.Clone(s.Annotations)
		maps.DeleteFunc(labels, func(key, _ string) bool { return excludedLabels.Has(key) })
		maps.DeleteFunc(annotations, func(key, _ string) bool { return excludedAnnotations.Has(key) })
		for _, host := range s.hosts {
			host.pod.Labels, host.pod.Annotations = labels, annotations
		}
	}
}

func (b *changeBuilder) refuse(change, fix string, hosts ...string) {
	key := [2]string{change, fix}
	if b.refusals[key] == nil {
		b.refusals[key] = sets.New[string]()
	}
	b.refusals[key].Insert(hosts...)
}

func (b *changeBuilder) listRefusals() (refusals []Refusal) {
	for key, hosts := range b.refusals {
		refusals = append(refusals, Refusal{Change: key[0], Fix: key[1], Hosts: slices.Sorted(maps.Keys(hosts))})
	}
	slices.SortFunc(refusals, func(x, y Refusal) int { return cmp.Compare(x.Change, y.Change) })
	return refusals
}

func (b *changeBuilder) explainTemplates() []*render.Explanation {
	explanations := make([]*render.Explanation, len(b.hosts))
	for i, host := range b.hosts {
		var candidates []*render.Host
		for _, s := range b.history {
			if candidate := s.byPosition[host.Position]; candidate != nil {
				candidates = append(candidates, &candidate.pod)
			}
		}
		explanations[i] = render.Explain(host.statefulSet, append(candidates, &host.pod), pluginManagers)
	}
	render.ShareDefaults(explanations)
	return explanations
}

func (b *changeBuilder) renderTemplates() {
	explanations := b.explainTemplates()
	// What is unexplained in the same way on all hosts of a pod template comes from the operator or from a webhook.
	// What only some hosts have comes from a spec that is no longer known, and the operator would restart them for it.
	variants := make(map[string]sets.Set[string])
	for _, e := range explanations {
		name := e.TemplateName()
		variants[name] = sets.New(strings.Join(e.ListUnexplainedPaths(), " ")).Union(variants[name])
	}
	for i, host := range b.hosts {
		name, explanation := host.statefulSet.Name, explanations[i]
		result := explanation.Render(&host.pod)
		paths := explanation.ListUnexplainedPaths()
		if len(paths) > 0 && (result.IsUnverified || len(variants[explanation.TemplateName()]) > 1) {
			b.refuse("no known spec explains the StatefulSet's "+safety.FormatTruncatedList(paths),
				fixUnexplainedTemplate, name)
			continue
		}
		b.templates[name] = result.Template
		b.checkClaims(host, result.Template)
		b.checkUserSecrets(host, result.Template)
		for _, d := range result.Differences {
			effect := EffectTemplateRestart
			if d.Manager != "" {
				effect = EffectDroppedEdit
			}
			b.differences = append(b.differences, Difference{
				Subject: SubjectPodTemplate, Path: d.Path, From: d.From, To: d.To, Effect: effect, Manager: d.Manager,
				Hosts: []string{name},
			})
		}
	}
}

func (b *changeBuilder) buildChange() *Change {
	change := &Change{Hosts: make(map[string]HostChange, len(b.templates)), Differences: groupDifferences(b.differences)}
	reconfigured := sets.New[string]()
	for _, d := range change.Differences {
		if d.Effect == EffectConfigurationRestart || d.Effect == EffectPublishAndRestart {
			reconfigured.Insert(d.Hosts...)
		}
	}
	for name, template := range b.templates {
		change.Hosts[name] = HostChange{
			Template: template, TemplateHash: render.HashTemplate(template), RequiresRestart: reconfigured.Has(name),
		}
	}
	for _, name := range slices.Sorted(maps.Keys(b.edits)) {
		change.ConfigMaps = append(change.ConfigMaps, *b.edits[name])
	}
	return change
}
