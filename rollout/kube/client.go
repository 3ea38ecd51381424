// Package kube provides access to the Kubernetes API: clients sized for hundreds of hosts, one retry policy,
// watches that report when they are stale, and graceful and forced pod deletion.
package kube

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	appsv1 "k8s.io/client-go/kubernetes/typed/apps/v1"
	authenticationv1 "k8s.io/client-go/kubernetes/typed/authentication/v1"
	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	policyv1 "k8s.io/client-go/kubernetes/typed/policy/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
)

// ComponentName is the plugin's name in Events, annotations, stored objects and the user agent.
const ComponentName = "kubectl-clickhouse"

// FieldManager is the plugin's name in managedFields. It must not begin with "kubectl": Flux adopts the
// fields of every such manager and then removes them, which would clear spec.suspend during a rollout.
const FieldManager = "clickhouse-rollout"

// client-go's default of 5 requests a second would serialize concurrent restarts. The burst covers the moment in
// which 32 hosts finish and the next 32 are stopped.
const (
	requestsPerSecond = 100
	requestBurst      = 500
)

// Client bundles the API clients, which share one connection and one rate limit.
type Client struct {
	// A full clientset would link about 50 unused API groups into the binary.
	Core           corev1.CoreV1Interface
	Apps           appsv1.AppsV1Interface
	Policy         policyv1.PolicyV1Interface
	Coordination   coordinationv1.CoordinationV1Interface
	authentication authenticationv1.AuthenticationV1Interface
	authorization  authorizationv1.AuthorizationV1Interface

	Dynamic  dynamic.Interface
	Metadata metadata.Interface
	Config   *rest.Config

	transport          http.RoundTripper
	getSocketTransport func() (http.RoundTripper, error)
	clockSkew          *atomic.Int64
	credential         *credentialMonitor
}

// New builds a Client. It sends no request.
func New(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = ComponentName
	config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(requestsPerSecond, requestBurst)
	config.WarningHandler = rest.NoWarnings{}
	next, err := rest.TransportFor(config)
	if err != nil {
		return nil, fmt.Errorf("connection settings: %w", err)
	}
	skew, credential := new(atomic.Int64), newCredentialMonitor(config)
	next = credential.wrapTransport(next)
	return newClient(config, skew, credential, roundTripper(func(req *http.Request) (*http.Response, error) {
		sendTime := time.Now()
		resp, err := next.RoundTrip(req)
		if err == nil {
			updateClockSkew(skew, sendTime, resp.Header.Get("Date"))
		}
		return resp, err
	}))
}

// RunCredentialPlugin runs the kubeconfig's exec credential plugin, if any, without sending a request.
// The credential plugin may prompt the user, which can take longer than any request's timeout.
func (c *Client) RunCredentialPlugin(ctx context.Context) error {
	if c.Config.ExecProvider == nil {
		return nil
	}
	transport, err := rest.HTTPWrappersForConfig(c.Config, roundTripper(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusNoContent, Body: http.NoBody}, nil
	}))
	if err != nil {
		return err
	}
	resp, err := transport.RoundTrip((&http.Request{URL: new(url.URL), Header: make(http.Header)}).WithContext(ctx))
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// WithWriteGuard returns a Client that calls check immediately before it sends each write, retries included.
// If check returns an error, the write fails with that error.
func (c *Client) WithWriteGuard(check func() error) (*Client, error) {
	return newClient(c.Config, c.clockSkew, c.credential, roundTripper(func(req *http.Request) (*http.Response, error) {
		if req.Method != http.MethodGet {
			if err := check(); err != nil {
				return nil, err
			}
		}
		return c.transport.RoundTrip(req)
	}))
}

func newClient(
	config *rest.Config, skew *atomic.Int64, credential *credentialMonitor, transport http.RoundTripper,
) (*Client, error) {
	c := &Client{Config: config, transport: transport, clockSkew: skew, credential: credential}
	c.getSocketTransport = sync.OnceValues(func() (http.RoundTripper, error) { return newSocketTransport(config) })
	httpClient := &http.Client{Transport: transport, Timeout: config.Timeout}
	protobufConfig := rest.CopyConfig(config)
	protobufConfig.ContentType = runtime.ContentTypeProtobuf
	protobufConfig.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	var errs [8]error
	c.Core, errs[0] = corev1.NewForConfigAndClient(protobufConfig, httpClient)
	c.Apps, errs[1] = appsv1.NewForConfigAndClient(protobufConfig, httpClient)
	c.Policy, errs[2] = policyv1.NewForConfigAndClient(protobufConfig, httpClient)
	c.Coordination, errs[3] = coordinationv1.NewForConfigAndClient(protobufConfig, httpClient)
	c.authentication, errs[4] = authenticationv1.NewForConfigAndClient(protobufConfig, httpClient)
	c.authorization, errs[5] = authorizationv1.NewForConfigAndClient(protobufConfig, httpClient)
	c.Dynamic, errs[6] = dynamic.NewForConfigAndClient(config, httpClient)
	c.Metadata, errs[7] = metadata.NewForConfigAndClient(config, httpClient)
	return c, cmp.Or(errs[:]...)
}

// Now returns the time by the API server's clock. Callers compare it with pod timestamps, and the local clock
// may be off by minutes.
func (c *Client) Now() time.Time { return time.Now().Round(0).Add(time.Duration(c.clockSkew.Load())) }

// updateClockSkew clamps skew to the range that dateHeader allows. The header has a resolution of one second,
// and was written between sendTime and now.
func updateClockSkew(skew *atomic.Int64, sendTime time.Time, dateHeader string) {
	date, err := http.ParseTime(dateHeader)
	if err != nil {
		return
	}
	minSkew, maxSkew := time.Until(date), date.Add(time.Second).Sub(sendTime)
	skew.Store(int64(min(max(time.Duration(skew.Load()), minSkew), maxSkew)))
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
