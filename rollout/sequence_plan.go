package rollout

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// CreatePlans sets the Plan of every entry that has something to do. Call CheckPlans once they are displayed.
func (q *Sequence) CreatePlans(ctx context.Context) error {
	sequence := q.resumeSequence()
	if q.hasSeveralEntries() {
		if err := q.distributeRequests(); err != nil {
			return err
		}
	}
	var lockMu sync.Mutex // a Keeper's lock excludes those of its clients
	err := q.forEachEntry(func(entry *SequenceEntry) error {
		if q.hasSeveralEntries() && entry.Session.Record.Current.IsResumable() {
			lockMu.Lock()
			defer lockMu.Unlock()
			defer entry.Session.Unlock()
		}
		return q.planEntry(ctx, entry)
	})
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return err
	}
	if sequence.Key == "" {
		return nil
	}
	planned := q.ListPlannedEntries()
	for i, entry := range planned {
		sequence.IsLast = i == len(planned)-1
		entry.Plan.Rollout.Sequence = sequence
	}
	return nil
}

// CheckPlans returns an error if any plan is refused. In a dry run, a hold refuses a plan too.
func (q *Sequence) CheckPlans() error {
	refusals := make([]error, len(q.Entries))
	for i, entry := range q.Entries {
		refusals[i] = entry.refusal
	}
	return q.summarizeErrors(refusals)
}

func (q *Sequence) planEntry(ctx context.Context, entry *SequenceEntry) error {
	session := entry.Session
	if entry.Finished != nil {
		return checkFinishedHosts(session.Observer.Installation(entry.Ref), entry)
	}
	plan, err := session.CreatePlan(ctx, entry.Request)
	if plan == nil || err != nil {
		return err
	}
	if q.CheckPlan != nil {
		plan.Findings = safety.SortFindings(append(q.CheckPlan(ctx, session, plan), plan.Findings...))
	}
	entry.Plan, entry.refusal = plan, CheckBlockers(plan.Findings)
	if entry.refusal == nil {
		entry.refusal = session.ValidatePlan(ctx, plan)
	}
	if entry.refusal == nil && entry.Request.DryRun {
		entry.refusal = plan.CheckHolds()
	}
	return nil
}

// checkFinishedHosts keeps a sequence from continuing while a host that it has restarted is unhealthy.
func checkFinishedHosts(installation *safety.Installation, entry *SequenceEntry) error {
	if installation == nil {
		return observe.NewDeletedError(entry.Ref)
	}
	var hosts []*safety.Host
	for _, restarted := range entry.Finished.Hosts {
		if _, h := installation.FindHost(restarted.Name); h != nil {
			hosts = append(hosts, h)
		}
	}
	return checkSkippedHosts(installation, hosts, "an earlier run of this command has restarted it")
}

// distributeRequests limits each request to what applies to its installation. A selector value or a waiver
// that applies to no installation is an error, as it is for a single one.
func (q *Sequence) distributeRequests() error {
	var installations []*safety.Installation
	isResumed := false
	for _, entry := range q.Entries {
		installation := entry.Session.Observer.Installation(entry.Ref)
		if installation == nil {
			return observe.NewDeletedError(entry.Ref)
		}
		installations = append(installations, installation)
		isResumed = isResumed || entry.Finished != nil || entry.Session.Record.Current.IsResumable()
	}
	request := q.Entries[0].Request // the flags are the same for every entry
	if !isResumed {                 // otherwise the hosts may have left the selected nodes
		if err := request.Selector.checkValues(installations); err != nil {
			return err
		}
	}
	var settings record.Settings
	if request.Override != nil {
		request.Override(&settings)
	}
	for _, waiver := range settings.Waivers {
		hasScope := func(installation *safety.Installation) bool { return hasWaiverScope(installation, waiver) }
		if !slices.ContainsFunc(installations, hasScope) {
			return NewUsageError("--waive %s: no selected installation has such a host or table", waiver)
		}
	}
	for i, entry := range q.Entries {
		entry.Request.Selector.IsShared = true
		entry.Request.Override = limitOverride(entry.Request.Override, installations[i])
	}
	return nil
}

// limitOverride returns override without the settings that only other installations can use.
func limitOverride(override func(*record.Settings), installation *safety.Installation) func(*record.Settings) {
	if override == nil {
		return nil
	}
	return func(settings *record.Settings) {
		override(settings)
		settings.Waivers = slices.DeleteFunc(slices.Clone(settings.Waivers), func(waiver safety.Waiver) bool {
			return !hasWaiverScope(installation, waiver)
		})
		if installation.Kind == safety.CHK {
			settings.CheckSQL = ""
		}
	}
}

// namespaceChecks runs each check whose result depends only on a namespace once for all sessions of a Sequence.
type namespaceChecks struct {
	calls sync.Map // namespaceCheckKey to func() ([]safety.Finding, error)
}

type namespaceCheckKey struct {
	name, namespace string
	kind            safety.Kind
}

// runCheck returns the result of check, or of an earlier call with the same name for ref's namespace and kind.
// c may be nil.
func (c *namespaceChecks) runCheck(
	name string, ref safety.Ref, check func() ([]safety.Finding, error),
) ([]safety.Finding, error) {
	if c == nil {
		return check()
	}
	call, _ := c.calls.LoadOrStore(namespaceCheckKey{name, ref.Namespace, ref.Kind}, sync.OnceValues(check))
	findings, err := call.(func() ([]safety.Finding, error))()
	return slices.Clone(findings), err
}

// sharesObserver reports whether other sessions use s.Observer. Their Sequence then decides what is probed.
func (s *Session) sharesObserver() bool { return s.sharedChecks != nil }

// probeHosts probes every host once, and then starts the periodic probes.
func (s *Session) probeHosts(ctx context.Context) {
	if !s.sharesObserver() {
		s.Observer.ProbeAll(ctx)
		s.Observer.StartProbing()
	}
}

func (s *Session) checkPermissions(ctx context.Context, kind record.Kind) ([]safety.Finding, error) {
	return s.sharedChecks.runCheck("permissions for "+string(kind), s.Ref, func() ([]safety.Finding, error) {
		return CheckPermissions(ctx, s.client, s.Ref, kind)
	})
}

func (s *Session) checkStorage(ctx context.Context) []safety.Finding {
	name := "storage with a record" // the dry runs depend on whether the objects exist
	if s.Record.Current == nil {
		name = "storage without a record"
	}
	findings, _ := s.sharedChecks.runCheck(name, s.Ref, func() ([]safety.Finding, error) {
		return CheckStorage(ctx, s.store), nil
	})
	return findings
}
