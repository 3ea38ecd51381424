package rollout

import (
	"context"
	"fmt"
	"os"
	"sync"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/altinity"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/observe"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
)

// Session is one process's access to one installation: its record, its lock, and the runs under that lock.
type Session struct {
	Ref      safety.Ref
	Observer *observe.Observer // it must watch, with Options.IncludeRuleInputs
	Record   *record.Record    // as of OpenSession, or of Lock
	// Report receives every event. It can be called from any goroutine.
	Report func(Event)

	unguardedClient *kube.Client

	client *kube.Client // guarded by the lock, once that is held
	store  record.Store
	lock   *record.Lock
	actor  string
	runner string
	events *kube.EventRecorder

	linkedLocks  linkedLockMonitor
	sharedChecks *namespaceChecks // nil unless the session is one of several in a Sequence
}

// OpenSession reads an installation's record. It takes no lock and writes nothing.
func OpenSession(
	ctx context.Context, client *kube.Client, observer *observe.Observer, ref safety.Ref, report func(Event),
) (*Session, error) {
	installation := observer.Installation(ref)
	if installation == nil {
		return nil, observe.NewDeletedError(ref)
	}
	store := record.Store{Client: client, Ref: ref, UID: installation.UID}
	s := &Session{Ref: ref, Observer: observer, Report: report, unguardedClient: client, client: client, store: store}
	s.events = client.NewEventRecorder(altinity.NewObjectReference(ref, installation.UID), func(err error) {
		s.reportEvent(Caution, "some Kubernetes Events cannot be written: %s", kube.FormatCause(err))
	})
	var err error
	s.Record, err = s.store.Load(ctx)
	return s, err
}

// GetActorName names the user and the machine, for the lock and the history.
func GetActorName(ctx context.Context, client *kube.Client) string {
	user, err := client.GetUsername(ctx)
	if err != nil {
		user = "someone" // the name is informational, and an API server before 1.28 does not report it
	}
	machine, _ := os.Hostname()
	return user + " on " + machine
}

// Lock takes the installation's lock, unless it is held already, and reads
// the record again. It refuses while a linked installation is being rolled.
func (s *Session) Lock(ctx context.Context) error {
	if s.lock != nil {
		return nil
	}
	s.actor = GetActorName(ctx, s.unguardedClient)
	s.runner = fmt.Sprintf("%s (pid %d, run %s)", s.actor, os.Getpid(), rand.String(5))
	s.store.Client = s.unguardedClient // an earlier lock's guard would reject the write of the Lease
	lock, err := s.store.AcquireLock(ctx, s.runner, func(holder string) {
		s.reportEvent(WaitingForLock, "%s is locked by %s; waiting up to 20s to see whether that run is alive", s.Ref, holder)
	})
	if err != nil {
		return err
	}
	// This lock is taken first, so that of two runs that start together at least one sees the other.
	if err := s.checkLinkedLocks(ctx); err != nil {
		lock.Release()
		return err
	}
	s.lock, s.linkedLocks = lock, linkedLockMonitor{}
	s.client, err = s.unguardedClient.WithWriteGuard(lock.Check)
	if err != nil {
		return err
	}
	s.store.Client = s.client
	s.Record, err = s.store.Load(ctx)
	return err
}

// Unlock releases the lock, if it is held. Call it before a prompt, so that an unattended one cannot block the healer
// or an abort. ExecutePlan takes the lock again, and refuses the plan if another run has claimed the record since.
func (s *Session) Unlock() {
	if s.lock != nil {
		s.lock.Release()
	}
	s.lock = nil
}

// Close releases the lock, and waits for the pending Events.
func (s *Session) Close() {
	var closing sync.WaitGroup
	closing.Go(s.events.Flush)
	s.Unlock()
	closing.Wait()
}

// Store returns the installation's record, for writing under the lock.
func (s *Session) Store() record.Store { return s.store }

// Editor returns an editor whose writes require the lock.
func (s *Session) Editor() altinity.Editor { return altinity.Editor{Client: s.client, Ref: s.Ref} }

func (s *Session) reportEvent(reason Reason, format string, args ...any) {
	s.Report(Event{Time: s.client.Now(), Reason: reason, Message: fmt.Sprintf(format, args...)})
}

// recordEvent reports an event, and posts it to Kubernetes unless it is the consequence of a posted one.
func (s *Session) recordEvent(e Event) {
	s.Report(e)
	if e.Reason == HostDone || e.Reason == ImagePulled || e.Reason == RolloutStopping {
		return
	}
	if e.Host != "" {
		e.Message = e.Host + ": " + e.Message
	}
	s.events.RecordEvent(e.Reason.IsWarning(), string(e.Reason), e.Message)
}
