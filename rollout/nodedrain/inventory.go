package nodedrain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// Host is a pod of the operator on a drained node.
type Host struct {
	Name         string     `json:"name"`
	Node         string     `json:"node"`
	Installation safety.Ref `json:"installation"`
}

// Inventory is what runs on the drained nodes.
type Inventory struct {
	Hosts []Host
	// IsComplete is false if the pods of some namespace may not be listed.
	IsComplete bool

	namespaces     []string         // whose pods were listed; one empty string for all
	hostNamespaces sets.Set[string] // those with a pod of the operator, on any node
}

// ReadInventory lists the operator's pods on nodes, in every namespace that the user may read. A user who may list
// neither all pods nor the namespaces gets those of defaultNamespace.
func ReadInventory(ctx context.Context, client *kube.Client, nodes Nodes, defaultNamespace string) (*Inventory, error) {
	inventory := &Inventory{Hosts: []Host{}, IsComplete: true, hostNamespaces: sets.New[string]()}
	err := inventory.addNamespace(ctx, client, nodes, metav1.NamespaceAll)
	if !apierrors.IsForbidden(err) {
		return inventory, err
	}
	namespaces, err := listNamespaces(ctx, client)
	if apierrors.IsForbidden(err) {
		namespaces, inventory.IsComplete = []string{defaultNamespace}, false
	} else if err != nil {
		return nil, err
	}
	for _, namespace := range namespaces {
		err := inventory.addNamespace(ctx, client, nodes, namespace)
		if apierrors.IsForbidden(err) {
			inventory.IsComplete = false
		} else if err != nil {
			return nil, err
		}
	}
	return inventory, nil
}

func listNamespaces(ctx context.Context, client *kube.Client) (names []string, err error) {
	_, err = kube.NewListWatcher(client.Core.Namespaces(), "").List(ctx, func(obj runtime.Object) {
		names = append(names, obj.(*corev1.Namespace).Name)
	})
	return names, err
}

func (inventory *Inventory) addNamespace(ctx context.Context, client *kube.Client, nodes Nodes, namespace string) error {
	nodeNames := nodes.ListNames()
	for _, kind := range altinity.Kinds {
		api := altinity.APIs[kind]
		_, err := kube.NewListWatcher(client.Core.Pods(namespace), api.Selector()).List(ctx, func(obj runtime.Object) {
			pod := obj.(*corev1.Pod)
			inventory.hostNamespaces.Insert(pod.Namespace)
			if slices.Contains(nodeNames, pod.Spec.NodeName) {
				inventory.Hosts = append(inventory.Hosts, Host{altinity.HostName(pod.Name), pod.Spec.NodeName, api.GetOwner(pod)})
			}
		})
		if err != nil {
			return fmt.Errorf("listing pods: %w", err)
		}
	}
	inventory.namespaces = append(inventory.namespaces, namespace)
	return nil
}

// DescribeRemainder returns why the nodes cannot be called empty once the hosts of moved have left, or "".
func (inventory *Inventory) DescribeRemainder(moved []safety.Ref) string {
	var names []string
	for _, h := range inventory.Hosts {
		if !slices.Contains(moved, h.Installation) {
			names = append(names, fmt.Sprintf("%s (%s in namespace %s)", h.Name, h.Installation, h.Installation.Namespace))
		}
	}
	switch {
	case len(names) > 0:
		return "these hosts remain: " + safety.FormatTruncatedList(names)
	case !inventory.IsComplete:
		return "you may not list pods in every namespace, so other hosts may remain"
	}
	return ""
}

func compareRefs(a, b safety.Ref) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
}
