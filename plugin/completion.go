package plugin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// completionTimeout bounds how long an unreachable cluster can block the shell.
const completionTimeout = 2 * time.Second

// completionScript checks $0 and avoids exec, because users may source it as they do other completion scripts.
const completionScript = `#!/bin/sh
case $0 in
*` + completionScriptName + `) kubectl clickhouse ` + cobra.ShellCompRequestCmd + ` "$@" ;;
*) echo 'save this script as ` + completionScriptName + ` on your PATH' >&2 ;;
esac
`

func newCompletionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion",
		Short: "Print the script that lets kubectl complete this plugin",
		Long: `Print the script that lets kubectl complete this plugin's commands, installations, hosts and
rule names. Save it on your PATH as ` + completionScriptName + `. It works in every shell
that has kubectl's own completion, so a shell name is accepted and ignored.`,
		Example: `  kubectl clickhouse completion > ~/.local/bin/` + completionScriptName + `
  chmod +x ~/.local/bin/` + completionScriptName,
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 || len(args) == 1 && !slices.Contains(cmd.ValidArgs, args[0]) {
				return rollout.NewUsageError("no shell %q", strings.Join(args, " "))
			}
			_, err := fmt.Fprint(cmd.OutOrStdout(), completionScript)
			return err
		},
	}
}

func registerCompletion(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err) // the flag is not defined
	}
}

func registerFixedCompletions(cmd *cobra.Command, flag string, words ...string) {
	registerCompletion(cmd, flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

func (e *environment) completeTarget(
	cmd *cobra.Command, args []string, typed string,
) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	s, err := e.resolveScope(ctx, nil, false)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	refs, _ := observe.ListInstallations(ctx, s.client, s.namespace) // on error there are no completions
	var names []cobra.Completion
	for _, ref := range refs {
		if strings.HasPrefix(ref.String(), typed) {
			names = append(names, ref.String())
		} else if strings.HasPrefix(ref.Name, typed) {
			names = append(names, ref.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// completeSelector completes the values of a host selector flag.
func (e *environment) completeSelector(flag string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		s, err := e.resolveScope(ctx, args, false)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		opts := observe.Options{Namespace: s.namespace, Target: s.target, HealthSource: safety.FromPodStatus}
		observer, err := observe.Start(ctx, s.client, opts)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer observer.Close()
		var values []cobra.Completion
		for _, installation := range observer.Snapshot().Installations {
			values = append(values, rollout.ListSelectorValues(installation, flag)...)
		}
		return filterCompletions(values, typed)
	}
}

func (e *environment) completeContext(
	_ *cobra.Command, _ []string, typed string,
) ([]cobra.Completion, cobra.ShellCompDirective) {
	config, _ := e.config.ToRawKubeConfigLoader().RawConfig() // on error there are no completions
	return filterCompletions(slices.Sorted(maps.Keys(config.Contexts)), typed)
}

func (e *environment) completeNamespace(
	cmd *cobra.Command, _ []string, typed string,
) ([]cobra.Completion, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	s, err := e.resolveScope(ctx, nil, true)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	var names []string
	if namespaces, err := s.client.Core.Namespaces().List(ctx, metav1.ListOptions{}); err == nil {
		for i := range namespaces.Items {
			names = append(names, namespaces.Items[i].Name)
		}
	}
	return filterCompletions(names, typed)
}

func filterCompletions(values []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	values = slices.DeleteFunc(values, func(value string) bool { return !strings.HasPrefix(value, typed) })
	return values, cobra.ShellCompDirectiveNoFileComp
}
