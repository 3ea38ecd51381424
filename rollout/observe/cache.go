package observe

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// scopeRetryBackoff is the delay after a failed first list of a referenced namespace.
const scopeRetryBackoff = 15 * time.Second

// watchCache holds the API objects that health and the rules depend on, and reports whether they are stale.
type watchCache struct {
	ctx      context.Context // bounds every watch
	client   *kube.Client
	opts     Options
	onChange func(change) // called without any lock of the cache

	objectStores
	secrets  *ttlCache[altinity.SecretKey, string] // the key's value; for an empty key, only the error matters
	volumes  *ttlCache[string, bool]               // whether the PersistentVolume is bound to one node
	keyNames *ttlCache[dataObject, []string]
	events   *ttlCache[string, map[string]warningEvent] // by namespace

	keeperConfigs *ttlCache[dataObject, keeperConfig]

	mu       sync.Mutex
	watches  []*scopeWatch
	warnings []string // those that belong to no scope
}

// change describes what an update of the cache invalidates.
type change struct {
	kind changeKind
	ref  safety.Ref
	host string
}

type changeKind int

const (
	metadataChanged     changeKind = iota // staleness or a record's metadata; no host is affected
	hostChanged                           // the pod or StatefulSet of host in ref
	namespaceChanged                      // objects that all hosts in ref.Namespace share; all namespaces if it is ""
	installationChanged                   // the spec or the set of hosts of ref
	servicesChanged                       // the Services in ref.Namespace, which name hosts and link CHIs to Keepers
	allChanged
)

// watchScope is a set of resources in one namespace, or in all if namespace is empty.
type watchScope struct {
	kind      scopeKind
	namespace string
}

type scopeKind int

const (
	installationScope scopeKind = iota // custom resources and the objects of their hosts
	templateScope
	nodeScope
)

// scopeWatch is the state of one watchScope.
type scopeWatch struct {
	watchScope
	reflectors []anyReflector
	pinned     bool // it stays open even if no installation references it
	cancel     context.CancelFunc
	loaded     chan struct{} // closed after the first attempt to list

	// These fields are guarded by watchCache.mu.
	loadErr error
	warning string
	outages []outage // indexed like reflectors
}

// outage is the reason why a reflector's objects are stale. The zero value means that they are current.
type outage struct {
	err       error
	policy    kube.RetryPolicy
	isRevoked bool // err is a 403 that policy no longer retries
}

func newWatchCache(ctx context.Context, client *kube.Client, opts Options) *watchCache {
	c := &watchCache{ctx: ctx, client: client, opts: opts}
	c.secrets = &ttlCache[altinity.SecretKey, string]{fetch: c.fetchSecret}
	c.volumes = &ttlCache[string, bool]{fetch: c.fetchVolumeLocality}
	c.keyNames = &ttlCache[dataObject, []string]{fetch: c.fetchKeyNames}
	c.events = &ttlCache[string, map[string]warningEvent]{fetch: c.fetchWarningEvents, ttl: eventTTL}
	c.keeperConfigs = &ttlCache[dataObject, keeperConfig]{fetch: c.fetchKeeperConfig, ttl: keeperConfigTTL}
	return c
}

// start lists the nodes, Options.Namespace, and the namespaces of a target CHK's clients.
func (c *watchCache) start(ctx context.Context) error {
	c.pinScope(watchScope{installationScope, c.opts.Namespace})
	c.pinScope(watchScope{templateScope, c.opts.Namespace})
	c.pinScope(watchScope{kind: nodeScope})
	var listErr error
	if c.opts.hasTarget(func(ref safety.Ref) bool { return ref.Kind == safety.CHK }) {
		listErr = c.pinClientNamespaces(ctx)
	}
	return cmp.Or(c.waitUntilLoaded(ctx), listErr)
}

// pinClientNamespaces watches each namespace with a CHI that may use the target's ensemble, if the rules need that.
func (c *watchCache) pinClientNamespaces(ctx context.Context) error {
	if !c.opts.IncludeRuleInputs || c.opts.Namespace == "" {
		return nil
	}
	mayBeTarget := func(address altinity.KeeperAddress) bool { return address.Namespace == c.opts.Namespace }
	listWatcher := kube.NewListWatcher(c.client.Dynamic.Resource(altinity.APIs[safety.CHI].Resource), "")
	_, err := listWatcher.List(ctx, func(obj runtime.Object) {
		resource := altinity.DecodeResource(obj.(*unstructured.Unstructured))
		addresses := altinity.NewEffectiveSpec(safety.CHI, resource, nil, nil).KeeperAddresses()
		if slices.ContainsFunc(addresses, mayBeTarget) {
			c.pinScope(watchScope{installationScope, resource.Namespace})
		}
	})
	if apierrors.IsForbidden(err) {
		c.addWarning("installations in other namespaces cannot be listed, so clients of this Keeper there are not checked")
		return nil
	}
	return ignoreNotFound(err)
}

func (c *watchCache) pinScope(scope watchScope) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.openScopeLocked(scope).pinned = true
}

// setReferencedScopes opens each of scopes, and closes every other scope that is not pinned.
// It neither blocks nor calls onChange itself, so onChange may call it.
func (c *watchCache) setReferencedScopes(scopes []watchScope) {
	if c.opts.Namespace == "" {
		return // the pinned scopes cover all namespaces
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watches = slices.DeleteFunc(c.watches, func(w *scopeWatch) bool {
		if w.pinned || slices.Contains(scopes, w.watchScope) {
			return false
		}
		w.cancel()
		for _, r := range w.reflectors {
			r.clearStore(w.namespace)
		}
		go c.onChange(change{kind: allChanged})
		return true
	})
	for _, scope := range scopes {
		c.openScopeLocked(scope)
	}
}

// openScopeLocked returns the watch of scope. A new one loads in the background.
func (c *watchCache) openScopeLocked(scope watchScope) *scopeWatch {
	for _, w := range c.watches {
		if w.watchScope == scope {
			return w
		}
	}
	ctx, cancel := context.WithCancel(c.ctx)
	w := &scopeWatch{watchScope: scope, reflectors: c.newReflectors(scope), cancel: cancel, loaded: make(chan struct{})}
	w.outages = make([]outage, len(w.reflectors))
	c.watches = append(c.watches, w)
	go c.loadScope(ctx, w)
	return w
}

// waitUntilLoaded waits for the first list of every scope, including those that other lists cause to be opened.
func (c *watchCache) waitUntilLoaded(ctx context.Context) error {
	for {
		loading, err := c.findLoadingScope()
		if loading == nil {
			return err
		}
		select {
		case <-loading.loaded:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// findLoadingScope returns the first scope that is still loading, or the error of one before it that failed.
func (c *watchCache) findLoadingScope() (*scopeWatch, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.watches {
		select {
		case <-w.loaded:
			if w.loadErr != nil {
				return nil, w.loadErr
			}
		default:
			return w, nil
		}
	}
	return nil, nil
}

var errNotStarted = errors.New("the reflector has not been started")

// loadScope starts the reflectors of w, and retries those that fail until the scope is usable or ctx is canceled.
func (c *watchCache) loadScope(ctx context.Context, w *scopeWatch) {
	markLoaded := sync.OnceFunc(func() { close(w.loaded) })
	errs := slices.Repeat([]error{errNotStarted}, len(w.reflectors))
	for {
		var group sync.WaitGroup
		for i := range w.reflectors {
			if errs[i] != nil {
				group.Go(func() { errs[i] = c.startReflector(ctx, w, i) })
			}
		}
		group.Wait()
		warning, err := c.classifyLoadErrors(w.watchScope, errs)
		c.mu.Lock()
		w.warning, w.loadErr = warning, err
		c.mu.Unlock()
		c.onChange(change{kind: metadataChanged})
		markLoaded()
		if err == nil || !kube.Sleep(ctx, scopeRetryBackoff) {
			return
		}
	}
}

func (c *watchCache) startReflector(ctx context.Context, w *scopeWatch, index int) error {
	err := w.reflectors[index].start(ctx, reflectorOptions{
		namespace: w.namespace, watch: c.opts.Watch, onChange: c.onChange,
		onStatus: func(err error) { c.setOutage(&w.outages[index], err) },
	})
	if err != nil {
		c.setOutage(&w.outages[index], nil) // it has stopped, so nothing else would clear an outage
	}
	return err
}

// classifyLoadErrors reduces the errors of a scope's reflectors to a warning or an error. A 403 outside
// Options.Namespace is a warning, so that a user whose role is limited to that namespace can work.
func (c *watchCache) classifyLoadErrors(scope watchScope, errs []error) (warning string, err error) {
	if scope.kind == installationScope && apierrors.IsNotFound(errs[0]) && apierrors.IsNotFound(errs[1]) {
		return "", altinity.ErrNoOperator
	}
	for _, reflectorErr := range errs {
		err = cmp.Or(err, ignoreNotFound(reflectorErr)) // any other CRD may be absent
	}
	switch {
	case !apierrors.IsForbidden(err):
		return "", err
	case scope.kind == templateScope:
		return "", nil // a template that is in use and unreadable blocks an upgrade by itself
	case scope.kind == nodeScope:
		return "nodes cannot be read, so a node that is down or cordoned is not detected", nil
	case scope.namespace != c.opts.Namespace:
		return "namespace " + scope.namespace +
			" cannot be read, so a Keeper there is evaluated only by ClickHouse's own sessions", nil
	}
	return "", err
}

func (c *watchCache) setOutage(o *outage, err error) {
	c.mu.Lock()
	wasStale := o.err != nil
	o.isRevoked = o.policy.RecordResult(err, time.Now()) && apierrors.IsForbidden(err)
	if !apierrors.IsForbidden(err) || !apierrors.IsForbidden(o.err) { // the first 403 names the revoked verb
		o.err = err
	}
	c.mu.Unlock()
	if wasStale != (err != nil) {
		c.onChange(change{kind: metadataChanged})
	}
}

// getStaleReason returns why the objects may be out of date, or "" if they are current.
func (c *watchCache) getStaleReason() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.watches {
		err := w.loadErr
		for _, o := range w.outages {
			err = cmp.Or(err, o.err)
		}
		if err != nil {
			return c.client.DescribeOutage(err)
		}
	}
	return ""
}

// checkPermissions returns the error of a watch that has been forbidden for kube.ForbiddenTimeout.
func (c *watchCache) checkPermissions() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.watches {
		for _, o := range w.outages {
			if o.isRevoked {
				return o.err
			}
		}
	}
	return nil
}

func (c *watchCache) addWarning(warning string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Contains(c.warnings, warning) {
		c.warnings = append(c.warnings, warning)
	}
}

// listWarnings returns one message for each scope that is forbidden, sorted.
func (c *watchCache) listWarnings() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	warnings := slices.Clone(c.warnings)
	for _, w := range c.watches {
		if w.warning != "" {
			warnings = append(warnings, w.warning)
		}
	}
	slices.Sort(warnings)
	return warnings
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
