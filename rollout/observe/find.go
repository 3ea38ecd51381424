package observe

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// ListInstallations returns the installations in namespace, sorted.
func ListInstallations(ctx context.Context, client *kube.Client, namespace string) ([]safety.Ref, error) {
	return SelectInstallations(ctx, client, namespace, "")
}

// SelectInstallations is ListInstallations for those that match labelSelector. An empty namespace means all.
func SelectInstallations(
	ctx context.Context, client *kube.Client, namespace, labelSelector string,
) ([]safety.Ref, error) {
	found := make([][]safety.Ref, len(altinity.Kinds))
	isCRDMissing := make([]bool, len(altinity.Kinds))
	group, ctx := errgroup.WithContext(ctx)
	for i, kind := range altinity.Kinds {
		group.Go(func() error {
			resources := client.Metadata.Resource(altinity.APIs[kind].Resource).Namespace(namespace)
			_, err := kube.NewListWatcher(resources, labelSelector).List(ctx, func(obj runtime.Object) {
				object := obj.(metav1.Object)
				found[i] = append(found[i], safety.Ref{Kind: kind, Namespace: object.GetNamespace(), Name: object.GetName()})
			})
			isCRDMissing[i] = apierrors.IsNotFound(err)
			return ignoreNotFound(err)
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if !slices.Contains(isCRDMissing, false) {
		return nil, altinity.ErrNoOperator
	}
	return slices.SortedFunc(slices.Values(slices.Concat(found...)), compareRefs), nil
}

// FindInstallation returns the installation with the given name, ignoring case. An empty kind matches both.
func FindInstallation(
	ctx context.Context, client *kube.Client, namespace string, kind safety.Kind, name string,
) (safety.Ref, error) {
	all, err := ListInstallations(ctx, client, namespace)
	if err != nil {
		return safety.Ref{}, err
	}
	var (
		matches []safety.Ref
		names   []string
	)
	for _, ref := range all {
		names = append(names, ref.String())
		if strings.EqualFold(ref.Name, name) && (kind == "" || ref.Kind == kind) {
			matches = append(matches, ref)
		}
	}
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		return safety.Ref{}, fmt.Errorf("%q could be %s or %s; specify the kind", name, matches[0], matches[1])
	case len(all) == 0:
		return safety.Ref{}, fmt.Errorf("no installation %q: namespace %s has none", name, namespace)
	}
	const maxNames = 30
	if len(names) > maxNames {
		names = append(names[:maxNames], "...")
	}
	return safety.Ref{}, fmt.Errorf("no installation %q in namespace %s, which has %s",
		strings.TrimPrefix(string(kind)+"/"+name, "/"), namespace, strings.Join(names, ", "))
}

// NewDeletedError returns the error for an installation that was deleted while a command was using it.
func NewDeletedError(ref safety.Ref) error {
	return kube.PermanentError(fmt.Sprintf("%s no longer exists", ref))
}

func compareRefs(a, b safety.Ref) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
}
