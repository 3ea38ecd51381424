package kube

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/safety"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

func newTestClient(t *testing.T, handler http.HandlerFunc) *Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client, err := New(&rest.Config{Host: server.URL})
	assert.NoError(t, err)
	return client
}

func TestNowUsesTheAPIServerClock(t *testing.T) {
	for _, skew := range []time.Duration{time.Hour, -time.Hour} {
		client := newTestClient(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Date", time.Now().Add(skew).UTC().Format(http.TimeFormat))
			http.NotFound(w, r)
		})
		if _, err := GetObject(t.Context(), client.Core.Pods("a").Get, "b"); !apierrors.IsNotFound(err) {
			t.Fatalf("GetObject = %v, expected NotFound", err)
		}
		actual := time.Until(client.Now())
		if (actual - skew).Abs() > time.Minute {
			t.Errorf("clock skew = %s, expected %s", actual, skew)
		}
	}
}

func TestWriteGuardBlocksRetries(t *testing.T) {
	var requestCount atomic.Int32
	errLockLost := PermanentError("lock lost")
	client, err := newTestClient(t, func(w http.ResponseWriter, _ *http.Request) {
		requestCount.Add(1)
		w.WriteHeader(http.StatusServiceUnavailable)
	}).WithWriteGuard(func() error {
		if requestCount.Load() > 0 {
			return errLockLost
		}
		return nil
	})
	assert.NoError(t, err)
	assert.ErrorIs(t, client.DeletePod(t.Context(), "a", &safety.Pod{Name: "b"}, time.Minute), errLockLost)
	assert.Equal(t, "request count", requestCount.Load(), 1)
}

func TestDeletePodSendsPreconditionsAndNonzeroGracePeriod(t *testing.T) {
	requests := make(chan *metav1.DeleteOptions, 1)
	client := newTestClient(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		options := new(metav1.DeleteOptions)
		if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, options); err != nil {
			t.Error(err)
		}
		requests <- options
		http.NotFound(w, r)
	})
	pod := &safety.Pod{Name: "b", UID: "uid", ResourceVersion: "7"}
	for gracePeriod, expectedSeconds := range map[time.Duration]int64{
		0: 1, time.Millisecond: 1, 1500 * time.Millisecond: 2, time.Minute: 60,
	} {
		assert.NoError(t, client.DeletePod(t.Context(), "a", pod, gracePeriod))
		actual := <-requests
		assert.Equal(t, "GracePeriodSeconds for "+gracePeriod.String(), *actual.GracePeriodSeconds, expectedSeconds)
		assert.Equal(t, "UID precondition", *actual.Preconditions.UID, "uid")
		assert.Equal(t, "ResourceVersion precondition", *actual.Preconditions.ResourceVersion, "7")
	}
}
