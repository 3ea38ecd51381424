package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// maxConcurrentDryRuns bounds the dry runs of pod templates.
const maxConcurrentDryRuns = 16

// changeContent is what a change writes. It can hold credentials, so it is never recorded or printed.
// A resume renders it again.
type changeContent struct {
	edit      altinity.Edit                      // zero unless a whole manifest is written
	templates map[string]*corev1.PodTemplateSpec // by the hash that the API server will store
	files     altinity.ConfigurationFiles

	saved record.SavedChanges
	// current is what ExecutePlan saves for a new rollout.
	current record.SavedChange
}

// previewManifest sets request.manifestSpec and content.edit, if the request writes a whole manifest.
func (s *Session) previewManifest(
	ctx context.Context, request *Request, spec *altinity.EffectiveSpec, content *changeContent,
) (err error) {
	content.edit, err = selectEdit(request, spec, s.Record, content.saved)
	if err != nil {
		return &RefusedError{err.Error()}
	}
	if content.edit.Patch == nil {
		return nil
	}
	request.manifestEdit = content.edit
	request.manifestSpec, err = s.Editor().PreviewEdit(ctx, spec, content.edit)
	if s.lacksPermission(ctx, err, altinity.APIs[s.Ref.Kind].PatchPermission()) { // the plan reports it
		request.manifestSpec, err = spec.PredictEdit(content.edit)
	}
	if kube.IsFatal(err) {
		return &RefusedError{err.Error()}
	}
	if err == nil && request.manifestSpec.Hash() != spec.Hash() {
		if err := spec.CheckEditable(); err != nil {
			return &RefusedError{err.Error()}
		}
	}
	return err
}

// selectEdit returns the zero Edit if the request writes no whole manifest.
func selectEdit(
	request *Request, spec *altinity.EffectiveSpec, stored *record.Record, saved record.SavedChanges,
) (altinity.Edit, error) {
	current, last := stored.Current, findLastChange(stored)
	switch {
	case request.File != nil:
		return spec.NewApplyEdit(request.File)
	case last == nil || saved[last.Number] == nil || isPrepared(current):
		return altinity.Edit{}, nil
	}
	change, previous := last.SpecChange, saved[last.Number]
	continuesLast := last == current && last.IsResumable() &&
		(request.Kind == "" || request.Kind == record.Undo && last.Kind == record.Undo)
	if continuesLast && change.HasManifest && hasUnwrittenEdit(last, spec) {
		return altinity.Edit{FieldManager: previous.FieldManager, Patch: previous.Patch}, nil
	}
	// A change of images and resources alone is undone by a smaller edit, which keeps later ones.
	needsManifest := change.HasManifest || len(change.Subjects) > 0 || len(last.UndoTemplates) == 0
	if continuesLast || request.Kind != record.Undo || !needsManifest || previous.Previous == nil {
		return altinity.Edit{}, nil
	}
	if spec.Hash() != change.SpecHash && spec.Hash() != change.PreviousSpecHash {
		return altinity.Edit{}, newLaterEditError(last)
	}
	return spec.NewRevertEdit(previous.Previous, previous.FieldManager)
}

// lacksPermission reports whether err is due to RBAC. Admission also responds with 403.
func (s *Session) lacksPermission(ctx context.Context, err error, permission kube.Permission) bool {
	if !apierrors.IsForbidden(err) {
		return false
	}
	missing, _ := s.client.FindMissingPermissions(ctx, s.Ref.Namespace, []kube.Permission{permission})
	return len(missing) > 0
}

// renderChange sets options.Rendered, and the rest of content. It writes nothing.
func (s *Session) renderChange(
	ctx context.Context, installation *safety.Installation, options *PlanOptions, content *changeContent,
) error {
	live, err := s.Editor().ReadLiveObjects(ctx)
	if err != nil {
		return err
	}
	change, err := options.Spec.RenderChange(live, listEarlierSpecs(options.Spec, content.saved))
	isPartial := err != nil
	if isPartial {
		// A label alone starts no reconcile, and must not fail a repeated command.
		operator := installation.Operator
		isReconciled := options.Spec.Hash() == operator.SpecHash && !operator.Suspended && !operator.HasUnreconciledGeneration
		if !isReconciled && !options.Settings.WaivesScope(safety.PendingEdits, "") {
			return newRefusedError("refused by %s", safety.NewUnrenderableChange(describeRefusal(err)).DescribeWithFix())
		}
		change = options.Spec.RenderContainers(live)
	}
	options.Rendered = newRenderedChange(installation, change, live)
	options.Rendered.IsPartial = isPartial
	if err := s.adoptStoredTemplates(ctx, installation, change, options.Rendered.Hosts); err != nil {
		return err
	}
	content.templates = make(map[string]*corev1.PodTemplateSpec, len(change.Hosts))
	for name, desired := range options.Rendered.Hosts {
		content.templates[desired.TemplateHash] = change.Hosts[name].Template
	}
	content.files = make(altinity.ConfigurationFiles)
	for _, edit := range change.ConfigMaps {
		content.files[edit.Name] = edit.Data
	}
	content.current.PreviousFiles = live.ReadFiles(content.files)
	return nil
}

func describeRefusal(err error) string {
	refused, ok := errors.AsType[*altinity.RefusedChangeError](err)
	if !ok {
		return err.Error()
	}
	texts := make([]string, len(refused.Refusals))
	for i, refusal := range refused.Refusals {
		texts[i] = refusal.String()
	}
	return strings.Join(texts, "; ")
}

// listEarlierSpecs returns the specs that were rolled since the operator's last completed reconcile, oldest first.
func listEarlierSpecs(spec *altinity.EffectiveSpec, saved record.SavedChanges) []*altinity.EffectiveSpec {
	var specs []*altinity.EffectiveSpec
	for _, number := range slices.Sorted(maps.Keys(saved)) {
		earlier, err := spec.WithManifest(saved[number].Desired) // a prepared rollout has none
		if err == nil && saved[number].Generation >= spec.CompletedGeneration() {
			specs = append(specs, earlier)
		}
	}
	return specs
}

func newRenderedChange(
	installation *safety.Installation, change *altinity.Change, live altinity.LiveObjects,
) RenderedChange {
	rendered := RenderedChange{
		Hosts: make(map[string]RenderedHost, len(change.Hosts)), WritesFiles: len(change.ConfigMaps) > 0,
	}
	running := live.HashRunningTemplates(installation)
	for name, h := range change.Hosts {
		rendered.Hosts[name] = RenderedHost{
			DesiredState:         altinity.APIs[installation.Kind].ReadTemplate(h.Template),
			PreviousTemplateHash: running[name], HasNewFiles: h.RequiresRestart,
		}
	}
	for _, d := range change.Differences {
		if d.Subject != altinity.SubjectPodTemplate || !containerFieldPattern.MatchString(d.Path) {
			rendered.Differences = append(rendered.Differences, newDifference(d))
		}
	}
	return rendered
}

// containerFieldPattern matches the fields that safety.DiffContainers reports.
var containerFieldPattern = regexp.MustCompile(`ontainers\[[^]]*\]\.(image$|imagePullPolicy$|resources\.(requests|limits))`)

func newDifference(d altinity.Difference) Difference {
	subject := d.Subject + " " + d.Path
	difference := Difference{
		Change: fmt.Sprintf("%s: %s -> %s", subject, cmp.Or(d.From, "none"), cmp.Or(d.To, "none")),
		From:   d.From, To: d.To, Hosts: d.Hosts, Subject: subject,
	}
	if d.Effect != altinity.EffectTemplateRestart && d.Effect != altinity.EffectConfigurationRestart {
		difference.Effect = d.Effect.Description()
	}
	if d.Manager != "" {
		difference.Effect += " (" + d.Manager + ")"
	}
	return difference
}

// adoptStoredTemplates replaces each desired state with the one that the API server would store, since admission can
// rewrite a template. It tries one host of each pod template, and the others only if that one is rewritten.
func (s *Session) adoptStoredTemplates(
	ctx context.Context, installation *safety.Installation, change *altinity.Change, hosts map[string]RenderedHost,
) error {
	namesByTemplate := make(map[string][]string)
	for _, h := range installation.Hosts() {
		if desired, ok := hosts[h.Name]; ok && desired.TemplateHash != desired.PreviousTemplateHash {
			namesByTemplate[h.Template] = append(namesByTemplate[h.Template], h.Name)
		}
	}
	var (
		mu          sync.Mutex
		isRewritten bool
	)
	dryRun := func(names []string) error {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(maxConcurrentDryRuns)
		for _, name := range names {
			group.Go(func() error {
				stored, err := s.Editor().DryRunTemplate(ctx, name, change.Hosts[name].Template)
				mu.Lock()
				defer mu.Unlock()
				if desired := hosts[name]; err == nil && stored.TemplateHash != desired.TemplateHash {
					desired.DesiredState, isRewritten = stored, true
					hosts[name] = desired
				}
				return err
			})
		}
		return group.Wait()
	}
	var samples, others []string
	for _, names := range namesByTemplate {
		samples, others = append(samples, names[0]), append(others, names[1:]...)
	}
	err := dryRun(samples)
	if err == nil && isRewritten {
		err = dryRun(others)
	}
	// The plan reports a missing permission. After any other error, a rewritten template halts the canary's staging.
	if kube.IsFatal(err) && !s.lacksPermission(ctx, err, stagingPermission) {
		return newRefusedError("the API server rejects the new pod template: %s", err)
	}
	return nil
}

// saveChange stores what resume and undo need, before the rollout is recorded. The lock must be held.
func (s *Session) saveChange(ctx context.Context, number int, content *changeContent) error {
	keptNumber := number
	if last := findLastChange(s.Record); last != nil {
		keptNumber = last.Number // it stays the one to undo if this process is killed now
	}
	if spec := s.Observer.EffectiveSpec(s.Ref); spec != nil {
		content.saved.Prune(keptNumber, spec.CompletedGeneration())
	}
	content.saved[number] = &content.current
	return kube.RetryUntilCanceled(ctx, func() error { return s.store.SaveChanges(ctx, content.saved) })
}

// describeSavedChange completes content.current for a new rollout of options, from the present spec.
func (s *Session) describeSavedChange(
	installation *safety.Installation, spec *altinity.EffectiveSpec, options *PlanOptions, content *changeContent,
) {
	saved := &content.current
	saved.Generation, saved.Desired = spec.Resource.Generation, options.Spec.Resource.Manifest()
	saved.FieldManager, saved.Patch = cmp.Or(content.edit.FieldManager, kube.FieldManager), content.edit.Patch
	last, prepared := options.LastChange, content.saved[options.Number]
	switch {
	case isPrepared(s.Record.Current) && prepared != nil:
		saved.Previous = prepared.Previous
	case continuesLastChange(installation, options) && content.saved[last.Number] != nil:
		earlier := content.saved[last.Number]
		saved.Previous = earlier.Previous // an undo returns to the last spec that all hosts ran
		saved.FieldManager = cmp.Or(content.edit.FieldManager, earlier.FieldManager)
		if last.CountHosts().Done == 0 { // no host has shown that the published files work
			for name, files := range earlier.PreviousFiles {
				merged := make(map[string]*string)
				maps.Copy(merged, saved.PreviousFiles[name])
				maps.Copy(merged, files)
				saved.PreviousFiles[name] = merged
			}
		}
	case spec.Hash() != options.Spec.Hash():
		saved.Previous = spec.Resource.Manifest()
	}
}

func (c kubeCluster) StageTemplate(ctx context.Context, h *safety.Host, desired *safety.DesiredState) error {
	return c.Editor.StageTemplate(ctx, h, c.content.templates[desired.TemplateHash], desired)
}

func (c kubeCluster) WriteManifest(ctx context.Context, generation int64) (int64, error) {
	return c.ApplyEdit(ctx, generation, c.content.edit)
}

func (c kubeCluster) PublishConfiguration(ctx context.Context) error {
	return c.WriteConfiguration(ctx, c.content.files)
}

func (c kubeCluster) RestoreConfiguration(ctx context.Context, rolloutNumber int) (bool, error) {
	saved, err := record.Store{Client: c.Client, Ref: c.Ref}.LoadChanges(ctx)
	if err != nil {
		return false, err
	}
	if saved[rolloutNumber] == nil {
		return false, kube.PermanentError("the previous configuration cannot be restored, because its ConfigMap was deleted")
	}
	files := saved[rolloutNumber].PreviousFiles
	return len(files) > 0, c.WriteConfiguration(ctx, files)
}
