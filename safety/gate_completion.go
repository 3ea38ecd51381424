package safety

import "iter"

// CheckHostComplete prevents exit code 0 while h is unhealthy, not serving, or still has an override.
func (installation *Installation) CheckHostComplete(h *Host) RuleResult {
	var result RuleResult
	switch {
	case h.Health.State != Healthy:
		result = newUnknown("%s is %s (%s)", h.Name, h.Health.State, h.Health.Reason)
	case !h.IsServing() || h.StatefulSet.PreviousContainers != nil:
		result = newUnknown("%s is not back in its Services and on RollingUpdate", h.Name)
	default:
		return allowedResult
	}
	return result.withRule(Unfinished).withFix(installation.FormatDescribeFix(h.Name) + ", then resume").
		asTransientIf(h.IsRecovering(installation.Now))
}

// CheckRolloutComplete prevents exit code 0 while a selected host is not complete. restarted yields the name of each
// host that the rollout restarts, and whether it has the desired pod. isSelected also covers the skipped hosts.
func (p Plan) CheckRolloutComplete(
	installation *Installation, restarted iter.Seq2[string, bool], isSelected func(*Host) bool,
) RuleResult {
	for name, isReplaced := range restarted {
		_, h := installation.FindHost(name)
		if h == nil {
			return NewHostRemoved()
		}
		if result := installation.CheckHostComplete(h); !result.IsPermitted() {
			return result
		}
		if !isReplaced {
			return newUnknown(
				"%s no longer runs the desired template",
				name,
			).withRule(Unfinished).
				withFix("create a new rollout plan")
		}
	}
	for _, h := range installation.Hosts() {
		if result := installation.CheckHostComplete(h); !result.IsPermitted() && isSelected(h) {
			return result
		}
	}
	if p.QuorumRecovery || p.WaivesScope(Sessions, "") {
		return allowedResult
	}
	return p.checkClientSessions(installation, "")
}

// CheckOperatorResume prevents resuming an operator that would restart a host. It covers
// every declared host, selected or not. plannedVersion is the operator's version when the rollout began, and
// plannedDigest is the DigestTemplates of the desired states.
func (p Plan) CheckOperatorResume(installation *Installation, plannedVersion, plannedDigest string) RuleResult {
	if result := p.checkSpecUnchanged(installation); !result.IsPermitted() {
		return result
	}
	if version := installation.Operator.Version; version != plannedVersion && !p.WaivesScope(PendingEdits, "") {
		return newUnknown("the operator has changed from %s to %s, and may render different pods", plannedVersion, version).
			withRule(PendingEdits).asPermanent("pass --waive pending-edits to let it restart them")
	}
	for _, h := range installation.Hosts() {
		if result := installation.CheckHostComplete(h); !result.IsPermitted() {
			return result
		}
		if !h.HasCurrentRevision() {
			return newUnknown("%s does not run its template", h.Name).withRule(Unfinished).withFix("create a new rollout plan")
		}
	}
	if installation.DigestTemplates(func(h *Host) string { return h.StatefulSet.TemplateHash }) != plannedDigest {
		return newDenied("a StatefulSet was edited during the rollout, and the operator would restart its host to undo that").
			withRule(PendingEdits).asPermanent("run `rollout abort " + installation.String() + "`, then `rollout " +
			installation.String() + "`")
	}
	for _, h := range installation.Hosts() { // the rule is about the installation, so one host stands for all
		if result := p.NewRequest(installation, h.Name, nil).EvaluateRule(PendingEdits); !result.IsPermitted() {
			return result
		}
		break
	}
	return installation.CanTriggerReconcile()
}

// CheckOperatorResume adds what would keep the operator suspended after the last host.
// Unless hasPendingHosts, it also evaluates the rules that CheckHost would have reported.
func (fs *Findings) CheckOperatorResume(installation *Installation, plan Plan, hasPendingHosts bool) {
	needsRules := !hasPendingHosts
	for _, h := range installation.Hosts() {
		request := plan.NewRequest(installation, h.Name, nil)
		if h.StatefulSet == nil { // only the operator can recreate it
			result := request.EvaluateRule(CannotReturn)
			fs.AddRuleResult(result.asPermanent(result.Fix), h.Name)
		}
		if needsRules {
			for _, rule := range []Rule{StoppedRule, OperatorBusy, PendingEdits} {
				fs.AddRuleResult(request.EvaluateRule(rule))
			}
			needsRules = false
		}
	}
}

// IsWaitingForQuorum reports whether a Keeper member is unhealthy only because
// another member, which it needs for a quorum, is still starting.
func (installation *Installation) IsWaitingForQuorum(h *Host) bool {
	return h.IsMember && h.Health.State == Sick && installation.Quorum().Status != Allowed &&
		installation.findMember(h, func(other *Host) bool { return other.IsRecovering(installation.Now) }) != nil
}

// FindFollower returns a member that can replace leader, or nil.
func (installation *Installation) FindFollower(leader *Host) *Host {
	return installation.findMember(leader, func(other *Host) bool { return other.Role() == Follower })
}

// findMember returns the first other declared member of h's ensemble that matches.
func (installation *Installation) findMember(h *Host, matches func(*Host) bool) *Host {
	for _, group := range installation.Groups(h) {
		for _, other := range group.Hosts {
			if group.Kind == EnsembleGroup && other.Name != h.Name && !other.Undeclared && matches(other) {
				return other
			}
		}
	}
	return nil
}
