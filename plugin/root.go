// Package plugin is the command line: it parses flags, prints tables and reports, and returns exit codes.
package plugin

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/klog/v2"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
)

// completionScriptName is the name under which kubectl looks for a plugin's completions.
const completionScriptName = "kubectl_complete-clickhouse"

// gcPercent is the default of GOGC. The healer runs under a memory limit, and the runtime's default of 100 would let
// the heap of a large fleet grow to twice its live size.
const gcPercent = 50

// Main runs the command line args, and returns the exit code.
func Main(args []string, streams genericiooptions.IOStreams) int {
	klog.SetLogger(logr.Discard()) // the commands report client-go's errors themselves
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	commandArgs := args[1:]
	if strings.HasPrefix(filepath.Base(args[0]), completionScriptName) {
		commandArgs = append([]string{cobra.ShellCompRequestCmd}, commandArgs...)
	}

	ctx, interrupt := context.WithCancel(context.Background())
	defer interrupt()
	signals := make(chan os.Signal, 4)
	notifyStopSignals(signals)
	defer signal.Stop(signals)
	go handleStopSignals(signals, interrupt, func() {
		fmt.Fprintln(streams.ErrOut, "\nexiting at once; `rollout resume` or `rollout abort` cleans up")
		os.Exit(exitStopped)
	})
	return executeCommand(ctx, commandArgs, streams)
}

func executeCommand(ctx context.Context, args []string, streams genericiooptions.IOStreams) int {
	stdout := &asyncWriter{out: streams.Out}
	streams.Out = stdout
	env := &environment{IOStreams: streams, args: args}
	root := newRootCommand(env)
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if writeErr := stdout.Flush(); writeErr != nil {
		// A rollout keeps its exit code, because a script that retried a completed restart would start another.
		if err != nil || env.rolloutStarted {
			printLine(streams.ErrOut, "warning: %s", writeErr)
		} else {
			err = writeErr
		}
	}
	return env.reportError(cmd, err)
}

// NewCommand returns the command tree, for generating documentation. Main executes it.
func NewCommand(streams genericiooptions.IOStreams) *cobra.Command {
	return newRootCommand(&environment{IOStreams: streams})
}

func newRootCommand(env *environment) *cobra.Command {
	env.config = genericclioptions.NewConfigFlags(true)
	root := &cobra.Command{
		Use:   "clickhouse",
		Short: "Roll, heal and monitor ClickHouse beside the Altinity operator",
		Long: `Roll, heal and monitor ClickHouse and Keeper installations of the Altinity operator.

The servers are probed before every step, to check that it is safe. TARGET is NAME, chi/NAME or chk/NAME.`,
		Example: `  kubectl clickhouse status
  kubectl clickhouse rollout restart events
  kubectl clickhouse rollout events --image clickhouse/clickhouse-server:25.8.4.13`,
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl clickhouse"},
		Version:       newVersionReport().String(),
		SilenceErrors: true,
		SilenceUsage:  true,
		Args:          rejectUnknownCommand,
		RunE:          func(cmd *cobra.Command, _ []string) error { return cmd.Help() },

		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.DisableFlagParsing {
				return nil // shell completion, whose flags belong to another command
			}
			values := listFlagValues(cmd, env.args)
			env.connectionFlags = formatConnectionFlags(cmd, values)
			return checkRepeatedFlags(cmd, values)
		},
		SuggestionsMinimumDistance: 2,
	}
	root.SetIn(env.In)
	root.SetOut(env.Out)
	root.SetErr(env.ErrOut)
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return rollout.NewUsageError("%w", err) })
	env.config.AddFlags(root.PersistentFlags())
	root.PersistentFlags().FuncP("v", "v", "Verbosity `level`: above 0, print each API request, without headers or body",
		parseInto(&env.verbosity, parseCount))
	registerCompletion(root, "context", env.completeContext)
	registerCompletion(root, "namespace", env.completeNamespace)
	root.SetVersionTemplate("{{.Version}}\n")
	// As in kubectl, the global flags are not listed under every command.
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(),
		"Global Flags:\n{{.InheritedFlags.FlagUsages | trimTrailingWhitespaces}}",
		`All of kubectl's connection flags work too, such as -n and --context.`, 1))
	root.AddCommand(
		newDescribeCommand(env), newLogsCommand(env), newSQLCommand(env), newWaitCommand(env),
		newPointerCommand("restart", "rollout restart TARGET"), newPointerCommand("upgrade", "rollout TARGET --image IMAGE"),
		newStatusCommand(env), newCheckCommand(env), newRolloutCommand(env),
		newDrainCommand(env), newHealCommand(env), newTUICommand(env), newVersionCommand(env), newCompletionCommand(),
	)
	return root
}

func rejectUnknownCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if suggestions := cmd.SuggestionsFor(args[0]); len(suggestions) > 0 {
		return rollout.NewUsageError("unknown command %q; did you mean %s?", args[0], suggestions[0])
	}
	return rollout.NewUsageError("unknown command %q", args[0])
}

// newPointerCommand returns a hidden command for a name that users expect, which names the actual command.
func newPointerCommand(name, actual string) *cobra.Command {
	return &cobra.Command{
		Use: name, Hidden: true, DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			return rollout.NewUsageError("unknown command %q; use `kubectl clickhouse %s`", name, actual)
		},
	}
}
