package altinity

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
)

// getTemplateRefs returns spec.useTemplates and status.usedTemplates, with namespaces defaulted.
func (r *Resource) getTemplateRefs() (named, applied []templateRef) {
	qualify := func(refs []templateRef) []templateRef {
		refs = slices.Clone(refs)
		for i := range refs {
			refs[i].Namespace = cmp.Or(refs[i].Namespace, r.Namespace)
		}
		return refs
	}
	return qualify(r.Spec.UseTemplates), qualify(r.Status.UsedTemplates)
}

// TemplateNamespaces returns the namespaces of a CHI's templates. It can contain duplicates.
func (r *Resource) TemplateNamespaces() []string {
	var namespaces []string
	named, applied := r.getTemplateRefs()
	for _, ref := range append(named, applied...) {
		namespaces = append(namespaces, ref.Namespace)
	}
	return namespaces
}

// selectTemplates returns the candidates that apply to r, in the operator's order: automatic ones by name, then
// spec.useTemplates. unreadable lists those in status.usedTemplates that are not in candidates, such as files in the
// operator's pod.
func (r *Resource) selectTemplates(candidates []*Resource) (templates []*Resource, unreadable []string) {
	candidates = slices.SortedFunc(slices.Values(candidates), func(a, b *Resource) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	findTemplate := func(ref templateRef) int {
		return slices.IndexFunc(candidates, func(t *Resource) bool {
			return t.Name == ref.Name && t.Namespace == ref.Namespace && t.invalid == nil
		})
	}
	named, applied := r.getTemplateRefs()
	for _, t := range candidates {
		// Another namespace's template may belong to another operator.
		known := t.Namespace == r.Namespace || slices.Contains(applied, templateRef{t.Name, t.Namespace})
		if known && strings.EqualFold(t.Spec.Templating.Policy, "auto") {
			templates = append(templates, t)
		}
	}
	for _, ref := range named {
		i := findTemplate(ref)
		if i >= 0 {
			templates = append(templates, candidates[i])
		}
	}
	for _, ref := range applied {
		if findTemplate(ref) < 0 {
			unreadable = append(unreadable, ref.Name)
		}
	}
	return slices.DeleteFunc(templates, func(t *Resource) bool {
		return !labels.SelectorFromSet(t.Spec.Templating.Selector).Matches(labels.Set(r.Labels))
	}), unreadable
}

// mergeTemplates merges templates and then r, as the operator does. The last value takes precedence, except in settings
// and within pod templates, where the first does.
func mergeTemplates(templates []*Resource, r *Resource) *Resource {
	m := &Resource{ObjectMeta: r.ObjectMeta, Status: r.Status}
	m.Labels, m.Annotations = nil, nil
	to := &m.Spec
	for _, layer := range append(slices.Clone(templates), r) {
		m.Labels, m.Annotations = mergeMaps(layer.Labels, m.Labels), mergeMaps(layer.Annotations, m.Annotations)
		from := &layer.Spec
		to.Stop, to.Troubleshoot = cmp.Or(from.Stop, to.Stop), cmp.Or(from.Troubleshoot, to.Troubleshoot)
		to.Suspend, to.Restart = cmp.Or(from.Suspend, to.Suspend), cmp.Or(from.Restart, to.Restart)
		to.Defaults.Templates = from.Defaults.Templates.withDefaults(to.Defaults.Templates)
		to.Defaults.UsesFQDN = cmp.Or(from.Defaults.UsesFQDN, to.Defaults.UsesFQDN)
		to.Defaults.Storage = cmp.Or(from.Defaults.Storage, to.Defaults.Storage)
		to.DomainPattern = cmp.Or(from.DomainPattern, to.DomainPattern)
		for _, options := range []reconcileOptions{from.Reconcile, from.Reconciling} {
			to.Reconcile.Host.Wait = cmp.Or(options.Host.Wait, to.Reconcile.Host.Wait)
			to.Reconcile.Macros.Sections = mergeMaps(options.Macros.Sections, to.Reconcile.Macros.Sections)
		}

		config := &to.Configuration
		config.Zookeeper = from.Configuration.Zookeeper.withDefaults(config.Zookeeper)
		config.Users = mergeMaps(config.Users, from.Configuration.Users)
		config.Profiles = mergeMaps(config.Profiles, from.Configuration.Profiles)
		config.Quotas = mergeMaps(config.Quotas, from.Configuration.Quotas)
		config.Settings = mergeMaps(config.Settings, from.Configuration.Settings)
		config.Files = mergeMaps(config.Files, from.Configuration.Files)
		if len(from.Configuration.Clusters) > 0 {
			config.Clusters = from.Configuration.Clusters
		}

		to.Templates.Hosts = append(to.Templates.Hosts, from.Templates.Hosts...)
		to.Templates.Services = append(to.Templates.Services, from.Templates.Services...)
		for _, claim := range from.Templates.Claims {
			i := to.findClaimTemplate(claim.Name)
			if i >= 0 {
				to.Templates.Claims[i] = fillEmptyFields(to.Templates.Claims[i], claim)
			} else {
				to.Templates.Claims = append(to.Templates.Claims, claim)
			}
		}
		for _, pod := range from.Templates.Pods {
			i := to.findPodTemplate(pod.Name)
			if i >= 0 {
				to.Templates.Pods[i] = mergePodTemplates(to.Templates.Pods[i], pod)
			} else {
				to.Templates.Pods = append(to.Templates.Pods, pod)
			}
		}
	}
	return m
}

func (s *spec) findPodTemplate(name string) int {
	return slices.IndexFunc(s.Templates.Pods, func(t podTemplate) bool { return t.Name == name })
}

func (s *spec) findClaimTemplate(name string) int {
	return slices.IndexFunc(s.Templates.Claims, func(t claimTemplate) bool { return t.Name == name })
}

// mergeMaps returns the union of two maps, in which a takes precedence. The result can alias an argument.
func mergeMaps[M ~map[string]V, V any](a, b M) M {
	if len(a) == 0 {
		return b
	}
	if len(b) == 0 {
		return a
	}
	joined := maps.Clone(b)
	maps.Copy(joined, a)
	return joined
}

func (n templateNames) withDefaults(other templateNames) templateNames {
	return templateNames{
		Pod: cmp.Or(n.Pod, other.Pod), Host: cmp.Or(n.Host, other.Host),
		DataClaim: cmp.Or(n.DataClaim, other.DataClaim), LogClaim: cmp.Or(n.LogClaim, other.LogClaim),
		Service: cmp.Or(n.Service, other.Service),
	}
}

func (z zookeeper) hasAddress() bool { return len(z.Nodes) > 0 || z.Keeper.Name != "" }

// withDefaults merges the options field by field, as the operator does.
func (z zookeeper) withDefaults(other zookeeper) zookeeper {
	if !z.hasAddress() {
		z.Nodes, z.Keeper = other.Nodes, other.Keeper
	}
	z.zookeeperOptions = z.zookeeperOptions.withDefaults(other.zookeeperOptions)
	return z
}

// inheritFrom returns a cluster's configuration. Unless the cluster has an address of its own, parent overrides it.
func (z zookeeper) inheritFrom(parent zookeeper) zookeeper {
	if z.hasAddress() {
		return z
	}
	return parent.withDefaults(z)
}

// mergePodTemplates sets the empty fields of first from second, pairing containers by index. It concatenates the
// environment variables of each pair.
func mergePodTemplates(first, second podTemplate) podTemplate {
	merged := fillEmptyFields(first, second)
	for i := range min(len(first.Spec.Containers), len(second.Spec.Containers)) {
		merged.Spec.Containers[i].Env = slices.Concat(first.Spec.Containers[i].Env, second.Spec.Containers[i].Env)
	}
	return merged
}

// fillEmptyFields sets the empty fields of first from second, pairing the elements of lists by index.
func fillEmptyFields[T podTemplate | claimTemplate](first, second T) T {
	// Converting these types to a map and back cannot fail.
	a, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(&first)
	b, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(&second)
	var filled T
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(fillEmptyValues(a, b).(map[string]any), &filled)
	return filled
}

func fillEmptyValues(first, second any) any {
	switch first := first.(type) {
	case nil:
		return second
	case string, bool, int64:
		if (first == "" || first == false || first == int64(0)) && second != nil {
			return second
		}
	case map[string]any:
		second, _ := second.(map[string]any)
		for key, value := range second {
			first[key] = fillEmptyValues(first[key], value)
		}
	case []any:
		second, _ := second.([]any)
		for i := range min(len(first), len(second)) {
			first[i] = fillEmptyValues(first[i], second[i])
		}
		return append(first, second[min(len(first), len(second)):]...)
	}
	return first
}
