package render

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Masked replaces a value that may hold a credential.
const Masked = "(hidden)"

const credentialWords = `pass|pwd|secret|token|credential|identity|auth|signature|private|licen[sc]e`

var (
	// credentialNamePattern matches the name of a setting, a variable or an annotation whose value may be a credential.
	credentialNamePattern = regexp.MustCompile(`(?i)` + credentialWords +
		`|key|_hex|dsn|connection|header|cookie|salt|nonce|query|webhook|sasl|(^|[^a-z])(sas|pw)([^a-z]|$)`)
	// limitPattern matches a numeric limit, such as max_connections=100, whose name only resembles a credential's.
	limitPattern = regexp.MustCompile(`(^|[/_])(max|min)_\w+=\d+$`)
	// credentialValuePattern matches user information or a query in a URL, a PEM block, and a credential's name.
	credentialValuePattern = regexp.MustCompile(`(?i)` + credentialWords +
		`|://\S*[@?]|\S:\S*@\S|-----BEGIN|identified|bearer |key\W?\s*[=:>]`)
)

// MaskValue returns value, or Masked if name or value suggests a credential.
func MaskValue(name, value string) string {
	if limitPattern.MatchString(name + "=" + value) {
		return value
	}
	if value != "" && (credentialNamePattern.MatchString(name) || credentialValuePattern.MatchString(value)) {
		return Masked
	}
	return value
}

func (d delta) describe() TemplateDifference {
	if d.isReordered {
		return TemplateDifference{Path: "order of " + d.path.String(), From: fmt.Sprint(d.from), To: fmt.Sprint(d.to)}
	}
	return TemplateDifference{Path: d.path.String(), From: formatValue(d.path, d.from), To: formatValue(d.path, d.to)}
}

// formatValue returns the masked value at path on one line. A container is represented by its image.
func formatValue(path fieldPath, value any) string {
	if value == nil {
		return ""
	}
	value = maskTree(path, value)
	if element, isObject := value.(map[string]any); isObject && path[len(path)-1].isElement {
		list := path.getName(-2)
		delete(element, listKeys[list][0])
		switch {
		case len(path) == 3 && element["image"] != nil && list != "volumes":
			value = element["image"]
		case list == "env" && element["value"] != nil:
			value = element["value"]
		}
	}
	if text, isText := value.(string); isText && text != "" {
		return text
	}
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // cannot fail for decoded JSON
	return strings.TrimSpace(encoded.String())
}

// maskTree returns a copy of the value at path. It masks the fields that hold free text; the others hold names.
func maskTree(path fieldPath, value any) any {
	field, parent := path.getName(-1), path.getName(-2)
	switch value := value.(type) {
	case map[string]any:
		masked := make(map[string]any, len(value))
		for name, child := range value {
			masked[name] = maskTree(path.withField(name), child)
		}
		return masked
	case []any:
		if field == "command" || field == "args" {
			return Masked // a credential can be any argument, as in "-p VALUE"
		}
		masked := slices.Clone(value)
		for i, child := range value {
			element, _ := child.(map[string]any)
			name, _ := element["name"].(string)
			masked[i] = maskTree(path.withNamedElement(name), child)
		}
		return masked
	case string:
		switch {
		case field == "value" && path.getName(-3) == "httpHeaders":
			return Masked
		case field == "value" && path.getName(-3) == "env":
			return MaskValue(parent, value)
		case parent == "annotations", parent == "options", parent == "volumeAttributes":
			return MaskValue(field, value)
		case field == "path" && parent == "httpGet" && strings.Contains(value, "?"), field == "repository":
			return Masked
		}
	}
	return value
}
