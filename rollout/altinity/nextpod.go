package altinity

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// listRequiredKeys returns the keys of ConfigMaps and Secrets without which the pod cannot start.
func listRequiredKeys(pod *corev1.PodSpec) []safety.KeyReference {
	var keys []safety.KeyReference
	addRequired := func(kind, name string, optional *bool, items ...corev1.KeyToPath) {
		for _, item := range items {
			key := safety.KeyReference{Kind: kind, Name: name, Key: item.Key}
			if !ptr.Deref(optional, false) && !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
	}
	for _, volume := range pod.Volumes {
		if source := volume.ConfigMap; source != nil {
			addRequired("ConfigMap", source.Name, source.Optional, source.Items...)
		}
		if source := volume.Secret; source != nil {
			addRequired("Secret", source.SecretName, source.Optional, source.Items...)
		}
		for _, projection := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
			if source := projection.ConfigMap; source != nil {
				addRequired("ConfigMap", source.Name, source.Optional, source.Items...)
			}
			if source := projection.Secret; source != nil {
				addRequired("Secret", source.Name, source.Optional, source.Items...)
			}
		}
	}
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		for _, env := range c.Env {
			valueFrom := ptr.Deref(env.ValueFrom, corev1.EnvVarSource{})
			if source := valueFrom.ConfigMapKeyRef; source != nil {
				addRequired("ConfigMap", source.Name, source.Optional, corev1.KeyToPath{Key: source.Key})
			}
			if source := valueFrom.SecretKeyRef; source != nil {
				addRequired("Secret", source.Name, source.Optional, corev1.KeyToPath{Key: source.Key})
			}
		}
	}
	return keys
}

func isHostPathVolume(pod *corev1.PodSpec, name string) bool {
	return slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == name && v.HostPath != nil })
}

func readTemplatePlacement(pod *corev1.PodSpec) safety.Placement {
	placement := readPlacement(pod)
	if pod.NodeName != "" {
		placement.PinnedNode, placement.BypassesScheduler = pod.NodeName, true
	}
	return placement
}

// readPlacement ignores nodeName, which the scheduler sets on every pod.
func readPlacement(pod *corev1.PodSpec) safety.Placement {
	placement := safety.Placement{
		PinnedNode: pod.NodeSelector[corev1.LabelHostname], NodeSelector: pod.NodeSelector, Tolerations: pod.Tolerations,
	}
	if pod.Affinity != nil && pod.Affinity.NodeAffinity != nil {
		placement.RequiredAffinity = pod.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	if placement.PinnedNode == "" && placement.RequiredAffinity != nil {
		placement.PinnedNode = findPinnedNode(placement.RequiredAffinity.NodeSelectorTerms)
	}
	return placement
}

// findPinnedNode returns the one node that every term names, or "". The terms are alternatives.
func findPinnedNode(terms []corev1.NodeSelectorTerm) string {
	namesOneNode := func(r corev1.NodeSelectorRequirement) bool {
		isNodeKey := r.Key == corev1.LabelHostname || r.Key == metav1.ObjectNameField
		return isNodeKey && r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1
	}
	node := ""
	for _, term := range terms {
		requirements := slices.Concat(term.MatchExpressions, term.MatchFields)
		i := slices.IndexFunc(requirements, namesOneNode)
		if i < 0 || node != "" && node != requirements[i].Values[0] {
			return ""
		}
		node = requirements[i].Values[0]
	}
	return node
}
