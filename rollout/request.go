package rollout

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// Request is a user's command and flags.
type Request struct {
	Kind     record.Kind // empty to resume the unfinished rollout
	Image    string
	File     *unstructured.Unstructured // the custom resource to apply
	Selector Selector
	DryRun   bool
	// Override applies the user's flags, over the defaults or over the settings of the rollout that is resumed.
	Override func(*record.Settings)

	// manifestSpec is the spec after the write of a whole manifest. CreatePlan sets it, since that needs a dry run.
	manifestSpec *altinity.EffectiveSpec
	manifestEdit altinity.Edit // the write that results in manifestSpec
}

// PlanOptions is a Request, resolved against the spec and the record.
type PlanOptions struct {
	Kind     record.Kind
	Number   int
	Selector Selector
	Settings record.Settings
	// ConfigurationHash identifies the published configuration. It is set for a restart or a resume.
	ConfigurationHash string
	// Resumed is a copy of the unfinished rollout, if the request continues it.
	Resumed *record.Rollout
	// StoppedChange is the unfinished rollout, if the request is an interim restart.
	StoppedChange *record.Rollout
	// History holds the recorded rollouts, newest first.
	History []*record.Rollout

	// The rest is for a rollout that changes pods.
	Spec          *altinity.EffectiveSpec // after the plugin's edit
	Edits         []kube.PatchOperation
	HasManifest   bool
	RequestDigest string // of the present spec and of the plugin's edit
	UndoTemplates []altinity.Template
	LastChange    *record.Rollout // nil if there is none
	// Rendered is what Spec asks of the hosts. The caller of ResolveRequest sets it.
	Rendered RenderedChange
}

// ResolveRequest is the half of planning that needs no probe result, and yields the policy to probe with.
// Repeating the request of an unfinished rollout resumes it.
func ResolveRequest(
	request Request, installation *safety.Installation, spec *altinity.EffectiveSpec, stored *record.Record,
) (PlanOptions, error) {
	current := stored.Current
	options := PlanOptions{
		Kind: request.Kind, Number: stored.NextNumber(), Selector: request.Selector, Settings: record.DefaultSettings(),
		Spec: spec, LastChange: findLastChange(stored), History: stored.Rollouts(),
	}
	if installation.Unsupported != "" {
		return options, newRefusedError("%s %s", installation.Ref, installation.Unsupported)
	}
	if isPrepared(current) && request.Kind != record.Restart {
		if err := checkStillPrepared(installation, request.Kind); err != nil {
			return options, err
		}
		options.Kind, options.Number, current = record.Upgrade, current.Number, nil
	}
	if err := options.resolveEdit(request, current); err != nil {
		return options, err
	}
	if spec != nil && options.Kind != record.Restart {
		options.RequestDigest = computeDigest(spec.Hash(), options.Edits, request.manifestEdit)
	}
	if isInterimRestart(&options, current) {
		options.StoppedChange, options.Number, current = current, 0, nil
	}
	if spec != nil && (options.Kind == record.Restart || options.Kind == "") {
		options.ConfigurationHash = spec.HashConfiguration()
	}
	resumes, err := options.shouldResume(installation, current)
	if err != nil {
		return options, err
	}
	if resumes {
		options.Resumed, options.Kind, options.Settings = current.Clone(), current.Kind, current.Settings
		options.LastChange = findLastChange(&record.Record{History: stored.History})
	}
	if request.Override != nil {
		request.Override(&options.Settings)
	}
	if options.Settings.CheckSQL != "" && (installation.Kind == safety.CHK || options.Settings.PodStatusOnly) {
		return options, NewUsageError("--check-sql needs ClickHouse and --probe sql")
	}
	return options, nil
}

// resolveEdit sets the edit that the plugin makes to the custom resource, and the spec that results.
func (o *PlanOptions) resolveEdit(request Request, current *record.Rollout) (err error) {
	spec := o.Spec
	isRepeatedUndo := o.Kind == record.Undo && current.IsResumable() && current.Kind == record.Undo
	if o.Kind == record.Upgrade || o.Kind == record.Undo {
		o.UndoTemplates, o.Settings.Soak = spec.UndoTemplates(), record.DefaultChangeSoak
	}
	switch {
	case request.manifestSpec != nil:
		o.Spec, o.HasManifest = request.manifestSpec, request.manifestSpec.Hash() != spec.Hash()
	case o.Kind == "" || isRepeatedUndo:
		if current.IsResumable() && hasUnwrittenEdit(current, spec) {
			o.Edits = current.Edits
			o.Spec, err = spec.WithPatch(o.Edits)
		}
	case o.Kind == record.Undo:
		var templates []altinity.Template
		if templates, err = getUndoTemplates(spec, o.LastChange); err == nil {
			o.Edits, o.Spec, err = spec.BuildPatch(templates)
		}
	case request.Image != "":
		if err := altinity.CheckImage(spec.Ref.Kind, request.Image); err != nil {
			return NewUsageError("--image: %w", err)
		}
		o.Edits, o.Spec, err = spec.BuildImagePatch(request.Image)
	}
	if err != nil {
		return &RefusedError{err.Error()}
	}
	return nil
}

// hasUnwrittenEdit reports whether spec is still the one that rollout was about to edit.
func hasUnwrittenEdit(rollout *record.Rollout, spec *altinity.EffectiveSpec) bool {
	change := rollout.SpecChange
	isPending := len(rollout.Edits) > 0 && !rollout.SuspendedOperator || change.HasManifest && !change.IsManifestWritten
	if change.SpecHash == "" { // format 1
		return isPending && spec.Resource.Generation == rollout.Generation
	}
	return isPending && spec.Hash() == change.PreviousSpecHash
}

// findLastChange returns the latest rollout that changed pods, or nil. One that was only prepared changed none.
func findLastChange(stored *record.Record) *record.Rollout {
	for _, rollout := range stored.Rollouts() {
		wasOnlyPrepared := rollout.SpecChange.SpecHash == "" && rollout.SpecChange.PreviousSpecHash != ""
		if rollout.Kind != record.Restart && !wasOnlyPrepared {
			return rollout
		}
	}
	return nil
}

// getUndoTemplates returns the templates that the operator had last reconciled before lastChange.
func getUndoTemplates(spec *altinity.EffectiveSpec, lastChange *record.Rollout) ([]altinity.Template, error) {
	switch {
	case lastChange == nil:
		return nil, fmt.Errorf("%s has no recorded change to undo", spec.Ref)
	case len(lastChange.SpecChange.Subjects) > 0:
		return nil, fmt.Errorf("the spec from before rollout %d is not saved, because it was edited without "+
			"`rollout prepare`; revert that edit under spec.suspend, and run `rollout %s`", lastChange.Number, spec.Ref)
	case len(lastChange.UndoTemplates) == 0:
		return nil, fmt.Errorf("what %s ran before rollout %d is not recorded; pass the old image with --image",
			spec.Ref, lastChange.Number)
	}
	desired := spec.DesiredContainers()
	for _, change := range lastChange.Changes {
		isUnedited := func(t altinity.Template) bool {
			return declaresContainers(desired[t.Name], change.To) || safety.ContainersSatisfy(desired[t.Name], t.Containers)
		}
		if spec.Hash() != lastChange.SpecChange.SpecHash && !slices.ContainsFunc(lastChange.UndoTemplates, isUnedited) {
			return nil, newLaterEditError(lastChange)
		}
	}
	return lastChange.UndoTemplates, nil
}

// declaresContainers reports whether a pod template's containers are among those of a recorded host.
func declaresContainers(declared, recorded []safety.Container) bool {
	return len(declared) > 0 && safety.ContainersSatisfy(recorded, declared)
}

func newLaterEditError(lastChange *record.Rollout) error {
	return fmt.Errorf("the spec has changed since rollout %d, so undoing that would discard a later edit",
		lastChange.Number)
}

// shouldResume reports whether the request continues current. A different change replaces it instead.
func (o *PlanOptions) shouldResume(installation *safety.Installation, current *record.Rollout) (bool, error) {
	switch {
	case !current.IsResumable() && o.Kind == "":
		return false, newRefusedError("%s has no rollout to resume", installation.Ref)
	case !current.IsResumable(), o.Kind == "":
		return current.IsResumable(), nil
	}
	isSameRequest := current.Kind == o.Kind && current.Selection == o.Selector.String()
	switch {
	case o.Kind == record.Restart && current.Kind != record.Restart && !isPrepared(current):
		return false, newRefusedError("%s %d of %s is unfinished; run `rollout resume` or `rollout abort` first, "+
			"or name the hosts with --host once it has stopped", current.Kind, current.Number, installation.Ref)
	case o.Kind == record.Restart && !isSameRequest:
		return false, newRefusedError("%s %d of %s is unfinished; run `rollout resume` or `rollout abort` first",
			current.Kind, current.Number, installation.Ref)
	case o.Kind == record.Restart:
		return true, nil
	}
	return isSameRequest && declaresChange(o.Spec, installation, current), nil
}

// declaresChange reports whether spec is the one that rollout applies.
func declaresChange(spec *altinity.EffectiveSpec, installation *safety.Installation, rollout *record.Rollout) bool {
	if hash := rollout.SpecChange.SpecHash; hash != "" {
		return spec.Hash() == hash
	}
	desired := spec.DesiredContainers() // format 1 records nothing else
	return !slices.ContainsFunc(rollout.Hosts, func(entry record.Host) bool {
		_, h := installation.FindHost(entry.Name)
		return h == nil || !safety.ContainersSatisfy(desired[h.Template], rollout.Changes[entry.ChangeIndex].To)
	})
}
