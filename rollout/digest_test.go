package rollout

import (
	"testing"
	"time"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety/safetytest"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func TestDigestCoversOnlyWhatIsApproved(t *testing.T) {
	getDigest := func(edit func(*safetytest.Builder, *PlanOptions)) string {
		b, options := safetytest.NewCHI(2, 2), PlanOptions{Kind: record.Restart, Settings: record.DefaultSettings()}
		edit(b, &options)
		plan, err := BuildPlan(b.Evaluate().Installation, options)
		assert.NoError(t, err)
		return DigestRollout(plan.Rollout)
	}
	type builder = *safetytest.Builder
	approved := getDigest(func(builder, *PlanOptions) {})
	for name, edit := range map[string]func(builder, *PlanOptions){
		"time":   func(b builder, _ *PlanOptions) { b.Advance(24 * time.Hour) },
		"health": func(b builder, _ *PlanOptions) { b.With("d", safetytest.EnterCrashLoop) },
		"number": func(_ builder, o *PlanOptions) { o.Number = 9 },
		"window": func(_ builder, o *PlanOptions) { o.Settings.Until, o.Settings.Reason = time.Now(), "CHG-1" },
	} {
		assert.Equal(t, "digest with another "+name, getDigest(edit), approved)
	}
	for name, edit := range map[string]func(builder, *PlanOptions){
		"UID":           func(b builder, _ *PlanOptions) { b.Installation.UID = "other" },
		"hosts":         func(_ builder, o *PlanOptions) { o.Selector.Hosts = []string{"a"} },
		"request":       func(_ builder, o *PlanOptions) { o.RequestDigest = "other" },
		"configuration": func(_ builder, o *PlanOptions) { o.ConfigurationHash = "other" },
		"waiver":        func(_ builder, o *PlanOptions) { o.Settings.Waivers = []safety.Waiver{{Rule: safety.Backup}} },
		"max-lag":       func(_ builder, o *PlanOptions) { o.Settings.MaxLag = time.Hour },
		"force-delete":  func(_ builder, o *PlanOptions) { o.Settings.ForceDelete = true },
	} {
		assert.Equal(t, "digest is unchanged by "+name, getDigest(edit) == approved, false)
	}
}

func TestExpectedPlansAcceptOnlyTheApprovedOnesOrTheirRemainder(t *testing.T) {
	const first, second, other = "1111111111111111", "2222222222222222", "3333333333333333"
	for name, c := range map[string]struct {
		plans      []PlanIdentity
		isAccepted bool
	}{
		"the same":           {[]PlanIdentity{{Digest: first}, {Digest: second}}, true},
		"one finished":       {[]PlanIdentity{{Digest: other, FinishedDigest: first}, {Digest: second}}, true},
		"one resumed":        {[]PlanIdentity{{Digest: second, IsResumed: true}}, true},
		"one differs":        {[]PlanIdentity{{Digest: first, IsResumed: true}, {Digest: other}}, false},
		"one is missing":     {[]PlanIdentity{{Digest: first}}, false},
		"one is additional":  {[]PlanIdentity{{Digest: first}, {Digest: second}, {Digest: other}}, false},
		"another is resumed": {[]PlanIdentity{{Digest: other, IsResumed: true}}, false},
	} {
		assert.Equal(t, name, CheckExpectedPlans(first+second, c.plans) == nil, c.isAccepted)
	}
}
