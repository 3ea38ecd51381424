package probe

import (
	"context"
	"regexp"
	"slices"
)

// errorSearchLineCount is the length of the unfiltered tail that ReadErrors searches.
const errorSearchLineCount = 2000

var (
	// An error that precedes the logger's setup, such as an invalid configuration file, has no header.
	errorLinePattern  = regexp.MustCompile(`<(Error|Fatal)> |"level":"(1|3|Fatal|Error)"|\bERROR\b|^[^<]*Exception: `)
	stackFramePattern = regexp.MustCompile(`(^|BaseDaemon: )\d+(\.\d+)?\. `)
	// entryPrefixPattern matches the time, the thread and the query ID, which differ between repeats of one error.
	entryPrefixPattern = regexp.MustCompile(`^[\d.]{10} [\d:.]+ (\[ \d+ \] \{[^}]*\} )?`)
)

// ReadErrors returns the first lines of the last maxCount distinct errors near the end of the log, oldest first.
func (l Log) ReadErrors(ctx context.Context, maxCount int) ([]string, error) {
	var lines []string
	getMessage := func(line string) string { return entryPrefixPattern.ReplaceAllString(line, "") }
	_, err := l.scanLines(ctx, errorSearchLineCount, false, func(line string, _ int) error {
		if !errorLinePattern.MatchString(line) || stackFramePattern.MatchString(line) {
			return nil
		}
		line = getFirstLine(line)
		lines = slices.DeleteFunc(lines, func(other string) bool { return getMessage(other) == getMessage(line) })
		lines = append(lines[max(0, len(lines)+1-maxCount):], line)
		return nil
	})
	return lines, err
}
