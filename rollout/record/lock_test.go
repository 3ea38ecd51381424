package record_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/record"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

var lockRef = safety.Ref{Kind: safety.CHI, Namespace: "analytics", Name: "events"}

// leaseServer is an in-process API server for one Lease, with optimistic concurrency.
type leaseServer struct {
	t *testing.T

	mu              sync.Mutex
	lease           *coordinationv1.Lease
	resourceVersion int
}

// apiConnection is one process's connection to a leaseServer, with injectable faults.
type apiConnection struct {
	server *leaseServer
	client *kube.Client

	mu           sync.Mutex
	faultStatus  int
	faultEndTime time.Time
	dropResponse bool // of the next write
}

func (s *leaseServer) newConnection() *apiConnection {
	c := &apiConnection{server: s}
	client, err := kube.New(&rest.Config{Host: "http://in-process.invalid", Transport: c})
	assert.NoError(s.t, err)
	c.client = client
	return c
}

func (s *leaseServer) setLease(lease *coordinationv1.Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lease = lease
}

func (s *leaseServer) getLease() *coordinationv1.Lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lease.DeepCopy()
}

func (s *leaseServer) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lease == nil && req.Method != http.MethodPost {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	if req.Method != http.MethodGet {
		lease := new(coordinationv1.Lease)
		body, _ := io.ReadAll(req.Body)
		if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, lease); err != nil {
			s.t.Errorf("decoding the body of %s: %v", req.Method, err)
		}
		if s.lease != nil && lease.ResourceVersion != s.lease.ResourceVersion {
			w.WriteHeader(http.StatusConflict)
			return
		}
		s.resourceVersion++
		lease.ResourceVersion = strconv.Itoa(s.resourceVersion)
		s.lease = lease
	}
	w.Header().Set("Content-Type", "application/json")
	if err := scheme.Codecs.LegacyCodec(coordinationv1.SchemeGroupVersion).Encode(s.lease, w); err != nil {
		s.t.Errorf("encoding the Lease: %v", err)
	}
}

func (c *apiConnection) RoundTrip(req *http.Request) (*http.Response, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	response := httptest.NewRecorder()
	if time.Now().Before(c.faultEndTime) {
		response.WriteHeader(c.faultStatus)
		return response.Result(), nil
	}
	c.server.ServeHTTP(response, req)
	if c.dropResponse && req.Method != http.MethodGet {
		c.dropResponse = false
		return nil, io.ErrUnexpectedEOF
	}
	return response.Result(), nil
}

// failRequests makes every request fail with the HTTP status, from now until duration has elapsed.
func (c *apiConnection) failRequests(status int, duration time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.faultStatus, c.faultEndTime = status, time.Now().Add(duration)
}

func (c *apiConnection) dropNextWriteResponse() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropResponse = true
}

func (c *apiConnection) acquireLock(holder string, onWait func(string)) (*record.Lock, error) {
	t := c.server.t
	lock, err := record.Store{Client: c.client, Ref: lockRef, UID: "uid"}.AcquireLock(t.Context(), holder, onWait)
	if err == nil {
		t.Cleanup(lock.Release)
	}
	return lock, err
}

// lockFixture is a lock that "rollout" holds, and the connection of a second process.
type lockFixture struct {
	*testing.T
	server            *leaseServer
	holder, contender *apiConnection
	lock              *record.Lock
}

// runLockTest runs test on virtual time.
func runLockTest(t *testing.T, test func(f *lockFixture)) {
	synctest.Test(t, func(t *testing.T) {
		server := &leaseServer{t: t}
		f := &lockFixture{T: t, server: server, holder: server.newConnection(), contender: server.newConnection()}
		var err error
		f.lock, err = f.holder.acquireLock("rollout", func(holder string) { t.Errorf("waited for %q", holder) })
		assert.NoError(t, err)
		test(f)
	})
}

func advanceTime(duration time.Duration) {
	<-time.After(duration)
	synctest.Wait()
}

func (f *lockFixture) assertCheck(expected error) {
	f.Helper()
	assert.ErrorIs(f, f.lock.Check(), expected)
}

// assertHolderKeepsLock asserts that the contender gets a *HeldError and the holder's lock is valid.
func (f *lockFixture) assertHolderKeepsLock(onWait func(string)) {
	f.Helper()
	_, err := f.contender.acquireLock("healer", onWait)
	if held, ok := errors.AsType[*record.HeldError](err); !ok || held.Holder != "rollout" {
		f.Fatalf(`AcquireLock = %v, expected a *HeldError with holder "rollout"`, err)
	}
	f.assertCheck(nil)
}

func TestLeaseHasTheReleasedFields(t *testing.T) {
	runLockTest(t, func(f *lockFixture) {
		acquireTime := metav1.NowMicro()
		advanceTime(4 * time.Second)
		f.lock.Release()
		expected := coordinationv1.LeaseSpec{
			HolderIdentity: new(""), LeaseDurationSeconds: new(int32(15)), LeaseTransitions: new(int32(0)),
			AcquireTime: &acquireTime, RenewTime: new(metav1.NowMicro()),
		}
		lease := f.server.getLease()
		assert.Equal(f, "spec of the released Lease", lease.Spec, expected)
		assert.Equal(f, "name", lease.Name, "kubectl-clickhouse.chi.events")
		assert.Equal(f, "labels", lease.Labels, map[string]string{"app.kubernetes.io/managed-by": "kubectl-clickhouse"})
		_, err := f.contender.acquireLock("healer", func(string) { f.Error("waited for a released Lease") })
		assert.NoError(f, err)
		assert.Equal(f, "leaseTransitions", *f.server.getLease().Spec.LeaseTransitions, 1)
	})
}

func TestLiveHolderIsReported(t *testing.T) {
	runLockTest(t, func(f *lockFixture) {
		var holders []string
		f.assertHolderKeepsLock(func(holder string) { holders = append(holders, holder) })
		assert.Equal(f, "arguments of onWait", holders, []string{"rollout"})
	})
}

func TestLeaseOfAnUnreachableHolderIsTakenAfterItsWritesStop(t *testing.T) {
	for name, c := range map[string]struct{ leaseAge, minWait, maxWait time.Duration }{
		"fresh Lease": {0, 15 * time.Second, 20 * time.Second},
		"stale Lease": {2 * time.Minute, 0, 6 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			runLockTest(t, func(f *lockFixture) {
				f.holder.failRequests(http.StatusServiceUnavailable, 3*time.Minute)
				advanceTime(c.leaseAge)
				startTime := time.Now()
				_, err := f.contender.acquireLock("healer", func(string) {})
				if elapsed := time.Since(startTime); err != nil || elapsed < c.minWait || elapsed > c.maxWait {
					f.Fatalf("AcquireLock = %v after %s, expected nil after %s to %s", err, elapsed, c.minWait, c.maxWait)
				}
				f.assertCheck(record.ErrUnconfirmed)
				advanceTime(3 * time.Minute)
				f.assertCheck(record.ErrLost)
				f.lock.Release()
				assert.Equal(f, "holder after Release of the lost lock", *f.server.getLease().Spec.HolderIdentity, "healer")
			})
		})
	}
}

// In the next two tests the contender reconnects 3s before the holder.

func TestOutageBeforeAcquireDoesNotExpireTheLease(t *testing.T) {
	runLockTest(t, func(f *lockFixture) {
		f.holder.failRequests(http.StatusServiceUnavailable, 68*time.Second)
		advanceTime(65 * time.Second)
		f.assertCheck(record.ErrUnconfirmed)
		f.assertHolderKeepsLock(func(string) {})
	})
}

func TestOutageDuringAcquireDoesNotExpireTheLease(t *testing.T) {
	runLockTest(t, func(f *lockFixture) {
		f.assertHolderKeepsLock(func(string) {
			f.holder.failRequests(http.StatusServiceUnavailable, 28*time.Second)
			f.contender.failRequests(http.StatusServiceUnavailable, 25*time.Second)
		})
	})
}

func TestLiveHolderIsFoundJustAfterAnOutage(t *testing.T) {
	for expected, outageDuration := range map[string]time.Duration{"rollout": 68 * time.Second, "": time.Hour} {
		runLockTest(t, func(f *lockFixture) {
			f.holder.failRequests(http.StatusServiceUnavailable, outageDuration)
			advanceTime(65 * time.Second)
			startTime := time.Now()
			holder, err := record.FindLiveHolder(f.Context(), f.contender.client, lockRef)
			assert.NoError(f, err)
			assert.Equal(f, "holder", holder, expected)
			assert.Equal(f, "returns within 6s", time.Since(startTime) <= 6*time.Second, true)
		})
	}
}

func TestTemporaryForbiddenResponsesDoNotLoseTheLock(t *testing.T) {
	runLockTest(t, func(f *lockFixture) {
		f.holder.failRequests(http.StatusForbidden, 5*time.Second)
		advanceTime(5 * time.Second)
		f.assertCheck(nil)
		// An API server that restarts is unavailable first, and then responds with 403.
		f.holder.failRequests(http.StatusServiceUnavailable, 2*time.Minute)
		advanceTime(2 * time.Minute)
		f.holder.failRequests(http.StatusForbidden, 5*time.Second)
		advanceTime(10 * time.Second)
		f.assertCheck(nil)
	})
}

func TestSustainedForbiddenResponsesLoseTheLock(t *testing.T) {
	runLockTest(t, func(f *lockFixture) {
		f.holder.failRequests(http.StatusForbidden, time.Hour)
		advanceTime(11 * time.Second)
		f.assertCheck(record.ErrUnconfirmed)
		advanceTime(20 * time.Second)
		f.assertCheck(record.ErrLost)
	})
}

func TestLostRenewalResponseDoesNotLoseTheLock(t *testing.T) {
	runLockTest(t, func(f *lockFixture) {
		f.holder.dropNextWriteResponse()
		advanceTime(time.Minute)
		f.assertCheck(nil)
	})
}

func TestDeletedLeaseLosesTheLock(t *testing.T) {
	runLockTest(t, func(f *lockFixture) {
		f.server.setLease(nil)
		advanceTime(2 * time.Second)
		f.assertCheck(record.ErrLost)
	})
}

func TestAcquireFailsAtOnceWhenForbiddenAndTimesOutInAnOutage(t *testing.T) {
	for expected, c := range map[string]struct {
		status  int
		timeout time.Duration
	}{
		"the lock of chi/events: ":        {http.StatusForbidden, 0},
		"taking the lock of chi/events: ": {http.StatusServiceUnavailable, 45 * time.Second},
	} {
		runLockTest(t, func(f *lockFixture) {
			f.contender.failRequests(c.status, time.Hour)
			startTime := time.Now()
			_, err := f.contender.acquireLock("healer", func(string) {})
			assert.Matches(f, fmt.Sprint(err), "^"+expected)
			assert.Equal(f, "time until "+expected, time.Since(startTime), c.timeout)
		})
	}
}
