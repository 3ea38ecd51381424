package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// run plans every target before it changes any, confirms once, and then rolls one target after another.
func (o *rolloutOptions) run(ctx context.Context, args []string) (err error) {
	if err := o.completeOutput(); err != nil {
		return err
	}
	s, entries, err := o.resolveEntries(ctx, args)
	if err != nil {
		return err
	}
	runner := o.newSequenceRunner(s.client)
	defer func() { runner.finish(err) }()
	err = runner.createPlans(ctx, rollout.SequenceOptions{
		Entries: entries, Selection: s.formatSelection(o.fleet), AllNamespaces: o.fleet.allNamespaces,
	})
	if err != nil || o.request.DryRun {
		return err
	}
	if err := runner.confirmPlans(ctx); err != nil {
		return err
	}
	return runner.addResumeHint(ctx, runner.executePlans(ctx))
}

func (o *rolloutOptions) completeOutput() error {
	if o.request.DryRun {
		return o.output.complete()
	}
	return o.output.completeStream()
}

func (o *rolloutOptions) resolveEntries(ctx context.Context, args []string) (scope, []*rollout.SequenceEntry, error) {
	if len(o.files.Filenames) > 0 {
		return o.readFiles(ctx)
	}
	s, err := o.resolveFleet(ctx, args, o.fleet)
	if err != nil {
		return s, nil, err
	}
	refs, err := s.listRefs(ctx)
	if err != nil {
		return s, nil, err
	}
	if len(refs) == 0 {
		return s, nil, rollout.NewUsageError("there is no installation in %s", s.describeNamespace())
	}
	if o.request.Image != "" && o.fleet.isSet() {
		refs, err = o.selectKindOfImage(refs)
	}
	return s, o.newEntries(refs), err
}

// selectKindOfImage keeps -l and -A from giving ClickHouse and Keeper the same --image.
func (o *rolloutOptions) selectKindOfImage(refs []safety.Ref) ([]safety.Ref, error) {
	if err := altinity.CheckImage(safety.CHK, o.request.Image); err != nil {
		return nil, rollout.NewUsageError("--image: %w", err)
	}
	kind := safety.CHI
	if altinity.CheckImage(safety.CHI, o.request.Image) != nil {
		kind = safety.CHK
	}
	selected := slices.DeleteFunc(slices.Clone(refs), func(ref safety.Ref) bool { return ref.Kind != kind })
	if len(selected) == 0 {
		return nil, rollout.NewUsageError("with -l or -A, --image %s applies only to a %s, and none is selected; "+
			"name each TARGET instead", o.request.Image, altinity.APIs[kind].Kind)
	}
	if skippedCount := len(refs) - len(selected); skippedCount > 0 {
		printLine(o.ErrOut, "skipped %s: with -l or -A, this --image applies only to a %s",
			formatCount(skippedCount, "installation"), altinity.APIs[kind].Kind)
	}
	return selected, nil
}

func (o *rolloutOptions) newEntries(refs []safety.Ref) []*rollout.SequenceEntry {
	entries := make([]*rollout.SequenceEntry, len(refs))
	for i, ref := range refs {
		entries[i] = &rollout.SequenceEntry{Ref: ref, Request: o.request}
	}
	return entries
}

// sequenceRunner connects a rollout.Sequence to the terminal.
type sequenceRunner struct {
	*rolloutOptions
	client   *kube.Client
	progress *progressPrinter
	sequence *rollout.Sequence      // nil until it is open
	current  *rollout.SequenceEntry // the last one that was started, or nil
}

func (o *rolloutOptions) newSequenceRunner(client *kube.Client) *sequenceRunner {
	progress := newProgressPrinter(o.environment, &o.output, client.Now)
	return &sequenceRunner{rolloutOptions: o, client: client, progress: progress}
}

// finish closes the sequence and then prints the outcome err, so that it follows the last Event.
func (r *sequenceRunner) finish(err error) {
	if r.sequence != nil {
		r.sequence.Close()
	}
	var executed *record.Rollout
	if r.current != nil {
		executed = r.current.Plan.Rollout
	}
	if !r.request.DryRun {
		r.progress.printResult(executed, err)
	}
}

// createPlans creates, prints and validates the plans.
func (r *sequenceRunner) createPlans(ctx context.Context, options rollout.SequenceOptions) (err error) {
	options.Observer, options.Report = r.settings.newObserverOptions(r.access), r.progress.printEvent
	r.sequence, err = rollout.OpenSequence(ctx, r.client, options)
	if err != nil {
		return err
	}
	for _, warning := range r.sequence.ListWarnings() {
		printLine(r.ErrOut, "warning: %s", warning)
	}
	if err := r.sequence.CreatePlans(ctx); err != nil {
		return err
	}
	if err := r.printPlans(r.sequence); err != nil {
		return err
	}
	if err := r.checkDigest(r.sequence.IdentifyPlans()); err != nil {
		return err
	}
	return r.sequence.CheckPlans()
}

// confirmPlans prompts once for summaries, which describe other steps, and for the plans.
func (r *sequenceRunner) confirmPlans(ctx context.Context, summaries ...string) error {
	entries := r.sequence.ListPlannedEntries()
	if len(entries) > maxDetailedPlans {
		summaries = append(summaries, describeFleet(entries))
	} else {
		for _, entry := range entries {
			summaries = append(summaries, describePlan(entry.Plan, entry.Ref))
		}
	}
	if r.yes || len(summaries) == 0 || r.request.Kind == "" && entries[0].Plan.Resumed { // confirmed when it started
		return nil
	}
	r.sequence.Unlock()
	return r.confirm(ctx, fmt.Sprintf("%s, context %q?", strings.Join(summaries, ". "), r.describeContext()))
}

// describePlan returns a sentence for the prompt, which names any new server image.
func describePlan(plan *rollout.Plan, ref safety.Ref) string {
	var images []string
	for _, change := range plan.Rollout.Changes {
		image := safety.GetServerImage(change.To)
		if image != safety.GetServerImage(change.From) && !slices.Contains(images, image) {
			images = append(images, image)
		}
	}
	purpose := ""
	if len(images) > 0 {
		purpose = " on " + safety.FormatTruncatedList(images)
	} else if plan.Rollout.Kind != record.Restart {
		purpose = " with this change"
	}
	hostCount := formatCount(len(plan.Entries), "host")
	return fmt.Sprintf("Restart %s of %s%s in namespace %s", hostCount, ref, purpose, ref.Namespace)
}

func (r *sequenceRunner) executePlans(ctx context.Context) error {
	entries := r.sequence.ListPlannedEntries()
	onStart := func(entry *rollout.SequenceEntry) {
		r.current, r.rolloutStarted = entry, true
		if len(r.sequence.Entries) > 1 {
			r.progress.setInstallation(&entry.Ref)
			r.progress.printEvent(rollout.Event{
				Time: r.client.Now(), Reason: installationStarted,
				Message: fmt.Sprintf("%s in namespace %s (installation %d of %d)",
					entry.Ref, entry.Ref.Namespace, slices.Index(entries, entry)+1, len(entries)),
			})
		}
	}
	return r.sequence.ExecutePlans(ctx, onStart, r.progress.observeRun)
}

// installationStarted is printed before each installation of a command that has several. It is no Kubernetes Event.
const installationStarted rollout.Reason = "InstallationStarted"

func (r *sequenceRunner) addResumeHint(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	ref := r.current.Ref
	installation := r.current.Session.Observer.Installation(ref)
	if installation != nil && installation.Operator.Status == safety.Deleting {
		return &hintError{err, ref.String() + " is being deleted, so the rollout cannot be resumed."}
	}
	s := scope{client: r.client, namespace: ref.Namespace, target: ref}
	err = r.withFailureHint(ctx, err, s, installation, r.current.Plan.Rollout)
	if hinted, ok := errors.AsType[*hintError](err); ok && len(r.sequence.Entries) > 1 {
		hinted.hint += "\nTo resume all installations, repeat the command. It restarts no finished one again."
	}
	return err
}
