package rollout

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// digestPattern matches one plan's digest.
var digestPattern = regexp.MustCompile(`[0-9a-f]{16}`)

func computeDigest(parts ...any) string {
	data, _ := json.Marshal(parts) // every part is plain data
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8])
}

// digestScope covers the installation, the change and the hosts of a new rollout. It takes the change as the present
// spec and the edit to be sent, and not as their result: that needs a dry run, which a read-only role may not make.
func digestScope(installation *safety.Installation, rollout *record.Rollout, options *PlanOptions) string {
	var hosts []string
	for _, entry := range rollout.Hosts {
		hosts = append(hosts, entry.Name+" "+entry.PreviousTemplateHash)
	}
	slices.Sort(hosts)
	drainedNodes := slices.Sorted(slices.Values(rollout.DrainedNodes))
	return computeDigest(installation.UID, rollout.Kind, hosts, drainedNodes, options.RequestDigest)
}

// DigestRollout returns the digest of what a person approves. Health, time and progress do not affect it, so a resume
// has the digest of its start unless it changes a setting.
func DigestRollout(rollout *record.Rollout) string {
	waivers := slices.Sorted(slices.Values(rollout.WaiverFlags()))
	return computeDigest(
		rollout.ScopeDigest, rollout.ConfigurationHash, waivers, rollout.CheckFlags(), rollout.Settings.CheckSQL)
}

// PlanIdentity is what --expect-plan compares for one installation.
type PlanIdentity struct {
	Ref       safety.Ref
	Digest    string
	IsResumed bool
	// FinishedDigest is that of the rollout that has left nothing to do, if there is one.
	FinishedDigest string
}

// IdentifyPlan takes a nil plan if there is nothing to do.
func (s *Session) IdentifyPlan(plan *Plan) PlanIdentity {
	if plan != nil {
		return PlanIdentity{Ref: s.Ref, Digest: DigestRollout(plan.Rollout), IsResumed: plan.Resumed}
	}
	identity := PlanIdentity{Ref: s.Ref, Digest: computeDigest(s.store.UID)}
	last, installation := s.Record.Current, s.Observer.Installation(s.Ref)
	if last == nil || last.State != record.Done || installation == nil {
		return identity
	}
	if last.Kind == record.Restart || last.SpecChange.SpecHash == installation.Operator.SpecHash {
		identity.FinishedDigest = DigestRollout(last)
	}
	return identity
}

// IdentifyPlans returns the identity of each entry's plan.
func (q *Sequence) IdentifyPlans() []PlanIdentity {
	plans := make([]PlanIdentity, len(q.Entries))
	for i, entry := range q.Entries {
		plans[i] = entry.Session.IdentifyPlan(entry.Plan)
		if entry.Finished != nil {
			plans[i].FinishedDigest = DigestRollout(entry.Finished)
		}
	}
	return plans
}

// JoinDigests returns the digest of several plans, which is their digests in a row. One plan of them can then be
// recognized after the others have finished.
func JoinDigests(plans []PlanIdentity) string {
	if len(plans) == 0 { // a drain of nodes that have no host
		return computeDigest()
	}
	var joined strings.Builder
	for _, plan := range plans {
		joined.WriteString(plan.Digest)
	}
	return joined.String()
}

// ParseDigest normalizes the digest of one or more plans.
func ParseDigest(text string) (string, error) {
	digest := strings.Join(strings.Fields(strings.ToLower(text)), "")
	if digest == "" || digestPattern.ReplaceAllString(digest, "") != "" {
		return "", errors.New("expected the digest that --dry-run prints: 16 hexadecimal digits for each installation")
	}
	return digest, nil
}

// CheckExpectedPlans returns a RefusedError unless plans are those of the digest expected, or what a run of those has
// left. It accepts any plans if expected is empty.
func CheckExpectedPlans(expected string, plans []PlanIdentity) error {
	if expected == "" || expected == JoinDigests(plans) {
		return nil
	}
	approved, hasStarted := digestPattern.FindAllString(expected, -1), false
	for _, plan := range plans {
		isFinished := slices.Contains(approved, plan.FinishedDigest)
		if !isFinished && !slices.Contains(approved, plan.Digest) {
			return newRefusedError("the plan for %s has the digest %s, and --expect-plan is %s: the installation, "+
				"the change, the hosts or a setting differs from what was approved", plan.Ref, plan.Digest, expected)
		}
		hasStarted = hasStarted || isFinished || plan.IsResumed
	}
	if len(plans) < len(approved) && !hasStarted {
		return newRefusedError("--expect-plan covers %d installations, and this command covers %d, with the digest %s",
			len(approved), len(plans), JoinDigests(plans))
	}
	return nil
}
