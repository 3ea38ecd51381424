package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const installationSelectorUsage = "Only the installations that match this label `selector`"

// fleetFlags select installations in place of TARGET arguments.
type fleetFlags struct {
	allNamespaces bool
	labelSelector string
}

func (f *fleetFlags) addFlags(cmd *cobra.Command) {
	addBoolFlag(cmd.Flags(), &f.allNamespaces, "all-namespaces", "A", "Include the installations of every namespace")
	addLabelSelectorFlag(cmd, &f.labelSelector, installationSelectorUsage)
}

func (f fleetFlags) isSet() bool { return f != fleetFlags{} }

// addLabelSelectorFlag adds -l, and stores its value in canonical form.
func addLabelSelectorFlag(cmd *cobra.Command, variable *string, usage string) {
	cmd.Flags().FuncP("selector", "l", usage, parseInto(variable, func(text string) (string, error) {
		selector, err := labels.Parse(text)
		if err != nil {
			return "", err
		}
		if selector.Empty() { // usually an unset shell variable, and it would match everything
			return "", errors.New("the value is empty")
		}
		return selector.String(), nil
	}))
}

// splitTargets returns one TARGET for each name in args, which is TARGET... or KIND NAME..., as in kubectl.
func splitTargets(args []string) []string {
	if len(args) < 2 {
		return args
	}
	if _, isKind := altinity.ParseKind(args[0]); !isKind {
		return args
	}
	var targets []string
	for _, name := range args[1:] {
		targets = append(targets, args[0]+"/"+name)
	}
	return targets
}

// resolveFleet is resolveScope for any number of TARGETs. It sets scope.targets for -l, or for more than one TARGET.
func (e *environment) resolveFleet(ctx context.Context, args []string, flags fleetFlags) (scope, error) {
	args = splitTargets(args)
	switch {
	case len(args) > 0 && flags.labelSelector != "":
		return scope{}, rollout.NewUsageError("a TARGET cannot be combined with -l")
	case len(args) > 1 && flags.allNamespaces:
		return e.resolveScope(ctx, args[:1], true) // which reports that combination
	case len(args) > 1:
		return e.findTargets(ctx, args)
	}
	s, err := e.resolveScope(ctx, args, flags.allNamespaces)
	if err != nil || flags.labelSelector == "" {
		return s, err
	}
	s.targets, err = observe.SelectInstallations(ctx, s.client, s.namespace, flags.labelSelector)
	if err == nil && len(s.targets) == 0 {
		err = rollout.NewUsageError("no installation in %s matches -l %s", s.describeNamespace(), flags.labelSelector)
	}
	return s, err
}

func (e *environment) findTargets(ctx context.Context, args []string) (scope, error) {
	kinds, names := make([]safety.Kind, len(args)), make([]string, len(args))
	for i := range args {
		var err error
		if kinds[i], names[i], err = parseTarget(args[i : i+1]); err != nil {
			return scope{}, err
		}
	}
	s, err := e.resolveScope(ctx, nil, false)
	if err != nil {
		return s, err
	}
	for i := range args {
		ref, err := observe.FindInstallation(ctx, s.client, s.namespace, kinds[i], names[i])
		if err != nil {
			return s, err
		}
		if !slices.Contains(s.targets, ref) {
			s.targets = append(s.targets, ref)
		}
	}
	return s, nil
}

// listRefs returns every installation of s.
func (s scope) listRefs(ctx context.Context) ([]safety.Ref, error) {
	switch {
	case s.target != safety.Ref{}:
		return []safety.Ref{s.target}, nil
	case s.targets != nil:
		return s.targets, nil
	}
	return observe.ListInstallations(ctx, s.client, s.namespace)
}

func (s scope) describeNamespace() string {
	if s.namespace == "" {
		return "any namespace"
	}
	return "namespace " + s.namespace
}

// formatSelection returns a string that is equal for two commands that select installations in the same way.
// It is empty for one TARGET.
func (s scope) formatSelection(flags fleetFlags) string {
	if flags.isSet() {
		return fmt.Sprintf("-n %q -l %q", s.namespace, flags.labelSelector)
	}
	var names []string
	for _, ref := range s.targets {
		names = append(names, ref.Namespace+"/"+ref.String())
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}
