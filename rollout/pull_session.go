package rollout

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/prepull"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// pullCleanupTimeout bounds the delay that deleting the pre-pull pods adds to an exit.
const pullCleanupTimeout = 10 * time.Second

func (s *Session) newPullClient(client *kube.Client, plan *Plan) *prepull.KubeClient {
	templates := make(map[string]*corev1.PodTemplateSpec, len(plan.Rollout.Hosts))
	for _, entry := range plan.Rollout.Hosts {
		templates[entry.Name] = plan.content.templates[entry.TemplateHash]
	}
	return prepull.NewKubeClient(client, s.Ref, s.store.UID, func(host string) *corev1.PodSpec {
		if templates[host] == nil { // its StatefulSet is missing, so a rule blocks it
			return new(corev1.PodSpec)
		}
		return &templates[host].Spec
	})
}

// checkPrePull returns a warning if the API server rejects a dry run of the canary's pre-pull pod.
func (s *Session) checkPrePull(ctx context.Context, installation *safety.Installation, plan *Plan) []safety.Finding {
	requests := listPullRequests(installation, plan.Rollout)
	if len(requests) == 0 {
		return nil
	}
	if err := s.newPullClient(s.unguardedClient, plan).DryRunPod(ctx, requests[0]); kube.IsFatal(err) {
		return []safety.Finding{safety.NewPrePullUnavailable(kube.FormatCause(err))}
	}
	return nil
}

// pullCanaryImages returns the Puller for the run of plan, or nil if it needs none. The lock must be held.
// The Puller can be used until ctx is canceled.
func (s *Session) pullCanaryImages(ctx context.Context, plan *Plan, beforeStep func(*Run)) (*prepull.Puller, error) {
	installation := s.Observer.Installation(s.Ref)
	if installation == nil {
		return nil, observe.NewDeletedError(s.Ref)
	}
	client := s.newPullClient(s.client, plan)
	puller := NewPuller(client, installation, plan.Rollout)
	if puller == nil {
		return nil, nil
	}
	s.cleanUpPullPods(ctx, plan.Rollout) // those of a killed run
	if err := kube.RetryUntilCanceled(ctx, func() error { return client.StartWatch(ctx) }); err != nil {
		return nil, err
	}
	if run := NewCanaryPull(plan, puller, s.Report); run != nil {
		return puller, s.runLoop(ctx, run, beforeStep)
	}
	return puller, nil
}

// cleanUpPullPods deletes the installation's pre-pull pods, also after ctx is canceled. The lock must be held.
func (s *Session) cleanUpPullPods(ctx context.Context, rollout *record.Rollout) {
	if rollout.Kind == record.Restart {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pullCleanupTimeout)
	defer cancel()
	if _, err := s.RemovePullPods(ctx); err != nil {
		s.reportEvent(Caution, "pre-pull pods may remain (%s); run `heal %s`", kube.FormatCause(err), s.Ref)
	}
}

// RemovePullPods deletes the installation's pre-pull pods, and returns their count.
// If there are any it takes the lock, so it fails while another process uses them.
func (s *Session) RemovePullPods(ctx context.Context) (int, error) {
	names, err := prepull.ListPods(ctx, s.client, s.Ref.Namespace, s.store.UID)
	if err != nil || len(names) == 0 {
		return 0, err
	}
	if err := s.Lock(ctx); err != nil {
		return 0, err
	}
	return len(names), prepull.DeletePods(ctx, s.client, s.Ref.Namespace, names...)
}
