package kube

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// DeletePod deletes pod with its UID and resource version as preconditions, so that a retried or delayed
// request is harmless. It returns a Conflict error if the pod has changed.
//
// The kubelet sends SIGKILL at the end of the first delete's grace period and ignores later ones, so
// gracePeriod cannot be corrected afterward.
func (c *Client) DeletePod(ctx context.Context, namespace string, pod *safety.Pod, gracePeriod time.Duration) error {
	// A grace period of 0 would remove the Pod object while its process is still running.
	graceSeconds := max(1, int64((gracePeriod+time.Second-1)/time.Second))
	return c.sendDelete(ctx, namespace, pod, graceSeconds, &pod.ResourceVersion)
}

// ForceDeletePod removes the Pod object immediately, so that its StatefulSet creates a new one.
// It does not stop the process.
func (c *Client) ForceDeletePod(ctx context.Context, namespace string, pod *safety.Pod) error {
	err := c.sendDelete(ctx, namespace, pod, 0, nil)
	if apierrors.IsConflict(err) {
		return nil // the replacement pod already exists
	}
	return err
}

func (c *Client) sendDelete(
	ctx context.Context, namespace string, pod *safety.Pod, graceSeconds int64, resourceVersion *string,
) error {
	pods, attempts := c.Core.Pods(namespace), 0
	err := RetryAction(ctx, func(ctx context.Context) error {
		attempts++
		return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{
			GracePeriodSeconds: &graceSeconds,
			Preconditions:      &metav1.Preconditions{UID: new(types.UID(pod.UID)), ResourceVersion: resourceVersion},
		})
	})
	if attempts > 1 && apierrors.IsConflict(err) {
		// The conflict may be with an earlier attempt that succeeded and whose response was lost.
		current, readErr := GetObject(ctx, pods.Get, pod.Name)
		isDeleted := readErr == nil && (current.DeletionTimestamp != nil || string(current.UID) != pod.UID)
		if isDeleted || apierrors.IsNotFound(readErr) {
			return nil
		}
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
