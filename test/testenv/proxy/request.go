package proxy

import (
	"net/http"
	"strings"
)

// Request is an API request, in the terms that RBAC uses.
type Request struct {
	// Verb is get, list, watch, create, update, patch or delete. A port-forward is connect.
	Verb string
	// Resource includes the subresource, as in "pods/portforward". For a non-resource request it is the URL path.
	Resource  string
	Namespace string
	Name      string
	DryRun    bool
	Body      []byte
}

// String returns the key under which the request is counted, such as "delete pods".
func (r Request) String() string { return r.Verb + " " + r.Resource }

// IsWrite reports whether the request modifies a stored object.
func (r Request) IsWrite() bool {
	switch r.Verb {
	case "create", "update", "patch", "delete":
		return !r.DryRun && !strings.HasSuffix(r.Resource, "reviews")
	}
	return false
}

var verbs = map[string]string{
	http.MethodGet: "get", http.MethodPost: "create", http.MethodPut: "update",
	http.MethodPatch: "patch", http.MethodDelete: "delete",
}

func parseRequest(req *http.Request, body []byte) Request {
	query := req.URL.Query()
	r := Request{Verb: verbs[req.Method], Resource: req.URL.Path, DryRun: query.Has("dryRun"), Body: body}
	parts := strings.Split(strings.Trim(req.URL.Path, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		parts = parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		parts = parts[3:]
	default:
		return r
	}
	if parts[0] == "namespaces" && len(parts) > 2 {
		r.Namespace, parts = parts[1], parts[2:]
	}
	r.Resource = parts[0]
	if len(parts) > 1 {
		r.Name = parts[1]
	}
	if len(parts) > 2 {
		r.Resource += "/" + parts[2]
	}
	switch {
	case req.Header.Get("Upgrade") != "":
		r.Verb = "connect"
	case query.Get("watch") == "true" || query.Get("watch") == "1":
		r.Verb = "watch"
	case r.Verb == "get" && r.Name == "":
		r.Verb = "list"
	}
	return r
}

// Counts holds the request counts of a proxy, including failed requests.
type Counts struct {
	// Requests is keyed by Request.String.
	Requests map[string]int
	Total    int
	Writes   int
	// BytesWritten is the size of the writes' bodies.
	BytesWritten int
	// Faults is the number of requests with an injected fault.
	Faults int
}
