package render

import (
	"cmp"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

// Explanation is a live pod template, split into what a spec declares and what others added.
type Explanation struct {
	statefulSet    *appsv1.StatefulSet
	pluginManagers []string
	candidates     []*Host
	// source is the candidate that explains the template, or else the one that comes closest.
	source    *Host
	additions *additions
	// admissionDeltas are the fields that a mutating webhook has added.
	admissionDeltas []delta
	// unexplained are the deltas from the template of source to the live one that nothing accounts for.
	unexplained []delta
}

// Explain finds the candidate from which the pod template of statefulSet was generated. Among equally good candidates
// it prefers the first; there must be at least one. pluginManagers are the plugin's names in managedFields.
func Explain(statefulSet *appsv1.StatefulSet, candidates []*Host, pluginManagers []string) *Explanation {
	live := &statefulSet.Spec.Template
	owners := newFieldOwners(statefulSet.ManagedFields, pluginManagers)
	explanations := make([]*Explanation, len(candidates))
	for i, candidate := range candidates {
		explanations[i] = &Explanation{
			statefulSet: statefulSet, pluginManagers: pluginManagers, candidates: candidates,
			source: candidate, additions: extractAdditions(candidate, live, owners),
		}
	}
	encodedLive := encodeWithDefaults(live)
	for _, e := range slices.SortedStableFunc(slices.Values(explanations), func(a, b *Explanation) int {
		return cmp.Compare(a.additions.assumptionCount, b.additions.assumptionCount)
	}) {
		e.classifyDeltas(diffTemplates(e.encodeComposed(e.source), encodedLive), owners)
		if len(e.unexplained) == 0 {
			return e
		}
	}
	return slices.MinFunc(explanations, func(a, b *Explanation) int { return len(a.unexplained) - len(b.unexplained) })
}

func (e *Explanation) encodeComposed(h *Host) []byte {
	return encodeWithDefaults(h.compose(e.additions))
}

func (e *Explanation) classifyDeltas(deltas []delta, owners *fieldOwners) {
	for _, d := range deltas {
		switch {
		case d.from == nil && owners.isFromAdmission(d.path):
			e.admissionDeltas = append(e.admissionDeltas, d)
		case owners.findThirdParty(d.path) == "" && !d.isAlwaysReplaced():
			e.unexplained = append(e.unexplained, d)
		}
	}
}

func (p fieldPath) isImageOrResources() bool {
	return slices.Contains([]string{"image", "imagePullPolicy", "resources"}, p.getContainerField())
}

// isAlwaysReplaced reports whether the desired spec alone determines the field, so that its live value needs no
// explanation. The last completed spec does not record which Secret a variable refers to.
func (d delta) isAlwaysReplaced() bool {
	field := d.path.getContainerField()
	isSecretEnv := field == "env" && strings.HasPrefix(d.path.getName(4), secretEnvPrefix)
	isRemovedProbe := d.to == nil && len(d.path) == 4 && slices.Contains(probeFields[:], field)
	return d.path.getName(0) == "metadata" || d.path.isImageOrResources() || isSecretEnv || isRemovedProbe
}

// ListUnexplainedPaths returns the fields of the live template that no candidate accounts for.
func (e *Explanation) ListUnexplainedPaths() []string {
	var paths []string
	for _, d := range e.unexplained {
		paths = append(paths, d.path.String())
	}
	return paths
}

// TemplateName returns the name of the pod template that explains the live one, or "" for the operator's default.
func (e *Explanation) TemplateName() string {
	if e.source.Template == nil {
		return ""
	}
	return e.source.Template.Name
}

// ShareDefaults gives each explanation the operator's defaults that its own template hides, but another one shows.
func ShareDefaults(explanations []*Explanation) {
	var shared operatorDefaults
	for _, e := range explanations {
		if len(e.unexplained) == 0 {
			shared.fillFrom(e.additions.operatorDefaults)
		}
	}
	for _, e := range explanations {
		e.additions.fillFrom(shared)
	}
}

// Result is the pod template of one host for the desired spec.
type Result struct {
	// Template has the API server's defaults.
	Template    *corev1.PodTemplateSpec
	Differences []TemplateDifference
	// IsUnverified reports that the live template is unexplained, and that more than images and resources change.
	IsUnverified bool
}

// TemplateDifference is one field in which the desired pod template differs from the live one.
type TemplateDifference struct {
	// From and To are masked, and empty for an absent field.
	Path, From, To string
	// Manager is the third party that wrote the live value, or "".
	Manager string
}

// Render returns the pod template that the operator will generate from desired.
//
// If the live template is unexplained, and only images and resources change, the result is the live template with
// those fields set and the edits of third parties dropped.
func (e *Explanation) Render(desired *Host) Result {
	live := &e.statefulSet.Spec.Template
	owners := newFieldOwners(e.statefulSet.ManagedFields, e.pluginManagers)
	template := desired.compose(e.additions)
	e.keepRewrittenImages(&template.Spec, owners)
	encodedLive, encoded := encodeWithDefaults(live), encodeWithDefaults(template)

	isOtherField := func(d delta) bool { return !d.path.isImageOrResources() }
	isUnverified := len(e.unexplained) > 0 &&
		slices.ContainsFunc(diffTemplates(e.encodeComposed(e.source), encoded), isOtherField)
	if len(e.admissionDeltas) > 0 {
		template = applyDeltas(encoded, e.listAdmissionDeltas(desired))
		encoded = encodeWithDefaults(template)
	}
	deltas := diffTemplates(encodedLive, encoded)
	if len(e.unexplained) > 0 && !isUnverified {
		deltas = slices.DeleteFunc(deltas, e.isUnexplained)
		template = applyDeltas(encodedLive, deltas)
	}

	result := Result{Template: template, IsUnverified: isUnverified}
	for _, d := range deltas {
		difference := d.describe()
		if !d.path.isImageOrResources() && !d.isReordered && d.from != nil {
			difference.Manager = owners.findThirdParty(d.path)
		}
		result.Differences = append(result.Differences, difference)
	}
	return result
}

func (e *Explanation) isUnexplained(d delta) bool {
	return slices.ContainsFunc(e.unexplained, func(other delta) bool { return slices.Equal(other.path, d.path) })
}

// listAdmissionDeltas returns the webhook's additions, except at the fields that desired now sets itself.
func (e *Explanation) listAdmissionDeltas(desired *Host) []delta {
	changes := diffTemplates(e.encodeComposed(e.source), e.encodeComposed(desired))
	return slices.DeleteFunc(slices.Clone(e.admissionDeltas), func(added delta) bool {
		return slices.ContainsFunc(changes, func(change delta) bool { return slices.Equal(change.path, added.path) })
	})
}

// keepRewrittenImages keeps each live image that is the desired one after a webhook has moved it to a mirror or pinned
// its digest.
func (e *Explanation) keepRewrittenImages(pod *corev1.PodSpec, owners *fieldOwners) {
	live := &e.statefulSet.Spec.Template.Spec
	keepImages := func(field string, desired, live []corev1.Container) {
		for _, c := range live {
			i := indexContainer(desired, c.Name)
			imagePath := newFieldPath("spec", field).withNamedElement(c.Name).withField("image")
			if i >= 0 && e.isRewrittenFrom(c, desired[i].Image) && owners.findThirdParty(imagePath) == "" {
				desired[i].Image = c.Image
			}
		}
	}
	keepImages("containers", pod.Containers, live.Containers)
	keepImages("initContainers", pod.InitContainers, live.InitContainers)
}

// isRewrittenFrom reports whether the image of live can derive from image, and from no other image of a candidate.
func (e *Explanation) isRewrittenFrom(live corev1.Container, image string) bool {
	return hasSameNameAndTag(live.Image, image) && !slices.ContainsFunc(e.candidates, func(candidate *Host) bool {
		pod, stock := &candidate.getTemplate().Spec, []corev1.Container{candidate.newStockServerContainer()}
		containers := slices.Concat(pod.Containers, pod.InitContainers, stock)
		i := indexContainer(containers, live.Name)
		return i >= 0 && containers[i].Image != image && hasSameNameAndTag(live.Image, containers[i].Image)
	})
}

// hasSameNameAndTag ignores the registry and the repository's path, and a digest that only live has.
func hasSameNameAndTag(live, declared string) bool {
	if !strings.Contains(declared, "@") {
		live, _, _ = strings.Cut(live, "@")
	}
	return path.Base(live) == path.Base(declared)
}
