package observe

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// uncachedReader reads objects directly from the API server, because a watch can stall without any error.
type uncachedReader struct {
	ctx           context.Context // bounds the requests that several callers share
	client        *kube.Client
	metadataReads singleflight.Group
}

// uncachedObjects is the result of one uncached read.
type uncachedObjects struct {
	resource *altinity.Resource
	// isComplete is set if the maps hold every object of the installation. Otherwise they have a key for each object
	// that was requested, with a nil value if it does not exist.
	isComplete   bool
	statefulSets map[string]*altinity.HostStatefulSet
	pods         map[string]*safety.Pod
	// hostStatefulSet is the complete object of the one host that was read. It is nil if there is none.
	hostStatefulSet *appsv1.StatefulSet
}

// readObjects reads the custom resource, the StatefulSet of host, and the pods of its groups other than cachedPod.
// If there is no such host, it reads the objects of all hosts.
func (r *uncachedReader) readObjects(
	ctx context.Context, installation *safety.Installation, cached *altinity.Resource, host, cachedPod string,
) (*uncachedObjects, error) {
	ref, hosts := installation.Ref, listGroupHosts(installation, host)
	objects := &uncachedObjects{
		isComplete:   hosts == nil,
		statefulSets: make(map[string]*altinity.HostStatefulSet), pods: make(map[string]*safety.Pod),
	}
	var mu sync.Mutex
	addObject := func(obj runtime.Object) {
		mu.Lock()
		defer mu.Unlock()
		switch obj := obj.(type) {
		case *appsv1.StatefulSet:
			objects.statefulSets[obj.Name] = altinity.APIs[ref.Kind].ReadStatefulSet(obj)
			if obj.Name == host {
				objects.hostStatefulSet = obj
			}
		case *corev1.Pod:
			objects.pods[obj.Name] = altinity.APIs[ref.Kind].ReadPod(obj)
		}
	}
	addIfFound := func(obj runtime.Object, err error) error {
		if err == nil {
			addObject(obj)
		}
		return ignoreNotFound(err)
	}

	reads, ctx := errgroup.WithContext(ctx)
	reads.Go(func() (err error) {
		objects.resource, err = r.readResource(ctx, ref, cached)
		return err
	})
	statefulSets, pods := r.client.Apps.StatefulSets(ref.Namespace), r.client.Core.Pods(ref.Namespace)
	if objects.isComplete {
		selector := altinity.HostSelector(ref)
		for _, listWatcher := range []kube.ListWatcher{
			kube.NewListWatcher(statefulSets, selector), kube.NewListWatcher(pods, selector),
		} {
			reads.Go(func() error {
				_, err := listWatcher.List(ctx, addObject)
				return err
			})
		}
		return objects, reads.Wait()
	}

	// Get each object by name: a list would make etcd scan the whole namespace once for every host.
	// The peers' StatefulSets are not read, because a peer's availability depends on its pod.
	objects.statefulSets[host] = nil
	var podNames []string
	for _, name := range hosts {
		podName := altinity.PodName(name)
		if podName != cachedPod {
			objects.pods[podName] = nil
			podNames = append(podNames, podName)
		}
	}
	for _, podName := range podNames {
		reads.Go(func() error { return addIfFound(kube.GetObject(ctx, pods.Get, podName)) })
	}
	reads.Go(func() error { return addIfFound(kube.GetObject(ctx, statefulSets.Get, host)) })
	return objects, reads.Wait()
}

// readResource returns cached if its resource version is current, because the complete resource grows with the
// number of hosts. Concurrent callers share one metadata request.
func (r *uncachedReader) readResource(
	ctx context.Context, ref safety.Ref, cached *altinity.Resource,
) (*altinity.Resource, error) {
	metadata, err, _ := r.metadataReads.Do(string(cached.UID), func() (any, error) {
		return r.client.GetMetadata(r.ctx, altinity.APIs[ref.Kind].Resource, ref.Namespace, ref.Name)
	})
	if err != nil {
		return nil, err
	}
	if metadata.(*metav1.PartialObjectMetadata).ResourceVersion == cached.ResourceVersion {
		return cached, nil
	}
	return altinity.Editor{Client: r.client, Ref: ref}.ReadResource(ctx)
}
