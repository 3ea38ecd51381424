package plugin

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
)

// Most flags are pflag.Func values with one of the parsers below, so that an invalid value is a usage error before
// any request is sent. Unlike pflag's parsers, they ignore case and surrounding whitespace.

// parseInto returns a flag callback that stores the parsed value in variable.
func parseInto[T any](variable *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*variable, err = parse(text)
		return err
	}
}

func normalizeValue(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

func parseBool(text string) (bool, error) {
	switch normalizeValue(text) {
	case "true", "t", "yes", "y", "on", "1":
		return true, nil
	case "false", "f", "no", "n", "off", "0":
		return false, nil
	}
	return false, errors.New("expected true or false")
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(normalizeValue(text))
	if err != nil || d < 0 {
		return 0, errors.New("expected a duration with its unit, such as 90s, 5m or 1h30m")
	}
	return d, nil
}

func parsePositiveDuration(text string) (time.Duration, error) {
	d, err := parseDuration(text)
	if err == nil && d == 0 {
		err = errors.New("expected a duration of more than zero")
	}
	return d, err
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(normalizeValue(text))
	if err != nil || n < 0 {
		return 0, errors.New("expected an integer, zero or more")
	}
	return n, nil
}

// parseChoice returns a parser that maps falseWord to false and trueWord to true.
func parseChoice(falseWord, trueWord string) func(string) (bool, error) {
	return func(text string) (bool, error) {
		word := normalizeValue(text)
		if word != falseWord && word != trueWord {
			return false, fmt.Errorf("expected %s or %s", falseWord, trueWord)
		}
		return word == trueWord, nil
	}
}

// parseText rejects an empty value, which is usually an unset shell variable.
func parseText(text string) (string, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return "", errors.New("the value is empty")
	}
	return text, nil
}

func addBoolFlag(flags *pflag.FlagSet, variable *bool, name, shorthand, usage string) {
	flags.BoolFuncP(name, shorthand, usage, parseInto(variable, parseBool))
	flags.Lookup(name).DefValue = strconv.FormatBool(*variable)
}

// addDryRunFlag adds --dry-run, which also accepts kubectl's values client, server and none.
func addDryRunFlag(flags *pflag.FlagSet, variable *bool, usage string) {
	replacer := strings.NewReplacer("client", "true", "server", "true", "none", "false")
	flags.BoolFunc("dry-run", usage, parseInto(variable, func(text string) (bool, error) {
		return parseBool(replacer.Replace(normalizeValue(text)))
	}))
}

// addListFlag adds a repeatable flag with comma-separated values. It rejects an empty value, which would select
// every host.
func addListFlag(flags *pflag.FlagSet, variable *[]string, name, usage string) {
	flags.Func(name, usage, func(text string) error {
		for item := range strings.SplitSeq(text, ",") {
			item, err := parseText(item)
			if err != nil {
				return err
			}
			*variable = append(*variable, item)
		}
		return nil
	})
	markRepeatable(flags.Lookup(name))
}

const repeatableAnnotation = "repeatable"

func markRepeatable(flag *pflag.Flag) {
	flag.Annotations = map[string][]string{repeatableAnnotation: {"true"}}
}

// isRepeatable reports whether every occurrence of flag applies, and not only the last.
func isRepeatable(flag *pflag.Flag) bool {
	_, isSlice := flag.Value.(pflag.SliceValue)
	return isSlice || flag.Annotations[repeatableAnnotation] != nil
}

// listFlagValues returns the value of every occurrence of each flag of cmd in args, by flag name.
func listFlagValues(cmd *cobra.Command, args []string) map[string][]string {
	values := make(map[string][]string)
	flags := pflag.NewFlagSet(cmd.Name(), pflag.ContinueOnError)
	flags.AddFlagSet(cmd.Flags())
	// The error is nil, because cobra has parsed the same args.
	_ = flags.ParseAll(args, func(flag *pflag.Flag, value string) error {
		values[flag.Name] = append(values[flag.Name], value)
		return nil
	})
	return values
}

// logsFlagWarningsAnnotation marks a command that logs the result of listFlagWarnings itself, in its own format.
const logsFlagWarningsAnnotation = "logs-flag-warnings"

// checkRepeatedFlags prints the result of listFlagWarnings. For a repeated --check-sql it returns a usage error
// instead, because dropping a value would disable a safety check.
func checkRepeatedFlags(cmd *cobra.Command, values map[string][]string) error {
	if count := countDistinctValues(values["check-sql"]); count > 1 {
		return rollout.NewUsageError("--check-sql takes one query, but has %d; combine them with UNION ALL", count)
	}
	if cmd.Annotations[logsFlagWarningsAnnotation] != "" {
		return nil
	}
	for _, warning := range listFlagWarnings(cmd, values) {
		printLine(cmd.ErrOrStderr(), "warning: %s", warning)
	}
	return nil
}

// listFlagWarnings returns a warning for each single-valued flag that has several different values.
// The last one applies, as in kubectl.
func listFlagWarnings(cmd *cobra.Command, values map[string][]string) []string {
	var warnings []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if countDistinctValues(values[name]) > 1 && !isRepeatable(cmd.Flag(name)) {
			// The values are omitted, because they can be credentials.
			warnings = append(warnings, "--"+name+" is repeated with different values; only the last one applies")
		}
	}
	return warnings
}

func countDistinctValues(values []string) int { return len(slices.Compact(slices.Clone(values))) }
