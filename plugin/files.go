package plugin

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/resource"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// readFiles returns an entry for each custom resource in the files of -f.
func (o *rolloutOptions) readFiles(ctx context.Context) (scope, []*rollout.SequenceEntry, error) {
	objects, err := resource.NewLocalBuilder().Unstructured().FilenameParam(false, &o.files).Flatten().Do().Infos()
	if err != nil {
		return scope{}, nil, rollout.NewUsageError("-f: %w", err)
	}
	s, err := o.resolveScope(ctx, nil, false)
	if err != nil {
		return s, nil, err
	}
	var entries []*rollout.SequenceEntry
	for _, info := range objects {
		file := info.Object.(*unstructured.Unstructured)
		kind, isInstallation := altinity.ParseKind(file.GroupVersionKind().GroupKind().String())
		if !isInstallation {
			printLine(o.ErrOut, "skipped %s %s of %s: apply it with kubectl", file.GetKind(), file.GetName(), info.Source)
			continue
		}
		fileScope := s
		if err := o.findFileTarget(ctx, &fileScope, kind, info); err != nil {
			return s, nil, err
		}
		entry := &rollout.SequenceEntry{Ref: fileScope.target, Request: o.request}
		entry.Request.File = file
		if slices.ContainsFunc(entries, func(other *rollout.SequenceEntry) bool { return other.Ref == entry.Ref }) {
			return s, nil, rollout.NewUsageError("-f: %s is listed twice", entry.Ref)
		}
		entries = append(entries, entry)
	}
	if len(entries) == 0 {
		return s, nil, rollout.NewUsageError("-f: there is no ClickHouseInstallation or ClickHouseKeeperInstallation")
	}
	return s, entries, nil
}

// findFileTarget narrows s to the existing installation that info declares.
func (o *rolloutOptions) findFileTarget(ctx context.Context, s *scope, kind safety.Kind, info *resource.Info) (err error) {
	if info.Name == "" {
		return rollout.NewUsageError("-f: a resource of %s has no metadata.name", info.Source)
	}
	if flag := *o.config.Namespace; flag != "" && info.Namespace != "" && flag != info.Namespace {
		return rollout.NewUsageError("-f: %s/%s has namespace %q, but --namespace is %q", kind, info.Name, info.Namespace, flag)
	}
	s.namespace = cmp.Or(info.Namespace, s.namespace)
	s.target, err = observe.FindInstallation(ctx, s.client, s.namespace, kind, info.Name)
	if err != nil {
		return &hintError{err, "-f changes an installation that exists. Create a new one with `kubectl apply`."}
	}
	return nil
}
