// Package testenv is the test environment: a real Kubernetes control plane on loopback, a fake kubelet that runs
// real or fake ClickHouse and Keeper servers, a fake operator, a fault-injecting proxy and an oracle.
//
// Each Env is one namespace with its own nodes, proxy and oracle, so tests can run in parallel. Its methods fail the
// test instead of returning errors. See docs/testing.md.
package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	appslisters "k8s.io/client-go/listers/apps/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/keeper"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/loopback"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/node"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/operator"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/oracle"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/proxy"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
)

// The bounds of the interval between two calls of a WaitUntil condition.
const (
	minPollInterval = 20 * time.Millisecond
	maxPollInterval = 250 * time.Millisecond
)

// T is the subset of testing.TB that an Env uses. The demo and the sandbox implement it outside a test.
type T interface {
	Context() context.Context
	Cleanup(func())
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// HostBehavior configures the timing and the faults of a host.
type HostBehavior = server.HostBehavior

// Env is one namespace and the components that act on it.
type Env struct {
	Namespace string
	// Client and Dynamic connect to the API server directly, bypassing Proxy.
	Client  kubernetes.Interface
	Dynamic dynamic.Interface
	// Kubeconfig is the path of the default kubeconfig of commands: an administrator in Namespace, through Proxy.
	Kubeconfig string
	// Timeout is the maximum duration of each wait.
	Timeout time.Duration

	Behaviors *server.Behaviors
	Kubelet   *node.Kubelet
	Operator  *operator.Operator
	Proxy     *proxy.Proxy
	Oracle    *oracle.Oracle

	t            T
	cluster      *sharedCluster
	directory    string
	runtime      *server.Runtime
	pods         corelisters.PodNamespaceLister
	statefulSets appslisters.StatefulSetNamespaceLister
	sampleMemory bool
	ensembles    map[string]*keeper.Ensemble
}

type options struct {
	nodeCount                                       int
	localVolumes, dedicatedCluster, skipOracleCheck bool
	sampleMemory                                    bool
	clusterOwner                                    *Env
}

// Option configures New.
type Option func(*options)

// WithNodeCount sets the number of nodes. The default is 3.
func WithNodeCount(n int) Option { return func(o *options) { o.nodeCount = n } }

// WithLocalVolumes gives each volume a node affinity to the node that first mounts it.
func WithLocalVolumes() Option { return func(o *options) { o.localVolumes = true } }

// WithDedicatedCluster starts a separate control plane, for benchmarks and for commands that span namespaces.
func WithDedicatedCluster() Option { return func(o *options) { o.dedicatedCluster = true } }

// WithClusterOf creates the namespace on the control plane of other.
func WithClusterOf(other *Env) Option { return func(o *options) { o.clusterOwner = other } }

// WithoutOracleCheck disables the check for oracle violations at the end of the test.
func WithoutOracleCheck() Option { return func(o *options) { o.skipOracleCheck = true } }

// WithMemorySampling measures the PeakRSS of each command.
func WithMemorySampling() Option { return func(o *options) { o.sampleMemory = true } }

// New returns an Env with an empty namespace. At cleanup, each oracle violation that was not allowed fails the test.
func New(t T, opts ...Option) *Env {
	t.Helper()
	o := options{nodeCount: 3}
	for _, opt := range opts {
		opt(&o)
	}
	env := &Env{
		Timeout: 3 * time.Minute, Behaviors: server.NewBehaviors(), Oracle: oracle.New(),
		t: t, sampleMemory: o.sampleMemory, ensembles: map[string]*keeper.Ensemble{},
	}
	env.RequireNoError(env.attachCluster(o))
	env.RequireNoError(env.start(o))
	if !o.skipOracleCheck {
		t.Cleanup(func() {
			for _, violation := range env.ListViolations() {
				t.Errorf("oracle: %s", violation)
			}
		})
	}
	return env
}

func (env *Env) attachCluster(o options) (err error) {
	switch {
	case o.clusterOwner != nil:
		env.cluster = o.clusterOwner.cluster
	case o.dedicatedCluster:
		env.cluster, err = startCluster(env.t.Context())
		if err == nil {
			env.t.Cleanup(env.cluster.stop)
		}
	case getPackageCluster == nil:
		err = errors.New("call testenv.Main from TestMain, or pass testenv.WithDedicatedCluster()")
	default:
		env.cluster, err = getPackageCluster()
	}
	return err
}

func (env *Env) start(o options) error {
	// t.Context is canceled before the cleanups run, and the final oracle check needs the components running.
	ctx, cancel := context.WithCancel(context.WithoutCancel(env.t.Context()))
	env.t.Cleanup(cancel)
	cluster, plane := env.cluster, env.cluster.controlPlane
	env.Client, env.Dynamic = plane.Client, plane.Dynamic
	env.Namespace = fmt.Sprintf("env-%d", cluster.envCount.Add(1))
	env.directory = filepath.Join(cluster.directory, env.Namespace)
	if err := os.Mkdir(env.directory, 0o700); err != nil {
		return err
	}
	env.t.Cleanup(func() { _ = os.RemoveAll(env.directory) }) // sharedCluster.stop removes the rest
	namespace := &corev1.Namespace{Name: env.Namespace}
	if _, err := env.Client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err != nil {
		return err
	}

	port, err := cluster.addresses.AllocatePort()
	if err != nil {
		return err
	}
	proxyAddress := loopback.FormatAddress(cluster.addresses.Gateway(), port)
	env.Proxy, err = proxy.Start(proxyAddress, plane.Config.Host, plane.Certificate)
	if err != nil {
		return err
	}
	env.t.Cleanup(env.Proxy.Close)
	env.Kubeconfig = env.writeKubeconfig(plane.AdminToken(), nil)

	informerFactory := informers.NewSharedInformerFactoryWithOptions(env.Client, 0, informers.WithNamespace(env.Namespace))
	env.pods = informerFactory.Core().V1().Pods().Lister().Pods(env.Namespace)
	env.statefulSets = informerFactory.Apps().V1().StatefulSets().Lister().StatefulSets(env.Namespace)
	env.runtime = &server.Runtime{
		Tools: cluster.tools, Addresses: cluster.addresses, SharedClickHouse: cluster.sqlServer,
		Namespace: env.Namespace, Directory: env.directory,
	}
	env.Kubelet, err = node.Start(ctx, node.Config{
		Client: env.Client, Pods: informerFactory.Core().V1().Pods().Informer(), Certificate: plane.Certificate,
		Runtime: env.runtime, Behaviors: env.Behaviors, Oracle: env.Oracle,
		NodeCount: o.nodeCount, LocalVolumes: o.localVolumes, Logf: env.t.Logf,
	})
	if err != nil {
		return err
	}
	env.t.Cleanup(env.Kubelet.Stop)
	env.Operator, err = operator.Start(ctx, env.Client, env.Dynamic, informerFactory, env.Namespace, env.t.Logf)
	if err != nil {
		return err
	}
	env.t.Cleanup(env.Operator.Stop)
	err = errors.Join(
		addChangeHandler(informerFactory.Apps().V1().StatefulSets().Informer(), env.Oracle.ObserveStatefulSet),
		addChangeHandler(informerFactory.Core().V1().PersistentVolumeClaims().Informer(), env.Oracle.ObserveClaim))
	informerFactory.Start(ctx.Done())
	informerFactory.WaitForCacheSync(env.t.Context().Done())
	return err
}

// addChangeHandler calls handle for each update, and with after == nil for each deletion.
func addChangeHandler[Object any](informer cache.SharedInformer, handle func(before, after *Object)) error {
	handleUpdate := func(oldObject, newObject any) {
		if tombstone, ok := oldObject.(cache.DeletedFinalStateUnknown); ok {
			oldObject = tombstone.Obj
		}
		before, _ := oldObject.(*Object)
		after, _ := newObject.(*Object)
		handle(before, after)
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		UpdateFunc: handleUpdate,
		DeleteFunc: func(object any) { handleUpdate(object, nil) },
	})
	return err
}

// RequireNoError fails the test if err is not nil.
func (env *Env) RequireNoError(err error) {
	env.t.Helper()
	assert.NoError(env.t, err)
}

// WaitUntil polls condition until it returns true. It fails the test after Timeout.
func (env *Env) WaitUntil(description string, condition func() bool) {
	env.t.Helper()
	ctx, cancel := context.WithTimeout(env.t.Context(), env.Timeout)
	defer cancel()
	for {
		startTime := time.Now()
		if condition() {
			return
		}
		// Scale the interval with the duration of condition, so that one that runs a command or sends requests
		// does not saturate a core.
		interval := min(max(5*time.Since(startTime), minPollInterval), maxPollInterval)
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			env.t.Fatalf("wait for %s: %v", description, ctx.Err())
		}
	}
}

// ListViolations returns the violations that the oracle has recorded, followed by those of the current state.
func (env *Env) ListViolations() []oracle.Violation {
	env.t.Helper()
	ctx := context.WithoutCancel(env.t.Context())
	statefulSets, err := env.Client.AppsV1().StatefulSets(env.Namespace).List(ctx, metav1.ListOptions{})
	env.RequireNoError(err)
	pods, err := env.Client.CoreV1().Pods(env.Namespace).List(ctx, metav1.ListOptions{})
	env.RequireNoError(err)
	return append(env.Oracle.Violations(), env.Oracle.CheckFinalState(statefulSets.Items, pods.Items)...)
}
