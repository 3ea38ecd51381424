package safety

import (
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// KeyReference is a key of a ConfigMap or Secret without which a pod cannot start.
type KeyReference struct{ Kind, Name, Key string }

// Placement holds the scheduling constraints of a pod or of a pod template.
type Placement struct {
	// PinnedNode is the only node name or hostname label that the constraints allow. It is empty if they allow several.
	PinnedNode        string
	BypassesScheduler bool // a template sets nodeName, so cordons and NoSchedule taints do not apply
	NodeSelector      map[string]string
	RequiredAffinity  *corev1.NodeSelector
	Tolerations       []corev1.Toleration
}

// StartFailure is the latest Warning Event that explains why a host has no running pod.
type StartFailure struct {
	Reason, Message string // empty if there is no such Event
	// NotBefore is when the host's last pod changed readiness. An earlier FailedCreate Event has been resolved.
	NotBefore time.Time
}

// AppendTo returns text followed by the Event, unless there is none or text already quotes it.
func (f StartFailure) AppendTo(text string) string {
	if strings.Contains(text, f.Message) {
		return text
	}
	return text + "; " + f.Reason + ": " + f.Message
}

// isPinnedToItsNode reports whether the next pod can run only on the node of the current one.
func (h *Host) isPinnedToItsNode() bool {
	node := h.StatefulSet.Placement.PinnedNode
	return node != "" && (h.Pod == nil || node == h.Pod.Node || node == h.Pod.Placement.PinnedNode)
}

// checkDataDirectories prevents a restart after which the server would start without its data.
func checkDataDirectories(r *DisruptionRequest) RuleResult {
	h := r.Host
	for _, directory := range h.DataDirectories {
		volume := h.StatefulSet.findVolume(directory)
		isKept := volume.Persistent || volume.IsHostPath && h.isPinnedToItsNode()
		if isKept || r.Policy.waivesDirectory(directory) {
			continue
		}
		waiver := Waiver{CannotReturn, directory}.String()
		if volume.IsHostPath {
			return newDenied("%s is on a hostPath, and the next pod could start on a node without that data", directory).
				withReason("unpinned-host-path", directory).
				asPermanent("give its pod template a nodeSelector for the " + corev1.LabelHostname +
					" of its node, or pass --waive " + waiver + " if no other node can run it")
		}
		return newDenied("its data is on no PersistentVolumeClaim, and %s would be lost with the pod", directory).
			withReason("ephemeral-data", directory).
			asPermanent("give it a dataVolumeClaimTemplate, or pass --waive " + waiver)
	}
	return allowedResult
}

// waivesDirectory reports whether cannot-return is waived for directory, or for a directory that contains it.
func (p Policy) waivesDirectory(directory string) bool {
	return slices.ContainsFunc(p.Waivers, func(w Waiver) bool {
		return w.Rule == CannotReturn && path.IsAbs(w.Scope) && strings.HasPrefix(directory+"/", path.Clean(w.Scope)+"/")
	})
}

// checkReferences prevents a restart after which the kubelet could not create the containers.
func checkReferences(r *DisruptionRequest) RuleResult {
	missing := r.Host.Mounts.Missing
	if missing != "" {
		return newDenied("%s, which it mounts, is gone", missing).
			withReason("mount-missing", missing).asPermanent("restore it first")
	}
	return allowedResult
}

// checkPlacement prevents a restart after which the pod's only possible node would not accept it.
// A pod that can move is allowed, because an autoscaler may add a node for it.
func checkPlacement(r *DisruptionRequest) RuleResult {
	h := r.Host
	if h.Node.Unreachable {
		return newDenied("its node %s is not ready", h.Pod.Node).withReason("node-not-ready", h.Pod.Node).
			withFix(formatNodeFix(h.Pod.Node))
	}
	constraint := "its local volume is on"
	if !h.Mounts.HasLocalVolume {
		if !h.isPinnedToItsNode() {
			return allowedResult
		}
		constraint = "its pod template allows only"
	}
	switch {
	case h.Node.Cordoned && !h.StatefulSet.Placement.BypassesScheduler:
		return newDenied("%s cordoned node %s", constraint, h.Pod.Node).
			withReason("node-cordoned", h.Pod.Node).withFix("uncordon the node")
	case h.Node.UntoleratedTaint != "":
		return newDenied("%s node %s, with untolerated taint %s", constraint, h.Pod.Node, h.Node.UntoleratedTaint).
			withReason("node-tainted", h.Pod.Node).withFix("remove the taint, or add a toleration to the pod template")
	case h.Node.FailsSelector:
		return newDenied("%s node %s, which does not match its nodeSelector or node affinity", constraint, h.Pod.Node).
			withReason("node-not-selected", h.Pod.Node).withFix("restore the node's labels, or correct the pod template")
	}
	return allowedResult
}

// checkLookups prevents a restart while an input of the other checks is unknown.
func checkLookups(r *DisruptionRequest) RuleResult {
	mounts := r.Host.Mounts
	switch {
	case mounts.LookupForbidden:
		return newUnknown("%s", mounts.LookupError).withReason("mount-lookup-forbidden", mounts.LookupError).
			asPermanent("grant that permission, or pass --waive cannot-return")
	case mounts.LookupError != "":
		return newUnknown("%s", mounts.LookupError).withReason("mount-lookup-failed", mounts.LookupError)
	}
	return allowedResult
}

// nextPodChecks are the parts of checkCannotReturn, in order of precedence. Each requires a StatefulSet.
var nextPodChecks = []func(*DisruptionRequest) RuleResult{
	checkDataDirectories, checkReferences, checkPlacement, checkAdmission, checkLookups,
}

// checkVolumeLookup warns if checkPlacement could not find out whether h has a local volume.
func (fs *Findings) checkVolumeLookup(h *Host) {
	if h.Mounts.VolumesForbidden {
		fs.addWarning(newReasonKey("placement-unchecked"),
			"its node would not accept its next pod, and its PersistentVolumes cannot be read to see whether it can move",
			"have the kubectl-clickhouse-nodes role bound to you", h.Name)
	}
}
