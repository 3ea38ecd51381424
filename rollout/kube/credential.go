package kube

import (
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"
)

const (
	// The first failure has no backoff, because client-go replaces an expired credential when it receives a 401.
	initialCredentialBackoff = 250 * time.Millisecond
	maxCredentialBackoff     = 8 * time.Second
	// minCredentialFailureCount is the number of consecutive failures at which CheckCredential reports them.
	minCredentialFailureCount = 3
	// pluginErrorPrefix begins client-go's error for a failed exec credential plugin. That error has no type.
	pluginErrorPrefix = "getting credentials: "
)

// CredentialError means that the kubeconfig's credential could not be obtained, or that the API server rejects it.
type CredentialError string

func (e CredentialError) Error() string { return string(e) }

// credentialMonitor applies one backoff to all requests while the credential fails. Without it, client-go runs the
// exec credential plugin for every request, and each run can call an identity provider or open a browser.
type credentialMonitor struct {
	pluginName string // empty if the kubeconfig has no exec credential plugin

	mu           sync.Mutex
	failureCount int // consecutive failures; requests that overlap count once
	err          error
	retryTime    time.Time
}

func newCredentialMonitor(config *rest.Config) *credentialMonitor {
	if config.ExecProvider == nil {
		return new(credentialMonitor)
	}
	return &credentialMonitor{pluginName: filepath.Base(config.ExecProvider.Command)}
}

// CheckCredential returns a CredentialError if the latest requests have all failed because of the credential.
func (c *Client) CheckCredential() error {
	m := c.credential
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failureCount < minCredentialFailureCount {
		return nil
	}
	return m.err
}

// wrapTransport returns next with the backoff. next must include the round trippers that add the credential.
func (m *credentialMonitor) wrapTransport(next http.RoundTripper) http.RoundTripper {
	if m.pluginName != "" {
		next = withCancellation(next)
	}
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		failureCount, err := m.beginRequest()
		if err != nil {
			return nil, err
		}
		resp, err := next.RoundTrip(req)
		switch {
		case err != nil && strings.HasPrefix(err.Error(), pluginErrorPrefix):
			cause := strings.TrimPrefix(err.Error(), pluginErrorPrefix)
			err = CredentialError("the credential plugin " + m.pluginName + " fails: " + cause)
			m.recordFailure(failureCount, err)
		case err != nil:
			return nil, err
		case resp.StatusCode != http.StatusUnauthorized:
			m.recordSuccess()
		case req.Header.Get("Sec-WebSocket-Protocol") == "": // a tunnel's 401 can be the kubelet's
			m.recordFailure(failureCount, m.newRejectedError())
		}
		return resp, err
	})
}

func (m *credentialMonitor) newRejectedError() error {
	if m.pluginName == "" {
		return CredentialError("the API server rejects the kubeconfig's credential")
	}
	return CredentialError("the API server rejects the credential from the plugin " + m.pluginName)
}

// beginRequest returns the last error during a backoff. It lets one request pass at the end of each backoff.
func (m *credentialMonitor) beginRequest() (failureCount int, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Now().Before(m.retryTime) {
		return 0, m.err
	}
	m.startBackoffLocked()
	return m.failureCount, nil
}

// recordFailure takes the failureCount that beginRequest returned for the request.
func (m *credentialMonitor) recordFailure(failureCount int, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if failureCount == m.failureCount {
		m.failureCount++
		m.err = err
		m.startBackoffLocked()
	}
}

func (m *credentialMonitor) recordSuccess() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failureCount, m.err, m.retryTime = 0, nil, time.Time{}
}

func (m *credentialMonitor) startBackoffLocked() {
	if m.failureCount >= 2 {
		m.retryTime = time.Now().Add(min(initialCredentialBackoff<<min(m.failureCount-2, 8), maxCredentialBackoff))
	}
}

// withCancellation returns next, except that a request ends when its context does.
// client-go waits for an exec credential plugin without any limit.
func withCancellation(next http.RoundTripper) http.RoundTripper {
	type result struct {
		resp *http.Response
		err  error
	}
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		results, canceled := make(chan result), req.Context().Done()
		go func() {
			resp, err := next.RoundTrip(req)
			select {
			case results <- result{resp, err}:
			case <-canceled:
				if err == nil {
					resp.Body.Close()
				}
			}
		}()
		select {
		case r := <-results:
			return r.resp, r.err
		case <-canceled:
			return nil, req.Context().Err()
		}
	})
}

// DescribeOutage returns why requests fail, given the error of one of them.
func (c *Client) DescribeOutage(err error) string {
	if credentialErr := c.CheckCredential(); credentialErr != nil {
		return credentialErr.Error()
	}
	if errors.As(err, new(CredentialError)) {
		return FormatCause(err)
	}
	return "the API server does not respond: " + FormatCause(err)
}
