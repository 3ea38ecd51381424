package node

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
)

// NamespaceLabel is the node label whose value is the namespace that the node's Kubelet serves.
const NamespaceLabel = "testenv/namespace"

// Node is one fake machine. Its methods update both the Node object and the behavior of its pods.
type Node struct {
	Name    string
	kubelet *Kubelet
	images  imageStore

	mu    sync.Mutex
	state nodeState
}

type nodeState int

const (
	connected nodeState = iota
	disconnected
	poweredOff
)

// Cordon marks the node as unschedulable if cordoned is true, and as schedulable otherwise.
func (n *Node) Cordon(ctx context.Context, cordoned bool) error {
	return n.updateNode(ctx, func(spec *corev1.NodeSpec) {
		spec.Unschedulable = cordoned
		setTaint(spec, corev1.TaintNodeUnschedulable, corev1.TaintEffectNoSchedule, cordoned)
	})
}

// Taint adds a taint, such as corev1.TaintNodeOutOfService. It prevents scheduling, and evicts no pod.
func (n *Node) Taint(ctx context.Context, key string, effect corev1.TaintEffect) error {
	return n.updateNode(ctx, func(spec *corev1.NodeSpec) { setTaint(spec, key, effect, true) })
}

// Disconnect partitions the node from the API server. Its processes keep running, and its pods become NotReady.
func (n *Node) Disconnect(ctx context.Context) error { return n.setState(ctx, disconnected) }

// PowerOff is like Disconnect, but also kills the node's processes.
func (n *Node) PowerOff(ctx context.Context) error { return n.setState(ctx, poweredOff) }

// Recover reconnects the node, and removes its taints and its cordon.
func (n *Node) Recover(ctx context.Context) error {
	return n.updateNode(ctx, func(spec *corev1.NodeSpec) { *spec, n.state = corev1.NodeSpec{}, connected })
}

func (n *Node) setState(ctx context.Context, h nodeState) error {
	return n.updateNode(ctx, func(spec *corev1.NodeSpec) {
		n.state = h
		setTaint(spec, corev1.TaintNodeUnreachable, corev1.TaintEffectNoSchedule, true)
	})
}

func setTaint(spec *corev1.NodeSpec, key string, effect corev1.TaintEffect, present bool) {
	spec.Taints = slices.DeleteFunc(spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
	if present {
		spec.Taints = append(spec.Taints, corev1.Taint{Key: key, Effect: effect})
	}
}

func (n *Node) getState() nodeState {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.state
}

func (n *Node) register(ctx context.Context) error {
	k := n.kubelet
	_, err := k.config.Client.CoreV1().Nodes().Create(ctx, &corev1.Node{
		Name: n.Name, Labels: map[string]string{corev1.LabelHostname: n.Name, NamespaceLabel: k.namespace()},
		Status: corev1.NodeStatus{
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: k.config.Runtime.Addresses.Gateway()}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(k.port)}},
			Conditions:      newReadyConditions(connected),
		},
	}, metav1.CreateOptions{})
	return err
}

// updateNode calls edit with n.mu held, once for each attempt.
func (n *Node) updateNode(ctx context.Context, edit func(*corev1.NodeSpec)) error {
	defer n.kubelet.notifyWorkers()

	nodes := n.kubelet.config.Client.CoreV1().Nodes()
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		object, err := nodes.Get(ctx, n.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		n.mu.Lock()
		edit(&object.Spec)
		conditions := newReadyConditions(n.state)
		n.mu.Unlock()
		object, err = nodes.Update(ctx, object, metav1.UpdateOptions{})
		if err != nil || object.Status.Conditions[0].Status == conditions[0].Status {
			return err
		}
		object.Status.Conditions = conditions
		_, err = nodes.UpdateStatus(ctx, object, metav1.UpdateOptions{})
		return err
	})
}

func newReadyConditions(h nodeState) []corev1.NodeCondition {
	ready := corev1.NodeCondition{
		Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady",
		LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
	}
	if h != connected {
		ready.Status, ready.Reason = corev1.ConditionUnknown, "NodeStatusUnknown"
		ready.Message = "Kubelet stopped posting node status."
	}
	return []corev1.NodeCondition{ready}
}
