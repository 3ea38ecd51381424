package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// hostKinds are the kinds that may precede a HOST, as `kubectl get -o name` prints them or as users type them.
var hostKinds = []string{"pod", "pods", "po", "statefulset", "statefulsets", "statefulset.apps", "sts", "host"}

// parseHost parses NAME, KIND/NAME or KIND NAME for a kind in hostKinds.
func parseHost(args []string) (name string, ok bool) {
	word, name, isQualified := strings.Cut(normalizeValue(strings.Join(args, "/")), "/")
	if !isQualified {
		return word, word != ""
	}
	return name, slices.Contains(hostKinds, word) && name != "" && !strings.Contains(name, "/")
}

// findHost returns the host with the given name, or else the host whose pod has that name. Both results are nil if
// there is neither.
func findHost(snapshot *safety.Snapshot, name string) (*safety.Installation, *safety.Host) {
	for _, hostName := range []string{name, altinity.HostName(name)} {
		for _, installation := range snapshot.Installations {
			if _, h := installation.FindHost(hostName); h != nil {
				return installation, h
			}
		}
	}
	return nil, nil
}

// hostSelection is the hosts that a TARGET or a HOST and the selector flags select. The caller closes observer.
type hostSelection struct {
	scope
	observer *observe.Observer
	hosts    []*safety.Host // in layout order
}

// selectHosts resolves args as a TARGET, or else as a HOST.
func (e *environment) selectHosts(
	ctx context.Context, args []string, selector rollout.Selector, opts observe.Options,
) (*hostSelection, error) {
	hostName, mayBeHost := parseHost(args)
	kind, name, targetErr := parseTarget(args)
	if targetErr != nil && !mayBeHost {
		return nil, targetErr
	}
	s, err := e.resolveScope(ctx, nil, false)
	if err != nil {
		return nil, err
	}
	if targetErr == nil {
		s.target, targetErr = observe.FindInstallation(ctx, s.client, s.namespace, kind, name)
	}
	if targetErr != nil && (!mayBeHost || kube.IsTransient(targetErr)) {
		return nil, targetErr
	}
	observer, err := e.startObserver(ctx, s, opts)
	if err != nil {
		return nil, err
	}
	selection := &hostSelection{scope: s, observer: observer}
	if targetErr == nil {
		hostName = ""
	}
	if err := selection.applySelector(hostName, selector); err != nil {
		observer.Close()
		return nil, err
	}
	return selection, nil
}

// applySelector sets hosts. If hostName is not empty, it also sets target to the installation of that host.
func (s *hostSelection) applySelector(hostName string, selector rollout.Selector) error {
	if hostName != "" {
		installation, h := findHost(s.observer.Snapshot(), hostName)
		switch {
		case h == nil:
			return fmt.Errorf("no installation, host or pod %q in namespace %s; check -n, or run "+
				"`kubectl clickhouse status -A -o wide`", hostName, s.namespace)
		case selector.String() != "":
			return rollout.NewUsageError("%s cannot be combined with a HOST; pass the TARGET %s", selector, installation.Ref)
		}
		s.target, s.hosts = installation.Ref, []*safety.Host{h}
		return nil
	}
	installation := s.observer.Installation(s.target)
	if installation == nil {
		return observe.NewDeletedError(s.target)
	}
	if installation.Unsupported != "" {
		return errors.New(s.target.String() + " " + installation.Unsupported)
	}
	selected, err := selector.SelectHosts(installation)
	for _, h := range installation.Hosts() {
		if slices.Contains(selected, h) {
			s.hosts = append(s.hosts, h)
		}
	}
	if err == nil && len(s.hosts) == 0 {
		return rollout.NewUsageError("no host of %s matches %s", s.target, selector)
	}
	return err
}

// completeHost completes the names of the namespace's hosts.
func (e *environment) completeHost(
	cmd *cobra.Command, args []string, typed string,
) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return e.completeSelector("host")(cmd, nil, typed)
}
