package observe

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// ReadMobility returns where the next pod of h could run once drainedNodes are cordoned. It reads the
// PersistentVolumes of h, which must have a pod and a StatefulSet.
func (o *Observer) ReadMobility(
	ctx context.Context, namespace string, h *safety.Host, drainedNodes []string,
) safety.Mobility {
	var mobility safety.Mobility
	placement := h.StatefulSet.Placement
	constraints := []safety.Placement{placement}
	for _, claimName := range h.StatefulSet.Claims {
		claim, _ := o.cache.claims.get(newNamespaceOwner(namespace), claimName)
		if claim.volumeName == "" {
			continue
		}
		volume, err := kube.GetObject(ctx, o.cache.client.Core.PersistentVolumes().Get, claim.volumeName)
		switch {
		case err != nil:
			mobility.LookupError = "PersistentVolume " + claim.volumeName + " cannot be read: " + kube.FormatCause(err)
		case isBoundToNode(volume):
			mobility.HasLocalVolume = true
		case volume.Spec.NodeAffinity != nil:
			constraints = append(constraints, safety.Placement{RequiredAffinity: volume.Spec.NodeAffinity.Required})
		}
	}

	tolerations := slices.Concat(placement.Tolerations, h.Pod.Placement.Tolerations)
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	mobility.ToleratesCordon = isTolerated(cordon, tolerations)
	for name, node := range o.cache.nodes.listOwnedBy(newNamespaceOwner("")) {
		if !slices.Contains(drainedNodes, name) && node.acceptsPod(name, constraints, tolerations) {
			mobility.HasOtherNode = true
			break
		}
	}
	return mobility
}

// acceptsPod ignores free resources and the affinity between pods.
func (n cachedNode) acceptsPod(name string, constraints []safety.Placement, tolerations []corev1.Toleration) bool {
	repelsPod := func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !isTolerated(taint, tolerations)
	}
	excludesNode := func(placement safety.Placement) bool { return !n.matchesSelectors(name, placement) }
	return !n.Cordoned && !n.Unreachable &&
		!slices.ContainsFunc(n.taints, repelsPod) && !slices.ContainsFunc(constraints, excludesNode)
}

// isRemovalTaint recognizes the taints of the cluster autoscaler, of Karpenter and of an EKS node group upgrade.
// The autoscaler's DeletionCandidateOfClusterAutoscaler is only a hint.
func isRemovalTaint(taint corev1.Taint) bool {
	return taint.Key == "ToBeDeletedByClusterAutoscaler" || taint.Key == "karpenter.sh/disrupted" ||
		taint.Key == "eks.amazonaws.com/nodegroup" && taint.Value == "unschedulable"
}
