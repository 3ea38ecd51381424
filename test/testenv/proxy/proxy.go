// Package proxy is a reverse proxy for the API server that counts requests and injects faults. It supports watches
// and port-forwards, and forwards the client's credentials.
package proxy

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubectl-clickhouse/kubectl-clickhouse/test/testenv/loopback"
)

// discardLogger discards the connection errors, which this package causes on purpose.
var discardLogger = log.New(io.Discard, "", 0)

// Proxy is a running proxy.
type Proxy struct {
	address     string
	upstream    *url.URL
	certificate tls.Certificate
	// A protocol upgrade requires HTTP/1.1.
	defaultTransport, upgradeTransport *http.Transport
	stall                              sync.RWMutex // locked while watches are stalled

	mu            sync.Mutex
	listener      *loopback.Listener // nil during an outage
	outageCount   int
	closed        bool
	requestHooks  []*Hook
	responseHooks []*func(Request, int)
	counts        Counts
}

// Start serves on address. The proxy and the upstream API server share one certificate.
func Start(address, upstream string, certificate tls.Certificate) (*Proxy, error) {
	target, err := url.Parse(upstream)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(certificate.Leaf)
	p := &Proxy{
		address: address, upstream: target, certificate: certificate,
		defaultTransport: &http.Transport{
			TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true, DisableCompression: true,
		},
		upgradeTransport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true},
		counts:           Counts{Requests: map[string]int{}},
	}
	return p, p.listen()
}

// URL returns the address for a kubeconfig.
func (p *Proxy) URL() string { return "https://" + p.address }

// Close stops the proxy permanently.
func (p *Proxy) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.closeListener()
	p.defaultTransport.CloseIdleConnections()
}

// StartOutage closes every connection and refuses new ones until end is called. Outages may overlap.
func (p *Proxy) StartOutage() (end func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.outageCount++
	p.closeListener()
	return sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.outageCount--
		if p.outageCount > 0 || p.closed {
			return
		}
		if err := p.listen(); err != nil {
			log.Printf("proxy: listen on %s after an outage: %v", p.address, err)
		}
	})
}

// StartTimedOutage starts an outage that ends after d. It does not block.
func (p *Proxy) StartTimedOutage(d time.Duration) { time.AfterFunc(d, p.StartOutage()) }

// StallWatches delays the events of every watch, without an error, until end is called.
func (p *Proxy) StallWatches() (end func()) {
	p.stall.Lock()
	return sync.OnceFunc(p.stall.Unlock)
}

// stallableBody is the response body of a watch. Read blocks while stall is locked.
type stallableBody struct {
	io.ReadCloser
	stall *sync.RWMutex
}

func (s stallableBody) Read(p []byte) (int, error) {
	n, err := s.ReadCloser.Read(p)
	s.stall.RLock()
	defer s.stall.RUnlock()
	return n, err
}

// AddRequestHook adds a hook. Hooks run in the order they were added, until one returns a fault. If a hook starts an
// outage, its own request is also reset.
func (p *Proxy) AddRequestHook(hook Hook) (remove func()) {
	return registerHook(&p.mu, &p.requestHooks, &hook)
}

// AddResponseHook adds a function that runs after the API server responds and before the client receives the
// response.
func (p *Proxy) AddResponseHook(hook func(r Request, status int)) (remove func()) {
	return registerHook(&p.mu, &p.responseHooks, &hook)
}

// registerHook copies list on write, so that requests can iterate over it without the lock.
func registerHook[T any](mu *sync.Mutex, list *[]*T, item *T) (remove func()) {
	mu.Lock()
	defer mu.Unlock()
	*list = append(slices.Clone(*list), item)
	return func() {
		mu.Lock()
		defer mu.Unlock()
		*list = slices.DeleteFunc(slices.Clone(*list), func(other *T) bool { return other == item })
	}
}

// Counts returns the requests since the start, or since ResetCounts.
func (p *Proxy) Counts() Counts {
	p.mu.Lock()
	defer p.mu.Unlock()
	counts := p.counts
	counts.Requests = maps.Clone(counts.Requests)
	return counts
}

// ResetCounts sets all counts to zero.
func (p *Proxy) ResetCounts() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts = Counts{Requests: map[string]int{}}
}

func (p *Proxy) listen() error {
	listener, err := loopback.Listen(p.address)
	if err != nil {
		return err
	}
	p.listener = listener
	server := &http.Server{
		Handler:   http.HandlerFunc(p.serveRequest),
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{p.certificate}},
		ErrorLog:  discardLogger,
	}
	go func() { _ = server.ServeTLS(listener, "", "") }() // returns when the listener closes
	return nil
}

func (p *Proxy) closeListener() {
	if p.listener != nil {
		_ = p.listener.Close()
		p.listener = nil
	}
}

func (p *Proxy) serveRequest(w http.ResponseWriter, req *http.Request) {
	body, err := io.ReadAll(req.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	req.Body = io.NopCloser(bytes.NewReader(body))
	r := parseRequest(req, body)
	fault := p.runRequestHooks(r)
	switch fault {
	case NoFault, DropResponse:
		p.forwardRequest(w, req, r, fault)
	case Reset:
		panic(http.ErrAbortHandler)
	default:
		writeErrorStatus(w, r, int(fault))
	}
}

// runRequestHooks runs the hooks and counts the request.
func (p *Proxy) runRequestHooks(r Request) Fault {
	p.mu.Lock()
	hooks := p.requestHooks
	p.mu.Unlock()
	fault := NoFault
	for _, hook := range hooks {
		fault = (*hook)(r)
		if fault != NoFault {
			break
		}
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener == nil {
		fault = Reset
	}
	p.counts.Requests[r.String()]++
	p.counts.Total++
	if r.IsWrite() {
		p.counts.Writes++
		p.counts.BytesWritten += len(r.Body)
	}
	if fault != NoFault {
		p.counts.Faults++
	}
	return fault
}

func (p *Proxy) forwardRequest(w http.ResponseWriter, req *http.Request, r Request, fault Fault) {
	transport := p.defaultTransport
	if r.Verb == "connect" {
		transport = p.upgradeTransport
	}
	reverse := httputil.ReverseProxy{
		Rewrite:   func(out *httputil.ProxyRequest) { out.SetURL(p.upstream) },
		Transport: transport,
		ErrorLog:  discardLogger,
		ModifyResponse: func(response *http.Response) error {
			p.mu.Lock()
			hooks := p.responseHooks
			p.mu.Unlock()
			for _, hook := range hooks {
				(*hook)(r, response.StatusCode)
			}
			if fault == DropResponse {
				return errors.New("response dropped")
			}
			if r.Verb == "watch" {
				response.Body = stallableBody{response.Body, &p.stall}
			}
			return nil
		},
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}
	reverse.ServeHTTP(w, req)
}

func writeErrorStatus(w http.ResponseWriter, r Request, code int) {
	status := apierrors.NewGenericServerResponse(code, r.Verb, schema.GroupResource{Resource: r.Resource},
		r.Name, "injected fault", 0, false).Status()
	status.APIVersion, status.Kind = "v1", "Status"
	w.Header().Set("Content-Type", "application/json")
	if code == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(status) // the client may have disconnected
}
