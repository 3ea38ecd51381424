package kube

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
)

// ResourceClient is the part of the typed, dynamic and metadata clients that a ListWatcher uses.
type ResourceClient[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// ListWatcher lists and watches one resource.
type ListWatcher struct {
	listPage pager.ListPageFunc
	watch    cache.WatchFuncWithContext
}

// NewListWatcher returns a ListWatcher for the objects that match labelSelector.
func NewListWatcher[L runtime.Object](client ResourceClient[L], labelSelector string) ListWatcher {
	return ListWatcher{
		listPage: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			opts.LabelSelector = labelSelector
			return Retry(ctx, func(ctx context.Context) (L, error) { return client.List(ctx, opts) })
		},
		watch: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			opts.LabelSelector = labelSelector
			return client.Watch(ctx, opts)
		},
	}
}

// List calls visit for each object of a consistent read, and returns the list's resource version.
// It releases each page after visiting it, so its memory use does not grow with the list.
func (lw ListWatcher) List(ctx context.Context, visit func(runtime.Object)) (resourceVersion string, err error) {
	pages := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		page, err := lw.listPage(ctx, opts)
		if err != nil {
			return nil, err
		}
		resourceVersion, err = meta.NewAccessor().ResourceVersion(page)
		return page, err
	})
	pages.PageBufferSize = 1
	err = pages.EachListItem(ctx, metav1.ListOptions{}, func(obj runtime.Object) error {
		visit(obj)
		return nil
	})
	return resourceVersion, err
}

var errWatchTimeout = errors.New("the watch request timed out")

// openWatch starts a watch, or fails within retryTimeout. client-go retries a timeout or a connection reset
// for much longer, and then returns an empty watch and a nil error.
func (lw ListWatcher) openWatch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(retryTimeout, cancel)
	w, err := lw.watch(ctx, opts)
	timedOut := !timer.Stop()
	if timedOut {
		err = errWatchTimeout
	}
	if err != nil {
		cancel()
		return nil, err
	}
	return cancelingWatch{w, cancel}, nil
}

// cancelingWatch is a watch that cancels its context when it is stopped.
type cancelingWatch struct {
	watch.Interface
	cancel context.CancelFunc
}

func (w cancelingWatch) Stop() {
	w.Interface.Stop()
	w.cancel()
}
