package plugin

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/tui/text"
)

// escapeAsUnicode replaces each control character of s, except newline and tab, with its \uXXXX escape.
func escapeAsUnicode(s string) string {
	var escaped strings.Builder
	for _, r := range s {
		if text.IsControl(r) && r != '\n' && r != '\t' || r == '\ufffe' || r == '\uffff' { // YAML forbids the last two
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

// escapeStrings applies escapeAsUnicode, in place, to every string in an unstructured value, and returns the value.
func escapeStrings(value any) any {
	switch value := value.(type) {
	case string:
		return escapeAsUnicode(value)
	case []any:
		for i, item := range value {
			value[i] = escapeStrings(item)
		}
	case map[string]any:
		for key, item := range value {
			value[key] = escapeStrings(item)
		}
	}
	return value
}

// jsonEscaper escapes the control characters that JSON encoders write literally: DEL, C1 and the bidirectional
// controls. The decoded values do not change. Each Write must contain whole characters.
type jsonEscaper struct{ out io.Writer }

func (e jsonEscaper) Write(p []byte) (int, error) {
	if _, err := io.WriteString(e.out, escapeAsUnicode(string(p))); err != nil {
		return 0, err
	}
	return len(p), nil
}

func printJSONLine(out io.Writer, value any) error {
	return json.NewEncoder(jsonEscaper{out}).Encode(value)
}
