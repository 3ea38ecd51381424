package safety

import (
	"fmt"
	"slices"
	"strings"
)

// Decision is the outcome of a rule. The zero value does not allow the disruption.
type Decision int

// The decisions.
const (
	DecisionUnknown Decision = iota
	Denied
	Allowed
)

func (d Decision) String() string { return [...]string{"unknown", "refused", "allowed"}[d] }

// Persistence predicts whether a blocking result will clear without intervention.
type Persistence int

const (
	// Indeterminate means that it may clear.
	Indeterminate Persistence = iota
	// Transient means that a host is loading, catching up or within its minimum ready time.
	Transient
	// Permanent means that it requires intervention.
	Permanent
)

// ReasonKey identifies a condition independently of the wording of its message. Reports are deduplicated by it.
type ReasonKey struct {
	Code    string // a constant, such as "only-replica"
	Subject string // the host, table or value that distinguishes conditions with the same Code
}

func newReasonKey(code string, subjects ...string) ReasonKey {
	return ReasonKey{code, strings.Join(subjects, ",")}
}

// RuleResult is one rule's decision and the evidence for it.
type RuleResult struct {
	Rule        Rule
	Decision    Decision
	Persistence Persistence
	Reason      ReasonKey
	Evidence    string
	Fix         string
	Waived      bool
}

// IsPermitted reports whether the result is Allowed or waived.
func (r RuleResult) IsPermitted() bool { return r.Decision == Allowed || r.Waived }

func (r RuleResult) String() string { return string(r.Rule) + ": " + r.Evidence }

// RuleResults holds every rule's result for one DisruptionRequest. An empty list blocks the disruption.
type RuleResults []RuleResult

// FindBlockingResult returns the first of the most persistent results that are not permitted, if there is one.
func (results RuleResults) FindBlockingResult() (RuleResult, bool) {
	if len(results) == 0 {
		return RuleResult{Evidence: "no rule was evaluated"}, true
	}
	priority := [...]int{Transient: 1, Indeterminate: 2, Permanent: 3}
	var blocking RuleResult
	found := false
	for _, r := range results {
		if !r.IsPermitted() && (!found || priority[r.Persistence] > priority[blocking.Persistence]) {
			blocking, found = r, true
		}
	}
	return blocking, found
}

// Operation is the purpose of a disruption.
type Operation int

const (
	// Restart keeps the pod template.
	Restart Operation = iota
	// Upgrade applies DisruptionRequest.DesiredContainers while the operator is suspended.
	Upgrade
	// Undo is an Upgrade to the previous containers, which the user requested explicitly.
	Undo
)

// DisruptionRequest is the input of the rules: a request to stop Host at Installation.Now.
type DisruptionRequest struct {
	Policy            Policy
	Installation      *Installation
	Shard             *Shard
	Host              *Host
	Operation         Operation
	DesiredContainers []Container
	// DesiredVersion is what the new server binary reports. It is empty until an image pre-pull has run it.
	DesiredVersion string
	// InFlight holds the names of the hosts that are already scheduled. They count as unavailable in any health state.
	InFlight map[string]bool
}

// EvaluateRules evaluates every rule, so that all blocking results can be reported together.
func (r DisruptionRequest) EvaluateRules() RuleResults {
	return r.appendResults(make(RuleResults, 0, len(rules)), true)
}

func (r *DisruptionRequest) appendResults(results RuleResults, includeAllowed bool) RuleResults {
	for _, rule := range rules {
		result := rule.check(r)
		if result.Decision != Allowed || includeAllowed {
			result.Rule = rule.name
			result.Waived = result.Decision != Allowed && r.Policy.WaivesHost(rule.name, r.Host.Name)
			results = append(results, result)
		}
	}
	return results
}

// EvaluateRule returns the result of the named rule.
func (r DisruptionRequest) EvaluateRule(name Rule) RuleResult {
	results := r.EvaluateRules()
	return results[slices.IndexFunc(results, func(result RuleResult) bool { return result.Rule == name })]
}

func (r *DisruptionRequest) isHostDown() bool { return r.Policy.IsDown(r.Host, r.Installation.Now) }

// isMemberDown is isHostDown for the rules that protect the ensemble. A replica that is down can still be a voter.
func (r *DisruptionRequest) isMemberDown() bool { return r.isHostDown() && !r.Host.Health.Voting }

var allowedResult = RuleResult{Decision: Allowed}

func newDenied(format string, args ...any) RuleResult {
	return RuleResult{Decision: Denied, Evidence: fmt.Sprintf(format, args...)}
}

func newUnknown(format string, args ...any) RuleResult {
	return RuleResult{Decision: DecisionUnknown, Evidence: fmt.Sprintf(format, args...)}
}

// newDeniedByHost is the result of a rule that the health state of h blocks.
func newDeniedByHost(h *Host) RuleResult {
	return newDenied("%s", describeHost(h)).withReason("host-state", h.Name)
}

// newUnknownHost is the result of a rule that depends on h, which could not be probed.
func newUnknownHost(h *Host) RuleResult {
	r := newUnknown("%s", describeHost(h)).withReason("host-state", h.Name)
	if h.Health.Permanent {
		return r.asPermanent("pass --sql-user and --sql-secret, or grant the permission that it names")
	}
	if h.Node.Unreachable {
		return r.withFix(formatNodeFix(h.Pod.Node))
	}
	if h.ProbeResult != nil && h.ProbeResult.LoadError != "" {
		return r.withFix("read the error with `logs " + h.Name + "`, then correct or detach the table that failed to load")
	}
	return r.withFix("run `describe " + h.Name + "`, or try --connect direct")
}

func (r RuleResult) withReason(code string, subjects ...string) RuleResult {
	r.Reason = newReasonKey(code, subjects...)
	return r
}

func (r RuleResult) withFix(fix string) RuleResult {
	r.Fix = fix
	return r
}

func (r RuleResult) asPermanent(fix string) RuleResult {
	r.Persistence = Permanent
	return r.withFix(fix)
}

func (r RuleResult) asTransientIf(transient bool) RuleResult {
	if transient {
		r.Persistence = Transient
	}
	return r
}
