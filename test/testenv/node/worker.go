package node

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/server"
)

const (
	// A pod is polled frequently only while a transition is pending, because a benchmark has thousands of pods.
	activePollInterval = 25 * time.Millisecond
	idlePollInterval   = time.Second
	// minGracePeriod is the grace period that the kubelet applies even to a delete with grace period 0.
	minGracePeriod = 2 * time.Second
	// backdatedAge is subtracted from the timestamps of a backdated pod.
	backdatedAge = 3 * time.Hour
)

// worker runs the life cycle of one pod.
type worker struct {
	kubelet         *Kubelet
	pod             *corev1.Pod // the first observed version; the worker reads only immutable fields
	serverContainer *corev1.Container
	host            string
	notifications   chan struct{}

	mu                sync.Mutex
	objectDeleted     bool      // the pod has been removed from the API server
	killDeadline      time.Time // set by the first delete only
	node              *Node
	container         *server.Container // nil between runs
	previousContainer *server.Container
	sandboxClosed     bool // the sandbox has been torn down

	// The remaining fields are accessed only by the worker's goroutine.
	backdated         bool
	boundAt           time.Time
	startedAt         time.Time
	probes            probes
	probeKillDeadline time.Time // set when a liveness or startup probe has failed
	runCount          int32
	crashCount        int
	exits             []corev1.ContainerStateTerminated
	mountFailed       bool
	reportedStatus    corev1.PodStatus
	wasReady          bool
	deleteSent        bool
}

func newWorker(k *Kubelet, pod *corev1.Pod, host string, backdated bool) *worker {
	serverIndex := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return c.Name == "clickhouse" || c.Name == "clickhouse-keeper"
	})
	return &worker{
		kubelet: k, pod: pod, serverContainer: &pod.Spec.Containers[max(serverIndex, 0)], host: host,
		backdated: backdated, notifications: make(chan struct{}, 1),
	}
}

func (w *worker) updatePod(pod *corev1.Pod, objectDeleted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.objectDeleted = objectDeleted
	if w.killDeadline.IsZero() && (objectDeleted || pod.DeletionTimestamp != nil) {
		w.killDeadline = time.Now().Add(getGracePeriod(pod.DeletionGracePeriodSeconds))
	}
	w.notify()
}

func getGracePeriod(seconds *int64) time.Duration {
	if seconds == nil {
		return minGracePeriod
	}
	return max(minGracePeriod, time.Duration(*seconds)*time.Second)
}

func (w *worker) notify() {
	select {
	case w.notifications <- struct{}{}:
	default:
	}
}

func (w *worker) getBehavior() server.HostBehavior {
	return w.kubelet.config.Behaviors.Resolve(w.host, w.serverContainer.Image, w.pod.UID)
}

func (w *worker) run(ctx context.Context) {
	defer w.tearDown()
	for {
		behavior := w.getBehavior()
		if w.backdated && w.runCount <= 1 {
			behavior.CreateDuration, behavior.StartDuration, behavior.Keeper.RejoinDelay = 0, 0, 0
		}
		next, err := w.syncPod(ctx, &behavior)
		if err != nil {
			next = 10 * activePollInterval
			// NotFound, Conflict and Invalid result from a race with a delete, which the next syncPod observes.
			if ctx.Err() == nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && !apierrors.IsInvalid(err) {
				w.kubelet.config.Logf("node: pod %s: %v", w.pod.Name, err)
			}
		}
		if next == 0 {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-w.notifications:
		case <-time.After(next):
		}
	}
}

// syncPod performs the transitions that are due. It returns the delay until the next call, or 0 if the worker is
// finished.
func (w *worker) syncPod(ctx context.Context, behavior *server.HostBehavior) (time.Duration, error) {
	w.mu.Lock()
	objectDeleted, killDeadline := w.objectDeleted, w.killDeadline
	w.mu.Unlock()
	if isCommandPod(w.pod) {
		return w.syncCommandPod(ctx, objectDeleted)
	}
	if w.node == nil {
		if objectDeleted {
			return 0, nil
		}
		if bound, err := w.bindPod(ctx, behavior); !bound {
			return idlePollInterval, err
		}
	}

	state := w.node.getState()
	if w.container != nil {
		if state == poweredOff {
			w.container.Kill()
		}
		if code, exited := w.container.Sync(*behavior); exited {
			w.recordExit(code)
		}
	}
	switch {
	case objectDeleted && w.container == nil:
		return 0, nil
	case state != connected:
		return idlePollInterval, w.reportNodeLost(ctx)
	case !killDeadline.IsZero():
		return w.stopPod(ctx, behavior, killDeadline, objectDeleted)
	case w.container == nil:
		w.startIfDue(ctx, behavior)
	}
	stable := w.container != nil && w.runProbes(ctx, behavior)
	err := w.reportStatus(ctx, w.buildPodStatus(behavior, false))
	if stable && behavior.CrashAfter == 0 && behavior.ReadinessFlapInterval == 0 {
		return idlePollInterval, err
	}
	return activePollInterval, err
}

func (w *worker) bindPod(ctx context.Context, behavior *server.HostBehavior) (bound bool, err error) {
	n, err := w.kubelet.schedulePod(ctx, w.pod, w.host, behavior.Node)
	if err != nil {
		return false, err
	}
	if n == nil {
		return false, w.reportStatus(ctx, w.newUnschedulableStatus())
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.node, w.boundAt = n, time.Now()
	return true, nil
}

func (w *worker) startIfDue(ctx context.Context, behavior *server.HostBehavior) {
	now := time.Now()
	if w.runCount > 0 {
		if now.Before(w.exits[len(w.exits)-1].FinishedAt.Add(w.getRestartBackoff(behavior))) {
			return
		}
	} else {
		if behavior.FailMount && !w.mountFailed {
			w.mountFailed = true
			w.recordEvent(ctx, corev1.EventTypeWarning, "FailedMount",
				"Unable to attach or mount volumes: timed out waiting for the condition")
		}
		if behavior.FailMount || behavior.FailImagePull || now.Sub(w.boundAt) < behavior.CreateDuration {
			return
		}
		if !w.pullImages(slices.Concat(w.pod.Spec.InitContainers, w.pod.Spec.Containers)...) {
			return
		}
	}
	container, n := w.kubelet.config.Runtime.StartContainer(w.host), w.node
	w.mu.Lock()
	w.container = container
	w.mu.Unlock()
	w.runCount++
	w.startedAt, w.probes, w.probeKillDeadline = now, newProbes(w.serverContainer, now), time.Time{}
	crashLoop := w.crashCount > 1 || w.crashCount > 0 && behavior.CrashAfter > 0
	w.kubelet.config.Oracle.ObserveProcessStart(w.pod, func() server.State {
		return w.getActualState(container, n, crashLoop)
	})
}

// getActualState returns the state of container for the oracle. It is safe for concurrent use.
func (w *worker) getActualState(container *server.Container, n *Node, crashLoop bool) server.State {
	state, behavior := container.State(), w.getBehavior()
	hasProbeFault := behavior.FailReadinessProbe || behavior.FailLivenessProbe || behavior.ReadinessFlapInterval > 0
	readinessFails := hasProbeFault && !w.kubelet.config.Runtime.IsKeeper(w.host)
	if n.getState() != connected || state == server.Serving && readinessFails || state == server.Loading && crashLoop {
		return server.Unhealthy
	}
	return state
}

// getRestartBackoff returns the delay before the next run: Backoff/10 after the first exit, and then Backoff,
// doubling up to 30 times Backoff.
func (w *worker) getRestartBackoff(behavior *server.HostBehavior) time.Duration {
	if len(w.exits) < 2 {
		return behavior.Backoff / 10
	}
	return min(behavior.Backoff<<min(len(w.exits)-2, 5), 30*behavior.Backoff)
}

// runProbes runs the probes, and terminates the container if one requires it. It reports whether no transition is
// pending.
func (w *worker) runProbes(ctx context.Context, behavior *server.HostBehavior) (stable bool) {
	now, state := time.Now(), w.container.State()
	failedProbe := w.probes.run(now, state, behavior)
	switch {
	case !w.probeKillDeadline.IsZero():
		if now.After(w.probeKillDeadline) {
			w.container.Kill()
		}
		return false
	case failedProbe != "":
		w.recordEvent(ctx, corev1.EventTypeNormal, "Killing",
			fmt.Sprintf("Container %s failed %s probe, will be restarted", w.serverContainer.Name, failedProbe))
		w.probeKillDeadline = now.Add(getGracePeriod(w.pod.Spec.TerminationGracePeriodSeconds))
		w.container.Terminate()
		return false
	}
	return state == server.Serving && (w.isReady() || behavior.FailReadinessProbe)
}

func (w *worker) isReady() bool {
	return w.container != nil && w.probes.startup.passing && w.probes.readiness.passing
}

// recordExit records that the container exited with code.
func (w *worker) recordExit(code int) {
	exit := corev1.ContainerStateTerminated{
		ExitCode: int32(code), Reason: "Completed", StartedAt: w.newTimestamp(w.startedAt), FinishedAt: metav1.Now(),
	}
	if code != 0 {
		exit.Reason = "Error"
	}
	if w.probeKillDeadline.IsZero() {
		w.crashCount++
	}
	w.exits = append(w.exits, exit)
	w.mu.Lock()
	w.previousContainer, w.container = w.container, nil
	w.mu.Unlock()
	w.kubelet.config.Oracle.ObserveProcessExit(w.pod, code)
}

// stopPod terminates a deleted pod: it sends SIGTERM, sends SIGKILL at killDeadline, reports the terminal phase, and
// deletes the object.
func (w *worker) stopPod(
	ctx context.Context, behavior *server.HostBehavior, killDeadline time.Time, objectDeleted bool,
) (time.Duration, error) {
	if w.container != nil {
		w.container.Terminate()
		if time.Now().After(killDeadline) {
			w.container.Kill()
		}
		w.container.Sync(*behavior)
		if objectDeleted || behavior.NeverConfirmStop {
			return activePollInterval, nil
		}
		w.probes.run(time.Now(), w.container.State(), behavior)
		return activePollInterval, w.reportStatus(ctx, w.buildPodStatus(behavior, false))
	}
	w.tearDown()
	if behavior.NeverConfirmStop || w.deleteSent {
		return idlePollInterval, nil
	}
	if err := w.reportStatus(ctx, w.buildPodStatus(behavior, true)); err != nil || behavior.NeverRemovePod {
		return idlePollInterval, err
	}
	err := w.kubelet.config.Client.CoreV1().Pods(w.pod.Namespace).Delete(ctx, w.pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64), Preconditions: metav1.NewUIDPreconditions(string(w.pod.UID)),
	})
	w.deleteSent = err == nil // a finalizer may still block the removal
	return idlePollInterval, err
}

func (w *worker) tearDown() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sandboxClosed = true
	if w.container != nil {
		w.container.Kill()
	}
}

func (w *worker) recordEvent(ctx context.Context, eventType, reason, message string) {
	pod := w.pod
	_, err := w.kubelet.config.Client.CoreV1().Events(pod.Namespace).Create(ctx, &corev1.Event{
		GenerateName: pod.Name + ".",
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID,
		},
		Source: corev1.EventSource{Component: "kubelet", Host: w.node.Name},
		Type:   eventType, Reason: reason, Message: message,
		Count: 1, FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(),
	}, metav1.CreateOptions{})
	if err != nil && ctx.Err() == nil {
		w.kubelet.config.Logf("node: event for pod %s: %v", pod.Name, err)
	}
}
