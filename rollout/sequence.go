package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// maxConcurrentPlans limits the installations that are read or planned at the same time.
const maxConcurrentPlans = 16

// SequenceOptions describe the rollouts of one command.
type SequenceOptions struct {
	Entries []*SequenceEntry // at most one for each installation
	// Selection identifies how the command selects installations. A restart with the same Selection and the same
	// host selector resumes an unfinished sequence. It is empty if the hosts themselves show what remains to be done.
	Selection string
	// AllNamespaces uses one set of cluster-wide watches, instead of one set for each namespace.
	AllNamespaces bool
	Observer      observe.Options
	Report        func(Event)
	// CheckPlan, if not nil, returns additional findings for a plan. It is called concurrently.
	CheckPlan func(context.Context, *Session, *Plan) []safety.Finding
}

// SequenceEntry is one installation of a Sequence. The caller sets Ref and Request.
type SequenceEntry struct {
	Ref     safety.Ref
	Request Request

	Session *Session
	Plan    *Plan // nil if there is nothing to do
	// Finished is the rollout with which an earlier run of this sequence completed the installation, or nil.
	Finished *record.Rollout

	refusal error // why Plan must not be executed
}

// Sequence plans the rollouts of one or more installations together, and executes them one after another.
// Keepers are first, because their clients need them.
type Sequence struct {
	SequenceOptions
	client    *kube.Client
	observers map[string]*observe.Observer // by the namespace that they watch
}

// OpenSequence starts the watches and reads each installation's record. It takes no lock and writes nothing.
func OpenSequence(ctx context.Context, client *kube.Client, options SequenceOptions) (*Sequence, error) {
	q := &Sequence{SequenceOptions: options, client: client, observers: make(map[string]*observe.Observer)}
	slices.SortStableFunc(q.Entries, func(a, b *SequenceEntry) int { return cmp.Compare(b.Ref.Kind, a.Ref.Kind) })
	err := q.startObservers(ctx)
	if err == nil {
		err = q.openSessions(ctx)
	}
	if err != nil {
		q.Close()
		return nil, err
	}
	return q, nil
}

func (q *Sequence) hasSeveralEntries() bool { return len(q.Entries) > 1 }

func (q *Sequence) getWatchedNamespace(ref safety.Ref) string {
	if q.AllNamespaces && q.hasSeveralEntries() {
		return ""
	}
	return ref.Namespace
}

func (q *Sequence) startObservers(ctx context.Context) error {
	refsByNamespace := make(map[string][]safety.Ref)
	for _, entry := range q.Entries {
		namespace := q.getWatchedNamespace(entry.Ref)
		refsByNamespace[namespace] = append(refsByNamespace[namespace], entry.Ref)
	}
	for namespace, refs := range refsByNamespace {
		options := q.Observer
		options.Namespace, options.Targets, options.Watch, options.IncludeRuleInputs = namespace, refs, true, true
		if !q.hasSeveralEntries() {
			options.Target = refs[0]
		}
		observer, err := observe.Start(ctx, q.client, options)
		if err != nil {
			return err
		}
		q.observers[namespace] = observer
	}
	return nil
}

// openSessions also probes the hosts of several installations, which their sessions would do one by one.
func (q *Sequence) openSessions(ctx context.Context) error {
	var (
		probes sync.WaitGroup
		checks *namespaceChecks
	)
	defer probes.Wait()
	if q.hasSeveralEntries() {
		checks = new(namespaceChecks)
		for _, observer := range q.observers {
			probes.Go(func() { observer.ProbeAll(ctx) })
		}
	}
	return q.forEachEntry(func(entry *SequenceEntry) (err error) {
		observer := q.observers[q.getWatchedNamespace(entry.Ref)]
		entry.Session, err = OpenSession(ctx, q.client, observer, entry.Ref, q.Report)
		if err == nil {
			entry.Session.sharedChecks = checks
		}
		return err
	})
}

// forEachEntry calls process concurrently, and returns the errors as summarizeErrors does.
func (q *Sequence) forEachEntry(process func(*SequenceEntry) error) error {
	var group errgroup.Group
	group.SetLimit(maxConcurrentPlans)
	errs := make([]error, len(q.Entries))
	for i, entry := range q.Entries {
		group.Go(func() error {
			errs[i] = process(entry)
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	return q.summarizeErrors(errs)
}

// summarizeErrors returns the first of errs, which is indexed like Entries, with the count of the others.
func (q *Sequence) summarizeErrors(errs []error) error {
	index := slices.IndexFunc(errs, func(err error) bool { return err != nil })
	if index < 0 {
		return nil
	}
	err := q.addInstallationName(q.Entries[index], errs[index])
	if count := len(slices.DeleteFunc(errs, func(err error) bool { return err == nil })); count > 1 {
		return fmt.Errorf("%w (and %d more of the %d installations)", err, count-1, len(q.Entries))
	}
	return err
}

func (q *Sequence) addInstallationName(entry *SequenceEntry, err error) error {
	if !q.hasSeveralEntries() {
		return err
	}
	return fmt.Errorf("%s in namespace %s: %w", entry.Ref, entry.Ref.Namespace, err)
}

// Close releases any lock, waits for the pending Events, and stops the watches.
func (q *Sequence) Close() {
	for _, entry := range q.Entries {
		if entry.Session != nil {
			entry.Session.Close()
		}
	}
	for _, observer := range q.observers {
		observer.Close()
	}
}

// Unlock releases the lock that planning may have taken. Call it before a prompt.
func (q *Sequence) Unlock() {
	for _, entry := range q.Entries {
		entry.Session.Unlock()
	}
}

// ListWarnings returns the distinct warnings of the watches, sorted.
func (q *Sequence) ListWarnings() []string {
	var warnings []string
	for _, observer := range q.observers {
		warnings = append(warnings, observer.Snapshot().Warnings...)
	}
	slices.Sort(warnings)
	return slices.Compact(warnings)
}

// ListPlannedEntries returns the entries that have a plan, in the order of their execution.
func (q *Sequence) ListPlannedEntries() []*SequenceEntry {
	return slices.DeleteFunc(slices.Clone(q.Entries), func(entry *SequenceEntry) bool { return entry.Plan == nil })
}

// ExecutePlans runs the plans in order, and stops at the first that does not complete. It calls onStart before each.
// CheckPlans must have succeeded.
func (q *Sequence) ExecutePlans(ctx context.Context, onStart func(*SequenceEntry), beforeStep func(*Run)) error {
	entries, startTime := q.ListPlannedEntries(), time.Now()
	for i, entry := range entries {
		onStart(entry)
		err := q.executeEntry(ctx, entry, startTime, beforeStep)
		if err == nil {
			continue
		}
		if i > 0 {
			err = ConvertToStopped(err)
		}
		err = q.addInstallationName(entry, err)
		if len(entries) > 1 {
			err = fmt.Errorf("%w (%d of %d installations done)", err, i, len(entries))
		}
		return err
	}
	return nil
}

func (q *Sequence) executeEntry(
	ctx context.Context, entry *SequenceEntry, startTime time.Time, beforeStep func(*Run),
) error {
	session := entry.Session
	defer session.Unlock()
	if !q.hasSeveralEntries() {
		return session.ExecutePlan(ctx, entry.Plan, beforeStep)
	}
	timeout := entry.Plan.Rollout.Settings.Timeout // a run counts it only from its own start
	hasTimedOut := func() bool { return timeout > 0 && time.Since(startTime) >= timeout }
	if hasTimedOut() {
		return &StoppedError{State: record.Halted, Reason: describeTimeout(timeout)}
	}
	session.Observer.SetTarget(entry.Ref)
	session.Observer.ProbeAll(ctx)
	session.Observer.StartProbing()
	return session.ExecutePlan(ctx, entry.Plan, func(run *Run) {
		if hasTimedOut() && run.progress.counts[record.Pending] > 0 {
			run.halt(record.StopTimeout, describeTimeout(timeout))
		}
		beforeStep(run)
	})
}

func describeTimeout(timeout time.Duration) string {
	return fmt.Sprintf("--timeout of %s has passed", timeout)
}

// ConvertToStopped is for a command that has already changed something. It returns a StoppedError in place of an
// error which implies that nothing was changed.
func ConvertToStopped(err error) error {
	switch {
	case errors.Is(err, context.Canceled):
		return &StoppedError{State: record.Paused, Reason: "interrupted"}
	case errors.As(err, new(*RefusedError)), errors.As(err, new(UsageError)):
		return &StoppedError{State: record.Halted, Reason: err.Error()}
	}
	return err
}
