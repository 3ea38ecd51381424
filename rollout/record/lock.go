package record

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

const (
	// LeaseDuration is the time after its last renewal at which a Lease expires.
	LeaseDuration = 15 * time.Second
	// renewDeadline stops a holder's writes 5s before another process may take its Lease.
	renewDeadline = 10 * time.Second
	renewInterval = 2 * time.Second
	// renewGracePeriod is the time that a live holder gets to renew after an API outage.
	renewGracePeriod = 3 * renewInterval
	// staleLeaseAge is the age, by the API server's clock, above which AcquireLock
	// waits for renewGracePeriod instead of LeaseDuration.
	staleLeaseAge  = time.Minute
	acquireTimeout = 3 * LeaseDuration
)

var (
	// ErrLost means that this process has permanently lost the lock.
	ErrLost error = kube.PermanentError("the lock was lost")
	// ErrUnconfirmed means that no renewal succeeded in the last 10s. A later one still may.
	ErrUnconfirmed = errors.New("the lock could not be renewed")
)

// HeldError means that a live process holds the lock.
type HeldError struct {
	Ref    safety.Ref
	Holder string
}

func (e *HeldError) Error() string { return fmt.Sprintf("%s is locked by %s", e.Ref, e.Holder) }

// Lock is a held Lease, renewed in the background. It does not use client-go's leaderelection,
// which neither reports a live holder nor keeps the Lease through an API outage.
type Lock struct {
	client       *kube.Client
	ref          safety.Ref
	owners       []metav1.OwnerReference // so that the Lease is deleted with its installation
	holder       string
	lease        *coordinationv1.Lease // as last written; owned by renewLoop
	stopRenewing context.CancelFunc
	renewer      sync.WaitGroup

	mu         sync.Mutex
	renewTime  time.Time // when the last successful write was sent
	lostErr    error
	lapseCount int
}

// AcquireLock takes an installation's lock for holder, which must be unique to the process.
// If the Lease has another holder, it calls onWait once and polls the Lease. It returns a
// *HeldError if that holder renews, and otherwise takes the Lease within 20s.
func (s Store) AcquireLock(ctx context.Context, holder string, onWait func(holder string)) (*Lock, error) {
	l := &Lock{client: s.Client, ref: s.Ref, owners: s.newOwnerReferences(), holder: holder}
	if err := l.acquire(ctx, onWait); err != nil {
		return nil, err
	}
	ctx, l.stopRenewing = context.WithCancel(context.WithoutCancel(ctx))
	l.renewer.Go(func() { l.renewLoop(ctx) })
	return l, nil
}

func (l *Lock) acquire(ctx context.Context, onWait func(holder string)) error {
	ctx, cancel := context.WithTimeout(ctx, acquireTimeout)
	defer cancel()
	monitor := &holderMonitor{onWait: onWait}
	for {
		acquired, err := l.tryAcquire(ctx, monitor)
		if _, held := errors.AsType[*HeldError](err); acquired || held {
			return err
		}
		if kube.IsFatal(err) {
			return fmt.Errorf("the lock of %s: %w", l.ref, err)
		}
		if !kube.Sleep(ctx, renewInterval) {
			return fmt.Errorf("taking the lock of %s: %w", l.ref, errors.Join(err, ctx.Err()))
		}
	}
}

func (l *Lock) tryAcquire(ctx context.Context, monitor *holderMonitor) (acquired bool, err error) {
	lease, err := monitor.readLease(ctx, l.client, l.ref)
	if apierrors.IsNotFound(err) {
		lease = &coordinationv1.Lease{Name: ObjectName(l.ref), Labels: objectLabels}
	} else if err != nil {
		return false, err
	}
	if holder := getHolder(lease); holder != "" && holder != l.holder {
		if renewed := monitor.recordRead(lease); renewed {
			return false, &HeldError{Ref: l.ref, Holder: holder}
		}
		if !monitor.isExpired(l.client.Now()) {
			return false, nil
		}
	}
	transitionCount := int32(0)
	if lease.ResourceVersion != "" {
		transitionCount = ptr.Deref(lease.Spec.LeaseTransitions, 0) + 1
	}
	lease.OwnerReferences = l.owners
	lease.Spec = coordinationv1.LeaseSpec{
		HolderIdentity:       new(l.holder),
		LeaseDurationSeconds: new(int32(LeaseDuration / time.Second)),
		AcquireTime:          new(metav1.NewMicroTime(l.client.Now())),
		LeaseTransitions:     &transitionCount,
	}
	err = l.writeLease(ctx, lease) // a conflict if the previous holder renews first
	return err == nil, err
}

// holderMonitor measures how long another holder has not renewed its Lease. Only time between
// consecutive successful reads counts, because no holder can renew during an API outage.
type holderMonitor struct {
	onWait            func(holder string)
	hasRead           bool
	renewTime         time.Time // of the Lease
	lastReadTime      time.Time // zero after a failed read
	unchangedDuration time.Duration
}

func (m *holderMonitor) readLease(
	ctx context.Context, client *kube.Client, ref safety.Ref,
) (*coordinationv1.Lease, error) {
	return kube.Retry(ctx, func(ctx context.Context) (*coordinationv1.Lease, error) {
		lease, err := client.Coordination.Leases(ref.Namespace).Get(ctx, ObjectName(ref), metav1.GetOptions{})
		if err != nil {
			m.lastReadTime = time.Time{}
		}
		return lease, err
	})
}

// recordRead reports whether lease was renewed since the first call.
func (m *holderMonitor) recordRead(lease *coordinationv1.Lease) (renewed bool) {
	if !m.hasRead {
		m.hasRead, m.renewTime = true, getRenewTime(lease)
		m.onWait(getHolder(lease))
	}
	if !m.lastReadTime.IsZero() {
		// The cap excludes an outage in which the request hung and then succeeded.
		m.unchangedDuration += min(time.Since(m.lastReadTime), 2*renewInterval)
	}
	m.lastReadTime = time.Now()
	return !m.renewTime.Equal(getRenewTime(lease))
}

// isExpired reports whether the Lease may be taken. Its age alone is not sufficient:
// an API outage that ended just before the first read leaves a live holder's Lease stale too.
func (m *holderMonitor) isExpired(now time.Time) bool {
	if now.Sub(m.renewTime) > staleLeaseAge {
		return m.unchangedDuration >= renewGracePeriod
	}
	return m.unchangedDuration >= LeaseDuration
}

// renewLoop renews the Lease every renewInterval, until ctx is canceled or the lock is lost.
func (l *Lock) renewLoop(ctx context.Context) {
	var policy kube.RetryPolicy
	for kube.Sleep(ctx, renewInterval) {
		renewCtx, cancel := context.WithTimeout(ctx, renewDeadline)
		err := kube.RetryAction(renewCtx, l.renewLease)
		cancel()
		if policy.RecordResult(err, time.Now()) {
			l.mu.Lock()
			l.lostErr = fmt.Errorf("%w: %w", ErrLost, err)
			l.mu.Unlock()
			return
		}
	}
}

func (l *Lock) renewLease(ctx context.Context) error {
	err := l.writeLease(ctx, l.lease)
	if err == nil || kube.IsTransient(err) {
		return err
	}
	// A conflict is also the result of our own earlier write, if its response was lost.
	lease, err := l.readLease(ctx)
	switch {
	case apierrors.IsNotFound(err):
		return kube.PermanentError("its Lease was deleted")
	case err != nil:
		return err
	case getHolder(lease) != l.holder:
		return kube.PermanentError("another run has taken over")
	}
	return l.writeLease(ctx, lease)
}

func (l *Lock) readLease(ctx context.Context) (*coordinationv1.Lease, error) {
	return l.client.Coordination.Leases(l.ref.Namespace).Get(ctx, ObjectName(l.ref), metav1.GetOptions{})
}

// writeLease creates or updates lease with a new renewTime.
func (l *Lock) writeLease(ctx context.Context, lease *coordinationv1.Lease) (err error) {
	sendTime := time.Now()
	// Other machines compare renewTime with the API server's clock.
	lease.Spec.RenewTime = new(metav1.NewMicroTime(l.client.Now()))
	leases := l.client.Coordination.Leases(l.ref.Namespace)
	if lease.ResourceVersion == "" {
		lease, err = leases.Create(ctx, lease, metav1.CreateOptions{})
	} else {
		lease, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.renewTime.IsZero() && l.hasLapsed() {
		l.lapseCount++
	}
	l.lease, l.renewTime = lease, sendTime
	return nil
}

// Check returns nil only while no other process can hold the lock.
func (l *Lock) Check() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lostErr == nil && l.hasLapsed() {
		return ErrUnconfirmed
	}
	return l.lostErr
}

// hasLapsed also checks the wall clock, because the monotonic clock stops while the machine is suspended.
func (l *Lock) hasLapsed() bool {
	return max(time.Since(l.renewTime), time.Since(l.renewTime.Round(0))) > renewDeadline
}

// LapseCount counts the renewals that came so late that other processes may have seen the Lease as expired.
func (l *Lock) LapseCount() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lapseCount
}

// Release stops the renewals and clears the Lease's holder. If that write fails, the Lease expires.
func (l *Lock) Release() {
	l.stopRenewing()
	l.renewer.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), 2*renewInterval)
	defer cancel()
	_ = kube.RetryAction(ctx, func(ctx context.Context) error {
		lease, err := l.readLease(ctx)
		if err != nil || getHolder(lease) != l.holder {
			return err
		}
		lease.Spec.HolderIdentity = new("")
		_, err = l.client.Coordination.Leases(l.ref.Namespace).Update(ctx, lease, metav1.UpdateOptions{})
		return err
	})
}

// GetLockHolder returns the holder of an installation's lock, or "" if its Lease is free or expired.
// Just after an API outage, the Lease of a live holder is expired too. See FindLiveHolder.
func GetLockHolder(ctx context.Context, client *kube.Client, ref safety.Ref) (string, error) {
	lease, err := kube.GetObject(ctx, client.Coordination.Leases(ref.Namespace).Get, ObjectName(ref))
	if err != nil && !apierrors.IsNotFound(err) {
		return "", fmt.Errorf("reading the lock of %s: %w", ref, err)
	}
	if err != nil || isLeaseExpired(lease, client.Now()) {
		return "", nil
	}
	return getHolder(lease), nil
}

// FindLiveHolder is GetLockHolder for a decision that must not miss a live holder. If the Lease has a holder and is
// expired, it gives that holder renewGracePeriod to renew.
func FindLiveHolder(ctx context.Context, client *kube.Client, ref safety.Ref) (string, error) {
	monitor := &holderMonitor{onWait: func(string) {}}
	for {
		lease, err := monitor.readLease(ctx, client, ref)
		switch {
		case apierrors.IsNotFound(err):
			return "", nil
		case err != nil:
			return "", fmt.Errorf("reading the lock of %s: %w", ref, err)
		}
		renewed := monitor.recordRead(lease)
		if renewed || getHolder(lease) == "" || !isLeaseExpired(lease, client.Now()) {
			return getHolder(lease), nil
		}
		if monitor.unchangedDuration >= renewGracePeriod {
			return "", nil
		}
		if !kube.Sleep(ctx, renewInterval) {
			return "", ctx.Err()
		}
	}
}

func isLeaseExpired(lease *coordinationv1.Lease, now time.Time) bool {
	return now.Sub(getRenewTime(lease)) > LeaseDuration
}

func getHolder(lease *coordinationv1.Lease) string { return ptr.Deref(lease.Spec.HolderIdentity, "") }

func getRenewTime(lease *coordinationv1.Lease) time.Time {
	return ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Time
}
