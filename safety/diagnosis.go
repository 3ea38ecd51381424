package safety

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// recentRestartAge is how long a restart by the kubelet is reported for a host that has recovered from it.
const recentRestartAge = time.Hour

// Advice is the cause of one fault of a host, and a command or an edit that fixes it.
type Advice struct {
	Cause string `json:"cause"`
	Fix   string `json:"fix"`
}

// Evidence is what is known about a host in addition to the snapshot. The zero value is valid.
type Evidence struct {
	ExitErrors     []string // the last errors in the log of the container that exited, oldest first
	KillMessage    string   // the Event with which the kubelet killed a container of the current pod
	FetchesStopped bool
}

// DiagnoseHost returns the advice for the state of h, and for a recent restart. It is empty if there is neither.
func (installation *Installation) DiagnoseHost(h *Host, evidence Evidence) []Advice {
	var advice []Advice
	if fix := installation.findFix(h, evidence); fix.Fix != "" {
		fix.Cause = cmp.Or(fix.Cause, h.Health.Reason)
		advice = append(advice, fix)
	}
	if h.HasRestartedRecently(installation.Now) && !h.Health.KilledByKubeletProbe {
		restart := installation.diagnoseExit(h, evidence)
		restart.Cause = "the kubelet restarted it: " + restart.Cause
		advice = append(advice, restart)
	}
	return advice
}

// HasRestartedRecently reports whether the kubelet started the running server, after an exit, within the last hour.
func (h *Host) HasRestartedRecently(now time.Time) bool {
	return h.Pod != nil && h.Pod.ServerContainer.Running && h.Pod.ServerContainer.LastExit != nil &&
		now.Sub(h.ContainerStartTime()) < recentRestartAge
}

func (exit *ContainerExit) String() string {
	return fmt.Sprintf("exit code %d (%s)", exit.Code, exit.Reason)
}

// findFix returns the advice for the health state of h. An empty Cause stands for Health.Reason.
func (installation *Installation) findFix(h *Host, evidence Evidence) Advice {
	ref, state := installation.Ref, h.Health.State
	switch {
	case state == Stopped:
		return Advice{Fix: "remove " + installation.StoppedBy + " with " + ref.formatEditCommand()}
	case installation.Unreadable != "":
		return Advice{Fix: "have the role kubectl-clickhouse-on-call bound to you in namespace " + ref.Namespace}
	case h.StatefulSet == nil:
		return Advice{Fix: installation.getRecreateFix()}
	case h.Pod == nil && h.StatefulSet.Replicas == 0:
		return Advice{Fix: "run " + ref.FormatCommand("heal %s", ref)}
	case h.Pod == nil:
		return Advice{Fix: "read why no pod is created with " + ref.formatKubectlCommand("describe statefulset %s", h.Name)}
	case state != Healthy && h.Node.Unreachable:
		return Advice{"its node " + h.Pod.Node + " is not ready", formatNodeFix(h.Pod.Node)}
	case h.Pod.ImagePullFailed && state == Stuck:
		return Advice{Fix: "correct the pull secret, or the image with " + ref.FormatCommand("rollout %s --image IMAGE", ref)}
	case state == Stuck, state == Terminating, state == Sick && h.Pod.ServerContainer.Ready && !h.Pod.Ready:
		return Advice{Fix: "read the pod's conditions with " + ref.formatKubectlCommand("describe pod %s", h.Pod.Name)}
	case h.Health.KilledByKubeletProbe:
		return Advice{Fix: "add a startupProbe that outlasts the load to the pod template with " + ref.formatEditCommand()}
	case !h.Pod.ServerContainer.Running && h.Pod.ServerContainer.LastExit != nil:
		return installation.diagnoseExit(h, evidence)
	case h.ProbeSucceeded() && state != Starting:
		return installation.diagnoseRespondingHost(h, evidence)
	}
	return installation.diagnoseUnprobedHost(h)
}

func formatNodeFix(node string) string {
	return fmt.Sprintf("start the node, or once it is off run `kubectl taint node %s "+
		"node.kubernetes.io/out-of-service=nodeshutdown:NoExecute`", node)
}

// configurationFilePattern matches a file that the operator generates from spec.configuration.
var configurationFilePattern = regexp.MustCompile(
	`/etc/clickhouse-(?:server|keeper)/((?:config|conf|users|keeper_config)\.d/[\w.-]*\w)`)

// diagnoseExit explains the last exit of the server container.
func (installation *Installation) diagnoseExit(h *Host, evidence Evidence) Advice {
	ref, exit := installation.Ref, h.Pod.ServerContainer.LastExit
	readLog := ref.FormatCommand("logs %s --tail 100", h.Name)
	if h.Pod.ServerContainer.Running {
		readLog = ref.FormatCommand("logs %s --previous --tail 100", h.Name)
	}
	wasSignaled := exit.Code == 0 || exit.Code == exitTerminated || exit.Code == exitKilled
	switch {
	case exit.Reason == "OOMKilled":
		return Advice{
			"it exceeded its memory limit, " + exit.String(),
			"raise resources.limits.memory, or lower max_server_memory_usage, with " + ref.formatEditCommand(),
		}
	case wasSignaled && evidence.KillMessage != "":
		return Advice{
			evidence.KillMessage + "; " + exit.String(),
			"read what stalled it with " + readLog + "; if it was only slow, raise the probe's failureThreshold with " +
				ref.formatEditCommand(),
		}
	case wasSignaled || len(evidence.ExitErrors) == 0:
		return Advice{"the server ended with " + exit.String(), "read its last lines with " + readLog}
	}
	logError := SelectExitError(evidence.ExitErrors)
	advice := Advice{exit.String() + " after: " + logError, "read its last lines with " + readLog}
	if match := configurationFilePattern.FindStringSubmatch(logError); match != nil {
		source := match[1] + " in spec.configuration.files"
		if strings.Contains(match[1], "/chop-generated-") {
			source = "the part of spec.configuration that generates " + match[1]
		}
		advice.Fix = "correct " + source + " with " + ref.formatEditCommand()
	}
	return advice
}

// SelectExitError returns the last of lines that names an exception or a signal, because a server logs other errors
// while it shuts down. It falls back to the last line, and returns "" if there is none.
func SelectExitError(lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	for _, line := range slices.Backward(lines) {
		if strings.Contains(line, "Exception") || strings.Contains(line, "Received signal") {
			return line
		}
	}
	return lines[len(lines)-1]
}

// diagnoseUnprobedHost covers a host that is loading, or whose probe failed or was not sent.
func (installation *Installation) diagnoseUnprobedHost(h *Host) Advice {
	ref, result := installation.Ref, h.ProbeResult
	followLog := ref.FormatCommand("logs %s --follow --tail 20", h.Name)
	switch {
	case h.Health.State == Healthy:
		return Advice{}
	case result == nil || result.Failure == ProbeSucceeded:
		return Advice{Fix: "wait for it, and follow its log with " + followLog}
	case result.Failure == AccessDenied:
		return Advice{Fix: "pass --sql-user and --sql-secret, or grant what the cause names"}
	case result.Failure == TransportError:
		return Advice{Fix: "read its log with " + followLog + ", or try --connect direct from inside the cluster"}
	case h.IsMember:
		return Advice{Fix: "restart it with " + ref.FormatCommand("rollout restart %s --host %s", ref, h.Name)}
	case h.History.WasReady:
		return Advice{
			"the server was Ready, and does not respond: " + result.Error,
			"if " + followLog + " shows no load in progress, it is hung: run " + ref.formatForcedRestart(h.Name),
		}
	}
	return Advice{Fix: "wait for it, and follow the load with " + followLog}
}

func (r Ref) formatForcedRestart(hostName string) string {
	return r.FormatCommand("rollout restart %s --host %s --waive starting --waive peer-behind", r, hostName)
}

// diagnoseRespondingHost covers the faults that the server itself reports.
func (installation *Installation) diagnoseRespondingHost(h *Host, evidence Evidence) Advice {
	ref, statuses := installation.Ref, h.ReplicaStatuses()
	formatSQL := func(flags, query string) string { return ref.FormatCommand("sql %s %s '%s'", h.Name, flags, query) }
	switch {
	case h.hasFullDisk():
		return Advice{Fix: "raise the storage request of its volume claim template with " + ref.formatEditCommand()}
	case slices.ContainsFunc(statuses, ReplicaStatus.isReadOnly):
		return installation.diagnoseReadOnlyHost(h)
	case evidence.FetchesStopped:
		return Advice{
			"its fetches were stopped with SYSTEM STOP FETCHES, so it receives no parts from its peers",
			"run " + formatSQL("--write -q", "SYSTEM START FETCHES"),
		}
	case h.Health.State == Healthy:
		return Advice{}
	case h.Health.MissingTables:
		return Advice{Fix: "create the table on it, with the statement that its peer has in " + ref.FormatCommand(
			`sql %s -q "SELECT name, create_table_query FROM system.tables WHERE engine LIKE 'Replicated%%'"`, ref)}
	case h.Health.Table != "":
		return Advice{Fix: "read why its queue waits with " + formatSQL("-q",
			"SELECT table, type, num_tries, postpone_reason, last_exception FROM system.replication_queue LIMIT 20")}
	case h.ServiceMissing:
		return Advice{Fix: "run " + ref.FormatCommand("heal %s", ref)}
	case !h.Pod.InServices && !h.Pod.ExcludedByPlugin && h.Pod.Ready && h.ProbeResult.LoadError == "":
		return Advice{Fix: "unless the operator or a person is working on it, set its ready label to yes with " +
			ref.formatKubectlCommand("edit pod %s", h.Pod.Name)}
	}
	return Advice{Fix: "read its log with " + ref.FormatCommand("logs %s --tail 100", h.Name) +
		", then restart it with " + ref.FormatCommand("rollout restart %s --host %s", ref, h.Name)}
}

func (installation *Installation) diagnoseReadOnlyHost(h *Host) Advice {
	ref := installation.Ref
	for _, keeper := range installation.listKeepers() {
		if keeper.Quorum().Status == Denied {
			return Advice{installation.describeKeeperOutage(), keeper.formatQuorumFix()}
		}
	}
	shard, _ := installation.FindHost(h.Name)
	if len(installation.listKeepers()) == 0 && areAllSessionsExpired(shard.Hosts) {
		return Advice{
			"every replica of its shard has lost its session with " + installation.describeZooKeeper() +
				", so replicated tables are read-only",
			installation.formatZooKeeperFix(),
		}
	}
	return Advice{Fix: "read why with " + ref.FormatCommand("logs %s --tail 100", h.Name) +
		"; if Keeper still has the table's metadata, run " + ref.FormatCommand("rollout restart %s --host %s", ref, h.Name)}
}

// formatQuorumFix names the first member that does not vote.
func (installation *Installation) formatQuorumFix() string {
	for _, member := range installation.Ensemble().Hosts {
		if !member.Health.Voting {
			return installation.FormatDescribeFix(member.Name)
		}
	}
	return "run " + installation.FormatCommand("status %s -o wide", installation.Ref)
}

func (status ReplicaStatus) isReadOnly() bool { return status.ReadOnly || status.SessionExpired }

// DescribeState returns why the table is listed.
func (status ReplicaStatus) DescribeState() string {
	switch {
	case status.SessionExpired:
		return "read-only, session expired"
	case status.ReadOnly:
		return "read-only"
	case status.Uninitialized:
		return "queue not initialized"
	}
	return fmt.Sprintf("%s behind, %d queued", status.Lag, status.QueueSize)
}
