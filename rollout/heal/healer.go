package heal

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// diagnosisInterval is the resync period. Faults become due as time passes, without
// a watch event, and the diagnosis of a snapshot sends no request.
const diagnosisInterval = 500 * time.Millisecond

// Healer monitors installations and repairs each one independently of the others.
type Healer struct {
	Client    *kube.Client
	Observer  *observe.Observer // started with Options.Watch and Options.IncludeRuleInputs
	Namespace string            // of the Observer; empty for all namespaces
	Policy    safety.Policy
	DryRun    bool
	Log       *slog.Logger
	Metrics   *Metrics
	// Confirm, if not nil, must return nil before repairs are executed. It is called
	// without the lock, concurrently for different installations, and once for each repair.
	Confirm func(context.Context, safety.Ref, []Repair) error
}

// UnresolvedFaultsError lists the faults that remain after RunOnce.
type UnresolvedFaultsError struct{ Faults []string }

func (e *UnresolvedFaultsError) Error() string {
	return "still broken: " + safety.FormatTruncatedList(e.Faults)
}

// Run executes repairs until ctx is canceled, and calls CheckPermissions at each permissionCheckInterval.
func (h *Healer) Run(ctx context.Context, permissionCheckInterval time.Duration) {
	var monitor sync.WaitGroup
	defer monitor.Wait()
	monitor.Go(func() { h.monitorPermissions(ctx, permissionCheckInterval) })
	monitor.Go(func() { h.monitorPullPods(ctx) })
	h.runLoop(ctx, false)
}

// RunOnce executes the repairs that are due, and waits for their results. Call Observer.ProbeAll first.
func (h *Healer) RunOnce(ctx context.Context) error {
	var (
		faults []string
		errs   []error
	)
	h.removePullPods(ctx)
	for _, r := range h.runLoop(ctx, true) {
		faults = append(faults, r.diagnosis.Faults...)
		errs = append(errs, r.err)
	}
	if err := errors.Join(append(errs, ctx.Err())...); err != nil || len(faults) == 0 {
		return err
	}
	return &UnresolvedFaultsError{faults}
}

// runLoop enqueues every installation at each diagnosisInterval, until ctx is canceled
// or, with once, until all reconcilers are idle. It returns the last set of reconcilers.
func (h *Healer) runLoop(ctx context.Context, once bool) (reconcilers []*installationReconciler) {
	h.Observer.StartProbing()
	queue := workqueue.NewTyped[*installationReconciler]()
	var dispatcher sync.WaitGroup
	dispatcher.Go(func() { processQueue(ctx, queue) })
	wasStale := false
	for {
		snapshot := h.Observer.Snapshot()
		stale := snapshot.Stale != ""
		if stale && !wasStale {
			h.Log.Warn("paused", "evidence", snapshot.Stale)
		} else if wasStale && !stale {
			h.Log.Info("the API server is reachable again")
		}
		wasStale = stale

		reconcilers = h.syncReconcilers(reconcilers, snapshot, once)
		for _, r := range reconcilers {
			queue.Add(r)
		}
		canceled := !kube.Sleep(ctx, diagnosisInterval)
		if canceled || once && !slices.ContainsFunc(reconcilers, (*installationReconciler).isPending) {
			break
		}
	}
	queue.ShutDown()
	dispatcher.Wait()
	for _, r := range reconcilers {
		r.events.Flush()
	}
	return reconcilers
}

// processQueue reconciles each item on its own goroutine, until queue is shut down. A fixed worker pool
// would be exhausted by repairs that wait for a loading host. The queue never hands out an item twice at once.
func processQueue(ctx context.Context, queue workqueue.TypedInterface[*installationReconciler]) {
	var workers sync.WaitGroup
	defer workers.Wait()
	for {
		r, shutdown := queue.Get()
		if shutdown {
			return
		}
		workers.Go(func() {
			defer queue.Done(r)
			r.idle.Store(false)
			r.reconcile(ctx)
			r.idle.Store(r.done)
		})
	}
}

// syncReconcilers returns a reconciler for each installation of snapshot, in its order, reusing those in previous.
func (h *Healer) syncReconcilers(
	previous []*installationReconciler, snapshot *safety.Snapshot, once bool,
) []*installationReconciler {
	byUID := make(map[string]*installationReconciler, len(previous))
	for _, r := range previous {
		byUID[r.uid] = r
	}
	reconcilers := make([]*installationReconciler, len(snapshot.Installations))
	for i, installation := range snapshot.Installations {
		reconcilers[i] = byUID[installation.UID]
		delete(byUID, installation.UID)
	}
	// Delete counters before creating any, because a new installation may have the name of a deleted one.
	for _, deleted := range byUID {
		h.Metrics.removeInstallation(deleted.ref)
	}
	for i, installation := range snapshot.Installations {
		if reconcilers[i] == nil {
			reconcilers[i] = h.newReconciler(installation, once)
		}
	}
	return reconcilers
}
