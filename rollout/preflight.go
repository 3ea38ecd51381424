package rollout

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/probe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// CreatePlan probes the hosts and plans a request. It returns nil if there is nothing to do.
func (s *Session) CreatePlan(ctx context.Context, request Request) (*Plan, error) {
	// If the runner is running, Lock fails. If it has exited, the plan must include its last writes.
	if current := s.Record.Current; !request.DryRun && current.IsResumable() && current.State == record.Running {
		if err := s.Lock(ctx); err != nil {
			return nil, err
		}
	}
	// A run that is killed during the canary's pre-pull leaves a pod, and no rollout to resume.
	if request.Kind == "" && !request.DryRun && !s.Record.Current.IsResumable() {
		if _, err := s.RemovePullPods(ctx); err != nil {
			return nil, err
		}
	}
	installation, spec := s.Observer.Installation(s.Ref), s.Observer.EffectiveSpec(s.Ref)
	if installation == nil || spec == nil {
		return nil, observe.NewDeletedError(s.Ref)
	}
	var content changeContent
	options, err := s.resolveRequest(ctx, request, installation, spec, &content)
	if err != nil {
		return nil, err
	}

	s.setObserverPolicy(options.Settings)
	var group errgroup.Group
	if options.Kind != record.Restart {
		group.Go(func() error { return s.renderChange(ctx, installation, &options, &content) })
	}
	s.probeHosts(ctx)
	if err := group.Wait(); err != nil {
		return nil, err
	}
	installation = s.Observer.Installation(s.Ref)
	if installation == nil || installation.Generation != spec.Resource.Generation {
		return nil, newRefusedError("the spec changed while the plan was being made; run the command again")
	}
	if options.Resumed == nil {
		installation.Operator.IsReconcileCancelable = canCancelReconcile(installation, options.LastChange)
	}
	plan, err := BuildPlan(installation, options)
	if plan == nil {
		return nil, err
	}
	if options.Kind != record.Restart {
		s.describeSavedChange(installation, spec, &options, &content)
		findings, err := s.checkSuppression(ctx, installation, &options)
		if err != nil {
			return nil, err
		}
		plan.Findings = safety.SortFindings(append(plan.Findings, findings...))
	}
	plan.content = content
	findings, err := s.checkPermissions(ctx, options.Kind)
	if err == nil && len(findings) == 0 {
		plan.Findings = append(plan.Findings, s.checkRolloutAdmission(ctx, installation, plan)...)
		plan.Findings = safety.SortFindings(append(plan.Findings, s.checkStorage(ctx)...))
	}
	if request.DryRun {
		findings = safety.SummarizeViewerPermissions(findings, s.Ref.Namespace)
	}
	plan.Findings = safety.SortFindings(append(findings, plan.Findings...))
	return plan, err
}

// resolveRequest is ResolveRequest, with the spec that the API server would store for the plugin's edit.
func (s *Session) resolveRequest(
	ctx context.Context, request Request, installation *safety.Installation, spec *altinity.EffectiveSpec,
	content *changeContent,
) (options PlanOptions, err error) {
	if request.Kind != record.Restart && installation.Unsupported == "" {
		if content.saved, err = s.store.LoadChanges(ctx); err != nil {
			return options, err
		}
		if err := s.previewManifest(ctx, &request, spec, content); err != nil {
			return options, err
		}
	}
	options, err = ResolveRequest(request, installation, spec, s.Record)
	if err != nil || len(options.Edits) == 0 {
		return options, err
	}
	// ValidatePlan reports an error of this dry run.
	if stored, err := s.Editor().DryRunSuspend(ctx, installation.Generation, options.Edits); err == nil {
		options.Spec, err = spec.WithManifest(stored.Manifest())
		return options, err
	}
	return options, nil
}

func (s *Session) setObserverPolicy(settings record.Settings) {
	if s.sharesObserver() {
		s.Observer.OverridePolicy(s.Ref, settings.Policy, settings.PodStatusOnly)
		return
	}
	s.Observer.SetPolicy(settings.Policy, settings.HealthSource())
}

// ValidatePlan runs the checks that need ClickHouse or the API server, before anything is recorded or restarted.
func (s *Session) ValidatePlan(ctx context.Context, plan *Plan) error {
	installation := s.Observer.Installation(s.Ref)
	if installation == nil {
		return observe.NewDeletedError(s.Ref)
	}
	if err := s.validateCheckSQL(ctx, installation, plan.Rollout.Settings.CheckSQL); err != nil {
		return err
	}
	return s.dryRunSuspend(ctx, installation, plan.Rollout)
}

// validateCheckSQL refuses a query with a syntax error. Its result matters only after a restart, so a timeout passes.
func (s *Session) validateCheckSQL(ctx context.Context, installation *safety.Installation, query string) error {
	if query == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for _, h := range installation.Hosts() {
		if h.Health.State != safety.Healthy {
			continue
		}
		if err := s.newCluster().RunCheckQuery(ctx, h, query); errors.Is(err, probe.ErrSyntax) {
			return NewUsageError("--check-sql: %w", err)
		}
		break
	}
	return nil
}

// dryRunSuspend refuses an edit that the CRD or an admission policy rejects.
// Any other error is left to the run, which retries through outages.
func (s *Session) dryRunSuspend(ctx context.Context, installation *safety.Installation, r *record.Rollout) error {
	if r.Kind == record.Restart || r.SuspendedOperator || installation.Operator.Suspended && len(r.Edits) == 0 {
		return nil
	}
	_, err := s.Editor().DryRunSuspend(ctx, r.Generation, r.Edits)
	if s.lacksPermission(ctx, err, altinity.APIs[s.Ref.Kind].PatchPermission()) { // the plan reports it
		return nil
	}
	if kube.IsFatal(err) {
		return &RefusedError{err.Error()}
	}
	return nil
}

var stagingPermission = kube.Permission{Verb: "patch", Group: "apps", Resource: "statefulsets"}

// CheckPermissions returns a blocker for each request that a rollout needs
// and the caller may not make. A forbidden list has already failed the observer.
func CheckPermissions(
	ctx context.Context, client *kube.Client, ref safety.Ref, kind record.Kind,
) ([]safety.Finding, error) {
	const leases = "coordination.k8s.io"
	needed := []kube.Permission{
		{Verb: "get", Group: "apps", Resource: "statefulsets"},
		{Verb: "get", Resource: "pods"},
		{Verb: "patch", Resource: "pods"},
		{Verb: "delete", Resource: "pods"},
		{Verb: "patch", Resource: "configmaps"},
		{Verb: "update", Group: leases, Resource: "leases"},
	}
	if kind != record.Restart {
		needed = append(needed, stagingPermission, altinity.APIs[ref.Kind].PatchPermission())
	}
	missing, err := client.FindMissingPermissions(ctx, ref.Namespace, needed)
	if err != nil {
		return nil, fmt.Errorf("checking permissions: %w", err)
	}
	var findings []safety.Finding
	for _, p := range missing {
		findings = append(findings, safety.NewMissingPermission(p.String(), ref.Namespace))
	}
	return findings, nil
}
