package safety

import (
	"fmt"
	"slices"
)

// SummarizeViewerPermissions replaces the missing permissions of a user who may not modify pods at all with one
// warning. Such a user is not about to start a rollout, and the blockers would hide the installation's own findings.
func SummarizeViewerPermissions(missing []Finding, namespace string) []Finding {
	for _, permission := range []string{"patch pods", "delete pods"} {
		message := NewMissingPermission(permission, namespace).Message
		if !slices.ContainsFunc(missing, func(f Finding) bool { return f.Message == message }) {
			return missing
		}
	}
	return []Finding{{
		Severity: Warning, Name: "rbac", Message: "your role is read-only, so you may not run a rollout yourself",
		Fix: "have the kubectl-clickhouse-roll role bound to you",
	}}
}

// NewStorageRejected blocks a rollout whose Lease or ConfigMap the API server would not admit.
func NewStorageRejected(cause string) Finding {
	return Finding{
		Severity: Blocker, Name: "record", Message: "the lock or the record cannot be created: " + cause,
		Fix: "allow one more Lease and ConfigMap in the ResourceQuota or the admission policy",
	}
}

// NewStorageUnchecked warns that the dry run for resource was neither accepted nor rejected.
func NewStorageUnchecked(resource, cause string) Finding {
	return Finding{
		Severity: Warning, Name: "record", Message: fmt.Sprintf("the dry run of create %s failed: %s", resource, cause),
		Fix: "check the API server and its admission webhooks",
	}
}

// NewRecordUnreadable blocks a rollout whose record is corrupt, has a newer format, or may not be read.
func NewRecordUnreadable(cause string) Finding {
	return Finding{Severity: Blocker, Name: "record", Message: cause, Fix: "make the record readable, or delete it"}
}

// NewUnfinishedRollout blocks a restart while a different rollout is unfinished.
func NewUnfinishedRollout(kind string, number int) Finding {
	return Finding{
		Severity: Blocker, Name: string(Unfinished), Message: fmt.Sprintf("%s %d is unfinished", kind, number),
		Fix: "run `rollout resume` or `rollout abort` first",
	}
}

// checkTunnels prevents starting a rollout that could never probe a host.
func (fs *Findings) checkTunnels(installation *Installation) {
	cause := ""
	for _, h := range installation.Hosts() {
		if h.ProbeResult == nil {
			continue
		}
		if !h.ProbeResult.TunnelRejected {
			return
		}
		cause = h.ProbeResult.Error
	}
	if cause != "" {
		fs.add(ReasonKey{}, Finding{
			Severity: Blocker, Name: "connect", Message: "no host can be probed: " + cause,
			Fix: "allow port-forward over WebSocket to the kubelets, or pass --connect direct",
		})
	}
}

// getRecreateFix returns the fix for a host that has no StatefulSet, which only the operator creates.
func (installation *Installation) getRecreateFix() string {
	operator := installation.Operator
	if !operator.Suspended && (operator.Status == "" || operator.IsReconciling(installation.Now)) {
		return "the operator is still creating hosts; run " + installation.FormatCommand("wait %s", installation.Ref)
	}
	if operator.Suspended {
		return "a suspended operator creates no StatefulSet: if the host is new, remove it from the spec until the " +
			"rollout is done; otherwise remove spec.suspend, and the operator restarts the outdated hosts itself"
	}
	return "run " + installation.FormatCommand("heal %s", installation.Ref)
}
