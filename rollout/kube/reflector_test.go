package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

const (
	podJSON      = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"b","resourceVersion":"10"}}`
	podListJSON  = `{"apiVersion":"v1","kind":"PodList","metadata":{"resourceVersion":"%d"},"items":[` + podJSON + `]}`
	deletedEvent = `{"type":"DELETED","object":` + podJSON + `}`
	expiredEvent = `{"type":"ERROR","object":{"apiVersion":"v1","kind":"Status","status":"Failure",` +
		`"reason":"Expired","code":410}}`
)

// watchRecorder records the calls of an EventHandler, each with whether the watch was stale at that time.
type watchRecorder struct {
	mu       sync.Mutex
	calls    []string
	statuses []error
}

func (r *watchRecorder) recordCall(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	isStale := len(r.statuses) > 0 && r.statuses[len(r.statuses)-1] != nil
	r.calls = append(r.calls, fmt.Sprintf(format, args...)+fmt.Sprint(", stale=", isStale))
}

// runWatch watches pods for one minute. The nth list has resource version n, and serveWatch handles each watch.
func runWatch(t *testing.T, serveWatch roundTripper) (*watchRecorder, error) {
	listCount := 0
	client, err := New(&rest.Config{Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
		query := req.URL.Query()
		if query.Has("watch") {
			return serveWatch(req)
		}
		assert.Equal(t, "resourceVersion of a list", query.Get("resourceVersion"), "")
		listCount++
		return newResponse(http.StatusOK, strings.NewReader(fmt.Sprintf(podListJSON, listCount))), nil
	})})
	assert.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	r := new(watchRecorder)
	err = NewListWatcher(client.Core.Pods("a"), "").ListAndWatch(ctx, EventHandler[string]{
		Transform: func(obj runtime.Object) string { return obj.(*corev1.Pod).Name },
		OnList:    func(names []string) { r.recordCall("list %s", names) },
		OnChange:  func(name string, deleted bool) { r.recordCall("change %s, deleted=%t", name, deleted) },
		OnStatus: func(err error) {
			r.mu.Lock()
			defer r.mu.Unlock()
			if ctx.Err() == nil {
				r.statuses = append(r.statuses, err)
			}
		},
	})
	<-ctx.Done()
	synctest.Wait()
	return r, err
}

func newResponse(code int, body io.Reader) *http.Response {
	header := http.Header{"Content-Type": {"application/json"}}
	return &http.Response{StatusCode: code, Header: header, Body: io.NopCloser(body)}
}

// newWatchResponse streams events, and stays open until req is canceled.
func newWatchResponse(req *http.Request, events string) *http.Response {
	reader, writer := io.Pipe()
	context.AfterFunc(req.Context(), func() { writer.Close() })
	return newResponse(http.StatusOK, io.MultiReader(strings.NewReader(events), reader))
}

func TestWatchRelistsAfterResourceVersionExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, err := runWatch(t, func(req *http.Request) (*http.Response, error) {
			if req.URL.Query().Get("resourceVersion") == "1" {
				return newWatchResponse(req, expiredEvent), nil
			}
			return newWatchResponse(req, deletedEvent), nil
		})
		assert.NoError(t, err)
		assert.Equal(t, "handler calls", r.calls,
			[]string{"list [b], stale=false", "list [b], stale=true", "change b, deleted=true, stale=false"})
	})
}

func TestWatchResumesWithoutRelistAfterShortOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outageEnd := time.Now().Add(3 * time.Second)
		r, err := runWatch(t, func(req *http.Request) (*http.Response, error) {
			if time.Now().Before(outageEnd) {
				return newResponse(http.StatusServiceUnavailable, http.NoBody), nil
			}
			return newWatchResponse(req, deletedEvent), nil
		})
		assert.NoError(t, err)
		assert.Equal(t, "first status is a 503", apierrors.IsServiceUnavailable(r.statuses[0]), true)
		assert.Equal(t, "handler calls", r.calls,
			[]string{"list [b], stale=false", "change b, deleted=true, stale=false"})
	})
}

func TestWatchIsStaleWhileConnectionsAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, err := runWatch(t, func(*http.Request) (*http.Response, error) { return nil, io.EOF })
		assert.NoError(t, err)
		assert.Equal(t, "a status was reported", len(r.statuses) > 0, true)
		for _, status := range r.statuses {
			assert.ErrorIs(t, status, errWatchTimeout)
		}
	})
}

func TestForbiddenFirstWatchStopsTheReflector(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, err := runWatch(t, func(*http.Request) (*http.Response, error) {
			return newResponse(http.StatusForbidden, http.NoBody), nil
		})
		assert.Equal(t, "IsForbidden", apierrors.IsForbidden(err), true)
		assert.NoError(t, errors.Join(r.statuses...))
		assert.Equal(t, "handler calls", r.calls, []string{"list [b], stale=false"})
	})
}
