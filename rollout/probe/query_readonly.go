package probe

import (
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	// firstKeywordPattern skips whitespace, parentheses and comments. It accepts no * or / inside a block comment,
	// because only some servers nest those comments.
	firstKeywordPattern = regexp.MustCompile(`^(?:[\s(]|--[^\n]*\n|/\*[^*/]*\*/)*(\w*)`)
	readOnlyKeywords    = []string{"SELECT", "WITH", "FROM", "SHOW", "DESCRIBE", "DESC", "EXISTS", "EXPLAIN"}

	// identifierEscapePattern matches the escapes with which a quoted identifier can spell a function's name.
	identifierEscapePattern = regexp.MustCompile(`\\x[[:xdigit:]]{2}|\\N`)
	// settingsNamePattern matches the uses of the word that cannot begin a SETTINGS clause.
	settingsNamePattern = regexp.MustCompile(
		`(?i)\bsystem\.settings\b|\bsettings(\s*[\[,.)']|\s+from\s+\w)|^\s*show\s+(changed\s+)?settings\b`)

	// The patterns also match inside literals and comments, so that no difference from the server's lexer can hide one.
	writingConstructs = []struct {
		pattern     *regexp.Regexp
		description string
	}{
		{regexp.MustCompile(`(?i)\bsettings\b`), "a SETTINGS clause can override readonly=1"},
		{regexp.MustCompile(`(?i)\bparallel\b`), "PARALLEL WITH starts a second statement"},
		{regexp.MustCompile(`(?i)\bgenerateSerialID\b`), "generateSerialID increments a counter in Keeper"},
		{regexp.MustCompile(`(?i)\beval\b`), "eval runs a query whose text cannot be checked"},
	}
)

func getFirstKeyword(query string) string {
	return strings.ToUpper(firstKeywordPattern.FindStringSubmatch(query)[1])
}

// CheckReadOnly returns an error for a query that could change something although it runs with readonly=1.
// At that level ClickHouse 26.7 still runs BACKUP and KILL QUERY, and applies readonly=0 from a subquery's SETTINGS.
func CheckReadOnly(query string) error {
	if !slices.Contains(readOnlyKeywords, getFirstKeyword(query)) {
		return fmt.Errorf("the query does not begin with one of %s", strings.Join(readOnlyKeywords, ", "))
	}
	// The text is checked both as written and unescaped, because an escape can also separate two words.
	unescaped := identifierEscapePattern.ReplaceAllStringFunc(query, func(escape string) string {
		decoded, _ := hex.DecodeString(escape[2:]) // empty for \N, as on the server
		return string(decoded)
	})
	text := settingsNamePattern.ReplaceAllString(query, " ") + "\n" + settingsNamePattern.ReplaceAllString(unescaped, " ")
	for _, construct := range writingConstructs {
		if construct.pattern.MatchString(text) {
			return errors.New(construct.description)
		}
	}
	return nil
}
