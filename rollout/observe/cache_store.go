package observe

import (
	"context"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// store holds the objects of one resource, each reduced to a T, by owner and name. The owner is the object's
// installation, or else its namespace. A store is safe for concurrent use, and its values are immutable.
type store[T any] struct {
	mu      sync.RWMutex
	byOwner map[safety.Ref]map[string]T
	// forbidden holds, by namespace, whether the last attempt to start a reflector got a 403.
	forbidden map[string]bool
}

type storeEntry[T any] struct {
	owner safety.Ref
	name  string
	value T
}

func newNamespaceOwner(namespace string) safety.Ref { return safety.Ref{Namespace: namespace} }

func getNamespaceOwner(obj metav1.Object) safety.Ref { return newNamespaceOwner(obj.GetNamespace()) }

func (s *store[T]) get(owner safety.Ref, name string) (T, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	value, ok := s.byOwner[owner][name]
	return value, ok
}

// listOwnedBy returns a copy of the objects of owner, by name.
func (s *store[T]) listOwnedBy(owner safety.Ref) map[string]T {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return maps.Clone(s.byOwner[owner])
}

func (s *store[T]) listOwners() []safety.Ref {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Keys(s.byOwner))
}

// replaceNamespace replaces the objects of namespace, or all objects if it is empty. Like applyChange, it has no
// effect once ctx is canceled, so that a stopped reflector cannot write to a namespace that was cleared.
func (s *store[T]) replaceNamespace(ctx context.Context, namespace string, entries []storeEntry[T]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	maps.DeleteFunc(s.byOwner, func(owner safety.Ref, _ map[string]T) bool {
		return namespace == "" || owner.Namespace == namespace
	})
	for _, entry := range entries {
		s.putLocked(entry)
	}
}

// applyChange stores or deletes entry, and returns the previous value.
func (s *store[T]) applyChange(ctx context.Context, entry storeEntry[T], deleted bool) (previous T, existed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	previous, existed = s.byOwner[entry.owner][entry.name]
	if ctx.Err() != nil {
		return previous, existed
	}
	if !deleted {
		s.putLocked(entry)
		return previous, existed
	}
	delete(s.byOwner[entry.owner], entry.name)
	if len(s.byOwner[entry.owner]) == 0 {
		delete(s.byOwner, entry.owner)
	}
	return previous, existed
}

func (s *store[T]) putLocked(entry storeEntry[T]) {
	if s.byOwner == nil {
		s.byOwner = make(map[safety.Ref]map[string]T)
	}
	if s.byOwner[entry.owner] == nil {
		s.byOwner[entry.owner] = make(map[string]T)
	}
	s.byOwner[entry.owner][entry.name] = entry.value
}

// reflector fills one namespace of a store from API objects of type O.
type reflector[O metav1.Object, T any] struct {
	listWatcher kube.ListWatcher
	store       *store[T]
	getOwner    func(metav1.Object) safety.Ref
	transform   func(O) T
	// isEqual reports whether an update needs no notification. If it is nil, every update is reported.
	isEqual func(previous, current T) bool
	// onUpdate is the change that a modified object causes, and onAddOrDelete that of any other event.
	onUpdate, onAddOrDelete changeKind
	// getHostName maps an object's name to its host's. It is required for hostChanged.
	getHostName func(string) string
}

// anyReflector is a reflector of any type.
type anyReflector interface {
	start(context.Context, reflectorOptions) error
	clearStore(namespace string)
}

type reflectorOptions struct {
	namespace string
	watch     bool // false to list once
	onChange  func(change)
	onStatus  func(error)
}

// start returns once the store holds the first list.
func (r reflector[O, T]) start(ctx context.Context, opts reflectorOptions) error {
	replaceEntries := func(entries []storeEntry[T], err error) {
		r.store.setForbidden(opts.namespace, apierrors.IsForbidden(err))
		r.store.replaceNamespace(ctx, opts.namespace, entries)
		opts.onChange(change{kind: allChanged})
	}
	onList := func(entries []storeEntry[T]) { replaceEntries(entries, nil) }
	if !opts.watch {
		var entries []storeEntry[T]
		_, err := r.listWatcher.List(ctx, func(obj runtime.Object) { entries = append(entries, r.newEntry(obj)) })
		if err != nil {
			entries = nil
		}
		replaceEntries(entries, err)
		return err
	}
	err := r.listWatcher.ListAndWatch(ctx, kube.EventHandler[storeEntry[T]]{
		Transform: r.newEntry, OnList: onList, OnStatus: opts.onStatus,
		OnChange: func(entry storeEntry[T], deleted bool) { r.handleEvent(ctx, entry, deleted, opts.onChange) },
	})
	if err != nil {
		replaceEntries(nil, err) // without a watch, a list would become stale undetected
	}
	return err
}

func (r reflector[O, T]) newEntry(obj runtime.Object) storeEntry[T] {
	typed := obj.(O)
	return storeEntry[T]{owner: r.getOwner(typed), name: typed.GetName(), value: r.transform(typed)}
}

func (r reflector[O, T]) handleEvent(ctx context.Context, entry storeEntry[T], deleted bool, onChange func(change)) {
	previous, existed := r.store.applyChange(ctx, entry, deleted)
	c := change{kind: r.onAddOrDelete, ref: entry.owner}
	if existed && !deleted {
		if r.isEqual != nil && r.isEqual(previous, entry.value) {
			return
		}
		c.kind = r.onUpdate
	}
	if c.kind == hostChanged {
		c.host = r.getHostName(entry.name)
	}
	onChange(c)
}

func (r reflector[O, T]) clearStore(namespace string) {
	r.store.replaceNamespace(context.Background(), namespace, nil)
}
