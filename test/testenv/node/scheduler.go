package node

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// schedulePod binds a pod and its claims. It returns nil if the pod is unschedulable.
func (k *Kubelet) schedulePod(ctx context.Context, pod *corev1.Pod, host, pinned string) (*Node, error) {
	var claims []string
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			claims = append(claims, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	pinned = cmp.Or(pod.Spec.NodeName, pod.Spec.NodeSelector[corev1.LabelHostname], pinned)
	feasible, err := k.listFeasibleNodes(ctx, pod)
	if err != nil {
		return nil, err
	}
	n := k.selectNode(feasible, host, getShardKey(pod), pinned, claims)
	if n == nil {
		return nil, nil
	}
	for _, claim := range claims {
		if err := k.provisionVolume(ctx, claim, n); err != nil {
			return nil, fmt.Errorf("provision %s: %w", claim, err)
		}
	}
	if pod.Spec.NodeName != "" {
		return n, nil
	}
	err = k.config.Client.CoreV1().Pods(pod.Namespace).Bind(ctx, &corev1.Binding{
		Name: pod.Name, UID: pod.UID,
		Target: corev1.ObjectReference{Kind: "Node", Name: n.Name},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	return n, nil
}

// listFeasibleNodes returns the nodes whose cordon and taints pod tolerates. It reads the Node objects, so that
// it also honors a cordon by kubectl or by the plugin.
func (k *Kubelet) listFeasibleNodes(ctx context.Context, pod *corev1.Pod) ([]*Node, error) {
	options := metav1.ListOptions{LabelSelector: NamespaceLabel + "=" + k.namespace()}
	list, err := k.config.Client.CoreV1().Nodes().List(ctx, options)
	if err != nil {
		return nil, err
	}
	repelsPod := func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !isTolerated(taint, pod.Spec.Tolerations)
	}
	isFeasible := make(map[string]bool)
	for _, object := range list.Items {
		setTaint(&object.Spec, corev1.TaintNodeUnschedulable, corev1.TaintEffectNoSchedule, object.Spec.Unschedulable)
		isFeasible[object.Name] = !slices.ContainsFunc(object.Spec.Taints, repelsPod)
	}
	return slices.DeleteFunc(slices.Clone(k.nodes), func(n *Node) bool { return !isFeasible[n.Name] }), nil
}

func isTolerated(taint corev1.Taint, tolerations []corev1.Toleration) bool {
	return slices.ContainsFunc(tolerations, func(t corev1.Toleration) bool {
		return (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) &&
			(t.Operator == corev1.TolerationOpExists || t.Value == taint.Value)
	})
}

func getShardKey(pod *corev1.Pod) string {
	const chi, chk = "clickhouse.altinity.com/", "clickhouse-keeper.altinity.com/"
	return fmt.Sprintf("%s/%s/%s/%s",
		pod.Labels[chk+"chk"], pod.Labels[chi+"chi"], pod.Labels[chi+"cluster"], pod.Labels[chi+"shard"])
}

// selectNode prefers the previous node of host. Otherwise it selects the node with the fewest hosts of the shard,
// and then with the fewest hosts in total.
func (k *Kubelet) selectNode(feasible []*Node, host, shard, pinned string, claims []string) *Node {
	k.mu.Lock()
	defer k.mu.Unlock()
	candidates := slices.DeleteFunc(feasible, func(n *Node) bool {
		isBoundToOtherNode := func(claim string) bool { return k.nodeByClaim[claim] != nil && k.nodeByClaim[claim] != n }
		return pinned != "" && pinned != n.Name || slices.ContainsFunc(claims, isBoundToOtherNode)
	})
	if len(candidates) == 0 {
		return nil
	}
	if slices.Contains(candidates, k.nodeByHost[host]) {
		return k.nodeByHost[host]
	}
	n := slices.MinFunc(candidates, func(a, b *Node) int {
		return cmp.Or(k.hostCounts[a.Name+shard]-k.hostCounts[b.Name+shard], k.hostCounts[a.Name]-k.hostCounts[b.Name])
	})
	k.nodeByHost[host] = n
	k.hostCounts[n.Name]++
	k.hostCounts[n.Name+shard]++
	return n
}

// provisionVolume creates a volume and binds the claim to it, unless the claim is already bound.
func (k *Kubelet) provisionVolume(ctx context.Context, name string, n *Node) error {
	core := k.config.Client.CoreV1()
	claims := core.PersistentVolumeClaims(k.namespace())
	claim, err := claims.Get(ctx, name, metav1.GetOptions{})
	if err != nil || claim.Status.Phase == corev1.ClaimBound {
		return err
	}
	volume := &corev1.PersistentVolume{
		Name: "pvc-" + string(claim.UID),
		Spec: corev1.PersistentVolumeSpec{
			AccessModes: claim.Spec.AccessModes,
			Capacity:    claim.Spec.Resources.Requests,
			ClaimRef: &corev1.ObjectReference{
				Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: name, UID: claim.UID,
			},
		},
	}
	if k.config.LocalVolumes {
		volume.Spec.Local = &corev1.LocalVolumeSource{Path: "/mnt/" + name}
		volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{n.Name}},
			}}},
		}}
		k.mu.Lock()
		k.nodeByClaim[name] = n
		k.mu.Unlock()
	} else {
		volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "disk.test", VolumeHandle: volume.Name}
	}
	_, err = core.PersistentVolumes().Create(ctx, volume, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	claim.Spec.VolumeName = volume.Name
	claim, err = claims.Update(ctx, claim, metav1.UpdateOptions{})
	if err != nil {
		return err
	}
	claim.Status = corev1.PersistentVolumeClaimStatus{
		Phase: corev1.ClaimBound, AccessModes: claim.Spec.AccessModes, Capacity: volume.Spec.Capacity,
	}
	_, err = claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	return err
}
