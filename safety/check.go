package safety

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Severity ranks a Finding.
type Severity string

const (
	// Blocker prevents a rollout from starting.
	Blocker Severity = "blocker"
	// Hold blocks some hosts while the others are restarted.
	Hold Severity = "hold"
	// Delay is a transient Hold.
	Delay Severity = "delay"
	// Warning is a risk that blocks no host.
	Warning Severity = "warning"
)

// Finding is a condition that would block a rollout or put it at risk.
type Finding struct {
	Severity Severity `json:"severity"`
	Name     string   `json:"name"`
	Message  string   `json:"message"`
	Fix      string   `json:"fix,omitempty"`
	Hosts    []string `json:"hosts,omitempty"`
}

// Findings collects findings, and merges the hosts of those with the same name, severity and reason.
type Findings struct {
	list       []Finding
	indexByKey map[findingKey]int
}

type findingKey struct {
	name     string
	severity Severity
	reason   ReasonKey
}

func (fs *Findings) add(reason ReasonKey, f Finding) {
	key := findingKey{f.Name, f.Severity, reason}
	if i, ok := fs.indexByKey[key]; ok {
		fs.list[i].Hosts = append(fs.list[i].Hosts, f.Hosts...)
		return
	}
	if fs.indexByKey == nil {
		fs.indexByKey = make(map[findingKey]int)
	}
	fs.indexByKey[key] = len(fs.list)
	fs.list = append(fs.list, f)
}

// addWarning adds a Warning whose name is the code of reason.
func (fs *Findings) addWarning(reason ReasonKey, message, fix string, hosts ...string) {
	fs.add(reason, Finding{Severity: Warning, Name: reason.Code, Message: message, Fix: fix, Hosts: hosts})
}

// AddRuleResult adds a finding for r, unless r is Allowed.
func (fs *Findings) AddRuleResult(r RuleResult, hosts ...string) {
	f := Finding{Severity: Hold, Name: string(r.Rule), Message: r.Evidence, Fix: r.Fix, Hosts: hosts}
	switch {
	case r.Decision == Allowed:
		return
	case r.Waived:
		f.Severity, f.Message, f.Fix = Warning, "waived: "+r.Evidence, ""
	case r.Persistence == Permanent || r.Rule == KeeperDown && r.Decision == Denied:
		f.Severity = Blocker
	case r.Persistence == Transient:
		f.Severity = Delay
	}
	fs.add(cmp.Or(r.Reason, ReasonKey{Subject: r.Evidence}), f) // without a code, only identical results are merged
}

// Sorted returns the findings in descending order of severity, then by name.
func (fs *Findings) Sorted() []Finding { return SortFindings(fs.list) }

// SortFindings returns a copy of findings in descending order of severity, then by name.
func SortFindings(findings []Finding) []Finding {
	order := []Severity{Blocker, Hold, Delay, Warning}
	return slices.SortedStableFunc(slices.Values(findings), func(a, b Finding) int {
		return cmp.Or(slices.Index(order, a.Severity)-slices.Index(order, b.Severity), cmp.Compare(a.Name, b.Name))
	})
}

// CheckRestart returns the findings for a restart of every host.
func CheckRestart(installation *Installation, policy Policy) []Finding {
	var fs Findings
	fs.CheckInstallation(installation, Restart)
	for s, h := range installation.Hosts() {
		fs.CheckHost(DisruptionRequest{Policy: policy, Installation: installation, Shard: s, Host: h})
	}
	return fs.Sorted()
}

// Below these values, the kubelet is known to kill large servers during startup or shutdown.
const (
	minProbeFailureTimeout = 5 * time.Minute
	minGracePeriod         = time.Minute
)

// CheckHost adds the blocking rule results for r.Host, and warnings about its restart.
func (fs *Findings) CheckHost(r DisruptionRequest) {
	h := r.Host
	for _, result := range r.EvaluateRules() {
		fs.AddRuleResult(result, h.Name)
	}
	if h.StatefulSet == nil {
		return
	}
	fs.AddRuleResult(checkHooks(r), h.Name)
	probe, gracePeriod := h.StatefulSet.RestartProbe, h.StatefulSet.GracePeriod
	if h.IsReplica && probe.Name != "" && probe.FailureTimeout < minProbeFailureTimeout {
		fs.addWarning(newReasonKey("short-probe", probe.Name, probe.FailureTimeout.String()),
			fmt.Sprintf("the %s probe kills a server that needs over %s to load", probe.Name, probe.FailureTimeout),
			"give the pod template a startupProbe that outlasts the longest load", h.Name)
	}
	if h.IsReplica && gracePeriod < minGracePeriod {
		fs.addWarning(newReasonKey("short-grace", gracePeriod.String()),
			fmt.Sprintf("a drain or the operator gives a server only %s to shut down", gracePeriod),
			"set terminationGracePeriodSeconds to 120 or more in the pod template", h.Name)
	}
	isOnSameNode := func(other *Host) bool { return other.Pod != nil && other.Pod.Node == h.Pod.Node }
	sharesNode := func(g Group) bool { return g.HasOtherHost(h, isOnSameNode) }
	if h.Pod != nil && h.Pod.Node != "" && slices.ContainsFunc(r.Installation.Groups(h), sharesNode) {
		fs.addWarning(newReasonKey("shared-node"), "hosts of the same shard or ensemble share a node",
			"spread them with podDistribution or anti-affinity", h.Name)
	}
	fs.checkVolumeLookup(h)
	fs.checkExistingFaults(h)
	fs.checkListenerControl(h)
	fs.checkTables(r)
	fs.checkImage(r)
}

func (fs *Findings) checkTables(r DisruptionRequest) {
	h := r.Host
	if !h.ProbeSucceeded() {
		return
	}
	var localTables []string
	for _, t := range h.ProbeResult.Tables.All() {
		storesData := strings.HasSuffix(t.Engine, "MergeTree") || strings.HasSuffix(t.Engine, "Log")
		if storesData && !strings.HasPrefix(t.Engine, "Replicated") && !strings.HasPrefix(t.Engine, "Shared") {
			localTables = append(localTables, t.String())
		}
	}
	if len(localTables) > 0 && len(r.Shard.Hosts) > 1 {
		names := FormatTruncatedList(localTables)
		fs.addWarning(newReasonKey("not-replicated", names), "no peer can serve these tables during a restart: "+names,
			"make them Replicated, or expect them to be unavailable", h.Name)
	}
	for _, privilege := range h.ProbeResult.MissingGrants {
		fs.addWarning(newReasonKey("sql-grant"), "the SQL user cannot flush before a restart",
			"GRANT "+privilege+" ON *.* to it", h.Name)
	}
}

func (fs *Findings) checkImage(r DisruptionRequest) {
	image := GetServerImage(r.DesiredContainers)
	if image == "" || IsSameImage(image, r.Host.Image()) {
		return
	}
	release := parseVersion(GetImageTag(image))
	if release == nil {
		fs.addWarning(newReasonKey("unknown-version", image),
			image+" names no release, so downgrades and skew cannot be ruled out", "use a tag such as 25.8.4.13")
	} else if len(release) < 4 && !strings.Contains(image, "@") {
		fs.addWarning(newReasonKey("floating-tag", image),
			"the tag of "+image+" moves, so hosts may pull different builds", "name all four parts, or a digest")
	}
	from, to, ok := getVersionChange(r.Host, r.DesiredContainers)
	if !ok {
		return
	}
	if to.compare(from) < 0 && r.Operation == Undo {
		fs.addWarning(newReasonKey("going-back", from.String(), to.String()),
			fmt.Sprintf("%s may be unable to read what %s has written", to, from), "monitor the canary", r.Host.Name)
	}
	for _, change := range findBreakingChanges(r.Host, from, to) {
		fs.addWarning(newReasonKey("format-change", change.source), change.String(),
			"keep the old format until a downgrade is no longer needed")
	}
}

// CheckInstallation adds the findings that apply to the installation as a whole.
func (fs *Findings) CheckInstallation(installation *Installation, operation Operation) {
	if installation.Unsupported != "" {
		fs.add(ReasonKey{}, Finding{Severity: Blocker, Name: "unsupported", Message: installation.Unsupported})
		return
	}
	fs.checkTunnels(installation)
	if installation.Operator.RestartRequested && operation == Restart {
		fs.addWarning(newReasonKey("restart-set"), "spec.restart is set, so every reconcile restarts every host",
			"remove spec.restart")
	}
	fs.checkOperator(installation, operation)
	if installation.HealthSource == FromPodStatus {
		fs.addWarning(newReasonKey("probe-pod"),
			"only pod status is trusted: queries are not drained, and loading, lag and Raft are not checked",
			"drop --probe pod")
	}
	operatorVersion := parseVersion(installation.Operator.Version)
	for _, bug := range controllers[installation.Kind].bugs {
		if operatorVersion != nil && operatorVersion.compare(bug.introduced) >= 0 && operatorVersion.compare(bug.fixed) < 0 {
			fs.addWarning(newReasonKey("operator-version", bug.fixed.String()),
				"operator "+installation.Operator.Version+" "+bug.effect, "upgrade it to "+bug.fixed.String()+" or later")
		}
	}
	for _, keeper := range append([]*Installation{installation}, installation.Keepers...) {
		quorum := keeper.Quorum()
		if quorum.Status == Allowed && quorum.DisruptionsAllowed == 0 {
			fs.addWarning(newReasonKey("keeper-headroom", keeper.Namespace, keeper.String()),
				keeper.String()+" loses quorum if one more member goes down",
				"run "+keeper.FormatCommand("status %s", keeper.Ref)+", or grow it to three members")
		}
	}
}

// FormatTruncatedList joins up to four names. For a longer list it prints three and the count of the rest.
func FormatTruncatedList(names []string) string {
	const shownCount = 3
	if len(names) <= shownCount+1 {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shownCount], ", "), len(names)-shownCount)
}
