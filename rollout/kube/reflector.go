package kube

import (
	"cmp"
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// minWatchTimeout equals the API server's default. The reflector's own 5 minutes would multiply the requests
// of an idle process by six.
const minWatchTimeout = 30 * time.Minute

// watchBackoff does not grow, unlike the reflector's default: a rollout is paused while a watch is stale.
var watchBackoff = wait.Backoff{Duration: time.Second, Jitter: 0.5}

var errWatchEnded = errors.New("the watch ended and cannot be resumed")

// EventHandler receives the objects of ListAndWatch, each reduced to a T.
type EventHandler[T any] struct {
	// Transform reduces an object as soon as it is decoded, so that no complete object is retained.
	Transform func(runtime.Object) T
	// OnList receives all objects: at the start, and again after events were missed.
	OnList func([]T)
	// OnChange receives each object that was added, modified or deleted.
	OnChange func(item T, deleted bool)
	// OnStatus receives the reason why the objects are stale, and nil once they are current.
	OnStatus func(error)
}

// ListAndWatch runs a client-go reflector in the background, through any outage, until ctx is canceled.
// It returns after the first list and the first watch request. It returns an error, and stops the reflector,
// only if that list fails or that watch is forbidden.
func (lw ListWatcher) ListAndWatch[T any](ctx context.Context, handler EventHandler[T]) error {
	adapter := &reflectorAdapter[T]{listWatcher: lw, handler: handler, startResult: make(chan error, 1)}
	go adapter.runReflector(ctx)
	select {
	case err := <-adapter.startResult:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// reflectorAdapter is both the ListerWatcher and the store of a reflector. It adds what the reflector lacks:
// consistent lists, transformed list items, and a report of each failed request.
type reflectorAdapter[T any] struct {
	listWatcher ListWatcher
	handler     EventHandler[T]
	started     bool // startResult has been sent
	startResult chan error
}

// runReflector replaces Reflector.Run, which would not report the interval between a watch and the next list.
func (a *reflectorAdapter[T]) runReflector(ctx context.Context) {
	source := &cache.ListWatch{ListWithContextFunc: a.listItems, WatchFuncWithContext: a.openWatch}
	reflector := cache.NewReflectorWithOptions(cache.ToListWatcherWithWatchListSemantics(source, a), nil, a,
		cache.ReflectorOptions{Name: ComponentName, MinWatchTimeout: minWatchTimeout, Backoff: new(watchBackoff)})
	for {
		err := reflector.ListAndWatchWithContext(ctx)
		if ctx.Err() != nil {
			return
		}
		err = cmp.Or(errors.Unwrap(err), err, errWatchEnded) // without the reflector's prefix
		if !a.started {
			a.startResult <- err
			return
		}
		a.handler.OnStatus(err)
		if !Sleep(ctx, wait.Jitter(watchBackoff.Duration, watchBackoff.Jitter)) {
			return
		}
	}
}

// IsWatchListSemanticsUnSupported makes the reflector call listItems instead of streaming the list.
func (*reflectorAdapter[T]) IsWatchListSemanticsUnSupported() bool { return true }

// listItem carries a transformed object from listItems to Replace.
type listItem[T any] struct {
	metav1.TypeMeta
	value T
}

func (i *listItem[T]) DeepCopyObject() runtime.Object { return new(*i) }

// listItems ignores the reflector's options: their resource version permits a stale read from any API server.
func (a *reflectorAdapter[T]) listItems(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	list := new(internalversion.List)
	resourceVersion, err := a.listWatcher.List(ctx, func(obj runtime.Object) {
		list.Items = append(list.Items, &listItem[T]{value: a.handler.Transform(obj)})
	})
	list.ResourceVersion = resourceVersion
	return list, err
}

// openWatch retries transient errors, so that a short outage does not cause a relist. The objects are stale
// from the first failed attempt on.
func (a *reflectorAdapter[T]) openWatch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	w, err := Retry(ctx, func(context.Context) (watch.Interface, error) {
		w, err := a.listWatcher.openWatch(ctx, opts) // the watch outlives the attempt's context
		if !apierrors.IsForbidden(err) {
			a.handler.OnStatus(err)
		}
		return w, err
	})
	if !a.started && !apierrors.IsForbidden(err) {
		a.started = true
		a.startResult <- nil
	}
	return w, err
}

func (a *reflectorAdapter[T]) Replace(items []any, _ string) error {
	values := make([]T, len(items))
	for i, item := range items {
		values[i] = item.(*listItem[T]).value
	}
	a.handler.OnList(values)
	return nil
}

func (a *reflectorAdapter[T]) Update(obj any) error {
	a.handler.OnChange(a.handler.Transform(obj.(runtime.Object)), false)
	return nil
}

func (a *reflectorAdapter[T]) Delete(obj any) error {
	a.handler.OnChange(a.handler.Transform(obj.(runtime.Object)), true)
	return nil
}

func (a *reflectorAdapter[T]) Add(obj any) error { return a.Update(obj) }
func (*reflectorAdapter[T]) Resync() error       { return nil }
