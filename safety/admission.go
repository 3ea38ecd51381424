package safety

// AdmissionScope is the scope of a cannot-return waiver that ignores only the dry run of the next pod.
const AdmissionScope = "admission"

// Admission is the result of creating a host's next pod as a server dry run.
type Admission struct {
	Outcome AdmissionOutcome
	Message string // the API server's error
}

// AdmissionOutcome classifies the response to a dry run.
type AdmissionOutcome int

const (
	// AdmissionFailed means that there was no decision, as when a webhook does not respond.
	AdmissionFailed AdmissionOutcome = iota
	// AdmissionRejected means that the StatefulSet controller could not create the pod either.
	AdmissionRejected
	// DryRunUnavailable means that the caller may not create pods, or that a webhook does not support dry runs.
	DryRunUnavailable
	// Admitted means that the pod can be created once the current one is gone.
	Admitted
)

// checkAdmission prevents a restart after which the StatefulSet controller could not create the pod.
func checkAdmission(r *DisruptionRequest) RuleResult {
	return r.Policy.evaluateAdmission(r.Host.Admission)
}

func (p Policy) evaluateAdmission(admission *Admission) RuleResult {
	if admission == nil || p.WaivesScope(CannotReturn, AdmissionScope) {
		return allowedResult
	}
	switch admission.Outcome {
	case AdmissionRejected:
		return newDenied("admission would reject its next pod: %s", admission.Message).
			withReason("admission-rejected", admission.Message).
			asPermanent("correct the pod template, the policy or the quota; if the policy applies only to your user, " +
				"pass --waive " + Waiver{CannotReturn, AdmissionScope}.String())
	case AdmissionFailed:
		return newUnknown("the dry run of its next pod failed: %s", admission.Message).
			withReason("admission-failed", admission.Message).withFix("check the API server and its admission webhooks")
	default:
		return allowedResult
	}
}

// CheckAdmission adds the finding for the result of a dry run that applies to the named host.
func (fs *Findings) CheckAdmission(policy Policy, hostName string, admission Admission) {
	if admission.Outcome == DryRunUnavailable {
		fs.addWarning(newReasonKey("admission-unchecked"),
			"a dry run of the next pod is not possible, so admission may reject it after the delete: "+admission.Message,
			"grant create on pods, and use only webhooks that support dry runs")
		return
	}
	result := policy.evaluateAdmission(&admission).withRule(CannotReturn)
	result.Waived = policy.WaivesHost(CannotReturn, hostName)
	fs.AddRuleResult(result, hostName)
}
