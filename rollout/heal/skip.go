package heal

import (
	"slices"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// The causes that come from the healer's own state. Package safety names all others.
const (
	silencedCause = "silenced"
	gaveUpCause   = "gave-up"
	lockedCause   = "locked"
	errorCause    = "error"
)

// listCauses returns every value of SkippedRepair.Cause.
func listCauses() []string {
	causes := []string{silencedCause, gaveUpCause, lockedCause, errorCause}
	for _, name := range safety.ListRepairBlockers() {
		causes = append(causes, string(name))
	}
	return causes
}

// SkippedRepair is the reason why a fault is not repaired.
type SkippedRepair struct {
	Cause    string // a stable name, used as a metric label
	Subject  string // a host, node, shard, table or container; empty if the cause applies to the whole installation
	Evidence string // ends with the fix, if one is known
	Hosts    []string

	// IsRecent is set while the fault is younger than --not-ready-for on every host, and may still clear by itself.
	IsRecent bool
	// NeedsIntervention is set for a sustained fault that only a person can repair, unless its hosts are silenced.
	NeedsIntervention bool
}

func newSkippedRepair(result safety.RuleResult) SkippedRepair {
	skipped := SkippedRepair{Cause: string(result.Rule), Subject: result.Reason.Subject, Evidence: result.Evidence}
	if result.Fix != "" {
		skipped.Evidence += "; " + result.Fix
	}
	isTemporary := result.Persistence == safety.Transient ||
		slices.Contains([]safety.Rule{safety.OperatorBusy, safety.StartingRule, safety.Backup}, result.Rule)
	skipped.NeedsIntervention = !isTemporary
	return skipped
}

// describe returns the evidence, preceded by the affected hosts.
func (s SkippedRepair) describe() string {
	if len(s.Hosts) == 0 {
		return s.Evidence
	}
	return safety.FormatTruncatedList(s.Hosts) + ": " + s.Evidence
}

// skipRepair adds skipped for host, which is empty for the installation. One entry holds all hosts that have the same
// cause and subject.
func (d *diagnosisBuilder) skipRepair(skipped SkippedRepair, host string) {
	_, isSilenced := d.record.Healing.FindSilence(host, d.installation.Now)
	skipped.NeedsIntervention = skipped.NeedsIntervention && !skipped.IsRecent && !isSilenced
	i := slices.IndexFunc(d.SkippedRepairs, func(other SkippedRepair) bool {
		return other.Cause == skipped.Cause && other.Subject == skipped.Subject
	})
	if i < 0 {
		i = len(d.SkippedRepairs)
		d.SkippedRepairs = append(d.SkippedRepairs, skipped)
	}
	merged := &d.SkippedRepairs[i]
	merged.IsRecent = merged.IsRecent && skipped.IsRecent
	merged.NeedsIntervention = merged.NeedsIntervention || skipped.NeedsIntervention
	if host != "" && !slices.Contains(merged.Hosts, host) {
		merged.Hosts = append(merged.Hosts, host)
	}
}
