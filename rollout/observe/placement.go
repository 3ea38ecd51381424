package observe

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// cachedNode is a node's state, and what the scheduler compares with a pod's constraints.
type cachedNode struct {
	safety.Node
	labels nodeLabels
	taints []corev1.Taint
}

// nodeLabels has the form ",KEY=VALUE,KEY=VALUE,". A map for each node of a large cluster would use far more memory.
type nodeLabels string

func (l nodeLabels) lookUpValue(key string) (value string, exists bool) {
	_, rest, exists := strings.Cut(string(l), ","+key+"=")
	value, _, _ = strings.Cut(rest, ",")
	return value, exists
}

func readCachedNode(node *corev1.Node) cachedNode {
	return cachedNode{readNode(node), nodeLabels("," + labels.Set(node.Labels).String() + ","), node.Spec.Taints}
}

func areNodesEqual(a, b cachedNode) bool {
	return a.Node == b.Node && a.labels == b.labels && slices.EqualFunc(a.taints, b.taints, func(x, y corev1.Taint) bool {
		return x.Key == y.Key && x.Value == y.Value && x.Effect == y.Effect
	})
}

// getNode returns the state of the node of h.Pod, and whether that node would accept the next pod.
func (c *watchCache) getNode(h *safety.Host) safety.Node {
	cached, exists := c.nodes.get(newNamespaceOwner(""), h.Pod.Node)
	node := cached.Node
	if !exists || h.StatefulSet == nil {
		return node
	}
	placement := h.StatefulSet.Placement
	node.FailsSelector = !cached.matchesSelectors(h.Pod.Node, placement)
	for _, taint := range cached.taints {
		isEnforced := taint.Effect == corev1.TaintEffectNoExecute ||
			taint.Effect == corev1.TaintEffectNoSchedule && !placement.BypassesScheduler
		// The current pod also has the tolerations that admission adds.
		if isEnforced && !isTolerated(taint, placement.Tolerations) && !isTolerated(taint, h.Pod.Placement.Tolerations) {
			node.UntoleratedTaint = taint.ToString()
			break
		}
	}
	return node
}

func isTolerated(taint corev1.Taint, tolerations []corev1.Toleration) bool {
	return slices.ContainsFunc(tolerations, func(t corev1.Toleration) bool {
		if t.Effect != "" && t.Effect != taint.Effect || t.Key != "" && t.Key != taint.Key {
			return false
		}
		if t.Operator == "" || t.Operator == corev1.TolerationOpEqual {
			return t.Value == taint.Value
		}
		return t.Operator == corev1.TolerationOpExists || compareIntegers(taint.Value, string(t.Operator), t.Value)
	})
}

// compareIntegers evaluates the operator "Gt" or "Lt". It is false if an operand is not an integer.
func compareIntegers(left, operator, right string) bool {
	a, leftErr := strconv.ParseInt(left, 10, 64)
	b, rightErr := strconv.ParseInt(right, 10, 64)
	return leftErr == nil && rightErr == nil && (operator == "Gt" && a > b || operator == "Lt" && a < b)
}

func (n cachedNode) matchesSelectors(nodeName string, placement safety.Placement) bool {
	for key, expected := range placement.NodeSelector {
		if value, exists := n.labels.lookUpValue(key); !exists || value != expected {
			return false
		}
	}
	if placement.RequiredAffinity == nil {
		return true
	}
	return slices.ContainsFunc(placement.RequiredAffinity.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		matches := len(term.MatchExpressions)+len(term.MatchFields) > 0 // an empty term matches no node
		for _, requirement := range term.MatchExpressions {
			value, exists := n.labels.lookUpValue(requirement.Key)
			matches = matches && satisfiesRequirement(value, exists, requirement)
		}
		for _, requirement := range term.MatchFields { // metadata.name is the only valid field
			matches = matches && satisfiesRequirement(nodeName, true, requirement)
		}
		return matches
	})
}

func satisfiesRequirement(value string, exists bool, r corev1.NodeSelectorRequirement) bool {
	switch r.Operator {
	case corev1.NodeSelectorOpIn:
		return exists && slices.Contains(r.Values, value)
	case corev1.NodeSelectorOpNotIn:
		return !exists || !slices.Contains(r.Values, value)
	case corev1.NodeSelectorOpExists:
		return exists
	case corev1.NodeSelectorOpDoesNotExist:
		return !exists
	default:
		return len(r.Values) == 1 && compareIntegers(value, string(r.Operator), r.Values[0])
	}
}
