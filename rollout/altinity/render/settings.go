package render

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// The keys of the files that the operator generates from settings and from profiles.
const (
	SettingsFileName = "chop-generated-settings.xml"
	ProfilesFileName = "chop-generated-profiles.xml"
)

// Settings holds values by path, such as "merge_tree/max_suspicious_broken_parts".
type Settings map[string]Setting

// Setting is one or more values, or else a reference to a Secret.
type Setting struct {
	Values   []string
	IsSecret bool
}

// Equal reports whether both settings generate the same XML.
func (s Setting) Equal(other Setting) bool {
	return s.IsSecret == other.IsSecret && slices.Equal(s.Values, other.Values)
}

// Describe returns the masked value of the setting at key, or "" if it is absent.
func (s Setting) Describe(key string) string {
	switch {
	case s.IsSecret:
		return "(from a Secret)"
	case slices.Equal(s.Values, []string{""}):
		return `""`
	}
	return MaskValue(key, strings.Join(s.Values, ", "))
}

// ListChangedKeys returns the sorted keys at which s and other differ.
func (s Settings) ListChangedKeys(other Settings) []string {
	var keys []string
	for key, setting := range s {
		if !setting.Equal(other[key]) {
			keys = append(keys, key)
		}
	}
	for key := range other {
		if _, exists := s[key]; !exists {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// FileFormat selects how GenerateFile writes settings.
type FileFormat struct {
	// Section is the element that contains the settings, such as "profiles". It is empty for the server's settings.
	Section string
	// IsRaw writes values without escaping them, as older operators do.
	IsRaw bool
}

type xmlNode struct {
	tag, key string // key is empty for an element that has no value
	children []*xmlNode
}

func (n *xmlNode) ensureChild(tag string) *xmlNode {
	i := slices.IndexFunc(n.children, func(child *xmlNode) bool { return child.tag == tag })
	if i < 0 {
		i = len(n.children)
		n.children = append(n.children, &xmlNode{tag: tag})
	}
	return n.children[i]
}

// GenerateFile returns the XML file that the operator generates, or "" if s is empty.
func (s Settings) GenerateFile(format FileFormat) string {
	if len(s) == 0 {
		return ""
	}
	root := &xmlNode{tag: "clickhouse"}
	section := root
	if format.Section != "" {
		section = root.ensureChild(format.Section)
	}
	for _, key := range slices.Sorted(maps.Keys(s)) {
		node := section
		for tag := range strings.SplitSeq(key, "/") {
			node = node.ensureChild(tag)
		}
		node.key = key
	}
	var file strings.Builder
	s.writeNode(&file, root, "", format)
	return file.String()
}

var xmlEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

func (s Settings) writeNode(file *strings.Builder, node *xmlNode, indent string, format FileFormat) {
	if node.key == "" {
		fmt.Fprintf(file, "%s<%s>\n", indent, node.tag)
		for _, child := range node.children {
			s.writeNode(file, child, indent+"    ", format)
		}
		fmt.Fprintf(file, "%s</%s>\n", indent, node.tag)
		return
	}
	if s[node.key].IsSecret {
		fmt.Fprintf(file, "%s<%s%s></%[2]s>\n", indent, node.tag, formatFromEnv(node.key))
		return
	}
	for _, value := range s[node.key].Values {
		attributes := ""
		if value == "_remove_" || value == "_removed_" {
			attributes, value = ` remove="1"`, ""
		}
		if !format.IsRaw {
			value = xmlEscaper.Replace(value)
		}
		fmt.Fprintf(file, "%s<%s%s>%s</%[2]s>\n", indent, node.tag, attributes, value)
	}
}

func formatFromEnv(key string) string {
	return ` from_env="` + formatEnvName(SettingsEnvPrefix, key) + `"`
}

// ReadsFromSecret reports whether a generated file takes the setting at key from a Secret.
func ReadsFromSecret(file, key string) bool { return strings.Contains(file, formatFromEnv(key)) }

// insignificantXMLPattern matches the indentation and the root element, whose name depends on the operator's version.
var insignificantXMLPattern = regexp.MustCompile(`(?m)^\s*</?(clickhouse|yandex)>\s*$|^ +<|>\n`)

// IsSameGeneratedFile reports whether two generated files have the same meaning.
func IsSameGeneratedFile(a, b string) bool {
	normalize := func(file string) string {
		return strings.TrimSpace(insignificantXMLPattern.ReplaceAllStringFunc(file, func(match string) string {
			if match = strings.TrimSpace(match); len(match) == 1 {
				return match
			}
			return ""
		}))
	}
	return a == b || normalize(a) == normalize(b)
}
