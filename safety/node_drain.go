package safety

// NodeDrain is the part of a Plan that moves hosts off their nodes.
type NodeDrain struct {
	MovedHosts []string // those that the rollout has stopped, or is about to stop
}

// checkHost adds the two conditions of a node drain to the rules. d may be nil.
func (d *NodeDrain) checkHost(installation *Installation, h *Host) RuleResult {
	if d == nil {
		return allowedResult
	}
	// A cluster that has no room for one host would leave every further shard with a replica less.
	for _, name := range d.MovedHosts {
		if _, moved := installation.FindHost(name); moved != nil && moved.isUnschedulable() {
			return newDenied("%s %s", name, moved.Pod.StuckReason).withRule(CannotReturn).
				withReason("moved-host-unschedulable", name).withFix("add a node for it, or uncordon its old one")
		}
	}
	// A host that returns to the same node would be restarted for nothing.
	if h.Pod != nil && !h.Node.IsDraining() {
		return newDenied("its node %s is not cordoned", h.Pod.Node).withRule(CannotReturn).
			withReason("node-not-cordoned", h.Pod.Node).
			withFix("run the drain again, or run `rollout abort " + installation.String() + "`")
	}
	return allowedResult
}

// IsDraining reports whether the node is being emptied, and would not accept the host's next pod.
func (n Node) IsDraining() bool { return n.Cordoned || n.HasRemovalTaint && n.UntoleratedTaint != "" }

func (h *Host) isUnschedulable() bool {
	return h.Pod != nil && h.Pod.Node == "" && h.Pod.StuckReason != ""
}

// Mobility describes where a host's next pod could run once its node is cordoned.
type Mobility struct {
	HasLocalVolume  bool
	LookupError     string // a PersistentVolume that could not be read, and the error
	ToleratesCordon bool
	HasOtherNode    bool // a node that is not drained satisfies its selectors, tolerations and volume affinity
}

// CheckMobility adds the findings for moving h off its node. h must have a pod and a StatefulSet.
func (fs *Findings) CheckMobility(policy Policy, h *Host, mobility Mobility) {
	result := checkMobility(h, mobility).withRule(CannotReturn)
	result.Waived = policy.WaivesHost(CannotReturn, h.Name)
	fs.AddRuleResult(result, h.Name)
	if result.Decision == Allowed && !mobility.HasOtherNode {
		fs.addWarning(newReasonKey("no-other-node"), "no other node matches its pod template and its volumes",
			"add a node, unless an autoscaler will", h.Name)
	}
	if mobility.ToleratesCordon {
		fs.addWarning(newReasonKey("tolerates-cordon"), "its pod tolerates a cordon, so it can return to the same node",
			"remove that toleration from the pod template", h.Name)
	}
}

// CheckUnattendedMove is CheckMobility for the healer. A host that returned to its node would be restarted forever.
func CheckUnattendedMove(h *Host, mobility Mobility) RuleResult {
	if mobility.ToleratesCordon && h.Node.UntoleratedTaint == "" {
		return newDenied("its pod tolerates the cordon of node %s", h.Pod.Node).withRule(CannotReturn).
			withReason("tolerates-cordon").asPermanent("remove that toleration from the pod template")
	}
	return checkMobility(h, mobility).withRule(CannotReturn)
}

// checkMobility prevents stopping a host that can run nowhere else, and would stay down while its node is cordoned.
func checkMobility(h *Host, mobility Mobility) RuleResult {
	switch node := h.Pod.Node; {
	case mobility.HasLocalVolume:
		return newDenied("its local volume is on node %s, so it cannot move", node).withReason("local-volume", node).
			asPermanent("maintain that node with `kubectl drain`, or replace the replica")
	case h.isPinnedToItsNode():
		return newDenied("its pod template allows only node %s, so it cannot move", node).withReason("pinned", node).
			asPermanent("maintain that node with `kubectl drain`, or let the pod template select other nodes")
	case mobility.LookupError != "":
		return newUnknown("%s", mobility.LookupError).withReason("volume-lookup-failed").
			asPermanent("have the kubectl-clickhouse-drain role bound to you, and run the command again")
	}
	return allowedResult
}
