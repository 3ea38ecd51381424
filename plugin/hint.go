package plugin

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// hintError is an error with a line that names the next command to run.
type hintError struct {
	error
	hint string
}

func (e *hintError) Unwrap() error { return e.error }

// withResumeHint adds the resume command to err, if err is that of a resumable rollout.
func (e *environment) withResumeHint(err error, ref safety.Ref) error {
	stopped, ok := errors.AsType[*rollout.StoppedError](err)
	if !ok || stopped.State == record.Aborted || stopped.State == record.Running {
		return err
	}
	return &hintError{err, "To resume: " + e.formatCommand("rollout resume", ref)}
}

// formatCommand returns the command line that runs subcommand on ref, in the same cluster.
func (e *environment) formatCommand(subcommand string, ref safety.Ref) string {
	command := fmt.Sprintf("kubectl clickhouse %s %s -n %s", subcommand, ref, ref.Namespace)
	return strings.Join(append([]string{command}, e.connectionFlags...), " ")
}

var (
	accessFlagPattern    = regexp.MustCompile(`^--(connect\b|sql-|keeper-)`)
	quotedCommandPattern = regexp.MustCompile("`kubectl [^`]+`")
)

// addConnectionFlags appends the user's connection flags to each command that text quotes, so that the command
// addresses the same cluster.
func (e *environment) addConnectionFlags(text string) string {
	return quotedCommandPattern.ReplaceAllStringFunc(text, func(quoted string) string {
		words := []string{strings.Trim(quoted, "`")}
		connectsToServers := strings.HasPrefix(quoted, "`kubectl clickhouse ") &&
			!strings.HasPrefix(quoted, "`kubectl clickhouse logs ")
		for _, flag := range e.connectionFlags {
			if connectsToServers || !accessFlagPattern.MatchString(flag) {
				words = append(words, flag)
			}
		}
		return "`" + strings.Join(words, " ") + "`"
	})
}

// formatConnectionFlags returns, as shell words, the flags in flagValues that select the cluster and configure server
// connections, without credentials. The record does not store them, so a hint that omitted them could address another
// cluster.
func formatConnectionFlags(cmd *cobra.Command, flagValues map[string][]string) (words []string) {
	for _, name := range slices.Sorted(maps.Keys(flagValues)) {
		isKubectlFlag := cmd.Root().PersistentFlags().Lookup(name) != nil &&
			!slices.Contains([]string{"namespace", "token", "v"}, name)
		if !isKubectlFlag && !accessFlagPattern.MatchString("--"+name) {
			continue
		}
		values := flagValues[name]
		if !isRepeatable(cmd.Flag(name)) {
			values = values[len(values)-1:]
		}
		for _, value := range values {
			if slices.Contains(urlFlags, name) {
				value = removeUserInfo(value)
			}
			words = append(words, "--"+name+"="+quoteShellWord(value))
		}
	}
	return words
}

func quoteShellWord(word string) string {
	if strings.Trim(strings.ToLower(word), "abcdefghijklmnopqrstuvwxyz0123456789@%+=:,./_-") == "" {
		return word
	}
	return "'" + strings.ReplaceAll(escapeControlChars(word), "'", `'\''`) + "'"
}
