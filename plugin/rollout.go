package plugin

import (
	"context"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/resource"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
)

// rolloutOptions holds the flags of the commands that run a rollout.
type rolloutOptions struct {
	*environment
	request  rollout.Request
	files    resource.FilenameOptions
	fleet    fleetFlags
	settings settingFlags
	access   observe.Access
	output   outputFlags
	yes      bool
}

func newRolloutOptions(env *environment, kind record.Kind) *rolloutOptions {
	o := &rolloutOptions{environment: env}
	o.request = rollout.Request{Kind: kind, Override: o.settings.applyTo}
	return o
}

// addRunFlags adds the flags of every command that runs a rollout, `drain` included.
func (o *rolloutOptions) addRunFlags(cmd *cobra.Command) {
	addDryRunFlag(cmd.Flags(), &o.request.DryRun, "Print the plan, and write nothing")
	addBoolFlag(cmd.Flags(), &o.yes, "yes", "y", "Do not prompt for confirmation")
	o.settings.addRunFlags(cmd)
	addAccessFlags(cmd, &o.access)
	o.output.addFlags(cmd)
}

// configureRolloutCommand makes cmd run a rollout of the given kind, or resume one if kind is empty.
func configureRolloutCommand(env *environment, kind record.Kind, cmd *cobra.Command) *cobra.Command {
	o := newRolloutOptions(env, kind)
	cmd.Args, cmd.ValidArgsFunction = o.checkArgs, env.completeTarget
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), args) }
	if o.acceptsSeveralTargets() {
		o.fleet.addFlags(cmd)
	}
	if kind == record.Upgrade {
		cmd.Flags().Func("image", "Write this server `image` to the installation first",
			parseInto(&o.request.Image, parseText))
		cmd.Flags().StringSliceVarP(&o.files.Filenames, "filename", "f", nil,
			"Apply the installations in this `file` or directory, or - for standard input")
		addBoolFlag(cmd.Flags(), &o.files.Recursive, "recursive", "R", "Read the directories of -f recursively")
	}
	if kind != "" {
		addSelectorFlags(cmd, env, &o.request.Selector)
	}
	o.addRunFlags(cmd)
	return cmd
}

func newRolloutCommand(env *environment) *cobra.Command {
	cmd := configureRolloutCommand(env, record.Upgrade, &cobra.Command{
		Use:                        "rollout (TARGET... | -l SELECTOR | -A | -f FILE)",
		SuggestionsMinimumDistance: 2,
		Short:                      "Upgrade an installation, or roll out any other change",
		Long: `Give each host the pod template and the configuration that its installation declares, with one restart.
A canary goes first, and then several shards at once.

The operator is suspended during the rollout, and resumed once its reconcile would restart
no host. Repeating the command resumes a rollout that stopped.`,
		Example: `  # Upgrade
  kubectl clickhouse rollout events --image clickhouse/clickhouse-server:25.8.4.13

  # Change settings, environment variables, sidecars or anything else in a manifest
  kubectl clickhouse rollout -f events.yaml

  # Apply an edit made after "rollout prepare" or under spec.suspend, or finish an aborted reconcile
  kubectl clickhouse rollout events`,
	})
	cmd.AddCommand(
		configureRolloutCommand(env, record.Restart, &cobra.Command{
			Use:   "restart (TARGET... | -l SELECTOR | -A)",
			Short: "Restart hosts one by one, without modifying the installation",
			Example: `  kubectl clickhouse rollout restart events --dry-run
  kubectl clickhouse rollout restart events --node worker-3 --yes
  kubectl clickhouse rollout restart chk/keeper
  kubectl clickhouse rollout restart -A -l tier=staging`,
		}),
		configureRolloutCommand(env, "", &cobra.Command{
			Use:     "resume TARGET",
			Short:   "Resume a stopped rollout, from any machine",
			Long:    "Resume a stopped rollout, from any machine. It keeps its settings, except for the flags given now.",
			Example: "  kubectl clickhouse rollout resume events",
		}),
		configureRolloutCommand(env, record.Undo, &cobra.Command{
			Use:     "undo TARGET",
			Short:   "Restore the spec from before the last change",
			Example: "  kubectl clickhouse rollout undo events",
		}),
		newPrepareCommand(env), newRolloutStatusCommand(env), newPauseCommand(env), newAbortCommand(env), newHistoryCommand(env),
	)
	return cmd
}

// openSession starts watching the target, and reads its record.
func (e *environment) openSession(
	ctx context.Context, s scope, opts observe.Options, onEvent func(rollout.Event),
) (session *rollout.Session, closeSession func(), err error) {
	opts.Watch, opts.IncludeRuleInputs = true, true
	observer, err := e.startObserver(ctx, s, opts)
	if err != nil {
		return nil, nil, err
	}
	session, err = rollout.OpenSession(ctx, s.client, observer, s.target, onEvent)
	if err != nil {
		observer.Close()
		return nil, nil, err
	}
	return session, func() {
		session.Close()
		observer.Close()
	}, nil
}

func (o *rolloutOptions) acceptsSeveralTargets() bool {
	return o.request.Kind == record.Restart || o.request.Kind == record.Upgrade
}

// checkArgs requires a TARGET, -l, -A or -f.
func (o *rolloutOptions) checkArgs(cmd *cobra.Command, args []string) error {
	switch {
	case len(o.files.Filenames) == 0:
		return o.checkTargetArgs(cmd, args)
	case len(args) > 0 || o.fleet.isSet():
		return rollout.NewUsageError("-f names the installations, so it cannot be combined with a TARGET, -l or -A")
	case o.request.Image != "":
		return rollout.NewUsageError("-f cannot be combined with --image; set the image in the file")
	}
	return nil
}

func (o *rolloutOptions) checkTargetArgs(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) == 0 && o.fleet.isSet():
		return nil
	case len(splitTargets(args)) > 1 && !o.acceptsSeveralTargets():
		return rollout.NewUsageError("%s takes one TARGET", cmd.Name())
	case len(args) > 1 && (o.request.Image != "" || strings.Contains(args[0], "/")):
		return nil // args[0] is no misspelled subcommand
	}
	return requireTarget(cmd, args)
}

// confirm prompts with question, and refuses if there is no terminal.
func (e *environment) confirm(ctx context.Context, question string) error {
	if _, interactive := getTerminalFD(e.In); !interactive {
		return &rollout.RefusedError{Reason: "there is no terminal to confirm on; pass --yes"}
	}
	return e.promptForConfirmation(ctx, question)
}
