package operator

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/oracle"
)

const (
	inProgress = "InProgress"
	completed  = "Completed"
	aborted    = "Aborted"

	pollInterval = 20 * time.Millisecond
)

// reconciler performs one reconcile of one generation.
type reconciler struct {
	*Operator
	resource           *resource
	shards             [][]Host
	taskID             string
	lastCompleted      *resource // nil if there is none
	completedHostCount atomic.Int64
}

func (o *Operator) newReconciler(r *resource) *reconciler {
	taskID := cmp.Or(r.Spec.TaskID, "auto-"+string(uuid.NewUUID()))
	return &reconciler{Operator: o, resource: r, shards: r.listShards(), taskID: taskID}
}

// createAllHosts is the initial reconcile, which creates the hosts concurrently.
func (rc *reconciler) createAllHosts(ctx context.Context) error {
	if err := rc.beginReconcile(ctx); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(16)
	for _, host := range slices.Concat(rc.shards...) {
		group.Go(func() error {
			desired, err := rc.resource.newStatefulSet(host)
			if err != nil {
				return err
			}
			return rc.createHost(ctx, host, desired)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return rc.finishReconcile(ctx, nil)
}

func (rc *reconciler) run(ctx context.Context) error {
	r := rc.resource
	if isTrue(r.Spec.Suspend) {
		if r.kind == CHK {
			return nil
		}
		return rc.patchStatus(ctx, map[string]any{"status": aborted})
	}
	var err error
	rc.lastCompleted, err = rc.readLastCompleted(ctx)
	if err != nil {
		return err
	}
	if err := rc.beginReconcile(ctx); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(rc.getSettings().ShardConcurrency)
	first := 1
	for _, hosts := range rc.shards {
		number := first
		first += len(hosts)
		group.Go(func() error {
			for i, host := range hosts {
				if err := rc.reconcileHost(ctx, host, number+i); err != nil {
					return fmt.Errorf("host %s: %w", host.Name, err)
				}
			}
			return nil
		})
	}
	err = group.Wait()
	if ctx.Err() != nil {
		return ctx.Err() // a canceled reconcile stays InProgress
	}
	rc.Configure(func(s *Settings) { s.AbortAtHost = 0 })
	if err == nil {
		err = rc.deleteUndeclaredHosts(ctx)
	}
	return rc.finishReconcile(ctx, err)
}

// beginReconcile sets the status to InProgress, and creates the objects that belong to no host.
func (rc *reconciler) beginReconcile(ctx context.Context) error {
	r := rc.resource
	var pods, fqdns []string
	for _, host := range slices.Concat(rc.shards...) {
		pods, fqdns = append(pods, host.Name+"-0"), append(fqdns, formatFQDN(host.Name, r.Namespace))
	}
	core, entry := rc.client.CoreV1(), r.newEntryService()
	err := errors.Join(
		rc.patchStatus(ctx, map[string]any{
			"status": inProgress, "chop-version": rc.getSettings().Version, "endpoint": formatFQDN(entry.Name, r.Namespace),
			"clusters": len(r.Spec.Configuration.Clusters), "shards": len(rc.shards), "hosts": len(pods),
			"pods": pods, "fqdns": fqdns, "hostsCompleted": nil,
			"taskID": rc.taskID, "taskIDsStarted": rc.prependTaskID(r.Status.TaskIDsStarted),
		}),
		createIfMissing(ctx, core.Services(r.Namespace).Create, entry),
		rc.writeConfigMap(ctx, r.newConfigMap(r.formatObjectName("common-configd"), "Common", r.generateCommonFiles())),
		rc.writeConfigMap(ctx, r.newConfigMap(r.formatObjectName("common-usersd"), "CommonUsers", r.generateUserFiles())))
	budgets := rc.client.PolicyV1().PodDisruptionBudgets(r.Namespace)
	for _, c := range r.Spec.Configuration.Clusters {
		err = errors.Join(err, createIfMissing(ctx, budgets.Create, r.newDisruptionBudget(c.Name)))
	}
	return err
}

// finishReconcile records the result. An aborted reconcile is also listed in taskIDsCompleted.
func (rc *reconciler) finishReconcile(ctx context.Context, failure error) error {
	r := rc.resource
	status := map[string]any{"taskIDsCompleted": rc.prependTaskID(r.Status.TaskIDsCompleted)}
	if failure != nil {
		status["status"], status["errors"] = aborted, []string{"FAILED to reconcile CR, err: " + failure.Error()}
		return rc.patchStatus(ctx, status)
	}
	status["status"], status["hostsCompleted"] = completed, nil
	normalized, err := r.normalize(rc.taskID)
	if err != nil {
		return err
	}
	if r.kind == CHK {
		// Clear the field first: a merge patch would keep the keys that the new spec has removed.
		if err := rc.patchStatus(ctx, map[string]any{"normalizedCompleted": nil}); err != nil {
			return err
		}
		status["normalizedCompleted"] = normalized
		return rc.patchStatus(ctx, status)
	}
	text, err := json.Marshal(normalized)
	if err != nil {
		return err
	}
	data := map[string]string{"status-normalizedCompleted": string(text)}
	storage := r.newConfigMap("chi-storage-"+r.Name, "Storage", data)
	return errors.Join(rc.writeConfigMap(ctx, storage), rc.patchStatus(ctx, status))
}

// writeConfigMap replaces a ConfigMap without a version check, or creates it.
func (rc *reconciler) writeConfigMap(ctx context.Context, configMap *corev1.ConfigMap) error {
	configMaps := rc.client.CoreV1().ConfigMaps(rc.namespace)
	_, err := configMaps.Update(ctx, configMap, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		return createIfMissing(ctx, configMaps.Create, configMap)
	}
	return err
}

func (rc *reconciler) prependTaskID(ids []string) []string {
	return append([]string{rc.taskID}, ids[:min(len(ids), 9)]...)
}

func (rc *reconciler) patchStatus(ctx context.Context, fields map[string]any) error {
	patch, err := json.Marshal(map[string]any{"status": fields})
	if err != nil {
		return err
	}
	resources := rc.getResourceClient(rc.resource.kind)
	_, err = resources.Patch(ctx, rc.resource.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

func createIfMissing[T any](
	ctx context.Context, create func(context.Context, T, metav1.CreateOptions) (T, error), object T,
) error {
	if _, err := create(ctx, object, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

func (rc *reconciler) createHost(ctx context.Context, host Host, desired *appsv1.StatefulSet) error {
	core := rc.client.CoreV1()
	return errors.Join(
		createIfMissing(ctx, core.ConfigMaps(rc.namespace).Create, rc.resource.newHostConfigMap(host)),
		createIfMissing(ctx, core.Services(rc.namespace).Create, rc.resource.newHostService(host)),
		createIfMissing(ctx, rc.client.AppsV1().StatefulSets(rc.namespace).Create, desired))
}

func (rc *reconciler) reconcileHost(ctx context.Context, host Host, number int) error {
	startTime := time.Now()
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
		s := rc.getSettings()
		if s.AbortAtHost > 0 && number >= s.AbortAtHost {
			return false, errors.New("dial tcp 127.0.0.1:443: connect: connection refused")
		}
		return (s.BlockAtHost == 0 || number < s.BlockAtHost) && time.Since(startTime) >= s.HostDelay, nil
	})
	if err != nil {
		return err
	}
	// As in the real operator, every reconcile of a host restores its Service.
	err = createIfMissing(ctx, rc.client.CoreV1().Services(rc.namespace).Create, rc.resource.newHostService(host))
	if err != nil {
		return err
	}
	desired, err := rc.resource.newStatefulSet(host)
	if err != nil {
		return err
	}
	if err := rc.writeConfigMap(ctx, rc.resource.newHostConfigMap(host)); err != nil {
		return err
	}
	if rc.isRestartForced(host, desired) {
		if err := rc.restartHost(ctx, host); err != nil {
			return err
		}
	}
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error { return rc.applyStatefulSet(ctx, host, desired) })
	if err != nil {
		return err
	}
	if *desired.Spec.Replicas > 0 {
		if err := rc.includeInServices(ctx, host); err != nil {
			return err
		}
	}
	// Limit the number of progress updates, because each one rewrites the whole status.
	completedCount := rc.completedHostCount.Add(1)
	if completedCount%int64(1+len(rc.shards)/50) == 0 {
		return rc.patchStatus(ctx, map[string]any{"hostsCompleted": completedCount})
	}
	return nil
}

// applyStatefulSet writes the StatefulSet of host, and waits until its pod is updated and Ready.
func (rc *reconciler) applyStatefulSet(ctx context.Context, host Host, desired *appsv1.StatefulSet) error {
	if err := rc.writeStatefulSet(ctx, host, desired); err != nil || *desired.Spec.Replicas == 0 {
		return err
	}
	return rc.waitUntil(ctx, func() bool {
		current, err := rc.statefulSets.Get(host.Name)
		if err != nil || !rc.hasSameHash(current, desired) || current.Status.ObservedGeneration != current.Generation {
			return false
		}
		pod, err := rc.pods.Get(host.Name + "-0")
		return err == nil && pod.DeletionTimestamp == nil && oracle.IsReady(pod) &&
			(pod.Labels[appsv1.StatefulSetRevisionLabel] == current.Status.UpdateRevision ||
				current.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType)
	})
}

// writeStatefulSet creates a missing StatefulSet, and updates a changed one, or recreates it if it is not ready
// or an immutable field has changed. It compares only the hash label, so it does not detect external changes.
func (rc *reconciler) writeStatefulSet(ctx context.Context, host Host, desired *appsv1.StatefulSet) error {
	statefulSets := rc.client.AppsV1().StatefulSets(rc.namespace)
	current, err := statefulSets.Get(ctx, host.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return rc.createHost(ctx, host, desired)
	}
	if err != nil || rc.hasSameHash(current, desired) {
		return err
	}
	if current.Status.ReadyReplicas >= *current.Spec.Replicas {
		updated := current.DeepCopy()
		updated.Labels, updated.Annotations, updated.Spec = desired.Labels, desired.Annotations, *desired.Spec.DeepCopy()
		copyKubectlAnnotations(&current.Spec.Template, &updated.Spec.Template)
		if _, err := statefulSets.Update(ctx, updated, metav1.UpdateOptions{}); !apierrors.IsInvalid(err) {
			return err
		}
	}
	if err := statefulSets.Delete(ctx, host.Name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	err = rc.waitUntil(ctx, func() bool {
		_, err := rc.pods.Get(host.Name + "-0")
		return err != nil
	})
	if err != nil {
		return err
	}
	return rc.createHost(ctx, host, desired)
}

func (rc *reconciler) hasSameHash(a, b *appsv1.StatefulSet) bool {
	label := rc.resource.kind.Label("object-version")
	return a.Labels[label] == b.Labels[label]
}

// restartHost implements a forced restart.
func (rc *reconciler) restartHost(ctx context.Context, host Host) error {
	old, err := rc.pods.Get(host.Name + "-0")
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err := rc.client.CoreV1().Pods(rc.namespace).Delete(ctx, old.Name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	return rc.waitUntil(ctx, func() bool {
		pod, err := rc.pods.Get(old.Name)
		return err == nil && pod.UID != old.UID && oracle.IsReady(pod)
	})
}

// includeInServices sets the label ready=yes on a ClickHouse pod, regardless of who changed it.
func (rc *reconciler) includeInServices(ctx context.Context, host Host) error {
	pod, err := rc.pods.Get(host.Name + "-0")
	if err != nil || rc.resource.kind == CHK || pod.Labels[CHI.Label("ready")] == "yes" {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"yes"}}}`, CHI.Label("ready"))
	_, err = rc.client.CoreV1().Pods(rc.namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// deleteUndeclaredHosts deletes the StatefulSets of hosts that are no longer declared.
func (rc *reconciler) deleteUndeclaredHosts(ctx context.Context) error {
	declared := map[string]bool{}
	for _, host := range slices.Concat(rc.shards...) {
		declared[host.Name] = true
	}
	statefulSets, err := rc.statefulSets.List(rc.resource.newSelector().AsSelector())
	for _, statefulSet := range statefulSets {
		if !declared[statefulSet.Name] {
			deleteErr := rc.client.AppsV1().StatefulSets(rc.namespace).Delete(ctx, statefulSet.Name, metav1.DeleteOptions{})
			err = errors.Join(err, deleteErr)
		}
	}
	return err
}

func (rc *reconciler) waitUntil(ctx context.Context, condition func() bool) error {
	return wait.PollUntilContextTimeout(ctx, pollInterval, rc.getSettings().HostTimeout, true,
		func(context.Context) (bool, error) { return condition(), nil })
}
