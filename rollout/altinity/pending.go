package altinity

import (
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// findPendingEdits lists the changes since the last completed reconcile, other than images and resources, for which the
// next reconcile restarts pods. It returns keys and never values, which may be secrets.
func (es *EffectiveSpec) findPendingEdits(hasNewGeneration bool, live map[string]*HostStatefulSet) []string {
	if es.completed == nil {
		if es.Resource.Status.Status == "" {
			return nil // the operator has not observed the resource yet
		}
		return []string{"whatever it has not applied yet, since it has recorded no completed reconcile"}
	}
	edits := sets.New[string]()
	addEdits := func(prefix string, keys []string) {
		for _, key := range keys {
			edits.Insert(prefix + " " + key)
		}
	}
	if len(es.unreadableTemplates) > 0 {
		// A comparison would report the content of those templates as removed.
		addEdits("whatever is in unreadable template", es.unreadableTemplates)
		return sets.List(edits)
	}
	// Labels and annotations are copied into every pod template, and do not increment the generation.
	addEdits("label", findChangedKeys(es.merged.Labels, es.completed.Labels))
	addEdits("annotation", slices.DeleteFunc(findChangedKeys(es.merged.Annotations, es.completed.Annotations),
		func(key string) bool { return key == corev1.LastAppliedConfigAnnotation }))
	if !hasNewGeneration && len(es.templates) == 0 {
		return sets.List(edits)
	}

	current, recorded := &es.merged.Spec, &es.completed.Spec
	addEdits("profile", es.listChangedProfileKeys())
	userSecrets := listDeclaredUserSecrets(current.Configuration.Users)
	for _, statefulSet := range live {
		if !slices.Equal(statefulSet.userSecrets, userSecrets) {
			edits.Insert("which Secrets the users' passwords come from")
		}
	}

	recordedByPosition := make(map[Position]hostSpec, len(es.recordedHosts))
	for _, host := range es.recordedHosts {
		recordedByPosition[host.Position] = host
	}
	used := sets.New[string]()
	for _, host := range es.hosts {
		old, existed := recordedByPosition[host.Position]
		delete(recordedByPosition, host.Position)
		if !existed {
			edits.Insert("hosts added")
			continue
		}
		used.Insert(host.Templates.Pod, host.Templates.DataClaim, host.Templates.LogClaim)
		edits.Insert(host.findChangesSince(old, es.newMacroReplacer(host))...)
	}
	if len(recordedByPosition) > 0 {
		edits.Insert("hosts removed")
	}
	desired, previous := es.DesiredContainers(), es.getContainersByTemplate(es.completed)
	for _, template := range current.Templates.Pods {
		if !used.Has(template.Name) {
			continue
		}
		i := recorded.findPodTemplate(template.Name)
		if i < 0 || !isEqualIgnoringImagesAndResources(template, recorded.Templates.Pods[i]) {
			edits.Insert("pod template " + template.Name + ", beyond its images and resources")
		}
		addEdits("the spelling of image", findEquivalentImageRefs(desired[template.Name], previous[template.Name]))
	}
	for _, old := range recorded.Templates.Claims {
		i := slices.IndexFunc(current.Templates.Claims, func(t claimTemplate) bool { return t.Name == old.Name })
		if used.Has(old.Name) && (i < 0 || !equality.Semantic.DeepDerivative(current.Templates.Claims[i].Spec, old.Spec)) {
			edits.Insert("volume claim template " + old.Name)
		}
	}
	return sets.List(edits)
}

// newMacroReplacer expands the macros that the operator substitutes in a host's settings and files.
func (es *EffectiveSpec) newMacroReplacer(host hostSpec) *strings.Replacer {
	return strings.NewReplacer("{namespace}", es.Ref.Namespace, "{"+string(es.Ref.Kind)+"}", es.Ref.Name,
		"{cluster}", host.Cluster, "{shard}", host.Shard, "{replica}", host.Replica, "{host}", host.Name)
}

// listChangedProfileKeys returns the changed settings of profiles that a server reads only at start.
func (es *EffectiveSpec) listChangedProfileKeys() []string {
	current, recorded := es.merged.Spec.Configuration.Profiles, es.completed.Spec.Configuration.Profiles
	return slices.DeleteFunc(findChangedSettings(current, recorded, es.newMacroReplacer(hostSpec{})), isReloadedProfileKey)
}

// findConfigurationChanges returns the changes of settings, of files and of Keeper's addresses.
func (host hostSpec) findConfigurationChanges(old hostSpec, macros *strings.Replacer) []string {
	var edits []string
	for _, key := range findChangedSettings(host.Settings, old.Settings, macros) {
		if key != "display_secrets_in_show_and_select" { // the operator adds this setting itself
			edits = append(edits, "setting "+key)
		}
	}
	for _, key := range findChangedSettings(host.Files, old.Files, macros) {
		if !isReloadedFile(key) {
			edits = append(edits, "file "+key)
		}
	}
	for key, file := range host.Files {
		if file.secret != nil && !equality.Semantic.DeepEqual(file.secret, old.Files[key].secret) {
			edits = append(edits, "file "+key) // its Secret is a volume of the pod
		}
	}
	// A reference is recorded together with the nodes that it resolved to.
	keeperName := host.zookeeper.Keeper.Name
	if keeperName != old.zookeeper.Keeper.Name ||
		keeperName == "" && !slices.EqualFunc(host.zookeeper.Nodes, old.zookeeper.Nodes, zookeeperNode.hasSameHost) {
		edits = append(edits, "zookeeper")
	}
	return edits
}

func (host hostSpec) findChangesSince(old hostSpec, macros *strings.Replacer) []string {
	edits := host.findConfigurationChanges(old, macros)
	if host.Templates != old.Templates {
		edits = append(edits, "which templates hosts use")
	}
	isChanged := func(port, oldPort int) bool { return port != 0 && port != oldPort }
	if isChanged(host.TCPPort, old.TCPPort) || isChanged(host.TLSPort, old.TLSPort) ||
		isChanged(host.HTTPPort, old.HTTPPort) || isChanged(host.HTTPSPort, old.HTTPSPort) ||
		isChanged(host.ZKPort, old.ZKPort) || isChanged(host.RaftPort, old.RaftPort) ||
		isChanged(host.InterserverPort, old.InterserverPort) ||
		host.Secure.value != old.Secure.value || host.Insecure.isSet && host.Insecure != old.Insecure {
		edits = append(edits, "ports")
	}
	if host.secret.Auto.value != old.secret.Auto.value || !equality.Semantic.DeepEqual(host.secret.From, old.secret.From) {
		edits = append(edits, "the cluster's secret")
	}
	return edits
}

func findChangedKeys[V comparable](a, b map[string]V) []string {
	var keys []string
	for key := range mergeMaps(a, b) {
		x, inA := a[key]
		y, inB := b[key]
		if x != y || inA != inB {
			keys = append(keys, key)
		}
	}
	return keys
}

func findChangedSettings(a, b settings, macros *strings.Replacer) []string {
	if maps.EqualFunc(a, b, func(x, y setting) bool { return x.text == y.text }) {
		return nil // fast path for large installations
	}
	normalizeSettings := func(s settings) map[string]string {
		m := make(map[string]string, len(s))
		for key, value := range s {
			m[macros.Replace(strings.Trim(path.Clean(key), "/"))] = macros.Replace(value.text)
		}
		return m
	}
	return findChangedKeys(normalizeSettings(a), normalizeSettings(b))
}

// findEquivalentImageRefs returns the image references that changed only in spelling, if nothing else changed. The
// plugin would not restart a host for them, but the operator would.
func findEquivalentImageRefs(current, recorded []safety.Container) (images []string) {
	if !safety.ContainersSatisfy(recorded, current) {
		return nil
	}
	for _, c := range current {
		isIdentical := func(old safety.Container) bool { return old.Name == c.Name && old.Image == c.Image }
		if !slices.ContainsFunc(recorded, isIdentical) {
			images = append(images, c.Image)
		}
	}
	return images
}

// isEqualIgnoringImagesAndResources compares a pod template with the normalized version that the operator recorded.
func isEqualIgnoringImagesAndResources(current, recorded podTemplate) bool {
	if len(current.Zone.Values) > 0 || len(current.Distribution) > 0 {
		// Normalization converts zone and podDistribution to affinity, and expands podDistribution.
		if !equality.Semantic.DeepDerivative(current.Spec.Affinity, recorded.Spec.Affinity) ||
			!equality.Semantic.DeepDerivative(current.Distribution, recorded.Distribution) {
			return false
		}
		current.Spec.Affinity, current.Distribution = recorded.Spec.Affinity, recorded.Distribution
	}
	if current.Spec.HostNetwork {
		current.Spec.DNSPolicy = recorded.Spec.DNSPolicy
	}
	for _, template := range []*podTemplate{&current, &recorded} {
		template.Spec = *template.Spec.DeepCopy()
		for _, list := range [][]corev1.Container{template.Spec.InitContainers, template.Spec.Containers} {
			for i := range list {
				if list[i].Image != "" { // a rollout does not change a container without an image
					list[i].Image, list[i].ImagePullPolicy = "", ""
					list[i].Resources.Requests, list[i].Resources.Limits = nil, nil
				}
			}
		}
	}
	return equality.Semantic.DeepEqual(current, recorded)
}
