package safety

import "strings"

// Hooks is evaluated when a rollout is planned. The healer restarts only hosts that are down, where no hook can run.
const Hooks Rule = "hooks"

// checkHooks prevents a restart that silently skips the user's hooks, such as one that detaches Kafka tables.
func checkHooks(r DisruptionRequest) RuleResult {
	if !r.Installation.Operator.HasRestartHooks || r.isHostDown() {
		return allowedResult
	}
	result := newDenied("reconcile.host.hooks has hooks for a restart, which only the operator runs").
		withRule(Hooks).withReason("restart-hooks").
		asPermanent("run their statements yourself where they are needed, and pass --waive hooks")
	result.Waived = r.Policy.WaivesHost(Hooks, r.Host.Name)
	return result
}

// checkOperator adds warnings about what the operator will or will not restart.
func (fs *Findings) checkOperator(installation *Installation, operation Operation) {
	op := installation.Operator
	if len(op.SecretSettings) > 0 {
		fs.addWarning(newReasonKey("secret-setting"),
			"each reconcile that the plugin does not trigger restarts every host, because these settings come from a Secret: "+
				FormatTruncatedList(op.SecretSettings),
			"move them to a file that comes from a Secret")
	}
	if op.Suppression == SuppressionUnused {
		fs.addWarning(newReasonKey("restart-suppression"),
			"an earlier run left restart suppression set, so the next edit of a setting would restart no host",
			"run `heal "+installation.String()+"` to remove it")
	}
	if op.IsSpecRejected && !op.Suspended && operation != Restart {
		fs.addWarning(newReasonKey("spec-rejected"), "the operator rejected the spec: "+op.Error,
			"correct the spec first, unless this change does")
	}
	if op.Suspended && len(op.PendingEdits) > 0 && operation == Restart {
		fs.addWarning(newReasonKey("unapplied-edits"),
			"a restart does not apply the edits made under spec.suspend: "+strings.Join(op.PendingEdits, "; "),
			"run `rollout "+installation.String()+"` to apply them")
	}
}

// NewMissingSuppressionPermission warns that the operator will restart each host again when it is resumed.
func NewMissingSuppressionPermission(permission, namespace string) Finding {
	finding := NewMissingPermission(permission, namespace)
	finding.Severity = Warning
	finding.Message += ", so the resumed operator will restart every host again for the settings from a Secret"
	return finding
}
