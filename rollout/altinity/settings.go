package altinity

import (
	"cmp"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

type settings map[string]setting

// setting is a scalar or a list, as text, or else a reference to a Secret.
type setting struct {
	text   string
	values []string // one for a scalar; none for a Secret, and for a value that the operator ignores
	secret *corev1.SecretKeySelector
	root   xmlElement // of an XML file
}

type xmlElement struct {
	XMLName  xml.Name
	Text     string       `xml:",chardata"`
	Children []xmlElement `xml:",any"`
}

// findText returns the text at a setting's path, or "".
func (e xmlElement) findText(setting string) string {
	element := e.findElement(setting)
	if element == nil {
		return ""
	}
	return strings.TrimSpace(element.Text)
}

// findElement returns the element at a setting's path, or nil.
func (e xmlElement) findElement(setting string) *xmlElement {
	for name := range strings.SplitSeq(setting, "/") {
		i := slices.IndexFunc(e.Children, func(child xmlElement) bool { return child.XMLName.Local == name })
		if i < 0 {
			return nil
		}
		e = e.Children[i]
	}
	return &e
}

func (s *setting) UnmarshalJSON(data []byte) error {
	var from struct {
		ValueFrom corev1.EnvVarSource `json:"valueFrom"`
	}
	if json.Unmarshal(data, &from) == nil {
		s.secret = from.ValueFrom.SecretKeyRef
		return nil
	}
	var value any
	err := json.Unmarshal(data, &value)
	s.text, s.values = formatSetting(value), listSettingValues(value)
	_ = xml.Unmarshal([]byte(s.text), &s.root) // fails for every value that is not an XML file
	return err
}

// listSettingValues returns a scalar, or the scalars of a list, as text.
func listSettingValues(value any) (values []string) {
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
	}
	for _, item := range items {
		switch item.(type) {
		case string, float64, bool:
			values = append(values, formatSetting(item))
		}
	}
	return values
}

// normalizeKey removes the repeated, leading and trailing slashes of a key.
func normalizeKey(key string) string {
	return strings.Join(strings.FieldsFunc(key, func(r rune) bool { return r == '/' }), "/")
}

// configDirectory identifies the ConfigMap to which an entry of files belongs.
type configDirectory int

const (
	unknownDirectory configDirectory = iota // the operator ignores the file
	noDirectory                             // the ConfigMap of the level that declares the file
	commonDirectory
	usersDirectory
	hostDirectory
)

var configDirectories = map[string]configDirectory{
	"config.d": commonDirectory, "keeper_config.d": commonDirectory, "{common}": commonDirectory,
	"users.d": usersDirectory, "{users}": usersDirectory, "conf.d": hostDirectory, "{hosts}": hostDirectory,
}

// selectFiles returns the files that belong to one of directories.
func (s settings) selectFiles(directories ...configDirectory) (selected settings) {
	for key, file := range s {
		directory := noDirectory
		if name, _, hasDirectory := strings.Cut(normalizeKey(key), "/"); hasDirectory {
			directory = configDirectories[strings.ToLower(name)]
		}
		if !slices.Contains(directories, directory) {
			continue
		}
		if selected == nil {
			selected = make(settings)
		}
		selected[key] = file
	}
	return selected
}

// formatSetting formats a value as the operator records it.
func formatSetting(value any) string {
	switch value := value.(type) {
	case float64:
		_, fraction := math.Modf(value)
		if fraction > 0.001 {
			return fmt.Sprintf("%f", value)
		}
		return fmt.Sprint(int64(value))
	case []any:
		items := make([]string, len(value))
		for i, item := range value {
			items[i] = formatSetting(item)
		}
		return fmt.Sprintf("%q", items)
	}
	return fmt.Sprint(value)
}

// dataDirectory is the name of a setting that configures a data directory, and its default value.
type dataDirectory struct{ setting, defaultPath string }

func (a API) getDataDirectories(host inheritedFields) []string {
	directories := make([]string, len(a.dataDirectories))
	for i, data := range a.dataDirectories {
		directory := cmp.Or(host.Settings[data.setting].text, data.defaultPath)
		for _, name := range slices.Sorted(maps.Keys(host.Files)) {
			directory = cmp.Or(host.Files[name].root.findText(data.setting), directory)
		}
		directories[i] = path.Clean(directory)
	}
	return append(directories, host.listDiskDirectories()...)
}
