package plugin

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
)

const reasonUsage = "Record this `text` in the history, such as a ticket number"

// addChangeControlFlags adds the flags for approvals, maintenance windows and the audit log.
func (f *settingFlags) addChangeControlFlags(flags *pflag.FlagSet) {
	flags.Func("expect-plan", "Refuse unless the plan has this `digest`, as printed by --dry-run",
		f.parseSetting(rollout.ParseDigest, func(s *record.Settings) *string { return &s.ExpectedPlan }))
	parseEnd := func(text string) (time.Time, error) { return parseWindowEnd(text, time.Now()) }
	flags.Func("until",
		"Start no host that is not expected to finish by this `time`: RFC 3339, a local HH:MM, or a duration from now",
		f.parseSetting(parseEnd, func(s *record.Settings) *time.Time { return &s.Until }))
	flags.Func("reason", reasonUsage, f.parseSetting(parseReason, func(s *record.Settings) *string { return &s.Reason }))
}

// checkDigest prints the digest of a dry run's plans, and compares it with --expect-plan.
func (o *rolloutOptions) checkDigest(plans []rollout.PlanIdentity) error {
	if o.request.DryRun && o.output.printer == nil {
		printLine(o.Out, "Digest: %s", rollout.JoinDigests(plans))
	}
	var settings record.Settings
	o.settings.applyTo(&settings)
	return rollout.CheckExpectedPlans(settings.ExpectedPlan, plans)
}

func parseReason(text string) (string, error) {
	reason, err := parseText(strings.ToValidUTF8(text, "\ufffd"))
	if len(reason) > record.MaxReasonBytes {
		return "", fmt.Errorf("it has %d bytes, and the limit is %d", len(reason), record.MaxReasonBytes)
	}
	return reason, err
}

// maxClockTimeLead bounds how far ahead HH:MM can be. Without it, a job that starts just after the end of its window
// would get the same time on the next day.
const maxClockTimeLead = 12 * time.Hour

// parseWindowEnd reads --until. HH:MM is the nearest such time in now's zone, so it can be in the past.
func parseWindowEnd(text string, now time.Time) (time.Time, error) {
	text = strings.ToUpper(strings.TrimSpace(text))
	if duration, err := parsePositiveDuration(text); err == nil {
		return now.Add(duration), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if end, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), now.Location()); err == nil {
			return end, nil
		}
	}
	clock, err := time.Parse("15:04", text)
	if err != nil {
		return time.Time{}, errors.New("expected a time such as 2027-01-02T06:00:00Z or 06:00, or a duration such as 2h")
	}
	end := time.Date(now.Year(), now.Month(), now.Day()+1, clock.Hour(), clock.Minute(), 0, 0, now.Location())
	for end.Sub(now) > maxClockTimeLead {
		end = end.AddDate(0, 0, -1)
	}
	return end, nil
}

// describeEstimate returns the plan's line about its duration.
func describeEstimate(plan *rollout.Plan) string {
	until := plan.Rollout.Settings.Until
	switch {
	case !plan.HasEstimate && !until.IsZero():
		return "Estimate: none, because no earlier restart is recorded. The first host may end after --until."
	case !plan.HasEstimate:
		return "Estimate: none, because no earlier restart is recorded."
	}
	line := "Estimate: " + plan.Estimate.Round(time.Second).String() + ", from earlier rollouts."
	if !until.IsZero() && time.Now().Add(plan.Estimate).After(until) {
		line += " That is past --until, so expect to resume in another window."
	}
	return line
}
