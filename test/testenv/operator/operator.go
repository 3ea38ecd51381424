// Package operator holds the builder of installations and a fake Altinity operator. The fake creates the same
// objects as version 0.27, and reacts in the same way to suspend, taskID and spec changes.
package operator

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	appslisters "k8s.io/client-go/listers/apps/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/oracle"
)

// Settings configures the fake operator. A change also applies to a running reconcile.
type Settings struct {
	// Disabled prevents new reconciles. Pending changes are reconciled when it is reset to false.
	Disabled bool
	// BlockAtHost blocks a reconcile, with status InProgress, before this 1-based host number. 0 unblocks it.
	BlockAtHost int
	// AbortAtHost aborts the next reconcile before this 1-based host number, as an API error does. It is then reset to
	// 0.
	AbortAtHost int
	// NoAutoResume keeps a CHI Aborted when one of its pods becomes Ready, as versions before 0.27 do.
	NoAutoResume bool
	// ShardConcurrency is the number of shards that are reconciled concurrently.
	ShardConcurrency int
	// HostDelay is the delay before each host is reconciled.
	HostDelay time.Duration
	// HostTimeout is how long a reconcile waits for a host to be Ready before it aborts.
	HostTimeout time.Duration
	// Version is written to status.chop-version.
	Version string
}

// Operator reconciles the installations that it created in one namespace.
type Operator struct {
	client       kubernetes.Interface
	dynamic      dynamic.Interface
	namespace    string
	statefulSets appslisters.StatefulSetNamespaceLister
	pods         corelisters.PodNamespaceLister
	logf         func(format string, args ...any)
	cancel       context.CancelFunc
	running      sync.WaitGroup

	mu       sync.Mutex
	settings Settings
	loops    map[string]*reconcileLoop // by KIND/NAME
}

// reconcileLoop is the state of one installation's goroutine.
type reconcileLoop struct {
	notifications chan struct{}
	// The remaining fields are guarded by Operator.mu.
	latest            *resource
	handledGeneration int64 // the generation at the start of the last reconcile
	retry             bool
	cancelReconcile   context.CancelFunc
}

// Start watches a namespace, through informers that the caller starts afterwards.
func Start(
	ctx context.Context, client kubernetes.Interface, dyn dynamic.Interface, shared informers.SharedInformerFactory,
	namespace string, logf func(format string, args ...any),
) (*Operator, error) {
	ctx, cancel := context.WithCancel(ctx)
	o := &Operator{
		client: client, dynamic: dyn, namespace: namespace, logf: logf, cancel: cancel,
		statefulSets: shared.Apps().V1().StatefulSets().Lister().StatefulSets(namespace),
		pods:         shared.Core().V1().Pods().Lister().Pods(namespace),
		settings:     Settings{ShardConcurrency: 5, HostTimeout: 5 * time.Minute, Version: "0.27.1"},
		loops:        map[string]*reconcileLoop{},
	}
	podInformer := shared.Core().V1().Pods().Informer()
	_, err := podInformer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: o.handlePodUpdate})
	for _, kind := range []*Kind{CHI, CHK} {
		informer := dynamicinformer.NewFilteredDynamicInformer(dyn, kind.Resource, namespace, 0, nil, nil).Informer()
		_, handlerErr := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { o.handleResourceEvent(kind, object) },
			UpdateFunc: func(_, object any) { o.handleResourceEvent(kind, object) },
		})
		err = errors.Join(err, handlerErr)
		o.running.Go(func() { informer.RunWithContext(ctx) })
	}
	if err != nil {
		o.Stop()
		return nil, err
	}
	return o, nil
}

// Stop cancels every reconcile and waits for the goroutines.
func (o *Operator) Stop() {
	o.cancel()
	o.mu.Lock()
	for _, l := range o.loops {
		l.cancelReconcile()
		close(l.notifications)
	}
	clear(o.loops)
	o.mu.Unlock()
	o.running.Wait()
}

// Configure edits the settings.
func (o *Operator) Configure(edit func(*Settings)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	edit(&o.settings)
	for _, l := range o.loops {
		l.notify()
	}
}

func (o *Operator) getSettings() Settings {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.settings
}

// Create creates a custom resource and all its objects, sets its status to Completed without waiting for its pods,
// and starts its reconcile loop.
func (o *Operator) Create(ctx context.Context, kind *Kind, object *unstructured.Unstructured) error {
	created, err := o.getResourceClient(kind).Create(ctx, object, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	r, err := decodeResource(kind, created)
	if err != nil {
		return err
	}
	if err := o.createSettingSecrets(ctx, r); err != nil {
		return err
	}
	if err := o.newReconciler(r).createAllHosts(ctx); err != nil {
		return fmt.Errorf("create the objects of %s/%s: %w", kind.ShortName, r.Name, err)
	}
	l := &reconcileLoop{
		notifications: make(chan struct{}, 1), latest: r, handledGeneration: r.Generation, cancelReconcile: func() {},
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.loops[kind.ShortName+"/"+r.Name] = l
	o.running.Go(func() {
		for range l.notifications {
			o.reconcile(context.WithoutCancel(ctx), l)
		}
	})
	return nil
}

// createSettingSecrets creates the missing Secrets that the settings of r refer to, as its user would have done.
func (o *Operator) createSettingSecrets(ctx context.Context, r *resource) error {
	data := make(map[string]map[string]string)
	for _, value := range r.Spec.Configuration.Settings {
		if ref := findSecret(value); ref != nil {
			data[ref.Name] = labels.Merge(data[ref.Name], labels.Set{ref.Key: "example"})
		}
	}
	for name, keys := range data {
		secret := &corev1.Secret{Name: name, StringData: keys}
		if err := createIfMissing(ctx, o.client.CoreV1().Secrets(o.namespace).Create, secret); err != nil {
			return err
		}
	}
	return nil
}

// GetStatus reads an installation's status from the API server.
func (o *Operator) GetStatus(ctx context.Context, installation *Installation) (Status, error) {
	r, err := o.getResource(ctx, installation.Kind, installation.Name)
	if err != nil {
		return Status{}, err
	}
	return r.Status, nil
}

func (o *Operator) getResource(ctx context.Context, kind *Kind, name string) (*resource, error) {
	object, err := o.getResourceClient(kind).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return decodeResource(kind, object)
}

func (o *Operator) getResourceClient(kind *Kind) dynamic.ResourceInterface {
	return o.dynamic.Resource(kind.Resource).Namespace(o.namespace)
}

func (l *reconcileLoop) notify() {
	select {
	case l.notifications <- struct{}{}:
	default:
	}
}

func (o *Operator) handleResourceEvent(kind *Kind, object any) {
	raw, ok := object.(*unstructured.Unstructured)
	if !ok {
		return
	}
	r, err := decodeResource(kind, raw)
	if err != nil {
		o.logf("operator: %v", err)
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	l := o.loops[kind.ShortName+"/"+r.Name]
	if l == nil {
		return
	}
	// A spec change cancels the running reconcile of a CHI, but not that of a CHK.
	if kind == CHI && r.Generation > l.handledGeneration {
		l.cancelReconcile()
	}
	l.latest = r
	l.notify()
}

func (o *Operator) handlePodUpdate(oldObject, newObject any) {
	before, _ := oldObject.(*corev1.Pod)
	after, _ := newObject.(*corev1.Pod)
	if oracle.IsReady(before) || !oracle.IsReady(after) {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	l := o.loops["chi/"+after.Labels[CHI.Label("chi")]]
	if l != nil && l.latest.Status.Status == aborted && !isTrue(l.latest.Spec.Suspend) && !o.settings.NoAutoResume {
		l.retry = true
		l.notify()
	}
}

// reconcile runs one reconcile if the generation has changed or a retry is pending.
func (o *Operator) reconcile(ctx context.Context, l *reconcileLoop) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	o.mu.Lock()
	r := l.latest
	live := o.loops[r.kind.ShortName+"/"+r.Name] == l
	due := live && !o.settings.Disabled && (r.Generation > l.handledGeneration || l.retry)
	if due {
		l.handledGeneration, l.retry, l.cancelReconcile = r.Generation, false, cancel
	}
	o.mu.Unlock()
	if !due {
		return
	}
	if err := o.newReconciler(r).run(ctx); err != nil && ctx.Err() == nil {
		o.logf("operator: %s/%s: %v", r.kind.ShortName, r.Name, err)
	}
}
