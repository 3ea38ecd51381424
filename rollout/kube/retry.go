package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/net/http2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	attemptTimeout = 15 * time.Second
	// retryTimeout is how long Retry repeats an attempt. In a longer outage, a rollout or a watch
	// re-evaluates its state and calls Retry again.
	retryTimeout = 5 * time.Second
	// ForbiddenTimeout is how long requests may fail with 403 before that is fatal.
	// A restarting API server responds with 403 until it has loaded its RBAC rules.
	ForbiddenTimeout = 15 * time.Second
)

// PermanentError is an error of the plugin itself that no retry can resolve.
type PermanentError string

func (e PermanentError) Error() string { return string(e) }

func isPermanent(err error) bool { return errors.As(err, new(PermanentError)) }

// IsTransient reports whether the same request may succeed later. That includes a 401, because client-go
// refreshes an expired credential when it receives one.
func IsTransient(err error) bool {
	var (
		status           apierrors.APIStatus
		certificateError *tls.CertificateVerificationError
		networkError     net.Error
	)
	switch {
	case err == nil, isPermanent(err), errors.Is(err, context.Canceled), errors.As(err, &certificateError):
		return false
	case errors.As(err, &status):
		code := status.Status().Code
		return code == http.StatusUnauthorized || code == http.StatusRequestTimeout ||
			code == http.StatusTooManyRequests || code >= http.StatusInternalServerError
	}
	return errors.As(err, &networkError) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.As(err, new(http2.StreamError)) || utilnet.IsHTTP2ConnectionLost(err) || utilnet.IsProbableEOF(err)
}

// IsFatal reports whether err ends a run, because only the user can resolve it.
func IsFatal(err error) bool {
	return isPermanent(err) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}

// RetryPolicy decides when to stop repeating a request that has worked before, such as a watch, the renewal of a
// Lease, or a write of a run. The zero value is ready for use.
type RetryPolicy struct {
	firstForbiddenTime, lastForbiddenTime time.Time // of the present series of 403 responses
}

// RecordResult reports whether err, the result of a request at now, is fatal. It differs from IsFatal only for a 403,
// which is fatal once its series has lasted ForbiddenTimeout. A success, an outage or so long a gap ends a series.
func (p *RetryPolicy) RecordResult(err error, now time.Time) (isFatal bool) {
	if err == nil || IsTransient(err) {
		*p = RetryPolicy{}
	}
	if !apierrors.IsForbidden(err) {
		return IsFatal(err)
	}
	if now.Sub(p.lastForbiddenTime) > ForbiddenTimeout {
		p.firstForbiddenTime = now
	}
	p.lastForbiddenTime = now
	return now.Sub(p.firstForbiddenTime) >= ForbiddenTimeout
}

// Retry calls attempt, with jittered backoff, until it succeeds, returns an error that is not transient, or has
// failed for retryTimeout. attempt must be idempotent: a response can be lost after the server has acted.
func Retry[T any](ctx context.Context, attempt func(context.Context) (T, error)) (T, error) {
	backoff := wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 5}
	for deadline := time.Now().Add(retryTimeout); ; {
		attemptCtx, cancel := context.WithTimeout(ctx, attemptTimeout)
		result, err := attempt(attemptCtx)
		cancel()
		if !IsTransient(err) || time.Now().After(deadline) {
			return result, err
		}
		delay := backoff.Step()
		if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
			delay = max(delay, time.Duration(seconds)*time.Second)
		}
		if !Sleep(ctx, delay) {
			return result, err
		}
	}
}

// RetryAction is Retry for an attempt with no result.
func RetryAction(ctx context.Context, attempt func(context.Context) error) error {
	_, err := Retry(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, attempt(ctx) })
	return err
}

// RetryUntilCanceled calls operation once a second while it returns a transient error or a conflict.
func RetryUntilCanceled(ctx context.Context, operation func() error) error {
	for {
		err := operation()
		if !IsTransient(err) && !apierrors.IsConflict(err) {
			return err
		}
		if !Sleep(ctx, time.Second) {
			return err
		}
	}
}

// Sleep waits for d. It returns false if ctx is canceled first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// FormatCause returns the text of err without the request's URL and addresses, which differ between attempts.
func FormatCause(err error) string {
	if urlError, ok := errors.AsType[*url.Error](err); ok {
		err = urlError.Err
	}
	if opError, ok := errors.AsType[*net.OpError](err); ok {
		err = opError.Err
	}
	return err.Error()
}
