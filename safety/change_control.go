package safety

import "fmt"

// MaintenanceWindow is the rule of --until. It cannot be waived.
const MaintenanceWindow Rule = "window"

const publishedFilesName = "published-configuration"

// NewWindowTooShort blocks a host that is not expected to finish by --until.
func NewWindowTooShort() RuleResult {
	return newDenied("it is not expected to finish by --until").withRule(MaintenanceWindow).
		asPermanent("resume in the next window")
}

// NewPublishedFilesWarning says that restarting hosts gives them the configuration files of a stopped change.
func NewPublishedFilesWarning(rolloutNumber int, hosts []string) Finding {
	return Finding{
		Severity: Warning, Name: publishedFilesName, Hosts: hosts,
		Message: fmt.Sprintf("it keeps its pod template, but reads the configuration files that rollout %d has published",
			rolloutNumber),
	}
}

// NewUnprovenFilesBlocker prevents stopping healthy hosts that would start on files that no host has started on.
// Only the change's own canary restores the previous files if they are invalid.
func NewUnprovenFilesBlocker(rolloutNumber int, hosts []string) Finding {
	return Finding{
		Severity: Blocker, Name: publishedFilesName, Hosts: hosts,
		Message: fmt.Sprintf("it would read the configuration files of rollout %d, on which no host is verified",
			rolloutNumber),
		Fix: "run `rollout resume --pause-after-canary` or `rollout undo` first",
	}
}

// NewHostInChangeBlocker prevents a restart of hosts whose next pod may not have the template that they run.
func NewHostInChangeBlocker(rolloutNumber int, hosts []string) Finding {
	return Finding{
		Severity: Blocker, Name: string(Unfinished), Hosts: hosts,
		Message: fmt.Sprintf("rollout %d has yet to finish it, so a restart could change its template", rolloutNumber),
		Fix:     "run `rollout resume` or `rollout abort` first",
	}
}
