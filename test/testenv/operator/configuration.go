package operator

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// addOnSetting is added to the settings of every CHI by the operator's stock configuration.
const addOnSetting = "display_secrets_in_show_and_select"

// The stock restart policy.
var (
	reloadedSettingPattern = regexp.MustCompile(`^((logger|macros|remote_servers|user_directories)/.*|` +
		`max_server_memory_.*|max_.*_to_drop|max_concurrent_queries|access_control_path|` + addOnSetting + `|` +
		`(dictionaries|models|user_defined_executable_functions)_config)$`)
	reloadedFilePattern   = regexp.MustCompile(`^(users\.d/|config\.d/.*(dict|no_restart))`)
	restartProfilePattern = regexp.MustCompile(`^default/(background_.*_pool_size|max_.*_for_server)$`)
)

// settings holds scalars, lists of scalars and references to Secrets, by path.
type settings map[string]any

// Level holds the configuration that the spec, a cluster, a shard, a replica and a host can each declare. It is
// exported because the unstructured converter cannot set the fields of an unexported embedded type.
type Level struct {
	Settings settings `json:"settings,omitempty"`
	Files    settings `json:"files,omitempty"`
}

func (l Level) inheritFrom(parent Level) Level {
	return Level{Settings: l.Settings.withDefaults(parent.Settings), Files: l.Files.withDefaults(parent.Files)}
}

func (s settings) withDefaults(defaults settings) settings {
	if len(defaults) == 0 {
		return s
	}
	merged := maps.Clone(defaults)
	maps.Copy(merged, s)
	return merged
}

// selectDirectory returns the files in one of directories. "." selects those that name no directory.
func (s settings) selectDirectory(directories ...string) settings {
	selected := maps.Clone(s)
	maps.DeleteFunc(selected, func(key string, _ any) bool { return !slices.Contains(directories, path.Dir(key)) })
	return selected
}

// findSecret returns the reference in value, or nil.
func findSecret(value any) *corev1.SecretKeySelector {
	fields, _ := value.(map[string]any)
	ref, found, _ := unstructured.NestedStringMap(fields, "valueFrom", "secretKeyRef")
	if !found {
		return nil
	}
	return &corev1.SecretKeySelector{Name: ref["name"], Key: ref["key"]}
}

func formatEnvName(section, key string) string {
	return "CONFIGURATION_" + section + "_" + strings.ToUpper(strings.NewReplacer("/", "_", "-", "", ".", "").Replace(key))
}

func (s settings) listSecretEnv(section string) (env []corev1.EnvVar) {
	for _, key := range slices.Sorted(maps.Keys(s)) {
		if secret := findSecret(s[key]); secret != nil {
			source := &corev1.EnvVarSource{SecretKeyRef: secret}
			env = append(env, corev1.EnvVar{Name: formatEnvName(section, key), ValueFrom: source})
		}
	}
	return env
}

// normalizeValue returns a value as the operator records it: as text, and empty if it comes from a Secret.
func normalizeValue(value any) any {
	switch value := value.(type) {
	case map[string]any:
		return ""
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = normalizeValue(item)
		}
		return items
	case float64:
		return strings.TrimSuffix(fmt.Sprintf("%f", value), ".000000")
	}
	return fmt.Sprint(value)
}

func (r *resource) getCommonSettings() settings {
	if r.kind == CHK {
		return r.Spec.Configuration.Settings
	}
	return settings{addOnSetting: "1"}.withDefaults(r.Spec.Configuration.Settings)
}

// normalizeSettings replaces the common settings in object with their recorded form.
func (r *resource) normalizeSettings(object map[string]any) {
	normalized := make(map[string]any)
	for key, value := range r.getCommonSettings() {
		normalized[key] = normalizeValue(value)
	}
	if len(normalized) > 0 {
		_ = unstructured.SetNestedMap(object, normalized, "spec", "configuration", "settings") // the parents are objects
	}
}

// requiresRestartSince reports whether a key that isRestarting selects differs in last. A value from a Secret always
// does, because its reference is not recorded.
func (s settings) requiresRestartSince(last settings, isRestarting func(key string) bool) bool {
	for key := range s.withDefaults(last) {
		isChanged := fmt.Sprint(normalizeValue(s[key])) != fmt.Sprint(normalizeValue(last[key]))
		if (isChanged || findSecret(s[key]) != nil) && isRestarting(key) {
			return true
		}
	}
	return false
}

func (l Level) requiresRestartSince(last Level) bool {
	isRestartingSetting := func(key string) bool { return !reloadedSettingPattern.MatchString(key) }
	isRestartingFile := func(key string) bool {
		return path.Ext(key) == ".xml" && !reloadedFilePattern.MatchString(key) && findSecret(l.Files[key]) == nil
	}
	return l.Settings.requiresRestartSince(last.Settings, isRestartingSetting) ||
		l.Files.requiresRestartSince(last.Files, isRestartingFile)
}

func (r *resource) generateCommonFiles() map[string]string {
	return Level{Settings: r.getCommonSettings(), Files: r.Spec.Configuration.Files}.generateFiles(r.kind.commonDirectory)
}

// generateUserFiles omits the file of users, whose content depends on the addresses of pods.
func (r *resource) generateUserFiles() map[string]string {
	config := r.Spec.Configuration
	data := config.Files.selectDirectory("users.d").listContents()
	profiles := settings{}
	for key, value := range config.Profiles {
		profiles["profiles/"+key] = value
	}
	if len(profiles) > 0 {
		data["chop-generated-profiles.xml"] = profiles.formatXML()
	}
	return data
}

// generateFiles returns the data of the ConfigMap that is mounted at directory.
func (l Level) generateFiles(directory string) map[string]string {
	data := l.Files.selectDirectory(directory, ".").listContents()
	if len(l.Settings) > 0 {
		data["chop-generated-settings.xml"] = l.Settings.formatXML()
	}
	return data
}

func (s settings) listContents() map[string]string {
	data := make(map[string]string)
	for key, value := range s {
		if content, isText := value.(string); isText {
			data[path.Base(key)] = content
		}
	}
	return data
}

// formatXML writes each path as nested elements.
func (s settings) formatXML() string {
	var (
		file strings.Builder
		open []string
	)
	writeLine := func(text string) { file.WriteString(strings.Repeat("    ", len(open)) + text + "\n") }
	moveTo := func(parents []string) {
		for len(open) > len(parents) || !slices.Equal(open, parents[:len(open)]) {
			closed := open[len(open)-1]
			open = open[:len(open)-1]
			writeLine("</" + closed + ">")
		}
		for _, tag := range parents[len(open):] {
			writeLine("<" + tag + ">")
			open = append(open, tag)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(s)) {
		tags := strings.Split("clickhouse/"+key, "/")
		moveTo(tags[:len(tags)-1])
		tag, attributes := tags[len(tags)-1], ""
		if findSecret(s[key]) != nil {
			attributes = fmt.Sprintf(" from_env=%q", formatEnvName("SETTINGS", key))
		}
		values, isList := s[key].([]any)
		if !isList {
			values = []any{s[key]}
		}
		for _, value := range values {
			writeLine(fmt.Sprintf("<%s%s>%s</%[1]s>", tag, attributes, normalizeValue(value)))
		}
	}
	moveTo(nil)
	return file.String()
}
