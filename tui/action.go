package tui

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	tea "charm.land/bubbletea/v2"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/heal"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/tui/text"
)

// action is a restart, repair, pause or resume that the user requested. Like a command, it plans, prompts for
// confirmation and executes. Canceling its context has the effect of Ctrl-C on that command.
type action struct {
	opts         Options
	ref          safety.Ref
	title        string
	send         func(tea.Msg)
	cancel       context.CancelFunc
	confirmation chan struct{} // closed when the user confirms
	done         chan struct{}
	err          error // set before done is closed
	status       atomic.Pointer[string]

	// Only the model's goroutine accesses these fields.
	plan, prompt     string
	confirmed, ended bool
}

// showPlan displays plan without a confirmation prompt.
func (a *action) showPlan(plan string) { a.send(planMsg{a, plan, ""}) }

// confirmPlan displays plan with a prompt that starts with summary, and returns nil once the user confirms.
func (a *action) confirmPlan(ctx context.Context, plan, summary string) error {
	prompt := fmt.Sprintf("%s in namespace %s, context %q? [y/N]", summary, a.ref.Namespace, a.opts.Context)
	a.send(planMsg{a, plan, prompt})
	select {
	case <-a.confirmation:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// reportStatus sets the status line. It never blocks, so that a stalled terminal cannot delay a rollout.
func (a *action) reportStatus(format string, args ...any) {
	a.status.Store(new(fmt.Sprintf(format, args...)))
	go a.send(redrawMsg{})
}

func (a *action) getStatus() string { return *cmp.Or(a.status.Load(), new("")) }

// withSession calls work with a session that has its own observer, as a command does: a plan changes the
// observer's policy, and needs every client of a Keeper in scope.
func (a *action) withSession(ctx context.Context, work func(*rollout.Session) error) error {
	opts := a.opts.Observe
	opts.Namespace, opts.Target = a.ref.Namespace, a.ref
	if opts.HealthSource == safety.FromProbes {
		opts.HealthSource = safety.FromProbesOnDemand // as for the healer; a plan overrides it
	}
	observer, err := observe.Start(ctx, a.opts.Client, opts)
	if err != nil {
		return err
	}
	defer observer.Close()
	session, err := rollout.OpenSession(ctx, a.opts.Client, observer, a.ref, func(e rollout.Event) {
		if e.Host != "" && !strings.HasSuffix(a.title, e.Host) {
			e.Message = e.Host + ": " + e.Message
		}
		a.reportStatus("%s", e.Message)
	})
	if err != nil {
		return err
	}
	defer session.Close()
	return work(session)
}

func restartHost(host string) func(context.Context, *action) error {
	return func(ctx context.Context, a *action) error {
		return a.runRollout(ctx, rollout.Request{Kind: record.Restart, Selector: rollout.Selector{Hosts: []string{host}}})
	}
}

func resumeRollout(ctx context.Context, a *action) error {
	return a.runRollout(ctx, rollout.Request{})
}

func (a *action) runRollout(ctx context.Context, request rollout.Request) error {
	request.Override = a.opts.Override
	return a.withSession(ctx, func(s *rollout.Session) error {
		plan, err := s.CreatePlan(ctx, request)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		var printed strings.Builder
		if err := a.opts.PrintPlan(&printed, s, plan); err != nil {
			return err
		}
		a.showPlan(printed.String())
		if plan == nil {
			return nil
		}
		if err := rollout.CheckBlockers(plan.Findings); err != nil {
			return err
		}
		if err := s.ValidatePlan(ctx, plan); err != nil {
			return err
		}
		s.Unlock()
		summary := fmt.Sprintf("Restart %s of %s", text.FormatCount(len(plan.Entries), "host"), a.ref)
		if err := a.confirmPlan(ctx, printed.String(), summary); err != nil {
			return err
		}
		return s.ExecutePlan(ctx, plan, func(*rollout.Run) {})
	})
}

func pauseRollout(ctx context.Context, a *action) error {
	const plan = "The rollout finishes the hosts that it has deleted, starts no more, and exits.\n" +
		"It can be resumed from here, or from any machine."
	if err := a.confirmPlan(ctx, plan, "Pause the rollout of "+a.ref.String()); err != nil {
		return err
	}
	_, err := rollout.RequestStop(ctx, record.Store{Client: a.opts.Client, Ref: a.ref}, false, "")
	if err == nil {
		a.reportStatus("it stops once its hosts in flight have finished")
	}
	return err
}

func repairHost(host string) func(context.Context, *action) error {
	return func(ctx context.Context, a *action) error {
		return a.withSession(ctx, func(s *rollout.Session) error { return a.runRepairs(ctx, s, host) })
	}
}

// runRepairs executes the healer's repairs of one host.
func (a *action) runRepairs(ctx context.Context, s *rollout.Session, host string) error {
	// heal.Diagnose would report the hosts of a running rollout as needing cleanup.
	holder, err := record.GetLockHolder(ctx, a.opts.Client, a.ref)
	if err != nil {
		return err
	}
	if holder != "" {
		return &record.HeldError{Ref: a.ref, Holder: holder}
	}
	s.Observer.ProbeUnhealthy(ctx)
	installation, err := s.Observer.ProbeShard(ctx, a.ref, host)
	if err != nil {
		return err
	}
	s.Observer.StartProbing()
	_, h := installation.FindHost(host)
	if h == nil {
		return fmt.Errorf("%s no longer has a host %s", a.ref, host)
	}
	policy := a.opts.Observe.Policy
	plan, due := describeRepairs(h, heal.Diagnose(installation, s.Record, policy))
	if !due {
		a.showPlan(plan)
		return nil
	}
	if err := a.confirmPlan(ctx, plan, "Repair "+host); err != nil {
		return err
	}
	events := a.opts.Client.NewEventRecorder(altinity.NewObjectReference(a.ref, installation.UID), func(error) {})
	defer events.Flush()
	var executed heal.Action
	err = heal.ExecuteRepairs(ctx, s, heal.RepairOptions{
		Policy: policy, Generation: installation.Generation, OnlyHost: host,
		OnRepair: func(r heal.Repair) {
			executed = r.Action
			a.reportStatus("%s: %s", r.Action, r.Evidence)
			r.PostEvent(events)
		},
	})
	a.reportStatus("%s", describeOutcome(executed, s.Observer.Installation(a.ref), host))
	return cmp.Or(err, ctx.Err())
}

func describeOutcome(executed heal.Action, installation *safety.Installation, host string) string {
	switch {
	case executed == "" || installation == nil:
		return "no repair is due any more"
	case executed == heal.ScaleUp || executed == heal.Recreate: // these do not wait for the host to start
		return string(executed) + " requested"
	}
	if _, h := installation.FindHost(host); h != nil {
		return fmt.Sprintf("%s ended, and it is now %s", executed, h.Health.State)
	}
	return string(executed) + " ended"
}

// describeRepairs lists the repairs that are due for h or, if there are none, the reasons.
func describeRepairs(h *safety.Host, d heal.Diagnosis) (plan string, due bool) {
	lines := []string{strings.TrimSuffix(fmt.Sprintf("%s is %s: %s", h.Name, h.Health.State, h.Health.Reason), ": "), ""}
	for _, r := range d.Repairs {
		if r.Host == h.Name {
			lines = append(lines, fmt.Sprintf("  %s: %s", r.Action, r.Evidence))
			due = true
		}
	}
	if !due {
		lines = append(lines, "The healer has no repair to make now.")
		lines = append(lines, listSkipReasons(h, d)...)
	}
	for i, line := range lines {
		lines[i] = text.EscapeControlChars(line)
	}
	return strings.Join(lines, "\n"), due
}

func listSkipReasons(h *safety.Host, d heal.Diagnosis) []string {
	var lines []string
	for _, s := range d.SkippedRepairs {
		if h.Health.State != safety.Healthy && (len(s.Hosts) == 0 || slices.Contains(s.Hosts, h.Name)) {
			lines = append(lines, fmt.Sprintf("  %s: %s", s.Cause, s.Evidence))
		}
	}
	if h.Health.State == safety.Sick && len(lines) == 0 {
		return []string{"  It restarts a host that has been Sick for --not-ready-for, with a backoff between attempts."}
	}
	return lines
}
