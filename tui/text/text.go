// Package text formats values for a terminal, for both the commands and the live view.
package text

import (
	"fmt"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/util/duration"
)

// IsControl reports whether r is a C0, C1 or bidirectional control character.
func IsControl(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }

// EscapeControlChars replaces whitespace with spaces and other control characters with U+FFFD, so that text from
// a server or a user cannot control the terminal, or break a line or a table.
func EscapeControlChars(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case IsControl(r):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// FormatAge formats now minus since in the format of kubectl. It returns "" if since is zero.
func FormatAge(since, now time.Time) string {
	if since.IsZero() {
		return ""
	}
	return duration.HumanDuration(max(0, now.Sub(since)))
}

// FormatCount returns n followed by noun, in the plural unless n is 1.
func FormatCount(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
