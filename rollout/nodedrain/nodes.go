// Package nodedrain selects the hosts that must leave a set of nodes. The package rollout moves them: a node drain is a
// restart of those hosts while their nodes are cordoned.
package nodedrain

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
)

// The reasons of the events that a drain prints. They are no Kubernetes Events.
const (
	NodeCordoned rollout.Reason = "NodeCordoned"
	NodesDrained rollout.Reason = "NodesDrained"
)

// Node is a node to drain.
type Node struct {
	Name     string `json:"name"`
	Cordoned bool   `json:"cordoned"`
}

// Nodes is sorted by name.
type Nodes []Node

// FindNodes returns the nodes with names, each of which is NAME or node/NAME.
func FindNodes(ctx context.Context, client *kube.Client, names []string) (Nodes, error) {
	all, err := listNodes(ctx, client, "") // the read-only role may list nodes, and may not get one
	if err != nil {
		return nil, err
	}
	existing, selected := all.ListNames(), sets.New[string]()
	for _, text := range names {
		name := strings.ToLower(strings.TrimSpace(text))
		name = strings.TrimPrefix(strings.TrimPrefix(name, "node/"), "nodes/")
		if !slices.Contains(existing, name) {
			return nil, rollout.NewUsageError("there is no node %q; see `kubectl get nodes`", text)
		}
		selected.Insert(name)
	}
	return slices.DeleteFunc(all, func(node Node) bool { return !selected.Has(node.Name) }), nil
}

// SelectNodes returns the nodes that match labelSelector. It is an error if none does.
func SelectNodes(ctx context.Context, client *kube.Client, labelSelector string) (Nodes, error) {
	nodes, err := listNodes(ctx, client, labelSelector)
	if err == nil && len(nodes) == 0 {
		err = rollout.NewUsageError("no node matches -l %s", labelSelector)
	}
	return nodes, err
}

func listNodes(ctx context.Context, client *kube.Client, labelSelector string) (Nodes, error) {
	var nodes Nodes
	_, err := kube.NewListWatcher(client.Core.Nodes(), labelSelector).List(ctx, func(obj runtime.Object) {
		node := obj.(*corev1.Node)
		nodes = append(nodes, Node{node.Name, node.Spec.Unschedulable})
	})
	if err != nil {
		return nil, fmt.Errorf("listing nodes: %w", err)
	}
	slices.SortFunc(nodes, func(a, b Node) int { return strings.Compare(a.Name, b.Name) })
	return nodes, nil
}

// ListNames returns the name of each node.
func (nodes Nodes) ListNames() []string {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	return names
}

// ListUncordoned returns the nodes that were schedulable when they were read.
func (nodes Nodes) ListUncordoned() Nodes {
	return slices.DeleteFunc(slices.Clone(nodes), func(node Node) bool { return node.Cordoned })
}

// CheckCordonPermission returns a RefusedError if a node needs a cordon that the user may not set.
func (nodes Nodes) CheckCordonPermission(ctx context.Context, client *kube.Client) error {
	if len(nodes.ListUncordoned()) == 0 {
		return nil
	}
	missing, err := client.FindMissingPermissions(ctx, "", []kube.Permission{{Verb: "patch", Resource: "nodes"}})
	if err != nil || len(missing) == 0 {
		return err
	}
	return &rollout.RefusedError{
		Reason: "you may not patch nodes, which a cordon needs; have the kubectl-clickhouse-drain role bound to you",
	}
}

// Cordon marks a node as unschedulable, with the patch that `kubectl cordon` sends. kubectl's own helper would link
// the full clientset and kubectl's command utilities into the binary.
func Cordon(ctx context.Context, client *kube.Client, name string) error {
	var patch struct {
		Spec corev1.NodeSpec `json:"spec"`
	}
	patch.Spec.Unschedulable = true
	resource := corev1.SchemeGroupVersion.WithResource("nodes")
	if err := client.PatchObject(ctx, resource, "", name, types.StrategicMergePatchType, patch); err != nil {
		return fmt.Errorf("cordoning node %s: %w", name, err)
	}
	return nil
}
