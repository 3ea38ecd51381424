package altinity

import (
	"maps"
	"path"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// ConfigSource is a ConfigMap or a Secret that the user mounts in the server container.
type ConfigSource struct {
	Kind, Name string
	Key        string // the only one that is mounted; empty for all
}

var (
	// generatedConfigMapPattern matches the operator's ConfigMaps, whose content comes from the resource.
	generatedConfigMapPattern = regexp.MustCompile(`^chi-.*-(common-configd|common-usersd|deploy-confd-.*)$`)
	// configPathPattern matches the server's configuration directories, and the XML and YAML files below them.
	configPathPattern = regexp.MustCompile(
		`^/etc/clickhouse-server(/(config|conf)\.d|/(config|(config|conf|secrets)\.d/.*)\.(xml|ya?ml)(/.*)?)?$`)
)

// listConfigSources returns the objects that can give a ClickHouse server a keeper_server section. A ConfigMap counts
// at any path, since a script may copy it. A Secret counts only at a configuration path, so that no other one is read.
func (a API) listConfigSources(pod *corev1.PodSpec) []ConfigSource {
	server := a.findServerContainer(pod)
	if server == nil || a.shortKind != safety.CHI {
		return nil
	}
	var sources []ConfigSource
	for _, mount := range server.VolumeMounts {
		addSource := func(kind, name string, items []corev1.KeyToPath) {
			isRead := !generatedConfigMapPattern.MatchString(name)
			if kind == "Secret" {
				isRead = configPathPattern.MatchString(path.Clean(mount.MountPath))
			}
			if isRead && len(items) == 0 {
				sources = append(sources, ConfigSource{kind, name, mount.SubPath})
			}
			for _, item := range items {
				if isRead && (mount.SubPath == "" || mount.SubPath == item.Path) {
					sources = append(sources, ConfigSource{kind, name, item.Key})
				}
			}
		}
		i := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })
		if i >= 0 {
			visitVolumeObjects(&pod.Volumes[i], addSource)
		}
	}
	return sources
}

// visitVolumeObjects calls visit for each ConfigMap and Secret of volume.
func visitVolumeObjects(volume *corev1.Volume, visit func(kind, name string, items []corev1.KeyToPath)) {
	if source := volume.ConfigMap; source != nil {
		visit("ConfigMap", source.Name, source.Items)
	}
	if source := volume.Secret; source != nil {
		visit("Secret", source.SecretName, source.Items)
	}
	for _, projection := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
		if source := projection.ConfigMap; source != nil {
			visit("ConfigMap", source.Name, source.Items)
		}
		if source := projection.Secret; source != nil {
			visit("Secret", source.Name, source.Items)
		}
	}
}

// KeeperSettings holds the settings of a keeper_server section that the plugin uses, by name. None is a credential.
type KeeperSettings map[string]string

// ParseKeeperSettings returns the settings in each of files that has any, by file name.
func ParseKeeperSettings(files map[string]string) map[string]KeeperSettings {
	byFile := make(map[string]KeeperSettings)
	for fileName, text := range files {
		if found := parseKeeperSection(text); len(found) > 0 {
			byFile[fileName] = found
		}
	}
	return byFile
}

// MergeInto adds the settings of the files that source mounts to merged. byFile comes from ParseKeeperSettings.
func (source ConfigSource) MergeInto(merged KeeperSettings, byFile map[string]KeeperSettings) {
	for _, fileName := range slices.Sorted(maps.Keys(byFile)) {
		if source.Key == "" || source.Key == fileName {
			maps.Copy(merged, byFile[fileName])
		}
	}
}
