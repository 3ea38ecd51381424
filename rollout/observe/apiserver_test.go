package observe

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/rollout/kube"
	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/assert"
)

// fakeAPIServer serves get, list and watch as an http.RoundTripper, so that it works inside a synctest bubble.
type fakeAPIServer struct {
	t *testing.T

	mu              sync.Mutex
	resourceVersion int
	objects         map[objectKey]*unstructured.Unstructured
	watches         map[*fakeWatch]bool
	failures        map[string]int // an HTTP status for each pattern; see failRequests
	requests        []string       // each as "VERB RESOURCE NAMESPACE[/NAME]"
	isStalled       bool           // watches stay open and deliver no events
}

type objectKey struct{ resource, namespace, name string }

// objectFilter selects the objects of one request.
type objectFilter struct {
	objectKey
	selector     labels.Selector
	metadataOnly bool
}

type fakeWatch struct {
	objectFilter
	events chan []byte
	writer *io.PipeWriter
}

var requestPath = regexp.MustCompile(`^/(?:api|apis/[^/]+)/v1(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?$`)

func newFakeAPIServer(t *testing.T) *fakeAPIServer {
	return &fakeAPIServer{
		t: t, resourceVersion: 1, objects: make(map[objectKey]*unstructured.Unstructured),
		watches: make(map[*fakeWatch]bool), failures: make(map[string]int),
	}
}

func (s *fakeAPIServer) newClient() *kube.Client {
	client, err := kube.New(&rest.Config{Host: "http://apiserver.invalid", Transport: s})
	assert.NoError(s.t, err)
	return client
}

// applyManifests creates or replaces objects, and waits until the watchers have processed the events.
func (s *fakeAPIServer) applyManifests(manifests ...string) {
	for _, manifest := range manifests {
		obj := new(unstructured.Unstructured)
		assert.NoError(s.t, yaml.Unmarshal([]byte(manifest), obj))
		key := objectKey{strings.ToLower(obj.GetKind()) + "s", obj.GetNamespace(), obj.GetName()}
		s.mu.Lock()
		s.objects[key] = obj
		s.sendEvent("MODIFIED", key, obj)
		s.mu.Unlock()
		synctest.Wait()
	}
}

// deleteObject deletes an object in namespace db.
func (s *fakeAPIServer) deleteObject(resource, name string) {
	key := objectKey{resource, "db", name}
	s.mu.Lock()
	s.sendEvent("DELETED", key, s.objects[key])
	delete(s.objects, key)
	s.mu.Unlock()
	synctest.Wait()
}

func (s *fakeAPIServer) sendEvent(eventType string, key objectKey, obj *unstructured.Unstructured) {
	s.resourceVersion++
	obj.SetResourceVersion(strconv.Itoa(s.resourceVersion))
	for w := range s.watches {
		if w.matches(key, obj) && !s.isStalled {
			w.events <- marshalJSON(map[string]any{"type": eventType, "object": w.renderObject(obj)})
		}
	}
}

// failRequests makes the requests that match pattern return statusCode. A statusCode of 0 restores them.
func (s *fakeAPIServer) failRequests(pattern string, statusCode int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures[pattern] = statusCode
}

func (s *fakeAPIServer) stallWatches() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isStalled = true
}

func (s *fakeAPIServer) closeWatches() {
	s.mu.Lock()
	for w := range s.watches {
		w.writer.Close()
	}
	s.mu.Unlock()
	synctest.Wait()
}

func (s *fakeAPIServer) countWatches(namespace string) int {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	count := 0
	for w := range s.watches {
		if w.namespace == namespace {
			count++
		}
	}
	return count
}

// takeRequests returns the requests since its last call, sorted.
func (s *fakeAPIServer) takeRequests() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := slices.Sorted(slices.Values(s.requests))
	s.requests = nil
	return requests
}

func (s *fakeAPIServer) RoundTrip(req *http.Request) (*http.Response, error) {
	path, query := requestPath.FindStringSubmatch(req.URL.Path), req.URL.Query()
	selector, err := labels.Parse(query.Get("labelSelector"))
	if err != nil {
		return nil, err
	}
	filter := objectFilter{
		objectKey: objectKey{path[2], path[1], path[3]}, selector: selector,
		metadataOnly: strings.Contains(req.Header.Get("Accept"), "PartialObjectMetadata"),
	}
	request := "list " + filter.resource + " " + filter.namespace
	if query.Has("watch") {
		request = "watch " + filter.resource + " " + filter.namespace
	} else if filter.name != "" {
		request = "get " + filter.resource + " " + filter.namespace + "/" + filter.name
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, request)
	for pattern, statusCode := range s.failures {
		if statusCode != 0 && regexp.MustCompile(pattern).MatchString(request) {
			return newResponse(statusCode, http.NoBody), nil
		}
	}
	switch {
	case query.Has("watch"):
		return newResponse(http.StatusOK, s.openWatch(req.Context(), filter)), nil
	case filter.name == "":
		return newResponse(http.StatusOK, bytes.NewReader(s.renderList(filter))), nil
	case s.objects[filter.objectKey] == nil:
		return newResponse(http.StatusNotFound, http.NoBody), nil
	}
	return newResponse(http.StatusOK, bytes.NewReader(marshalJSON(filter.renderObject(s.objects[filter.objectKey])))), nil
}

func (s *fakeAPIServer) openWatch(ctx context.Context, filter objectFilter) io.Reader {
	reader, writer := io.Pipe()
	w := &fakeWatch{objectFilter: filter, events: make(chan []byte, 100), writer: writer}
	s.watches[w] = true
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watches, w)
		close(w.events)
		writer.Close()
	})
	go func() {
		for event := range w.events {
			_, _ = writer.Write(event) // fails only after the watch is closed
		}
	}()
	return reader
}

func (s *fakeAPIServer) renderList(filter objectFilter) []byte {
	items := []any{}
	for key, obj := range s.objects {
		if filter.matches(key, obj) {
			items = append(items, filter.renderObject(obj))
		}
	}
	list := map[string]any{"items": items, "metadata": map[string]any{"resourceVersion": strconv.Itoa(s.resourceVersion)}}
	if filter.metadataOnly {
		list["apiVersion"], list["kind"] = "meta.k8s.io/v1", "PartialObjectMetadataList"
	} else if strings.HasPrefix(filter.resource, "clickhouse") {
		list["apiVersion"], list["kind"] = "v1", "List" // the dynamic client cannot infer a kind
	}
	return marshalJSON(list)
}

func (f objectFilter) matches(key objectKey, obj *unstructured.Unstructured) bool {
	return key.resource == f.resource && (f.namespace == "" || key.namespace == f.namespace) &&
		f.selector.Matches(labels.Set(obj.GetLabels()))
}

func (f objectFilter) renderObject(obj *unstructured.Unstructured) map[string]any {
	rendered := maps.Clone(obj.Object)
	if f.metadataOnly {
		rendered["apiVersion"], rendered["kind"] = "meta.k8s.io/v1", "PartialObjectMetadata"
	}
	return rendered
}

func marshalJSON(value any) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

func newResponse(statusCode int, body io.Reader) *http.Response {
	header := http.Header{"Content-Type": {"application/json"}}
	return &http.Response{StatusCode: statusCode, Header: header, Body: io.NopCloser(body)}
}
