package prepull

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	maxConcurrentDeletes = 16
	maxVersionLogBytes   = 4 << 10
)

// KubeClient is the Client for one run on one installation.
type KubeClient struct {
	client      *kube.Client
	ref         safety.Ref
	ownerUID    string
	getTemplate func(host string) *corev1.PodSpec
	// nameSuffix distinguishes the pods of this run from those that a killed run has left.
	nameSuffix string

	mu          sync.Mutex
	statusByPod map[string]PodStatus
}

// NewKubeClient sends no request. getTemplate returns the desired pod template of a host, and must be safe for
// concurrent use.
func NewKubeClient(
	client *kube.Client, ref safety.Ref, ownerUID string, getTemplate func(host string) *corev1.PodSpec,
) *KubeClient {
	return &KubeClient{
		client: client, ref: ref, ownerUID: ownerUID, getTemplate: getTemplate,
		nameSuffix: "-pull-" + rand.String(5), statusByPod: make(map[string]PodStatus),
	}
}

func (c *KubeClient) formatPodName(host string) string { return host + c.nameSuffix }

// StartWatch keeps GetPodStatus current until ctx is canceled.
func (c *KubeClient) StartWatch(ctx context.Context) error {
	type namedStatus struct {
		name   string
		status PodStatus
	}
	storeStatus := func(item namedStatus, isDeleted bool) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if isDeleted && item.status.State.IsActive() {
			item.status = PodStatus{State: safety.PullSkipped, Cause: "another client deleted the pod"}
		}
		c.statusByPod[item.name] = item.status
	}
	pods := kube.NewListWatcher(c.client.Core.Pods(c.ref.Namespace), ownerLabel+"="+c.ownerUID)
	return pods.ListAndWatch(ctx, kube.EventHandler[namedStatus]{
		Transform: func(object runtime.Object) namedStatus {
			pod := object.(*corev1.Pod)
			return namedStatus{pod.Name, readPodStatus(pod)}
		},
		OnList: func(items []namedStatus) {
			for _, item := range items {
				storeStatus(item, false)
			}
		},
		OnChange: storeStatus,
		OnStatus: func(error) {}, // the Puller's timeouts bound the wait for a stale status
	})
}

// GetPodStatus implements Client.
func (c *KubeClient) GetPodStatus(host string) PodStatus {
	c.mu.Lock()
	defer c.mu.Unlock()
	if status, exists := c.statusByPod[c.formatPodName(host)]; exists {
		return status
	}
	return PodStatus{State: safety.PullStarting}
}

// CreatePod implements Client.
func (c *KubeClient) CreatePod(ctx context.Context, request Request) error {
	return c.sendCreate(ctx, request, nil)
}

// DryRunPod returns the error that CreatePod would return.
func (c *KubeClient) DryRunPod(ctx context.Context, request Request) error {
	return c.sendCreate(ctx, request, []string{metav1.DryRunAll})
}

func (c *KubeClient) sendCreate(ctx context.Context, request Request, dryRun []string) error {
	pod := newPod(c.ref.Kind, c.ownerUID, request, c.getTemplate(request.Host))
	owner := altinity.NewObjectReference(c.ref, c.ownerUID)
	pod.Name = c.formatPodName(request.Host)
	pod.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name, UID: owner.UID},
	}
	options := metav1.CreateOptions{FieldManager: kube.FieldManager, DryRun: dryRun}
	err := kube.RetryAction(ctx, func(ctx context.Context) error {
		_, err := c.client.Core.Pods(c.ref.Namespace).Create(ctx, pod, options)
		return err
	})
	if apierrors.IsAlreadyExists(err) { // the response to an earlier attempt was lost
		return nil
	}
	return err
}

// DeletePod implements Client.
func (c *KubeClient) DeletePod(ctx context.Context, host string) error {
	return DeletePods(ctx, c.client, c.ref.Namespace, c.formatPodName(host))
}

// ReadVersion implements Client.
func (c *KubeClient) ReadVersion(ctx context.Context, request Request) (string, error) {
	server := newPodSpec(c.ref.Kind, request, c.getTemplate(request.Host)).Containers[0]
	options := &corev1.PodLogOptions{Container: server.Name, LimitBytes: new(int64(maxVersionLogBytes))}
	output, err := kube.Retry(ctx, func(ctx context.Context) ([]byte, error) {
		result := c.client.Core.Pods(c.ref.Namespace).GetLogs(c.formatPodName(request.Host), options).Do(ctx)
		output, _ := result.Raw()
		return output, result.Error() // unlike that of Raw, this error has the API server's message
	})
	if err != nil {
		return "", err
	}
	version := parseVersionOutput(string(output))
	if version == "" {
		return "", errors.New("the output of --version has no version")
	}
	return version, nil
}

// ListPods returns the names of the pre-pull pods of the installation with ownerUID.
func ListPods(ctx context.Context, client *kube.Client, namespace, ownerUID string) ([]string, error) {
	var names []string
	err := visitPods(ctx, client, namespace, ownerLabel+"="+ownerUID, func(pod *corev1.Pod) {
		names = append(names, pod.Name)
	})
	return names, err
}

// ListOwners returns the UIDs of the installations that have pre-pull pods. An empty namespace selects all.
func ListOwners(ctx context.Context, client *kube.Client, namespace string) (sets.Set[string], error) {
	owners := sets.New[string]()
	err := visitPods(ctx, client, namespace, ownerLabel, func(pod *corev1.Pod) { owners.Insert(pod.Labels[ownerLabel]) })
	return owners, err
}

func visitPods(ctx context.Context, client *kube.Client, namespace, selector string, visit func(*corev1.Pod)) error {
	pods := kube.NewListWatcher(client.Core.Pods(namespace), selector)
	if _, err := pods.List(ctx, func(object runtime.Object) { visit(object.(*corev1.Pod)) }); err != nil {
		return fmt.Errorf("listing pre-pull pods: %w", err)
	}
	return nil
}

// DeletePods removes the named pre-pull pods with no grace period, since they hold no data.
func DeletePods(ctx context.Context, client *kube.Client, namespace string, names ...string) error {
	var group errgroup.Group
	group.SetLimit(maxConcurrentDeletes)
	for _, name := range names {
		group.Go(func() error {
			err := kube.RetryAction(ctx, func(ctx context.Context) error {
				return client.Core.Pods(namespace).Delete(ctx, name, *metav1.NewDeleteOptions(0))
			})
			if apierrors.IsNotFound(err) {
				return nil
			}
			return err
		})
	}
	return group.Wait()
}
