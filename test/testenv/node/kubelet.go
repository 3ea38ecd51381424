// Package node is a fake scheduler and kubelet for one namespace. Pod status, grace periods and port-forwards follow
// the measured behavior of a real kubelet.
package node

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/loopback"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/oracle"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
)

// Config holds the dependencies and options of a Kubelet.
type Config struct {
	Client      kubernetes.Interface
	Pods        cache.SharedInformer
	Certificate tls.Certificate
	Runtime     *server.Runtime
	Behaviors   *server.Behaviors
	// Oracle is notified of each change before the kubelet acts on it.
	Oracle *oracle.Oracle
	// NodeCount is the number of nodes to register.
	NodeCount int
	// LocalVolumes pins each volume to the node that first mounts it.
	LocalVolumes bool
	Logf         func(format string, args ...any)
}

// Kubelet runs the pods of one namespace on dedicated Nodes.
type Kubelet struct {
	config   Config
	nodes    []*Node
	port     int
	listener *loopback.Listener
	cancel   context.CancelFunc
	running  sync.WaitGroup

	mu               sync.Mutex
	stopped          bool
	workers          map[types.UID]*worker
	workersByPodName map[string]*worker
	backdatedHosts   map[string]bool  // hosts whose next pod is backdated
	nodeByHost       map[string]*Node // the node that each host last ran on
	hostCounts       map[string]int   // keyed by node, and by node and shard
	nodeByClaim      map[string]*Node // only local volumes
}

// Start registers the nodes and runs pods until Stop.
func Start(ctx context.Context, config Config) (*Kubelet, error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	k := &Kubelet{
		config: config, cancel: cancel,
		workers: map[types.UID]*worker{}, workersByPodName: map[string]*worker{}, backdatedHosts: map[string]bool{},
		nodeByHost: map[string]*Node{}, hostCounts: map[string]int{}, nodeByClaim: map[string]*Node{},
	}
	if err := k.start(ctx); err != nil {
		k.Stop()
		return nil, fmt.Errorf("start the fake kubelet: %w", err)
	}
	return k, nil
}

func (k *Kubelet) start(ctx context.Context) (err error) {
	addresses := k.config.Runtime.Addresses
	k.port, err = addresses.AllocatePort()
	if err != nil {
		return err
	}
	k.listener, err = loopback.Listen(loopback.FormatAddress(addresses.Gateway(), k.port))
	if err != nil {
		return err
	}
	secure := tls.NewListener(k.listener, &tls.Config{Certificates: []tls.Certificate{k.config.Certificate}})
	go func() { _ = http.Serve(secure, k.newHandler()) }() // returns when the listener closes

	for i := range k.config.NodeCount {
		n := &Node{Name: fmt.Sprintf("%s-node-%d", k.namespace(), i), kubelet: k}
		if err := n.register(ctx); err != nil {
			return err
		}
		k.nodes = append(k.nodes, n)
	}
	k.config.Behaviors.OnChange(k.notifyWorkers)
	_, err = k.config.Pods.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(pod any) { k.handlePodEvent(ctx, pod, false) },
		UpdateFunc: func(_, pod any) { k.handlePodEvent(ctx, pod, false) },
		DeleteFunc: func(pod any) { k.handlePodEvent(ctx, pod, true) },
	})
	return err
}

// Stop kills every container and waits for them.
func (k *Kubelet) Stop() {
	k.mu.Lock()
	k.stopped = true
	k.mu.Unlock()
	k.cancel()
	k.running.Wait()
	if k.listener != nil {
		_ = k.listener.Close()
	}
}

// Nodes returns the nodes, in the order of their names.
func (k *Kubelet) Nodes() []*Node { return k.nodes }

// NodeOf returns the node that a host last ran on, or nil.
func (k *Kubelet) NodeOf(host string) *Node {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.nodeByHost[host]
}

// BackdatePod makes the next pod of host start without delay and report timestamps that are backdatedAge old, so
// that a new fixture is past every minimum ready time.
func (k *Kubelet) BackdatePod(host string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.backdatedHosts[host] = true
}

func (k *Kubelet) namespace() string { return k.config.Runtime.Namespace }

func (k *Kubelet) handlePodEvent(ctx context.Context, object any, objectDeleted bool) {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	pod, ok := object.(*corev1.Pod)
	if !ok {
		return
	}
	if !isCommandPod(pod) {
		k.config.Oracle.ObservePod(pod, objectDeleted)
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	if w, ok := k.workers[pod.UID]; ok {
		w.updatePod(pod, objectDeleted)
		return
	}
	if objectDeleted || k.stopped || pod.DeletionTimestamp != nil {
		return
	}
	host := strings.TrimSuffix(pod.Name, "-0")
	w := newWorker(k, pod, host, k.backdatedHosts[host])
	delete(k.backdatedHosts, host)
	k.workers[pod.UID], k.workersByPodName[pod.Name] = w, w
	k.running.Go(func() {
		w.run(ctx)
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.workers, pod.UID)
	})
}

func (k *Kubelet) notifyWorkers() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, w := range k.workers {
		w.notify()
	}
}
